#pragma once

#include "ops/dispatch.hpp"
#include "ops/expanded.hpp"

// What ops do to their operands inside an `Autocast` scope. Any operand may be undefined.

namespace spool::detail {

/// The operand x of a product with `others`. float16 stays as it is if all are float16.
template <class... Others>
Tensor autocast_down(const Tensor& x, const Others&... others) {
  if (!autocast_enabled || !x.defined()) return x;
  const bool is_mixed = ((others.defined() && others.dtype() != x.dtype()) || ...);
  const bool casts = x.dtype() == float32 || (x.dtype() == float16 && is_mixed);
  return casts ? cast_keeping_repeats(x, bfloat16) : x;
}

/// An operand of an op whose result needs float32's digits.
inline Tensor autocast_up(const Tensor& x) {
  return autocast_enabled && x.defined() ? widened(x) : x;
}

}  // namespace spool::detail
