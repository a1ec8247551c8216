#include "ops/windows.hpp"

#include "tape/tensor_impl.hpp"

#include <spool/indexing.hpp>

#include <algorithm>

namespace spool::detail {
namespace {

/// The order that moves the channels of a batch to the end.
Shape channels_to_end(std::int64_t rank) {
  Shape order{0};
  for (std::int64_t d = 2; d < rank; ++d) order.push_back(d);
  order.push_back(1);
  return order;
}

}  // namespace

void check_images(std::string_view op, const Tensor& x, std::size_t rank) {
  if (impl(x, op).rank() != rank + 1 && impl(x).rank() != rank + 2)
    fail(op, "shape ", x.shape(), " is not (batch, channels, ", axis_names(rank),
         "), with or without the batch");
}

Window::Axis checked_axis(std::string_view op, const WindowSettings& settings, std::size_t axis) {
  const auto& [size, stride, padding, dilation] = settings;
  if (std::min({size[axis], stride[axis], dilation[axis]}) < 1 || padding[axis] < 0 ||
      std::max({size[axis], stride[axis], dilation[axis], padding[axis]}) > 1 << 30)
    fail(op, "the window's size ", size, ", stride ", stride, ", dilation ", dilation,
         " or padding ", padding, " is out of range");
  return {size[axis], stride[axis], padding[axis], dilation[axis]};
}

Window window_over(std::string_view op, const Tensor& x, const WindowSettings& settings) {
  const auto& [size, stride, padding, dilation] = settings;
  Window window;
  window.rank = size.size();
  if (window.rank == 0 || window.rank > Window::max_rank)
    fail(op, "a window has 1 to ", Window::max_rank, " dimensions, not ", window.rank);
  check_images(op, x, window.rank);
  for (std::size_t d = 0; d < window.rank; ++d) {
    const Window::Axis& axis = window.axes[d] = checked_axis(op, settings, d);
    const std::int64_t length = x.size(dim_of(window, d));
    if (length == 0 || length + 2 * axis.padding < axis.reach())
      fail(op, "images of shape ", x.shape(), " with padding ", padding,
           " are too small for a window of ", size, " with dilation ", dilation);
  }
  return window;
}

Tensor channels_last(const Tensor& x) { return x.permute(channels_to_end(x.dim())).contiguous(); }
Tensor channels_first(const Tensor& x) { return x.permute(inverse_of(channels_to_end(x.dim()))); }

Tensor padded(const Tensor& x, Window& window) {
  std::vector<std::int64_t> amounts;
  for (std::size_t d = window.rank; d-- > 0;) {
    std::int64_t& padding = window.axes[d].padding;
    amounts.insert(amounts.end(), 2,
                   padding <= x.size(dim_of(window, d)) ? std::exchange(padding, 0) : 0);
  }
  return std::ranges::max(amounts) == 0 ? x : pad(x, amounts);
}

Tensor tap(const Tensor& x, std::int64_t dim, Window::Axis axis, std::int64_t k) {
  const std::int64_t count = axis.count(x.size(dim));
  const auto [first, last] = steps_inside(axis.at(0, k), axis.stride, count, x.size(dim));
  Tensor seen = first == last
                    ? x.slice(dim, 0, 0)
                    : x.slice(dim, axis.at(first, k), axis.at(last - 1, k) + 1, axis.stride);
  if (last - first == count) return seen;
  std::vector<std::int64_t> amounts(-2 * (dim + 1));
  amounts.insert(amounts.end(), {first, count - last});
  return pad(seen, amounts);
}

}  // namespace spool::detail
