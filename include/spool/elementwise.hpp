#pragma once

#include <spool/expr.hpp>
#include <spool/tensor.hpp>

#include <utility>

// Elementwise ops. Each argument is a Tensor, an Expr or a C++ number; they broadcast and promote.
// The result is an Expr if any argument is one, else a Tensor.

namespace spool {

/// x + y.
template <class X, class Y>
detail::Result<X, Y> add(X&& x, Y&& y) {
  return detail::call<"add">(std::forward<X>(x), std::forward<Y>(y));
}

/// x - y.
template <class X, class Y>
detail::Result<X, Y> sub(X&& x, Y&& y) {
  return detail::call<"sub">(std::forward<X>(x), std::forward<Y>(y));
}

/// x * y.
template <class X, class Y>
detail::Result<X, Y> mul(X&& x, Y&& y) {
  return detail::call<"mul">(std::forward<X>(x), std::forward<Y>(y));
}

/// x / y; integers divide as float32.
template <class X, class Y>
detail::Result<X, Y> div(X&& x, Y&& y) {
  return detail::call<"div">(std::forward<X>(x), std::forward<Y>(y));
}

/// x / y rounded toward -inf. The result never requires a gradient.
template <class X, class Y>
detail::Result<X, Y> floor_divide(X&& x, Y&& y) {
  return detail::call<"floor_divide">(std::forward<X>(x), std::forward<Y>(y));
}

/// What `floor_divide` leaves; it has the sign of y.
template <class X, class Y>
detail::Result<X, Y> remainder(X&& x, Y&& y) {
  return detail::call<"remainder">(std::forward<X>(x), std::forward<Y>(y));
}

/// 0 where x < 0, y where x is zero, 1 where x > 0, and NaN for NaN.
template <class X, class Y>
detail::Result<X, Y> heaviside(X&& x, Y&& y) {
  return detail::call<"heaviside">(std::forward<X>(x), std::forward<Y>(y));
}

/// x to the power y.
template <class X, class Y>
detail::Result<X, Y> pow(X&& x, Y&& y) {
  return detail::invoke(detail::power_op(y), std::forward<X>(x), std::forward<Y>(y));
}

/// The greater of x and y. NaN propagates, and -0 is less than +0.
template <class X, class Y>
detail::Result<X, Y> maximum(X&& x, Y&& y, Ties ties = Ties::split) {
  return detail::invoke(detail::maximum_op(ties), std::forward<X>(x), std::forward<Y>(y));
}

/// The lesser of x and y. NaN propagates, and -0 is less than +0.
template <class X, class Y>
detail::Result<X, Y> minimum(X&& x, Y&& y, Ties ties = Ties::split) {
  return detail::invoke(detail::minimum_op(ties), std::forward<X>(x), std::forward<Y>(y));
}

/// x where the boolean `condition` holds, else y. It selects, so the other side may be NaN.
template <class C, class X, class Y>
detail::Result<C, X, Y> where(C&& condition, X&& x, Y&& y) {
  return detail::call<"where">(std::forward<C>(condition), std::forward<X>(x), std::forward<Y>(y));
}

/// -x.
template <class X>
detail::Result<X> neg(X&& x) {
  return detail::call<"neg">(std::forward<X>(x));
}

/// The magnitude of x; real for complex x.
template <class X>
detail::Result<X> abs(X&& x) {
  return detail::call<"abs">(std::forward<X>(x));
}

/// e to the power x.
template <class X>
detail::Result<X> exp(X&& x) {
  return detail::call<"exp">(std::forward<X>(x));
}

/// The natural logarithm.
template <class X>
detail::Result<X> log(X&& x) {
  return detail::call<"log">(std::forward<X>(x));
}

/// The square root.
template <class X>
detail::Result<X> sqrt(X&& x) {
  return detail::call<"sqrt">(std::forward<X>(x));
}

/// The hyperbolic tangent.
template <class X>
detail::Result<X> tanh(X&& x) {
  return detail::call<"tanh">(std::forward<X>(x));
}

/// 1 / (1 + exp(-x)).
template <class X>
detail::Result<X> sigmoid(X&& x) {
  return detail::call<"sigmoid">(std::forward<X>(x));
}

/// maximum(x, 0), with gradient 0 at 0.
template <class X>
detail::Result<X> relu(X&& x) {
  return detail::call<"relu">(std::forward<X>(x));
}

/// The complex conjugate.
template <class X>
detail::Result<X> conj(X&& x) {
  return detail::call<"conj">(std::forward<X>(x));
}

/// The real part, as a new tensor.
template <class X>
detail::Result<X> real(X&& x) {
  return detail::call<"real">(std::forward<X>(x));
}

/// The imaginary part, as a new tensor.
template <class X>
detail::Result<X> imag(X&& x) {
  return detail::call<"imag">(std::forward<X>(x));
}

/// x < y, element by element.
template <class X, class Y>
detail::Result<X, Y> less(X&& x, Y&& y) {
  return detail::call<"less">(std::forward<X>(x), std::forward<Y>(y));
}

/// x <= y, element by element.
template <class X, class Y>
detail::Result<X, Y> less_equal(X&& x, Y&& y) {
  return detail::call<"less_equal">(std::forward<X>(x), std::forward<Y>(y));
}

/// x > y, element by element.
template <class X, class Y>
detail::Result<X, Y> greater(X&& x, Y&& y) {
  return detail::call<"greater">(std::forward<X>(x), std::forward<Y>(y));
}

/// x >= y, element by element.
template <class X, class Y>
detail::Result<X, Y> greater_equal(X&& x, Y&& y) {
  return detail::call<"greater_equal">(std::forward<X>(x), std::forward<Y>(y));
}

/// x == y, element by element.
template <class X, class Y>
detail::Result<X, Y> equal(X&& x, Y&& y) {
  return detail::call<"equal">(std::forward<X>(x), std::forward<Y>(y));
}

/// x != y, element by element.
template <class X, class Y>
detail::Result<X, Y> not_equal(X&& x, Y&& y) {
  return detail::call<"not_equal">(std::forward<X>(x), std::forward<Y>(y));
}

/// Whether x and y are both non-zero.
template <class X, class Y>
detail::Result<X, Y> logical_and(X&& x, Y&& y) {
  return detail::call<"logical_and">(std::forward<X>(x), std::forward<Y>(y));
}

/// Whether x or y is non-zero.
template <class X, class Y>
detail::Result<X, Y> logical_or(X&& x, Y&& y) {
  return detail::call<"logical_or">(std::forward<X>(x), std::forward<Y>(y));
}

/// Whether just one of x and y is non-zero.
template <class X, class Y>
detail::Result<X, Y> logical_xor(X&& x, Y&& y) {
  return detail::call<"logical_xor">(std::forward<X>(x), std::forward<Y>(y));
}

/// Whether x is zero.
template <class X>
detail::Result<X> logical_not(X&& x) {
  return detail::call<"logical_not">(std::forward<X>(x));
}

/// The bitwise and of integers or booleans.
template <class X, class Y>
detail::Result<X, Y> bitwise_and(X&& x, Y&& y) {
  return detail::call<"bitwise_and">(std::forward<X>(x), std::forward<Y>(y));
}

/// The bitwise or of integers or booleans.
template <class X, class Y>
detail::Result<X, Y> bitwise_or(X&& x, Y&& y) {
  return detail::call<"bitwise_or">(std::forward<X>(x), std::forward<Y>(y));
}

/// The bitwise xor of integers or booleans.
template <class X, class Y>
detail::Result<X, Y> bitwise_xor(X&& x, Y&& y) {
  return detail::call<"bitwise_xor">(std::forward<X>(x), std::forward<Y>(y));
}

/// The complement of an integer or a boolean.
template <class X>
detail::Result<X> bitwise_not(X&& x) {
  return detail::call<"bitwise_not">(std::forward<X>(x));
}

}  // namespace spool
