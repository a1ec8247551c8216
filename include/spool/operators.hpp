#pragma once

#include <spool/expr.hpp>
#include <spool/tensor.hpp>

#include <utility>

// Each operator is the op of elementwise.hpp that its body names. `&&` and `||` work element by
// element, so they evaluate both sides.

namespace spool {

template <class X, class Y>
detail::Result<X, Y> operator+(X&& x, Y&& y) {
  return detail::call<"add">(std::forward<X>(x), std::forward<Y>(y));
}

template <class X, class Y>
detail::Result<X, Y> operator-(X&& x, Y&& y) {
  return detail::call<"sub">(std::forward<X>(x), std::forward<Y>(y));
}

template <class X, class Y>
detail::Result<X, Y> operator*(X&& x, Y&& y) {
  return detail::call<"mul">(std::forward<X>(x), std::forward<Y>(y));
}

template <class X, class Y>
detail::Result<X, Y> operator/(X&& x, Y&& y) {
  return detail::call<"div">(std::forward<X>(x), std::forward<Y>(y));
}

template <class X, class Y>
detail::Result<X, Y> operator%(X&& x, Y&& y) {
  return detail::call<"remainder">(std::forward<X>(x), std::forward<Y>(y));
}

template <class X, class Y>
detail::Result<X, Y> operator<(X&& x, Y&& y) {
  return detail::call<"less">(std::forward<X>(x), std::forward<Y>(y));
}

template <class X, class Y>
detail::Result<X, Y> operator<=(X&& x, Y&& y) {
  return detail::call<"less_equal">(std::forward<X>(x), std::forward<Y>(y));
}

template <class X, class Y>
detail::Result<X, Y> operator>(X&& x, Y&& y) {
  return detail::call<"greater">(std::forward<X>(x), std::forward<Y>(y));
}

template <class X, class Y>
detail::Result<X, Y> operator>=(X&& x, Y&& y) {
  return detail::call<"greater_equal">(std::forward<X>(x), std::forward<Y>(y));
}

template <class X, class Y>
detail::Result<X, Y> operator==(X&& x, Y&& y) {
  return detail::call<"equal">(std::forward<X>(x), std::forward<Y>(y));
}

template <class X, class Y>
detail::Result<X, Y> operator!=(X&& x, Y&& y) {
  return detail::call<"not_equal">(std::forward<X>(x), std::forward<Y>(y));
}

template <class X, class Y>
detail::Result<X, Y> operator&&(X&& x, Y&& y) {
  return detail::call<"logical_and">(std::forward<X>(x), std::forward<Y>(y));
}

template <class X, class Y>
detail::Result<X, Y> operator||(X&& x, Y&& y) {
  return detail::call<"logical_or">(std::forward<X>(x), std::forward<Y>(y));
}

template <class X, class Y>
detail::Result<X, Y> operator&(X&& x, Y&& y) {
  return detail::call<"bitwise_and">(std::forward<X>(x), std::forward<Y>(y));
}

template <class X, class Y>
detail::Result<X, Y> operator|(X&& x, Y&& y) {
  return detail::call<"bitwise_or">(std::forward<X>(x), std::forward<Y>(y));
}

template <class X, class Y>
detail::Result<X, Y> operator^(X&& x, Y&& y) {
  return detail::call<"bitwise_xor">(std::forward<X>(x), std::forward<Y>(y));
}

template <class X, class Y>
detail::Result<X, Y> operator<<(X&& x, Y&& y) {
  return detail::call<"bitwise_left_shift">(std::forward<X>(x), std::forward<Y>(y));
}
template <class X, class Y>
detail::Result<X, Y> operator>>(X&& x, Y&& y) {
  return detail::call<"bitwise_right_shift">(std::forward<X>(x), std::forward<Y>(y));
}
template <class X>
detail::Result<X> operator-(X&& x) {
  return detail::call<"neg">(std::forward<X>(x));
}

template <class X>
detail::Result<X> operator!(X&& x) {
  return detail::call<"logical_not">(std::forward<X>(x));
}

template <class X>
detail::Result<X> operator~(X&& x) {
  return detail::call<"bitwise_not">(std::forward<X>(x));
}

namespace detail {

/// `x op= y`: writes into a tensor, and rebinds a traced value.
template <Name name, class X, class Y>
X update(X&& x, Y&& y) {
  if constexpr (Traced<X>) {
    x = call<name>(x, std::forward<Y>(y));
  } else {
    if constexpr (!std::is_reference_v<X>) check_not_gathered(x);
    run_in_place(builtin<name>(), x, {Operand(y)});
  }
  return std::forward<X>(x);
}

template <class X, class Y>
concept Updatable = Operands<X, Y> &&(Traced<X> || (Stored<X> && !Traced<Y>));

}  // namespace detail

template <class X, class Y>
requires detail::Updatable<X, Y> X operator+=(X&& x, Y&& y) {
  return detail::update<"add">(std::forward<X>(x), std::forward<Y>(y));
}

template <class X, class Y>
requires detail::Updatable<X, Y> X operator-=(X&& x, Y&& y) {
  return detail::update<"sub">(std::forward<X>(x), std::forward<Y>(y));
}

template <class X, class Y>
requires detail::Updatable<X, Y> X operator*=(X&& x, Y&& y) {
  return detail::update<"mul">(std::forward<X>(x), std::forward<Y>(y));
}

template <class X, class Y>
requires detail::Updatable<X, Y> X operator/=(X&& x, Y&& y) {
  return detail::update<"div">(std::forward<X>(x), std::forward<Y>(y));
}

template <class X, class Y>
requires detail::Updatable<X, Y> X operator%=(X&& x, Y&& y) {
  return detail::update<"remainder">(std::forward<X>(x), std::forward<Y>(y));
}

template <class X, class Y>
requires detail::Updatable<X, Y> X operator&=(X&& x, Y&& y) {
  return detail::update<"bitwise_and">(std::forward<X>(x), std::forward<Y>(y));
}

template <class X, class Y>
requires detail::Updatable<X, Y> X operator|=(X&& x, Y&& y) {
  return detail::update<"bitwise_or">(std::forward<X>(x), std::forward<Y>(y));
}

template <class X, class Y>
requires detail::Updatable<X, Y> X operator^=(X&& x, Y&& y) {
  return detail::update<"bitwise_xor">(std::forward<X>(x), std::forward<Y>(y));
}
template <class X, class Y>
requires detail::Updatable<X, Y> X operator<<=(X&& x, Y&& y) {
  return detail::update<"bitwise_left_shift">(std::forward<X>(x), std::forward<Y>(y));
}
template <class X, class Y>
requires detail::Updatable<X, Y> X operator>>=(X&& x, Y&& y) {
  return detail::update<"bitwise_right_shift">(std::forward<X>(x), std::forward<Y>(y));
}

}  // namespace spool
