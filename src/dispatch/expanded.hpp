#pragma once

#include "tape/op_node.hpp"

// Lets an op work on each element of an expanded tensor once.

namespace spool::detail {

/// x with size 1 in each dimension that it was expanded along, off the tape.
inline Tensor without_repeats(const Tensor& x) { return make_tensor(distinct_elements(impl(x))); }

/// `x.to(dtype)`, still expanded where x is, unless each position needs a gradient of its own.
inline Tensor cast_keeping_repeats(const Tensor& x, DType dtype) {
  if (x.dtype() == dtype || !impl(x).repeats() || wants_grad(x)) return x.to(dtype);
  return without_repeats(x).to(dtype).expand(x.shape());
}

}  // namespace spool::detail
