#pragma once

#include <spool/tensor.hpp>

// The functions behind the layers. Images are (batch, channels, height, width), or that without the
// batch. Convolution and pooling keep the channels innermost in memory: see `Tensor::contiguous`.

namespace spool {

/// A height and a width; one number stands for both.
struct Size2d {
  Size2d(std::int64_t both) : height(both), width(both) {}
  Size2d(std::int64_t height, std::int64_t width) : height(height), width(width) {}
  bool operator==(const Size2d&) const = default;

  std::int64_t height;
  std::int64_t width;
};

/// Options of `conv2d`.
struct Conv2dFuncOptions {
  Size2d stride = 1;        ///< The step between windows.
  Size2d padding = 0;       ///< Zeros on each side.
  Size2d dilation = 1;      ///< The step within a window.
  std::int64_t groups = 1;  ///< Sets of channels that are convolved apart.
};

/// Cross-correlates images with `weight`, (outputs, channels / groups, height, width), and adds any
/// `bias`, (outputs).
SPOOL_API Tensor conv2d(const Tensor& x, const Tensor& weight, const Tensor& bias = {},
                        const Conv2dFuncOptions& options = {});

/// Options of `max_pool2d`.
struct MaxPool2dOptions {
  std::optional<Size2d> stride = {};  ///< Default: the window's size.
  Size2d padding = 0;                 ///< At most half the window, on each side.
  Size2d dilation = 1;                ///< The step within a window.
};

/// The greatest element of each window. The first of equals gets the gradient, and NaN propagates.
SPOOL_API Tensor max_pool2d(const Tensor& x, Size2d kernel_size,
                            const MaxPool2dOptions& options = {});

/// Options of `avg_pool2d`.
struct AvgPool2dOptions {
  std::optional<Size2d> stride = {};  ///< Default: the window's size.
  Size2d padding = 0;                 ///< Zeros on each side, at most half the window.
  bool count_include_pad = true;      ///< Whether those zeros count toward a mean.
};

/// The mean of each window.
SPOOL_API Tensor avg_pool2d(const Tensor& x, Size2d kernel_size,
                            const AvgPool2dOptions& options = {});

/// Options of `batch_norm`.
struct BatchNormFuncOptions {
  bool training = false;  ///< Use the batch's statistics, and move the running ones toward them.
  double momentum = 0.1;  ///< How far.
  double eps = 1e-5;      ///< Added to the variance.
};

/// Standardises each channel of x, (batch, channels, ...), then scales and shifts it. The other
/// tensors are (channels), or undefined; the running ones may be so only in training.
SPOOL_API Tensor batch_norm(const Tensor& x, const Tensor& running_mean, const Tensor& running_var,
                            const Tensor& weight = {}, const Tensor& bias = {},
                            const BatchNormFuncOptions& options = {});
/// Standardises the last dimensions, whose shape is given; then applies any weight and bias of that
/// shape.
SPOOL_API Tensor layer_norm(const Tensor& x, const Shape& normalized_shape,
                            const Tensor& weight = {}, const Tensor& bias = {}, double eps = 1e-5);
/// Divides by the root mean square of the last dimensions. `eps` defaults to the machine epsilon
/// of the dtype that it computes in.
SPOOL_API Tensor rms_norm(const Tensor& x, const Shape& normalized_shape, const Tensor& weight = {},
                          std::optional<double> eps = {});

/// In training, zeroes each element with probability p, and scales the rest by 1 / (1 - p).
SPOOL_API Tensor dropout(const Tensor& x, double p = 0.5, bool training = true);
/// The rows of `weight` that the integers `ids` name, as a new last dimension. Row `padding_idx`
/// gets no gradient.
SPOOL_API Tensor embedding(const Tensor& ids, const Tensor& weight,
                           std::optional<std::int64_t> padding_idx = {});

/// Options of `scaled_dot_product_attention`.
struct AttentionOptions {
  Tensor attn_mask = {};             ///< Added to the scores; or if boolean, true where they count.
  double dropout_p = 0;              ///< Applied to the attention weights.
  bool is_causal = false;            ///< Query i sees only keys 0 to i.
  std::optional<double> scale = {};  ///< Default: 1 / sqrt(features).
  /// The key and value may have fewer heads than the query: each serves a run of its heads.
  bool enable_gqa = false;
  /// Causal, where the queries are the last of the keys' positions, as with a cache. It overrides
  /// `is_causal`.
  bool is_causal_from_end = false;
};

/// softmax(scale * query key') value, for (..., positions, features). A query that sees no key
/// gives zeros.
SPOOL_API Tensor scaled_dot_product_attention(const Tensor& query, const Tensor& key,
                                              const Tensor& value,
                                              const AttentionOptions& options = {});

}  // namespace spool
