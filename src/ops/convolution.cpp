#include "ops/family.hpp"
#include "ops/windows.hpp"
#include "tape/mapping.hpp"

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

/// The libraries count in 32 bits.
bool is_for_library(const Tensor& part, const std::array<std::int64_t, 3>& counts) {
  return supports<task::Convolve>(part.device(), part.dtype()) && std::ranges::min(counts) != 0 &&
         std::ranges::max(counts) <= INT32_MAX;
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
    bool declined = !is_for_library(known, {parts[0].numel(), parts[1].numel(), parts[2].numel()});
    if (!declined)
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
      const SampleAxes summed = part == Convolution::weight ? weight.summed_axes() : SampleAxes();
      for (Tensor& each : others) each = each.defined() ? samples_into(each, summed, 0) : each;
      parts[part].send(apply(Convolve{info, convolution, part, parts[part].shape()}, others[0],
                             others[1], others[2]),
                       without(weight.result_axes(), summed));
    }
  }
};

/// For checked operands, and a batch of images. The result has `shape` with the channels last. If
/// the input is what is `missing`, the convolution is transposed.
Tensor convolve_batch(std::string_view op, const Tensor& x, const Tensor& weight,
                      const Tensor& bias, const Convolution& convolution, Convolution::Part missing,
                      const Shape& shape) {
  if (is_complex(x.dtype())) {
    // Four real convolutions, as no library takes complex ones.
    const auto part = [&](const Tensor& a, const Tensor& b, const Tensor& offsets = {}) {
      return convolve_batch(op, a, b, offsets, convolution, missing, shape);
    };
    const Tensor x_real = real(x), x_imag = imag(x), w_real = real(weight), w_imag = imag(weight);
    return call<"complex">(
        part(x_real, w_real, bias.defined() ? real(bias) : bias) - part(x_imag, w_imag),
        part(x_real, w_imag, bias.defined() ? imag(bias) : bias) + part(x_imag, w_real));
  }
  const DType dtype =
      supports<task::Convolve>(x.device(), x.dtype()) ? x.dtype() : compute_type(x.dtype());
  const Tensor images = x.to(dtype), kernels = weight.to(dtype);
  const bool is_transposed = missing == Convolution::input;
  if (!is_transposed &&
      !is_for_library(images, {x.numel(), weight.numel(), count_elements(shape)})) {
    Tensor out = convolve_by_matmul(images, kernels, convolution.window, convolution.groups);
    return (bias.defined() ? std::move(out) + list_along(bias, 1, shape.size()) : out)
        .to(x.dtype());
  }
  const Tensor given = channels_last(images), none;
  Tensor out = apply(Convolve{op, convolution, missing, shape}, is_transposed ? none : given,
                     channels_last(kernels), is_transposed ? given : none);
  return channels_first((bias.defined() ? std::move(out) + bias : out).to(x.dtype()));
}

/// The window's size, from the weight.
Shape checked_size(std::string_view op, const Tensor& x, const Tensor& weight, std::size_t rank,
                   std::string_view leading) {
  check_alike(op, x, weight);
  check_dtype(op, x.dtype(), inexact_types);
  if (weight.shape().size() != rank + 2)
    fail(op, "a weight of shape ", weight.shape(), " is not (", leading, " / groups, ",
         axis_names(rank), ")");
  return erased(erased(weight.shape(), 0), 0);
}

void check_channels(std::string_view op, const Tensor& x, const Tensor& weight, const Tensor& bias,
                    std::int64_t groups, bool is_transposed) {
  const std::int64_t channels = x.size(1 - weight.dim());
  if (groups < 1 || weight.size(0) % groups != 0 || channels % groups != 0 ||
      (is_transposed ? channels != weight.size(0) : channels / groups != weight.size(1)))
    fail(op, "images of shape ", x.shape(), " do not match a weight of shape ", weight.shape(),
         " in ", groups, " group(s)");
  if (!bias.defined()) return;
  check_alike(op, x, bias);
  if (bias.shape() !=
      Shape{is_transposed ? count_elements({weight.size(1), groups}) : weight.size(0)})
    fail(op, "a bias of shape ", bias.shape(), " does not match a weight of shape ",
         weight.shape());
}

Tensor transpose_batch(std::string_view op, Tensor x, const Tensor& weight, const Tensor& bias,
                       const WindowSettings& settings, const Shape& added, std::int64_t groups) {
  Shape shape{x.size(0), count_elements({weight.size(1), groups})};
  std::vector<std::int64_t> amounts;
  for (std::size_t d = 0; d < added.size(); ++d) {
    const Window::Axis axis = checked_axis(op, settings, d);
    if (added[d] < 0 || added[d] >= std::max(axis.stride, axis.dilation))
      fail(op, "output_padding ", added, " must be from 0 to less than the stride or the dilation");
    const std::int64_t length = x.shape()[d + 2];
    shape.push_back(std::min<std::int64_t>(length - 1, 1LL << 31) * axis.stride + axis.reach() +
                    added[d] - 2 * axis.padding);
    if (length == 0 || length > INT32_MAX || shape.back() < 1)
      fail(op, "images of shape ", x.shape(), " are too long, or leave nothing under padding ",
           settings.padding);
    // The added pixels may have room for further windows, which contribute nothing.
    amounts.insert(amounts.begin(), {0, added[d] / axis.stride});
  }
  if (std::ranges::max(amounts) != 0) x = pad(x, amounts);
  const Tensor result = empty({}).expand(shape);
  return convolve_batch(op, x, weight, bias, {window_over(op, result, settings), groups},
                        Convolution::input, inserted(erased(shape, 1), shape.size() - 1, shape[1]));
}

template <class Options>
WindowSettings settings_of(const Options& options) {
  return {{}, as_shape(options.stride), as_shape(options.padding), as_shape(options.dilation)};
}

Tensor convolve_transposed(std::string_view op, const Tensor& input, const Tensor& weights,
                           const Tensor& offsets, WindowSettings settings, const Shape& added,
                           std::int64_t groups) {
  const auto body = [&](const Tensor& x, const Tensor& weight, const Tensor& bias) {
    settings.size = checked_size(op, x, weight, added.size(), "channels, outputs");
    check_images(op, x, added.size());
    check_channels(op, x, weight, bias, groups, true);
    return batched(x, added.size(), [&](const Tensor& images) {
      return transpose_batch(op, images, weight, bias, settings, added, groups);
    });
  };
  return composite({op, Precision::narrow}, body, input, weights, offsets);
}

template <class Size, auto plain, auto transposed>
void add_rows(Registry& registry, std::string_view name, std::string_view transposed_name) {
  using namespace row;
  using Plain = ConvFuncOptions<Size>;
  using Transposed = ConvTransposeFuncOptions<Size>;
  const auto bias = input("bias", "an offset, or undefined");
  const auto stride = sizes<Size>("stride", "stride_width", 1, "the step between windows");
  const auto groups = attribute("groups", 1, "sets of channels convolved apart");
  registry.add({name, "out = x cross-correlated with weight, plus bias", inexact_types}, plain,
               images<Size>(), input("weight", "(outputs, channels / groups, the window's size)"),
               bias,
               options(Member{&Plain::stride, stride}, Member{&Plain::padding, padding<Size>()},
                       Member{&Plain::dilation, dilation<Size>()}, Member{&Plain::groups, groups}));
  registry.add(
      {transposed_name, "out = each pixel of x spread over a window by weight, plus bias",
       inexact_types},
      transposed, images<Size>(),
      input("weight", "(channels, outputs / groups, the window's size)"), bias,
      options(Member{&Transposed::stride, stride}, Member{&Transposed::padding, padding<Size>()},
              Member{&Transposed::output_padding,
                     sizes<Size>("output_padding", "output_padding_width", 0, "added at the end")},
              Member{&Transposed::groups, groups},
              Member{&Transposed::dilation, dilation<Size>()}));
}

}  // namespace

Tensor detail::convolve(std::string_view op, const Tensor& input, const Tensor& weights,
                        const Tensor& offsets, WindowSettings settings, std::int64_t groups) {
  const auto body = [&](const Tensor& x, const Tensor& weight, const Tensor& bias) {
    settings.size = checked_size(op, x, weight, settings.stride.size(), "outputs, channels");
    const Window window = window_over(op, x, settings);
    check_channels(op, x, weight, bias, groups, false);
    return batched(x, window.rank, [&](const Tensor& images) {
      const Shape shape =
          window.result_for(inserted(erased(images.shape(), 1), images.dim() - 1, weight.size(0)));
      return convolve_batch(op, images, weight, bias, {window, groups}, Convolution::output, shape);
    });
  };
  return composite({op, Precision::narrow}, body, input, weights, offsets);
}

template <>
Tensor conv1d(const Tensor& x, const Tensor& weight, const Tensor& bias,
              const ConvFuncOptions<std::int64_t>& options) {
  return convolve("conv1d", x, weight, bias, settings_of(options), options.groups);
}

template <>
Tensor conv_transpose1d(const Tensor& x, const Tensor& weight, const Tensor& bias,
                        const ConvTransposeFuncOptions<std::int64_t>& options) {
  return convolve_transposed("conv_transpose1d", x, weight, bias, settings_of(options),
                             as_shape(options.output_padding), options.groups);
}

Tensor conv2d(const Tensor& x, const Tensor& weight, const Tensor& bias,
              const ConvFuncOptions<Size2d>& options) {
  return convolve("conv2d", x, weight, bias, settings_of(options), options.groups);
}

template <>
Tensor conv_transpose2d(const Tensor& x, const Tensor& weight, const Tensor& bias,
                        const ConvTransposeFuncOptions<Size2d>& options) {
  return convolve_transposed("conv_transpose2d", x, weight, bias, settings_of(options),
                             as_shape(options.output_padding), options.groups);
}

template <>
Tensor conv3d(const Tensor& x, const Tensor& weight, const Tensor& bias,
              const ConvFuncOptions<Size3d>& options) {
  return convolve("conv3d", x, weight, bias, settings_of(options), options.groups);
}

template <>
Tensor conv_transpose3d(const Tensor& x, const Tensor& weight, const Tensor& bias,
                        const ConvTransposeFuncOptions<Size3d>& options) {
  return convolve_transposed("conv_transpose3d", x, weight, bias, settings_of(options),
                             as_shape(options.output_padding), options.groups);
}

void detail::add_convolution(Registry& registry) {
  add_rows<std::int64_t, conv1d<>, conv_transpose1d<>>(registry, "conv1d", "conv_transpose1d");
  add_rows<Size2d, conv2d, conv_transpose2d<>>(registry, "conv2d", "conv_transpose2d");
  add_rows<Size3d, conv3d<>, conv_transpose3d<>>(registry, "conv3d", "conv_transpose3d");
}

}  // namespace spool
