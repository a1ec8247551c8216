#include "ops/family.hpp"
#include "ops/windows.hpp"

namespace spool {

using namespace detail;

namespace {

/// For what the device's library does not take.
Tensor convolve_by_matmul(const Tensor& x, const Tensor& weight, Window window,
                          std::int64_t groups) {
  std::vector<Tensor> taps{padded(x, window)};
  for (std::size_t d = 0; d < window.rank; ++d) {
    for (const Tensor& part : std::exchange(taps, {})) {
      for (std::int64_t k = 0; k < window.axes[d].size; ++k)
        taps.push_back(tap(part, dim_of(window, d), window.axes[d], k));
    }
  }
  Shape shape = taps[0].shape();
  shape[1] = weight.size(0);
  if (shape.size() == Shape::max_rank) {  // `stack` needs a dimension.
    for (Tensor& each : taps) each = each.flatten(2);
  }
  const std::int64_t depth = weight.size(1) * std::ssize(taps);
  return matmul(weight.reshape({groups, weight.size(0) / groups, depth}),
                stack(taps, 2).reshape({x.size(0), groups, depth, product(shape, 2, shape.size())}))
      .reshape(shape);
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
struct Convolve {
  Info info;
  Convolution convolution;
  Convolution::Part missing;
  Shape shape;

  Tensor forward(Saver saver, const Tensor& input, const Tensor& weight,
                 const Tensor& output) const {
    const std::array given{&input, &weight, &output};
    const Tensor& known = *given[(missing + 1) % 3];
    std::array<Tensor, 3> parts;
    for (std::size_t i = 0; i < 3; ++i) {
      saver.save(*given[i],
                 saver.needs_grad(*given[(i + 1) % 3]) || saver.needs_grad(*given[(i + 2) % 3]));
      parts[i] =
          i == missing ? allocate(shape, known.dtype(), known.device()) : given[i]->contiguous();
    }
    bool declined = false;
    launch(task::Convolve{
        convolution, missing, {&impl(parts[0]), &impl(parts[1]), &impl(parts[2])}, declined});
    if (declined)
      write(info.name, parts[missing],
            part_by_matmul(missing, shape, {input, weight, output}, convolution));
    return parts[missing];
  }

  void backward(Tensor g, Input input, Input weight, Input output) const {
    const std::array parts{input, weight, output};
    std::array values{input.value(), weight.value(), output.value()};
    values[missing] = std::exchange(g, {}).contiguous();
    for (const auto part : {Convolution::weight, Convolution::input, Convolution::output}) {
      if (!parts[part].needs_grad()) continue;
      std::array others = values;
      others[part] = {};
      parts[part].send(apply(Convolve{info, convolution, part, parts[part].shape()}, others[0],
                             others[1], others[2]));
    }
  }
};

/// For checked operands, and a batch of images.
Tensor convolve_batch(std::string_view op, const Tensor& x, const Tensor& weight,
                      const Tensor& bias, const Convolution& convolution) {
  if (is_complex(x.dtype())) {
    // Four real convolutions, as no library takes complex ones.
    const auto part = [&](const Tensor& a, const Tensor& b, const Tensor& offsets = {}) {
      return convolve_batch(op, a, b, offsets, convolution);
    };
    const Tensor x_real = real(x), x_imag = imag(x), w_real = real(weight), w_imag = imag(weight);
    return call<"complex">(
        part(x_real, w_real, bias.defined() ? real(bias) : bias) - part(x_imag, w_imag),
        part(x_real, w_imag, bias.defined() ? imag(bias) : bias) + part(x_imag, w_real));
  }
  const DType dtype =
      supports<task::Convolve>(x.device(), x.dtype()) ? x.dtype() : compute_type(x.dtype());
  const Tensor images = x.to(dtype), kernels = weight.to(dtype);
  const Shape shape =
      convolution.window.result_for(inserted(erased(x.shape(), 1), x.dim() - 1, weight.size(0)));
  // The libraries count in 32 bits.
  const std::array counts{x.numel(), weight.numel(), count_elements(shape)};
  if (!supports<task::Convolve>(x.device(), dtype) || std::ranges::min(counts) == 0 ||
      std::ranges::max(counts) > INT32_MAX) {
    Tensor out = convolve_by_matmul(images, kernels, convolution.window, convolution.groups);
    return (bias.defined() ? std::move(out) + list_along(bias, 1, shape.size()) : out)
        .to(x.dtype());
  }
  Tensor out = apply(Convolve{op, convolution, Convolution::output, shape}, channels_last(images),
                     channels_last(kernels), Tensor());
  return channels_first((bias.defined() ? std::move(out) + bias : out).to(x.dtype()));
}

}  // namespace

Tensor detail::convolve(std::string_view op, const Tensor& input, const Tensor& weights,
                        const Tensor& offsets, WindowSettings settings, std::int64_t groups) {
  const auto body = [&](const Tensor& x, const Tensor& weight, const Tensor& bias) {
    check_alike(op, x, weight);
    check_dtype(op, x.dtype(), inexact_types);
    const std::size_t rank = settings.stride.size();
    if (weight.shape().size() != rank + 2)
      fail(op, "a weight of shape ", weight.shape(), " is not (outputs, channels / groups, ",
           axis_names(rank), ")");
    settings.size = erased(erased(weight.shape(), 0), 0);
    const Window window = window_over(op, x, settings);
    const std::int64_t outputs = weight.size(0), channels = x.size(dim_of(window, 0) - 1);
    if (groups < 1 || outputs % groups != 0 || channels % groups != 0 ||
        channels / groups != weight.size(1))
      fail(op, "images of shape ", x.shape(), " do not match a weight of shape ", weight.shape(),
           " in ", groups, " group(s)");
    if (bias.defined()) {
      check_alike(op, x, bias);
      if (bias.shape() != Shape{outputs})
        fail(op, "a bias of shape ", bias.shape(), " does not match a weight of shape ",
             weight.shape());
    }
    return batched(x, window, [&](const Tensor& images) {
      return convolve_batch(op, images, weight, bias, {window, groups});
    });
  };
  return composite({op, Precision::narrow}, body, input, weights, offsets);
}

Tensor conv2d(const Tensor& x, const Tensor& weight, const Tensor& bias,
              const Conv2dFuncOptions& options) {
  return convolve(
      "conv2d", x, weight, bias,
      {{}, as_shape(options.stride), as_shape(options.padding), as_shape(options.dilation)},
      options.groups);
}

void detail::add_convolution(Registry& registry) {
  using namespace row;
  using Options = Conv2dFuncOptions;
  registry.add(
      {"conv2d", "out = x cross-correlated with weight, plus bias", inexact_types}, conv2d,
      images(), input("weight", "(outputs, channels / groups, height, width)"),
      input("bias", "an offset, or undefined"),
      options(
          Member{&Options::stride, size2d("stride", "stride_width", 1, "the step between windows")},
          Member{&Options::padding, padding()}, Member{&Options::dilation, dilation()},
          Member{&Options::groups, attribute("groups", 1, "sets of channels convolved apart")}));
}

}  // namespace spool
