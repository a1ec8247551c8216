#pragma once

#include <spool/activations.hpp>
#include <spool/expr.hpp>
#include <spool/math.hpp>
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

/// What division leaves when it rounds toward zero; it has the sign of x.
template <class X, class Y>
detail::Result<X, Y> fmod(X&& x, Y&& y) {
  return detail::call<"fmod">(std::forward<X>(x), std::forward<Y>(y));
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

/// The greater of x and y, or the one that is not NaN.
template <class X, class Y>
detail::Result<X, Y> fmax(X&& x, Y&& y) {
  return detail::call<"fmax">(std::forward<X>(x), std::forward<Y>(y));
}

/// The lesser of x and y, or the one that is not NaN.
template <class X, class Y>
detail::Result<X, Y> fmin(X&& x, Y&& y) {
  return detail::call<"fmin">(std::forward<X>(x), std::forward<Y>(y));
}

/// x, moved into [min, max]. NaN propagates, and x gets the gradient at the bounds.
template <class X, class Min, class Max>
detail::Result<X, Min, Max> clamp(X&& x, Min&& min, Max&& max) {
  return detail::call<"clamp">(std::forward<X>(x), std::forward<Min>(min), std::forward<Max>(max));
}

/// `clamp` with the lower bound y alone.
template <class X, class Y>
detail::Result<X, Y> clamp_min(X&& x, Y&& y) {
  return detail::call<"clamp_min">(std::forward<X>(x), std::forward<Y>(y));
}

/// `clamp` with the upper bound y alone.
template <class X, class Y>
detail::Result<X, Y> clamp_max(X&& x, Y&& y) {
  return detail::call<"clamp_max">(std::forward<X>(x), std::forward<Y>(y));
}

/// x + weight * (y - x), exact at both ends.
template <class X, class Y, class W>
detail::Result<X, Y, W> lerp(X&& x, Y&& y, W&& weight) {
  return detail::call<"lerp">(std::forward<X>(x), std::forward<Y>(y), std::forward<W>(weight));
}

/// x where the boolean `condition` holds, else y. A NaN on the other side stays out of the result,
/// but not out of gradients: guard that side's operand with a second `where`.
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

/// x * x.
template <class X>
detail::Result<X> square(X&& x) {
  return detail::call<"square">(std::forward<X>(x));
}

/// 1 / x.
template <class X>
detail::Result<X> reciprocal(X&& x) {
  return detail::call<"reciprocal">(std::forward<X>(x));
}

/// -1, 0 or 1; 0 for NaN.
template <class X>
detail::Result<X> sign(X&& x) {
  return detail::call<"sign">(std::forward<X>(x));
}

/// The magnitude of x with the sign of y.
template <class X, class Y>
detail::Result<X, Y> copysign(X&& x, Y&& y) {
  return detail::call<"copysign">(std::forward<X>(x), std::forward<Y>(y));
}

/// Rounds toward -inf.
template <class X>
detail::Result<X> floor(X&& x) {
  return detail::call<"floor">(std::forward<X>(x));
}

/// Rounds toward inf.
template <class X>
detail::Result<X> ceil(X&& x) {
  return detail::call<"ceil">(std::forward<X>(x));
}

/// Rounds to the nearest whole number, and a tie to the even one.
template <class X>
detail::Result<X> round(X&& x) {
  return detail::call<"round">(std::forward<X>(x));
}

/// Rounds toward zero.
template <class X>
detail::Result<X> trunc(X&& x) {
  return detail::call<"trunc">(std::forward<X>(x));
}

/// What `nan_to_num` puts in place of each kind of value.
struct NanToNumOptions {
  double nan = 0;                     ///< For NaN.
  std::optional<double> posinf = {};  ///< For inf. Default: the dtype's greatest finite value.
  std::optional<double> neginf = {};  ///< For -inf. Default: its least.
};

namespace detail {
SPOOL_API std::array<Scalar, 3> replacements(DType dtype, const NanToNumOptions& options);
}

/// Replaces NaN and the infinities.
template <class X>
detail::Result<X> nan_to_num(X&& x, const NanToNumOptions& options = {}) {
  const std::array<Scalar, 3> values = detail::replacements(x.dtype(), options);
  return detail::call<"nan_to_num">(std::forward<X>(x), values[0], values[1], values[2]);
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

/// Whether x is NaN.
template <class X>
detail::Result<X> isnan(X&& x) {
  return detail::call<"isnan">(std::forward<X>(x));
}

/// Whether x is infinite.
template <class X>
detail::Result<X> isinf(X&& x) {
  return detail::call<"isinf">(std::forward<X>(x));
}

/// Whether x is neither infinite nor NaN.
template <class X>
detail::Result<X> isfinite(X&& x) {
  return detail::call<"isfinite">(std::forward<X>(x));
}

/// The tolerances of `isclose` and `allclose`.
struct CloseOptions {
  double rtol = 1e-5;      ///< Relative to the size of y.
  double atol = 1e-8;      ///< Absolute.
  bool equal_nan = false;  ///< Whether NaN is close to NaN.
};

namespace detail {
/// Integers meet the tolerances as float64, which holds more of their digits than float32.
template <class X>
decltype(auto) with_digits(const X& x) {
  if constexpr (Plain<X>) {
    return x;
  } else {
    return X(is_integer(x.dtype()) ? x.to(float64) : x);
  }
}
}  // namespace detail

/// Whether |x - y| <= atol + rtol * |y|. An infinity is close only to itself.
template <class X, class Y>
detail::Result<X, Y> isclose(const X& x, const Y& y, const CloseOptions& options = {}) {
  if (!(options.rtol >= 0 && options.atol >= 0))
    throw Error("isclose: rtol and atol must not be negative");
  return detail::call<"isclose">(detail::with_digits(x), detail::with_digits(y), options.rtol,
                                 options.atol, options.equal_nan);
}

/// Whether `isclose` holds for every element.
template <class X, class Y>
requires std::same_as<detail::Result<X, Y>, Tensor>
bool allclose(const X& x, const Y& y, const CloseOptions& options = {}) {
  return spool::isclose(x, y, options).all().template item<bool>();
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

/// x << y. A count that is negative, or the width or more, shifts every bit out.
template <class X, class Y>
detail::Result<X, Y> bitwise_left_shift(X&& x, Y&& y) {
  return detail::call<"bitwise_left_shift">(std::forward<X>(x), std::forward<Y>(y));
}

/// x >> y, keeping the sign; counts are as for `bitwise_left_shift`.
template <class X, class Y>
detail::Result<X, Y> bitwise_right_shift(X&& x, Y&& y) {
  return detail::call<"bitwise_right_shift">(std::forward<X>(x), std::forward<Y>(y));
}

/// The complement of an integer or a boolean.
template <class X>
detail::Result<X> bitwise_not(X&& x) {
  return detail::call<"bitwise_not">(std::forward<X>(x));
}

}  // namespace spool
