#include "core/view.hpp"
#include "nn/making.hpp"
#include "ops/windows.hpp"

#include <spool/nn/image_layers.hpp>

namespace spool::nn {

using namespace detail;

namespace {

template <class Options>
std::string convolution_label(std::string_view kind, std::int64_t in_channels,
                              std::int64_t out_channels, const auto& size, const Options& options) {
  if (options.groups < 1 || in_channels % options.groups != 0 || out_channels % options.groups != 0)
    fail(kind, options.groups, " groups do not divide both ", in_channels, " and ", out_channels,
         " channels");
  Label label(kind, in_channels, out_channels, size);
  label.with("stride", options.stride, 1).with("padding", options.padding, 0);
  if constexpr (requires { options.output_padding; })
    label.with("output_padding", options.output_padding, 0);
  label.with("dilation", options.dilation, 1)
      .with("groups", options.groups, 1)
      .with("bias", options.bias, true);
  return label;
}

/// The weight is (`leading`, `grouped` / groups, the window's size).
void make_kernels(auto& layer, std::int64_t leading, std::int64_t grouped, std::int64_t outputs,
                  const Shape& size, const auto& options) {
  const Maker make(layer, options);
  const Shape kernel = inserted(size, 0, grouped / options.groups);
  layer.weight = make.uniform("weight", inserted(kernel, 0, leading), count_elements(kernel));
  if (options.bias) layer.bias = make.uniform("bias", {outputs}, count_elements(kernel));
}

std::string pooling_label(std::string_view kind, const auto& size, const auto& options) {
  Label label(kind, size);
  label.with("stride", options.stride.value_or(size), size).with("padding", options.padding, 0);
  if constexpr (requires { options.dilation; }) label.with("dilation", options.dilation, 1);
  return label;
}

}  // namespace

Conv1d::Conv1d(std::int64_t in_channels, std::int64_t out_channels, std::int64_t kernel_size,
               const ConvOptions<std::int64_t>& options)
    : Callable(convolution_label("Conv1d", in_channels, out_channels, kernel_size, options)),
      options_{options.stride, options.padding, options.dilation, options.groups} {
  make_kernels(*this, out_channels, in_channels, out_channels, as_shape(kernel_size), options);
}

Conv2d::Conv2d(std::int64_t in_channels, std::int64_t out_channels, Size2d kernel_size,
               const ConvOptions<Size2d>& options)
    : Callable(convolution_label("Conv2d", in_channels, out_channels, kernel_size, options)),
      options_{options.stride, options.padding, options.dilation, options.groups} {
  make_kernels(*this, out_channels, in_channels, out_channels, as_shape(kernel_size), options);
}

Conv3d::Conv3d(std::int64_t in_channels, std::int64_t out_channels, Size3d kernel_size,
               const ConvOptions<Size3d>& options)
    : Callable(convolution_label("Conv3d", in_channels, out_channels, kernel_size, options)),
      options_{options.stride, options.padding, options.dilation, options.groups} {
  make_kernels(*this, out_channels, in_channels, out_channels, as_shape(kernel_size), options);
}

ConvTranspose1d::ConvTranspose1d(std::int64_t in_channels, std::int64_t out_channels,
                                 std::int64_t kernel_size,
                                 const ConvTransposeOptions<std::int64_t>& options)
    : Callable(
          convolution_label("ConvTranspose1d", in_channels, out_channels, kernel_size, options)),
      options_{options.stride, options.padding, options.output_padding, options.groups,
               options.dilation} {
  make_kernels(*this, in_channels, out_channels, out_channels, as_shape(kernel_size), options);
}

ConvTranspose2d::ConvTranspose2d(std::int64_t in_channels, std::int64_t out_channels,
                                 Size2d kernel_size, const ConvTransposeOptions<Size2d>& options)
    : Callable(
          convolution_label("ConvTranspose2d", in_channels, out_channels, kernel_size, options)),
      options_{options.stride, options.padding, options.output_padding, options.groups,
               options.dilation} {
  make_kernels(*this, in_channels, out_channels, out_channels, as_shape(kernel_size), options);
}

ConvTranspose3d::ConvTranspose3d(std::int64_t in_channels, std::int64_t out_channels,
                                 Size3d kernel_size, const ConvTransposeOptions<Size3d>& options)
    : Callable(
          convolution_label("ConvTranspose3d", in_channels, out_channels, kernel_size, options)),
      options_{options.stride, options.padding, options.output_padding, options.groups,
               options.dilation} {
  make_kernels(*this, in_channels, out_channels, out_channels, as_shape(kernel_size), options);
}

MaxPool1d::MaxPool1d(std::int64_t kernel_size, const MaxPoolOptions<std::int64_t>& options)
    : FunctionLayer(pooling_label("MaxPool1d", kernel_size, options),
                    [=](const Tensor& x) { return max_pool1d(x, kernel_size, options); }) {}

MaxPool2d::MaxPool2d(Size2d kernel_size, const MaxPoolOptions<Size2d>& options)
    : FunctionLayer(pooling_label("MaxPool2d", kernel_size, options),
                    [=](const Tensor& x) { return max_pool2d(x, kernel_size, options); }) {}

MaxPool3d::MaxPool3d(Size3d kernel_size, const MaxPoolOptions<Size3d>& options)
    : FunctionLayer(pooling_label("MaxPool3d", kernel_size, options),
                    [=](const Tensor& x) { return max_pool3d(x, kernel_size, options); }) {}

AvgPool1d::AvgPool1d(std::int64_t kernel_size, const AvgPoolOptions<std::int64_t>& options)
    : FunctionLayer(pooling_label("AvgPool1d", kernel_size, options),
                    [=](const Tensor& x) { return avg_pool1d(x, kernel_size, options); }) {}

AvgPool2d::AvgPool2d(Size2d kernel_size, const AvgPoolOptions<Size2d>& options)
    : FunctionLayer(pooling_label("AvgPool2d", kernel_size, options),
                    [=](const Tensor& x) { return avg_pool2d(x, kernel_size, options); }) {}

AvgPool3d::AvgPool3d(Size3d kernel_size, const AvgPoolOptions<Size3d>& options)
    : FunctionLayer(pooling_label("AvgPool3d", kernel_size, options),
                    [=](const Tensor& x) { return avg_pool3d(x, kernel_size, options); }) {}

AdaptiveAvgPool1d::AdaptiveAvgPool1d(std::int64_t output_size)
    : FunctionLayer(Label("AdaptiveAvgPool1d", output_size),
                    [=](const Tensor& x) { return adaptive_avg_pool1d(x, output_size); }) {}

AdaptiveAvgPool2d::AdaptiveAvgPool2d(Size2d output_size)
    : FunctionLayer(Label("AdaptiveAvgPool2d", output_size),
                    [=](const Tensor& x) { return adaptive_avg_pool2d(x, output_size); }) {}

AdaptiveAvgPool3d::AdaptiveAvgPool3d(Size3d output_size)
    : FunctionLayer(Label("AdaptiveAvgPool3d", output_size),
                    [=](const Tensor& x) { return adaptive_avg_pool3d(x, output_size); }) {}

AdaptiveMaxPool1d::AdaptiveMaxPool1d(std::int64_t output_size)
    : FunctionLayer(Label("AdaptiveMaxPool1d", output_size),
                    [=](const Tensor& x) { return adaptive_max_pool1d(x, output_size); }) {}

AdaptiveMaxPool2d::AdaptiveMaxPool2d(Size2d output_size)
    : FunctionLayer(Label("AdaptiveMaxPool2d", output_size),
                    [=](const Tensor& x) { return adaptive_max_pool2d(x, output_size); }) {}

AdaptiveMaxPool3d::AdaptiveMaxPool3d(Size3d output_size)
    : FunctionLayer(Label("AdaptiveMaxPool3d", output_size),
                    [=](const Tensor& x) { return adaptive_max_pool3d(x, output_size); }) {}

Upsample::Upsample(const InterpolateOptions& options)
    : FunctionLayer("Upsample", [=](const Tensor& x) { return interpolate(x, options); }) {}

}  // namespace spool::nn
