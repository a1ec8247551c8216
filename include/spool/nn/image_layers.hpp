#pragma once

#include <spool/nn/layers.hpp>

// Layers that slide a window over images, or resize them. `Size` is an integer, a Size2d or a
// Size3d.

namespace spool::nn {

/// Options of the convolutions.
template <class Size>
struct ConvOptions {
  Size stride = 1;                    ///< The step between windows.
  Size padding = 0;                   ///< Zeros on each side.
  Size dilation = 1;                  ///< The step within a window.
  std::int64_t groups = 1;            ///< Sets of channels that are convolved apart.
  bool bias = true;                   ///< Whether to learn an offset.
  std::optional<DType> dtype = {};    ///< Of the parameters.
  std::optional<Device> device = {};  ///< Of the parameters.
};
/// Those of `Conv2d`.
using Conv2dOptions = ConvOptions<Size2d>;

/// `conv1d` with a learned weight and bias.
class SPOOL_API Conv1d : public detail::Callable<Conv1d> {
 public:
  Conv1d(std::int64_t in_channels, std::int64_t out_channels, std::int64_t kernel_size,
         const ConvOptions<std::int64_t>& options = {});
  /// Maps images of in_channels to images of out_channels.
  Tensor forward(const Tensor& x) const { return conv1d(x, weight, bias, options_); }

  Tensor weight;  ///< (out_channels, in_channels / groups, the window's size)
  Tensor bias;    ///< (out_channels), or undefined

 private:
  ConvFuncOptions<std::int64_t> options_;
};

/// `conv2d` with a learned weight and bias.
class SPOOL_API Conv2d : public detail::Callable<Conv2d> {
 public:
  Conv2d(std::int64_t in_channels, std::int64_t out_channels, Size2d kernel_size,
         const ConvOptions<Size2d>& options = {});
  /// Maps images of in_channels to images of out_channels.
  Tensor forward(const Tensor& x) const { return conv2d(x, weight, bias, options_); }

  Tensor weight;  ///< (out_channels, in_channels / groups, the window's size)
  Tensor bias;    ///< (out_channels), or undefined

 private:
  ConvFuncOptions<Size2d> options_;
};

/// `conv3d` with a learned weight and bias.
class SPOOL_API Conv3d : public detail::Callable<Conv3d> {
 public:
  Conv3d(std::int64_t in_channels, std::int64_t out_channels, Size3d kernel_size,
         const ConvOptions<Size3d>& options = {});
  /// Maps images of in_channels to images of out_channels.
  Tensor forward(const Tensor& x) const { return conv3d(x, weight, bias, options_); }

  Tensor weight;  ///< (out_channels, in_channels / groups, the window's size)
  Tensor bias;    ///< (out_channels), or undefined

 private:
  ConvFuncOptions<Size3d> options_;
};

/// Options of the transposed convolutions.
template <class Size>
struct ConvTransposeOptions {
  Size stride = 1;          ///< The step between windows, in the result.
  Size padding = 0;         ///< Cropped from each side.
  Size output_padding = 0;  ///< Added back at the end; less than the stride or the dilation.
  std::int64_t groups = 1;  ///< Sets of channels that are convolved apart.
  bool bias = true;         ///< Whether to learn an offset.
  Size dilation = 1;        ///< The step within a window.
  std::optional<DType> dtype = {};    ///< Of the parameters.
  std::optional<Device> device = {};  ///< Of the parameters.
};

/// `conv_transpose1d` with a learned weight and bias.
class SPOOL_API ConvTranspose1d : public detail::Callable<ConvTranspose1d> {
 public:
  ConvTranspose1d(std::int64_t in_channels, std::int64_t out_channels, std::int64_t kernel_size,
                  const ConvTransposeOptions<std::int64_t>& options = {});
  /// Maps images of in_channels to images of out_channels.
  Tensor forward(const Tensor& x) const { return conv_transpose1d(x, weight, bias, options_); }

  Tensor weight;  ///< (in_channels, out_channels / groups, the window's size)
  Tensor bias;    ///< (out_channels), or undefined

 private:
  ConvTransposeFuncOptions<std::int64_t> options_;
};

/// `conv_transpose2d` with a learned weight and bias.
class SPOOL_API ConvTranspose2d : public detail::Callable<ConvTranspose2d> {
 public:
  ConvTranspose2d(std::int64_t in_channels, std::int64_t out_channels, Size2d kernel_size,
                  const ConvTransposeOptions<Size2d>& options = {});
  /// Maps images of in_channels to images of out_channels.
  Tensor forward(const Tensor& x) const { return conv_transpose2d(x, weight, bias, options_); }

  Tensor weight;  ///< (in_channels, out_channels / groups, the window's size)
  Tensor bias;    ///< (out_channels), or undefined

 private:
  ConvTransposeFuncOptions<Size2d> options_;
};

/// `conv_transpose3d` with a learned weight and bias.
class SPOOL_API ConvTranspose3d : public detail::Callable<ConvTranspose3d> {
 public:
  ConvTranspose3d(std::int64_t in_channels, std::int64_t out_channels, Size3d kernel_size,
                  const ConvTransposeOptions<Size3d>& options = {});
  /// Maps images of in_channels to images of out_channels.
  Tensor forward(const Tensor& x) const { return conv_transpose3d(x, weight, bias, options_); }

  Tensor weight;  ///< (in_channels, out_channels / groups, the window's size)
  Tensor bias;    ///< (out_channels), or undefined

 private:
  ConvTransposeFuncOptions<Size3d> options_;
};

/// @name Functions as layers, with the arguments that follow x
/// @{
struct SPOOL_API MaxPool1d : detail::FunctionLayer {
  explicit MaxPool1d(std::int64_t kernel_size, const MaxPoolOptions<std::int64_t>& options = {});
};
struct SPOOL_API MaxPool2d : detail::FunctionLayer {
  explicit MaxPool2d(Size2d kernel_size, const MaxPoolOptions<Size2d>& options = {});
};
struct SPOOL_API MaxPool3d : detail::FunctionLayer {
  explicit MaxPool3d(Size3d kernel_size, const MaxPoolOptions<Size3d>& options = {});
};
struct SPOOL_API AvgPool1d : detail::FunctionLayer {
  explicit AvgPool1d(std::int64_t kernel_size, const AvgPoolOptions<std::int64_t>& options = {});
};
struct SPOOL_API AvgPool2d : detail::FunctionLayer {
  explicit AvgPool2d(Size2d kernel_size, const AvgPoolOptions<Size2d>& options = {});
};
struct SPOOL_API AvgPool3d : detail::FunctionLayer {
  explicit AvgPool3d(Size3d kernel_size, const AvgPoolOptions<Size3d>& options = {});
};
struct SPOOL_API AdaptiveAvgPool1d : detail::FunctionLayer {
  explicit AdaptiveAvgPool1d(std::int64_t output_size);
};
struct SPOOL_API AdaptiveAvgPool2d : detail::FunctionLayer {
  explicit AdaptiveAvgPool2d(Size2d output_size);
};
struct SPOOL_API AdaptiveAvgPool3d : detail::FunctionLayer {
  explicit AdaptiveAvgPool3d(Size3d output_size);
};
struct SPOOL_API AdaptiveMaxPool1d : detail::FunctionLayer {
  explicit AdaptiveMaxPool1d(std::int64_t output_size);
};
struct SPOOL_API AdaptiveMaxPool2d : detail::FunctionLayer {
  explicit AdaptiveMaxPool2d(Size2d output_size);
};
struct SPOOL_API AdaptiveMaxPool3d : detail::FunctionLayer {
  explicit AdaptiveMaxPool3d(Size3d output_size);
};
struct SPOOL_API Upsample : detail::FunctionLayer {
  explicit Upsample(const InterpolateOptions& options);
};
/// @}

}  // namespace spool::nn
