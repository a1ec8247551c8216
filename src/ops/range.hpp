#pragma once

#include "autograd/record.hpp"

#include <spool/fuse.hpp>

#include <cmath>
#include <limits>

// Guards against an intermediate that overflows or underflows where the result would not. An op
// takes its quick formula first, and a careful one too unless the quick result is known to be good.
// Only the CPU can tell, as a GPU's results are not there yet.

namespace spool::detail {

/// Whether each element of x, or each part of a complex one, is known to have a size in this range.
inline bool known_within(const Tensor& x, double low, double high) {
  const View& view = impl(x);
  if (!view.device.is_cpu() || !view.dense() || view.dtype < float32) return false;
  const auto within = [&]<class T>(const T* values) {
    const std::int64_t count = is_complex(view.dtype) ? 2 * view.numel : view.numel;
    const auto least = static_cast<T>(low);
    const auto most = static_cast<T>(std::min<double>(high, std::numeric_limits<T>::max()));
    int inside = -1;  // No early exit, so that the loop runs in vectors.
    for (std::int64_t i = 0; i < count; ++i)
      inside &= -int{std::abs(values[i]) >= least} & -int{std::abs(values[i]) <= most};
    return inside != 0;
  };
  return real_type(view.dtype) == float32 ? within(view.as<float>()) : within(view.as<double>());
}

inline bool known_finite(const Tensor& x) { return known_within(x, 0, HUGE_VAL); }

/// The new tensor `quick`, with the elements of `careful()` where its own are not finite. It keeps
/// its history, so the gradient is that of the quick formula.
template <class Careful>
Tensor without_overflow(Tensor quick, Careful careful) {
  if (known_finite(quick)) return quick;
  const GradMode mode(false);
  const Tensor values = quick.detach();
  fuse([](Expr first, Expr second) {
    return where(isfinite(first), first, second);
  }).assign({values}, values, careful());
  return quick;
}

/// A power of two under which `count` finite numbers have a finite sum.
inline double summable_scale(double count) { return std::ldexp(0.25, -std::ilogb(count + 1)); }

/// @name An undefined `scale` stands for 1.
/// @{
template <class Value>
Value scaled(const Value& value, const Tensor& scale) {
  return scale.defined() ? value * scale : value;
}
template <class Value>
Value unscaled(const Value& value, const Tensor& scale) {
  return scale.defined() ? value / scale : value;
}
/// @}

}  // namespace spool::detail
