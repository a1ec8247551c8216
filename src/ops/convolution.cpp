#include "ops/autocast.hpp"
#include "ops/dispatch.hpp"
#include "ops/windows.hpp"

#include <spool/autograd.hpp>
#include <spool/factories.hpp>
#include <spool/functional.hpp>
#include <spool/fuse.hpp>
#include <spool/operators.hpp>

#include <algorithm>

namespace spool {

using namespace detail;

namespace {

/// For what the back end's library does not take.
Tensor convolve_by_matmul(const Tensor& x, const Tensor& weight, Window window,
                          std::int64_t groups) {
  const Tensor source = padded(x, window);
  std::vector<Tensor> taps;
  for (std::int64_t r = 0; r < window.rows.size; ++r) {
    const Tensor rows = tap(source, -2, window.rows, r);
    for (std::int64_t c = 0; c < window.columns.size; ++c)
      taps.push_back(tap(rows, -1, window.columns, c));
  }
  const std::int64_t height = taps[0].size(2), width = taps[0].size(3);
  const std::int64_t depth = weight.size(1) * std::ssize(taps);
  return matmul(weight.reshape({groups, weight.size(0) / groups, depth}),
                stack(taps, 2).reshape({x.size(0), groups, depth, height * width}))
      .reshape({x.size(0), weight.size(0), height, width});
}

/// The part that is missing, where the library has declined. The convolution is linear in it, so
/// its gradient at zero serves.
Tensor part_by_matmul(Convolution::Part missing, const Shape& shape, std::array<Tensor, 3> parts,
                      const Convolution& convolution) {
  const Unobserved unobserved;
  const GradMode mode(true);
  for (Tensor& part : parts) part = part.defined() ? widened(part.detach()) : part;
  const Tensor& known = parts[(missing + 1) % 3];
  if (missing != Convolution::output)
    parts[missing] = zeros(shape, {known.dtype(), known.device(), true});
  const Tensor out = channels_last(convolve_by_matmul(channels_first(parts[Convolution::input]),
                                                      channels_first(parts[Convolution::weight]),
                                                      convolution.window, convolution.groups));
  if (missing == Convolution::output) return out;
  return grad({out}, {parts[missing]}, {.grad_outputs = {parts[Convolution::output]}})[0];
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
  if (!backend_of(out.device()).convolve(convolution, missing, views[0], views[1], views[2]))
    write("conv2d", out, part_by_matmul(missing, shape, parts, convolution));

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

/// Four real convolutions, as no library takes complex ones.
Tensor convolve_complex(const Tensor& x, const Tensor& weight, const Tensor& bias,
                        const Conv2dFuncOptions& options) {
  const Autocast suspended(false);
  const auto part = [&](const Tensor& a, const Tensor& b, const Tensor& offsets = {}) {
    return conv2d(a, b, offsets, options);
  };
  const Tensor x_real = real(x), x_imag = imag(x), w_real = real(weight), w_imag = imag(weight);
  return call<"complex">(
      part(x_real, w_real, bias.defined() ? real(bias) : bias) - part(x_imag, w_imag),
      part(x_real, w_imag, bias.defined() ? imag(bias) : bias) + part(x_imag, w_real));
}

}  // namespace

Tensor conv2d(const Tensor& x, const Tensor& weight, const Tensor& bias,
              const Conv2dFuncOptions& options) {
  constexpr std::string_view op = "conv2d";
  const OpScope scope(op);
  const Tensor input = autocast_down(x, weight, bias), kernels = autocast_down(weight, x, bias),
               offsets = autocast_down(bias, x, weight);
  check_alike(op, input, kernels);
  check_dtype(op, input.dtype(), inexact_types);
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
  if (is_complex(x.dtype())) return convolve_complex(x, weight, bias, options);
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

}  // namespace spool
