#pragma once

#include "core/window.hpp"
#include "ops/registry.hpp"

#include <spool/nn/functional.hpp>

// Convolution and pooling over any number of dimensions. Images are (batch, channels, one dimension
// for each axis), or that without the batch. Tasks take the channels last, and their results stay
// so in memory.

namespace spool::detail {

/// A window as a user gives it, with a number for each axis.
struct WindowSettings {
  Shape size;
  Shape stride;
  Shape padding;
  Shape dilation;
};

/// The window's size is that of the weight, whatever the settings say.
Tensor convolve(std::string_view op, const Tensor& x, const Tensor& weight, const Tensor& bias,
                WindowSettings settings, std::int64_t groups);
Tensor max_pool(std::string_view op, const Tensor& x, const WindowSettings& settings);
/// The same for a window that has been checked.
Tensor max_pool(std::string_view op, const Tensor& x, const Window& window);
/// The dilation must be 1.
Tensor avg_pool(std::string_view op, const Tensor& x, const WindowSettings& settings,
                bool count_include_pad);

inline Shape as_shape(std::int64_t size) { return {size}; }
inline Shape as_shape(Size2d size) { return {size.height, size.width}; }
inline Shape as_shape(Size3d size) { return {size.depth, size.height, size.width}; }

/// For messages.
inline std::string_view axis_names(std::size_t rank) {
  return std::array{"length", "height, width", "depth, height, width",
                    "a size for each axis"}[std::clamp<std::size_t>(rank, 1, 4) - 1];
}

/// Throws in the name of `op` unless x is images with that many axes, with or without the batch.
void check_images(std::string_view op, const Tensor& x, std::size_t rank);
/// One axis of the window; throws in the name of `op` if a setting is out of range.
Window::Axis checked_axis(std::string_view op, const WindowSettings& settings, std::size_t axis);
/// Throws in the name of `op` unless the window fits the images x.
Window window_over(std::string_view op, const Tensor& x, const WindowSettings& settings);

/// The dimension of images, counted from the end, that an axis slides along.
inline std::int64_t dim_of(const Window& window, std::size_t axis) {
  return static_cast<std::int64_t>(axis - window.rank);
}

/// Runs `function` on a batch of images, of which x may be a single one.
template <class Function>
Tensor batched(const Tensor& x, std::size_t rank, Function function) {
  return x.shape().size() == rank + 2 ? function(x) : function(x.unsqueeze(0)).squeeze(0);
}

/// A contiguous tensor, from a batch.
Tensor channels_last(const Tensor& x);
/// A view.
Tensor channels_first(const Tensor& x);

/// Moves the padding from `window` into x, which makes each tap a view. Padding that is longer than
/// the image stays where it is, as the windows may see next to none of it.
Tensor padded(const Tensor& x, Window& window);

/// Element k of every window along `dim`, which is counted from the end.
Tensor tap(const Tensor& x, std::int64_t dim, Window::Axis axis, std::int64_t k);

namespace row {

/// `name` for all axes, unless `width_name` is given too. T is Size, or an optional one.
template <class Size, class T = Size>
Parameter<T> sizes(std::string_view name, std::string_view width_name, double usual,
                   std::string_view doc) {
  constexpr bool has_one_axis = std::is_integral_v<Size>;
  Signature signature{{}, {{name, usual, doc}}};
  if (!has_one_axis) signature.last_attributes = {{width_name, NAN, "another along the width"}};
  return {signature, [=](const Call& call) -> T {
            const bool has_width = !has_one_axis && call.optional(width_name);
            if constexpr (!std::is_same_v<T, Size>) {
              if (!call.optional(name) && !has_width) return {};
            }
            Size size = call.integer(name);
            if constexpr (!has_one_axis) size.width = call.integer(has_width ? width_name : name);
            return size;
          }};
}
template <class Size>
auto images() {
  return input("x",
               std::array{"(batch, channels, length)", "(batch, channels, height, width)",
                          "(batch, channels, depth, height, width)"}[as_shape(Size(1)).size() - 1]);
}
template <class Size>
auto padding() {
  return sizes<Size>("padding", "padding_width", 0, "on each side");
}
template <class Size>
auto dilation() {
  return sizes<Size>("dilation", "dilation_width", 1, "the step within a window");
}

}  // namespace row

}  // namespace spool::detail
