#pragma once

#include "ops/dispatch.hpp"

// What ops do to their operands inside an `Autocast` scope. Either operand may be undefined.

namespace spool::detail {

/// An operand of a product.
inline Tensor autocast_down(const Tensor& x) {
  return autocast_enabled && x.defined() && x.dtype() == float32 ? x.to(bfloat16) : x;
}

/// An operand of an op whose result needs float32's digits.
inline Tensor autocast_up(const Tensor& x) {
  return autocast_enabled && x.defined() ? widened(x) : x;
}

}  // namespace spool::detail
