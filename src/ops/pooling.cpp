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
    if (!creates_graph() && window.axes[0].adaptive == 0 &&
        supports<task::Unpool>(g.device(), g.dtype())) {
      Tensor slopes = allocate(x.shape(), g.dtype(), g.device());
      launch(task::Unpool{{window, impl(g.contiguous()), impl(slopes), impl(pixels)}});
      return x.send(std::move(slopes));
    }
    const Shape flat{g.size(0), product(x.shape(), 1, window.rank + 1), g.size(-1)};
    x.send(add_at({.op = info.name, .dim = 1}, flat, g.flatten(1, -2), pixels.flatten(1, -2))
               .reshape(x.shape()));
  }
};

template <class Size>
Tensor max_pool_of(std::string_view op, const Tensor& x, Size size,
                   const MaxPoolOptions<Size>& options) {
  return max_pool(op, x,
                  {as_shape(size), as_shape(options.stride.value_or(size)),
                   as_shape(options.padding), as_shape(options.dilation)});
}

template <class Size>
Tensor avg_pool_of(std::string_view op, const Tensor& x, Size size,
                   const AvgPoolOptions<Size>& options) {
  return avg_pool(op, x,
                  {as_shape(size), as_shape(options.stride.value_or(size)),
                   as_shape(options.padding), as_shape(Size(1))},
                  options.count_include_pad);
}

template <class Size, auto greatest, auto mean>
void add_rows(Registry& registry, std::string_view max_name, std::string_view avg_name) {
  using namespace row;
  using Max = MaxPoolOptions<Size>;
  using Avg = AvgPoolOptions<Size>;
  const auto size = sizes<Size>("kernel_size", "kernel_width", 2, "the window's side");
  const auto stride = sizes<Size, std::optional<Size>>(
      "stride", "stride_width", NAN, "the step between windows; NaN for their side");
  registry.add({max_name, "out = the greatest of each window"}, greatest, images<Size>(), size,
               options(Member{&Max::stride, stride}, Member{&Max::padding, padding<Size>()},
                       Member{&Max::dilation, dilation<Size>()}));
  registry.add(
      {avg_name, "out = the mean of each window"}, mean, images<Size>(), size,
      options(Member{&Avg::stride, stride}, Member{&Avg::padding, padding<Size>()},
              Member{&Avg::count_include_pad,
                     attribute<bool>("count_include_pad", 1, "0 leaves the padding out")}));
}

}  // namespace

Tensor detail::max_pool(std::string_view op, const Tensor& x, const WindowSettings& settings) {
  return max_pool(op, x, pooling_window(op, x, settings));
}

Tensor detail::max_pool(std::string_view op, const Tensor& x, const Window& window) {
  return composite(op, [&] {
    if (product(x.shape(), x.dim() - window.rank, x.dim()) > INT32_MAX)
      fail(op, "images of shape ", x.shape(), " have 2^31 pixels or more");
    return batched(x, window.rank, [&](const Tensor& images) {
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
      return batched(x, window.rank,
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

template <>
Tensor max_pool1d(const Tensor& x, std::int64_t kernel_size,
                  const MaxPoolOptions<std::int64_t>& options) {
  return max_pool_of("max_pool1d", x, kernel_size, options);
}

Tensor max_pool2d(const Tensor& x, Size2d kernel_size, const MaxPoolOptions<Size2d>& options) {
  return max_pool_of("max_pool2d", x, kernel_size, options);
}

template <>
Tensor max_pool3d(const Tensor& x, Size3d kernel_size, const MaxPoolOptions<Size3d>& options) {
  return max_pool_of("max_pool3d", x, kernel_size, options);
}

template <>
Tensor avg_pool1d(const Tensor& x, std::int64_t kernel_size,
                  const AvgPoolOptions<std::int64_t>& options) {
  return avg_pool_of("avg_pool1d", x, kernel_size, options);
}

Tensor avg_pool2d(const Tensor& x, Size2d kernel_size, const AvgPoolOptions<Size2d>& options) {
  return avg_pool_of("avg_pool2d", x, kernel_size, options);
}

template <>
Tensor avg_pool3d(const Tensor& x, Size3d kernel_size, const AvgPoolOptions<Size3d>& options) {
  return avg_pool_of("avg_pool3d", x, kernel_size, options);
}

void detail::add_pooling(Registry& registry) {
  add_rows<std::int64_t, max_pool1d<>, avg_pool1d<>>(registry, "max_pool1d", "avg_pool1d");
  add_rows<Size2d, max_pool2d, avg_pool2d>(registry, "max_pool2d", "avg_pool2d");
  add_rows<Size3d, max_pool3d<>, avg_pool3d<>>(registry, "max_pool3d", "avg_pool3d");
}

}  // namespace spool
