// Convolution and pooling. Kernels take the channels last, and their results stay so in memory.
#include "autograd/record.hpp"
#include "ops/autocast.hpp"
#include "ops/factories.hpp"
#include "ops/indexing.hpp"

#include <spool/functional.hpp>
#include <spool/fuse.hpp>
#include <spool/nn/functional.hpp>

#include <algorithm>

namespace spool {

using namespace detail;

namespace {

Shape as_shape(Size2d size) { return {size.height, size.width}; }

Window window_over(std::string_view op, const Tensor& x, Size2d size, Size2d stride, Size2d padding,
                   Size2d dilation) {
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

/// Runs `function` on a batch of images, of which x may be a single one.
template <class Function>
Tensor batched(const Tensor& x, Function function) {
  return as_result(x.dim() == 4 ? function(x) : function(x.unsqueeze(0)).squeeze(0));
}

Tensor channels_last(const Tensor& x) { return x.permute({0, 2, 3, 1}).contiguous(); }
Tensor channels_first(const Tensor& x) { return x.permute({0, 3, 1, 2}); }

Tensor padded(const Tensor& x, const Window& window) {
  const std::int64_t across = window.columns.padding, down = window.rows.padding;
  return across == 0 && down == 0 ? x : pad(x, {across, across, down, down});
}

/// Element k of every window along `dim` of a padded x.
Tensor tap(const Tensor& x, std::int64_t dim, Window::Axis axis, std::int64_t k) {
  const std::int64_t start = k * axis.dilation;
  return x.slice(dim, start, start + x.size(dim) - axis.reach() + 1, axis.stride);
}

/// For what the back end's library does not take.
Tensor convolve_by_matmul(const Tensor& x, const Tensor& weight, const Window& window,
                          std::int64_t groups) {
  const Tensor source = padded(x, window);
  std::vector<Tensor> taps;
  for (std::int64_t r = 0; r < window.rows.size; ++r) {
    const Tensor rows = tap(source, 2, window.rows, r);
    for (std::int64_t c = 0; c < window.columns.size; ++c)
      taps.push_back(tap(rows, 3, window.columns, c));
  }
  const std::int64_t height = taps[0].size(2), width = taps[0].size(3);
  const std::int64_t depth = weight.size(1) * std::ssize(taps);
  return matmul(weight.reshape({groups, weight.size(0) / groups, depth}),
                stack(taps, 2).reshape({x.size(0), groups, depth, height * width}))
      .reshape({x.size(0), weight.size(0), height, width});
}

/// The sum of conv(input, weight) * output is linear in each of the three. This gives its gradient
/// for the one that is missing, so it is the convolution and each of its derivatives alike.
Tensor convolve(Convolution::Part missing, const Shape& shape, std::array<Tensor, 3> parts,
                const Convolution& convolution) {
  const Tensor& known = parts[(missing + 1) % 3];
  const Tensor out = allocate(shape, known.dtype(), known.device());
  std::array<View, 3> views;
  for (std::size_t i = 0; i < 3; ++i)
    views[i] = impl(i == missing ? out : parts[i].detach().contiguous());
  backend_of(out.device()).convolve(convolution, missing, views[0], views[1], views[2]);

  const auto use = [&](std::size_t i) {
    return save(parts[i], wants_grad(parts[(i + 1) % 3]) || wants_grad(parts[(i + 2) % 3]));
  };
  return record("conv2d", out, {use(0), use(1), use(2)}, [missing, convolution](Pass& pass) {
    std::array<Tensor, 3> all{pass.saved(0), pass.saved(1), pass.saved(2)};
    all[missing] = pass.take_grad().contiguous();
    for (const auto part : {Convolution::weight, Convolution::input, Convolution::output}) {
      if (!pass.needs(part)) continue;
      std::array<Tensor, 3> others = all;
      others[part] = {};
      pass.send(part, convolve(part, pass.shape(part), others, convolution));
    }
  });
}

Tensor window_sums(const Tensor& x, const Window& window) {
  Tensor total = padded(x, window);
  for (const auto& [dim, axis] : {std::pair(-2, window.rows), {-1, window.columns}}) {
    const Tensor source = std::exchange(total, tap(total, dim, axis, 0));
    for (std::int64_t k = 1; k < axis.size; ++k)
      total = std::move(total) + tap(source, dim, axis, k);
  }
  return total;
}

}  // namespace

Tensor conv2d(const Tensor& x, const Tensor& weight, const Tensor& bias,
              const Conv2dFuncOptions& options) {
  constexpr std::string_view op = "conv2d";
  const OpScope scope(op);
  const Tensor input = autocast_down(x), kernels = autocast_down(weight),
               offsets = autocast_down(bias);
  check_alike(op, input, kernels);
  check_dtype(op, input.dtype(), dtypes::floating);
  if (weight.dim() != 4)
    fail(op, "a weight of shape ", weight.shape(),
         " is not (outputs, channels / groups, height, width)");
  const Window window = window_over(op, x, {weight.size(2), weight.size(3)}, options.stride,
                                    options.padding, options.dilation);
  const std::int64_t groups = options.groups, outputs = weight.size(0);
  if (groups < 1 || outputs % groups != 0 || x.size(-3) % groups != 0 ||
      x.size(-3) / groups != weight.size(1))
    fail(op, "images of shape ", x.shape(), " do not match a weight of shape ", weight.shape(),
         " in ", groups, " group(s)");
  if (bias.defined()) {
    check_alike(op, input, offsets);
    if (bias.shape() != Shape{outputs})
      fail(op, "a bias of shape ", bias.shape(), " does not match a weight of shape ",
           weight.shape());
  }
  const Backend& backend = backend_of(x.device());
  const DType dtype =
      backend.convolves(input.dtype()) ? input.dtype() : compute_type(input.dtype());
  return batched(input.to(dtype), [&](const Tensor& images) {
    const Autocast suspended(false);
    const Shape shape{images.size(0), window.rows.count(x.size(-2)),
                      window.columns.count(x.size(-1)), outputs};
    // The libraries count in 32 bits.
    const std::array counts{x.numel(), weight.numel(), count_elements(shape)};
    if (!backend.convolves(dtype) || std::ranges::min(counts) == 0 ||
        std::ranges::max(counts) > INT32_MAX) {
      Tensor out = convolve_by_matmul(images, kernels.to(dtype), window, groups);
      return (bias.defined() ? std::move(out) + offsets.reshape({outputs, 1, 1}) : out)
          .to(input.dtype());
    }
    Tensor out =
        convolve(Convolution::output, shape,
                 {channels_last(images), channels_last(kernels.to(dtype))}, {window, groups});
    return channels_first((bias.defined() ? std::move(out) + offsets : out).to(input.dtype()));
  });
}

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
  return (window_sums(wide, window) / counts).to(x.dtype());
}

}  // namespace spool
