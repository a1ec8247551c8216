#include "ops/dispatch.hpp"
#include "ops/factories.hpp"
#include "ops/indexing.hpp"
#include "ops/range.hpp"
#include "ops/windows.hpp"

#include <spool/operators.hpp>

namespace spool {

using namespace detail;

namespace {

Window pooling_window(std::string_view op, const Tensor& x, Size2d size,
                      std::optional<Size2d> stride, Size2d padding, Size2d dilation) {
  const Window window = window_over(op, x, size, stride.value_or(size), padding, dilation);
  check_dtype(op, x.dtype(), dtypes::floating);
  for (const auto& [axis, length] :
       {std::pair(window.rows, x.size(-2)), {window.columns, x.size(-1)}}) {
    if (axis.padding > axis.size / 2 || (axis.padding > 0 && axis.dilation > length))
      fail(op, "padding ", as_shape(padding), " is more than half a window of ", as_shape(size),
           ", or leaves one with no element");
  }
  return window;
}

Tensor window_sums(const Tensor& x, Window window) {
  Tensor total = padded(x, window);
  for (const auto& [dim, axis] : {std::pair(-2, window.rows), {-1, window.columns}}) {
    const Tensor source = std::exchange(total, Tensor());
    // Only the elements that some window has inside the image; the last window has the earliest.
    for (std::int64_t at = axis.count(source.size(dim)) - 1, k = 0; at >= 0; --at) {
      const auto [first, last] = inside(axis, at, source.size(dim));
      for (k = std::max(k, first); k < last; ++k) {
        const Tensor term = tap(source, dim, axis, k);
        total = total.defined() ? std::move(total) + term : term;
      }
    }
  }
  return total;
}

}  // namespace

Tensor max_pool2d(const Tensor& x, Size2d kernel_size, const MaxPool2dOptions& options) {
  constexpr std::string_view op = "max_pool2d";
  const OpScope scope(op);
  const Window window =
      pooling_window(op, x, kernel_size, options.stride, options.padding, options.dilation);
  if (x.size(-2) * x.size(-1) > INT32_MAX)
    fail(op, "images of shape ", x.shape(), " have 2^31 pixels or more");
  return batched(x, [&](const Tensor& images) {
    const Tensor input = channels_last(widened(images));
    const Shape shape{input.size(0), window.rows.count(input.size(1)),
                      window.columns.count(input.size(2)), input.size(3)};
    const Tensor out = allocate(shape, input.dtype(), x.device());
    const Tensor pixels = allocate(shape, int64, x.device());
    if (out.numel() != 0)
      backend_of(x.device()).max_pool(window, impl(input), impl(out), impl(pixels));
    record(op, out, {input, save(pixels)}, [op](Pass& pass) {
      const Shape& whole = pass.shape(0);
      pass.send(0, add_at({op, 1, false}, {whole[0], whole[1] * whole[2], whole[3]},
                          pass.grad().flatten(1, 2), pass.saved(1).flatten(1, 2))
                       .reshape(whole));
    });
    return channels_first(out.to(x.dtype()));
  });
}

Tensor avg_pool2d(const Tensor& x, Size2d kernel_size, const AvgPool2dOptions& options) {
  const OpScope scope("avg_pool2d");
  const Window window =
      pooling_window("avg_pool2d", x, kernel_size, options.stride, options.padding, 1);
  const std::int64_t height = kernel_size.height, width = kernel_size.width;
  if (options.stride.value_or(kernel_size) == kernel_size && options.padding == 0) {
    // Windows that tile the image are dimensions of a view.
    const std::int64_t rows = x.size(-2) / height, columns = x.size(-1) / width;
    return batched(x, [&](const Tensor& images) {
      return images.slice(2, 0, rows * height)
          .slice(3, 0, columns * width)
          .reshape({images.size(0), images.size(1), rows, height, columns, width})
          .mean({3, 5});
    });
  }
  const Tensor wide = widened(x);
  const Tensor counts = options.count_include_pad
                            ? full({}, height * width, like(wide))
                            : window_sums(ones({x.size(-2), x.size(-1)}, like(wide)), window);
  const auto careful = [&] {
    const double scale = summable_scale(static_cast<double>(height * width));
    return window_sums(wide * scale, window) / (counts * scale);
  };
  return without_overflow(window_sums(wide, window) / counts, careful).to(x.dtype());
}

}  // namespace spool
