#include "ops/family.hpp"
#include "ops/windows.hpp"

namespace spool {

using namespace detail;

namespace {

Window pooling_window(std::string_view op, const Tensor& x, const WindowSettings& settings) {
  const Window window = window_over(op, x, settings);
  check_dtype(op, x.dtype(), dtypes::floating);
  for (std::size_t d = 0; d < window.rank; ++d) {
    const Window::Axis& axis = window.axes[d];
    if (axis.padding > axis.size / 2 ||
        (axis.padding > 0 && axis.dilation > x.size(dim_of(window, d))))
      fail(op, "padding ", settings.padding, " is more than half a window of ", settings.size,
           ", or leaves one with no element");
  }
  return window;
}

Tensor window_sums(const Tensor& x, Window window) {
  Tensor total = padded(x, window);
  for (std::size_t d = 0; d < window.rank; ++d) {
    const Window::Axis& axis = window.axes[d];
    const std::int64_t dim = dim_of(window, d);
    const Tensor source = std::exchange(total, Tensor());
    // Only the elements that some window has inside the image; the last window has the earliest.
    for (std::int64_t at = axis.count(source.size(dim)) - 1, k = 0; at >= 0; --at) {
      const auto [first, last] = axis.inside(at, source.size(dim));
      for (k = std::max(k, first); k < last; ++k) {
        const Tensor term = tap(source, dim, axis, k);
        total = total.defined() ? std::move(total) + term : term;
      }
    }
  }
  return total;
}

/// Windows that tile a batch of images are dimensions of a view.
Tensor tile_means(Tensor x, const Shape& size) {
  Shape tiled{x.size(0), x.size(1)};
  Dims within;
  for (std::size_t d = 0; d < size.size(); ++d) {
    tiled.push_back(x.shape()[d + 2] / size[d]);
    x = x.slice(d + 2, 0, tiled[tiled.size() - 1] * size[d]);
    within.push_back(std::ssize(tiled));
    tiled.push_back(size[d]);
  }
  return x.reshape(tiled).mean(within);
}

/// With the channels last.
struct MaxPool {
  Info info;
  Window window;

  Tensor forward(Saver saver, const Tensor& x) const {
    Tensor out = allocate(window.result_for(x.shape()), x.dtype(), x.device());
    const Tensor pixels = allocate(out.shape(), int64, x.device());
    launch(task::Pool{window, impl(x), impl(out), impl(pixels)});
    saver.keep(pixels);
    return out;
  }
  void backward(const Tensor& g, Input x, const Tensor& pixels) const {
    if (!creates_graph() && supports<task::Unpool>(g.device(), g.dtype())) {
      Tensor slopes = allocate(x.shape(), g.dtype(), g.device());
      launch(task::Unpool{{window, impl(g.contiguous()), impl(slopes), impl(pixels)}});
      return x.send(std::move(slopes));
    }
    const Shape flat{g.size(0), product(x.shape(), 1, window.rank + 1), g.size(-1)};
    x.send(add_at({.op = info.name, .dim = 1}, flat, g.flatten(1, -2), pixels.flatten(1, -2))
               .reshape(x.shape()));
  }
};

}  // namespace

Tensor detail::max_pool(std::string_view op, const Tensor& x, const WindowSettings& settings) {
  return composite(op, [&] {
    const Window window = pooling_window(op, x, settings);
    if (product(x.shape(), x.dim() - window.rank, x.dim()) > INT32_MAX)
      fail(op, "images of shape ", x.shape(), " have 2^31 pixels or more");
    return batched(x, window, [&](const Tensor& images) {
      return channels_first(
          apply(MaxPool{op, window}, channels_last(widened(images))).to(x.dtype()));
    });
  });
}

Tensor detail::avg_pool(std::string_view op, const Tensor& x, const WindowSettings& settings,
                        bool count_include_pad) {
  return composite(op, [&] {
    const Window window = pooling_window(op, x, settings);
    if (settings.stride == settings.size && std::ranges::max(settings.padding) == 0 &&
        2 * window.rank <= Window::max_rank)
      return batched(x, window,
                     [&](const Tensor& images) { return tile_means(images, settings.size); });
    const Tensor wide = widened(x);
    const double size =
        std::reduce(settings.size.begin(), settings.size.end(), 1.0, std::multiplies<double>());
    Shape image = x.shape();
    while (image.size() > window.rank) image = erased(image, 0);
    const Tensor counts = count_include_pad ? full({}, size, like(wide))
                                            : window_sums(ones(image, like(wide)), window);
    const auto careful = [&] {
      const double scale = summable_scale(size);
      return window_sums(wide * scale, window) / (counts * scale);
    };
    return without_overflow(window_sums(wide, window) / counts, careful).to(x.dtype());
  });
}

Tensor max_pool2d(const Tensor& x, Size2d kernel_size, const MaxPool2dOptions& options) {
  return max_pool("max_pool2d", x,
                  {as_shape(kernel_size), as_shape(options.stride.value_or(kernel_size)),
                   as_shape(options.padding), as_shape(options.dilation)});
}

Tensor avg_pool2d(const Tensor& x, Size2d kernel_size, const AvgPool2dOptions& options) {
  return avg_pool("avg_pool2d", x,
                  {as_shape(kernel_size), as_shape(options.stride.value_or(kernel_size)),
                   as_shape(options.padding), as_shape(1)},
                  options.count_include_pad);
}

void detail::add_pooling(Registry& registry) {
  using namespace row;
  const auto size = size2d("kernel_size", "kernel_width", 2, "the window's side");
  const auto stride = size2d<std::optional<Size2d>>("stride", "stride_width", NAN,
                                                    "the step between windows; NaN for their side");
  registry.add({"max_pool2d", "out = the greatest of each window"}, max_pool2d, images(), size,
               options(Member{&MaxPool2dOptions::stride, stride},
                       Member{&MaxPool2dOptions::padding, padding()},
                       Member{&MaxPool2dOptions::dilation, dilation()}));
  registry.add(
      {"avg_pool2d", "out = the mean of each window"}, avg_pool2d, images(), size,
      options(Member{&AvgPool2dOptions::stride, stride},
              Member{&AvgPool2dOptions::padding, padding()},
              Member{&AvgPool2dOptions::count_include_pad,
                     attribute<bool>("count_include_pad", 1, "0 leaves the padding out")}));
}

}  // namespace spool
