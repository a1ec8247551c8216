#pragma once

#include <spool/expr.hpp>
#include <spool/tensor.hpp>

// Elementwise functions of real numbers, with the arguments that elementwise.hpp describes. They
// take integers as the default dtype. `exp`, `log` and `sqrt` take complex numbers too.

namespace spool {

/// e to the power x.
template <class X>
detail::Result<X> exp(X&& x) {
  return detail::call<"exp">(std::forward<X>(x));
}

/// exp(x) - 1, accurate near zero.
template <class X>
detail::Result<X> expm1(X&& x) {
  return detail::call<"expm1">(std::forward<X>(x));
}

/// The natural logarithm.
template <class X>
detail::Result<X> log(X&& x) {
  return detail::call<"log">(std::forward<X>(x));
}

/// log(1 + x), accurate near zero.
template <class X>
detail::Result<X> log1p(X&& x) {
  return detail::call<"log1p">(std::forward<X>(x));
}

/// The logarithm to base 2.
template <class X>
detail::Result<X> log2(X&& x) {
  return detail::call<"log2">(std::forward<X>(x));
}

/// The logarithm to base 10.
template <class X>
detail::Result<X> log10(X&& x) {
  return detail::call<"log10">(std::forward<X>(x));
}

/// log(exp(x) + exp(y)), without overflow.
template <class X, class Y>
detail::Result<X, Y> logaddexp(X&& x, Y&& y) {
  return detail::call<"logaddexp">(std::forward<X>(x), std::forward<Y>(y));
}

/// The square root.
template <class X>
detail::Result<X> sqrt(X&& x) {
  return detail::call<"sqrt">(std::forward<X>(x));
}

/// 1 / sqrt(x).
template <class X>
detail::Result<X> rsqrt(X&& x) {
  return detail::call<"rsqrt">(std::forward<X>(x));
}

/// sqrt(x * x + y * y), without overflow.
template <class X, class Y>
detail::Result<X, Y> hypot(X&& x, Y&& y) {
  return detail::call<"hypot">(std::forward<X>(x), std::forward<Y>(y));
}

/// The error function.
template <class X>
detail::Result<X> erf(X&& x) {
  return detail::call<"erf">(std::forward<X>(x));
}

/// The sine.
template <class X>
detail::Result<X> sin(X&& x) {
  return detail::call<"sin">(std::forward<X>(x));
}

/// The cosine.
template <class X>
detail::Result<X> cos(X&& x) {
  return detail::call<"cos">(std::forward<X>(x));
}

/// The tangent.
template <class X>
detail::Result<X> tan(X&& x) {
  return detail::call<"tan">(std::forward<X>(x));
}

/// The inverse sine.
template <class X>
detail::Result<X> asin(X&& x) {
  return detail::call<"asin">(std::forward<X>(x));
}

/// The inverse cosine.
template <class X>
detail::Result<X> acos(X&& x) {
  return detail::call<"acos">(std::forward<X>(x));
}

/// The inverse tangent.
template <class X>
detail::Result<X> atan(X&& x) {
  return detail::call<"atan">(std::forward<X>(x));
}

/// The angle of the point (x, y), from -pi to pi.
template <class Y, class X>
detail::Result<Y, X> atan2(Y&& y, X&& x) {
  return detail::call<"atan2">(std::forward<Y>(y), std::forward<X>(x));
}

/// The hyperbolic sine.
template <class X>
detail::Result<X> sinh(X&& x) {
  return detail::call<"sinh">(std::forward<X>(x));
}

/// The hyperbolic cosine.
template <class X>
detail::Result<X> cosh(X&& x) {
  return detail::call<"cosh">(std::forward<X>(x));
}

/// The hyperbolic tangent.
template <class X>
detail::Result<X> tanh(X&& x) {
  return detail::call<"tanh">(std::forward<X>(x));
}

/// The inverse hyperbolic sine.
template <class X>
detail::Result<X> asinh(X&& x) {
  return detail::call<"asinh">(std::forward<X>(x));
}

/// The inverse hyperbolic cosine.
template <class X>
detail::Result<X> acosh(X&& x) {
  return detail::call<"acosh">(std::forward<X>(x));
}

/// The inverse hyperbolic tangent.
template <class X>
detail::Result<X> atanh(X&& x) {
  return detail::call<"atanh">(std::forward<X>(x));
}

}  // namespace spool
