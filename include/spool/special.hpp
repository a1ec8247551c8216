#pragma once

#include <spool/expr.hpp>
#include <spool/tensor.hpp>

// Special functions, with the arguments that elementwise.hpp describes. Each takes a pack, so that
// a program's own function of the same name is preferred, even a generic one.

namespace spool {

/// 1 - erf(x), accurate in the tail.
template <class... X>
requires(sizeof...(X) == 1) detail::Result<X...> erfc(const X&... x) {
  return detail::call<"erfc">(x...);
}

/// The inverse of `erf`.
template <class... X>
requires(sizeof...(X) == 1) detail::Result<X...> erfinv(const X&... x) {
  return detail::call<"erfinv">(x...);
}

/// The standard normal's distribution function.
template <class... X>
requires(sizeof...(X) == 1) detail::Result<X...> ndtr(const X&... x) {
  return detail::call<"ndtr">(x...);
}

/// Its logarithm, accurate in both tails.
template <class... X>
requires(sizeof...(X) == 1) detail::Result<X...> log_ndtr(const X&... x) {
  return detail::call<"log_ndtr">(x...);
}

/// The logarithm of the gamma function's size.
template <class... X>
requires(sizeof...(X) == 1) detail::Result<X...> lgamma(const X&... x) {
  return detail::call<"lgamma">(x...);
}

/// The derivative of `lgamma`.
template <class... X>
requires(sizeof...(X) == 1) detail::Result<X...> digamma(const X&... x) {
  return detail::call<"digamma">(x...);
}

/// x log(y), of two operands; 0 where x is 0.
template <class... X>
requires(sizeof...(X) == 2) detail::Result<X...> xlogy(const X&... x) {
  return detail::call<"xlogy">(x...);
}

}  // namespace spool
