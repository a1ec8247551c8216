#pragma once

#include "autograd/record.hpp"
#include "backend/window_range.hpp"

#include <spool/indexing.hpp>
#include <spool/nn/functional.hpp>

#include <algorithm>

// What convolution and pooling share. Their kernels take the channels last, and their results stay
// so in memory.

namespace spool::detail {

inline Shape as_shape(Size2d size) { return {size.height, size.width}; }

/// Throws in the name of `op` unless the window fits the images x.
inline Window window_over(std::string_view op, const Tensor& x, Size2d size, Size2d stride,
                          Size2d padding, Size2d dilation) {
  if (impl(x, op).rank() != 3 && x.dim() != 4)
    fail(op, "shape ", x.shape(),
         " is not (batch, channels, height, width), with or without the batch");
  const auto axis = [&](std::int64_t length, std::int64_t Size2d::*side) {
    const Window::Axis along{size.*side, stride.*side, padding.*side, dilation.*side};
    if (std::min({along.size, along.stride, along.dilation, along.padding + 1}) < 1 ||
        std::max({along.size, along.stride, along.dilation, along.padding}) > 1 << 30)
      fail(op, "the window's size ", as_shape(size), ", stride ", as_shape(stride), ", dilation ",
           as_shape(dilation), " or padding ", as_shape(padding), " is out of range");
    if (length == 0 || length + 2 * along.padding < along.reach())
      fail(op, "images of shape ", x.shape(), " with padding ", as_shape(padding),
           " are too small for a window of ", as_shape(size), " with dilation ",
           as_shape(dilation));
    return along;
  };
  return {axis(x.size(-2), &Size2d::height), axis(x.size(-1), &Size2d::width)};
}

/// Runs `function` on a batch of images, of which x may be a single one.
template <class Function>
Tensor batched(const Tensor& x, Function function) {
  return as_result(x.dim() == 4 ? function(x) : function(x.unsqueeze(0)).squeeze(0));
}

inline Tensor channels_last(const Tensor& x) { return x.permute({0, 2, 3, 1}).contiguous(); }
inline Tensor channels_first(const Tensor& x) { return x.permute({0, 3, 1, 2}); }

/// Moves the padding from `window` into x, which makes each tap a view. Padding that is longer than
/// the image stays where it is, as the windows may see next to none of it.
inline Tensor padded(const Tensor& x, Window& window) {
  const auto take = [&](Window::Axis& axis, std::int64_t dim) {
    return axis.padding <= x.size(dim) ? std::exchange(axis.padding, 0) : 0;
  };
  const std::int64_t across = take(window.columns, -1), down = take(window.rows, -2);
  return across == 0 && down == 0 ? x : pad(x, {across, across, down, down});
}

/// Element k of every window along `dim`, which is -2 or -1.
inline Tensor tap(const Tensor& x, std::int64_t dim, Window::Axis axis, std::int64_t k) {
  const std::int64_t count = axis.count(x.size(dim));
  const auto [first, last] = steps_inside(axis.at(0, k), axis.stride, count, x.size(dim));
  const Tensor seen = first == last
                          ? x.slice(dim, 0, 0)
                          : x.slice(dim, axis.at(first, k), axis.at(last - 1, k) + 1, axis.stride);
  if (last - first == count) return seen;
  return dim == -1 ? pad(seen, {first, count - last}) : pad(seen, {0, 0, first, count - last});
}

}  // namespace spool::detail
