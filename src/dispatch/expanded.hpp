#pragma once

#include "tape/op_node.hpp"

// Lets an op work on each element of an expanded tensor once.

namespace spool::detail {

/// x with size 1 in each dimension that it was expanded along, off the tape.
inline Tensor without_repeats(const Tensor& x) {
  const View& view = impl(x);
  Shape shape = view.shape;
  for (std::size_t d = 0; d < shape.size() && view.numel != 0; ++d) {
    if (view.strides[d] == 0) shape[d] = 1;
  }
  return make_tensor(view.restrided(shape, view.strides));
}

/// `x.to(dtype)`, still expanded where x is, unless each position needs a gradient of its own.
inline Tensor cast_keeping_repeats(const Tensor& x, DType dtype) {
  if (x.dtype() == dtype || !impl(x).repeats() || wants_grad(x)) return x.to(dtype);
  return without_repeats(x).to(dtype).expand(x.shape());
}

}  // namespace spool::detail
