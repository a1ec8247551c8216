#pragma once

#include "dispatch/apply.hpp"

#include <spool/fuse.hpp>

#include <cmath>

// Guards against an intermediate that overflows or underflows where the result would not. An op
// takes its quick formula first, and a careful one too unless the quick result is known to be good.
// Only the CPU can tell, as a GPU's results are not there yet.

namespace spool::detail {

/// Whether each element of x, or each part of a complex one, is known to have a size in this range.
inline bool known_within(const Tensor& x, double low, double high) {
  const View& view = impl(x);
  if (!view.dense() || view.dtype < float32 ||
      !supports<task::FindOutlier>(view.device, view.dtype))
    return false;
  std::optional<Scalar> outlier;
  launch(task::FindOutlier{view, low, high, outlier});
  return !outlier;
}

inline bool known_finite(const Tensor& x) { return known_within(x, 0, HUGE_VAL); }

/// The new tensor `quick`, with the elements of `careful()` where its own are not finite. It keeps
/// its history, so the gradient is that of the quick formula.
template <class Careful>
Tensor mended(Tensor quick, Careful careful) {
  const GradMode mode(false);
  const Tensor values = quick.detach();
  fuse([](Expr first, Expr second) {
    return where(isfinite(first), first, second);
  }).assign({values}, values, careful());
  return quick;
}

/// The same, with no call of `careful` where that is known to change nothing.
template <class Careful>
Tensor without_overflow(Tensor quick, Careful careful) {
  return known_finite(quick) ? std::move(quick) : mended(std::move(quick), careful);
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
