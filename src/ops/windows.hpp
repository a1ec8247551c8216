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
/// The dilation must be 1.
Tensor avg_pool(std::string_view op, const Tensor& x, const WindowSettings& settings,
                bool count_include_pad);

inline Shape as_shape(Size2d size) { return {size.height, size.width}; }

/// For messages.
inline std::string_view axis_names(std::size_t rank) {
  return std::array{"length", "height, width", "depth, height, width",
                    "a size for each axis"}[std::clamp<std::size_t>(rank, 1, 4) - 1];
}

/// Throws in the name of `op` unless the window fits the images x.
Window window_over(std::string_view op, const Tensor& x, const WindowSettings& settings);

/// The dimension of images, counted from the end, that an axis slides along.
inline std::int64_t dim_of(const Window& window, std::size_t axis) {
  return static_cast<std::int64_t>(axis - window.rank);
}

/// Runs `function` on a batch of images, of which x may be a single one.
template <class Function>
Tensor batched(const Tensor& x, const Window& window, Function function) {
  return x.shape().size() == window.rank + 2 ? function(x) : function(x.unsqueeze(0)).squeeze(0);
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

/// `name` for both axes, unless `width_name` is given too.
template <class T = Size2d>
Parameter<T> size2d(std::string_view name, std::string_view width_name, double usual,
                    std::string_view doc) {
  return {{{}, {{name, usual, doc}}, {{width_name, NAN, "another along the width"}}},
          [=](const Call& call) -> T {
            if constexpr (!std::is_same_v<T, Size2d>) {
              if (!call.optional(name) && !call.optional(width_name)) return {};
            }
            return Size2d(call.integer(name),
                          call.integer(call.optional(width_name) ? width_name : name));
          }};
}
inline auto images() { return input("x", "(batch, channels, height, width)"); }
inline auto padding() { return size2d("padding", "padding_width", 0, "on each side"); }
inline auto dilation() {
  return size2d("dilation", "dilation_width", 1, "the step within a window");
}

}  // namespace row

}  // namespace spool::detail
