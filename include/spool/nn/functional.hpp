#pragma once

#include <spool/tensor.hpp>

// The functions behind the layers. Images are (batch, channels, height, width), or that without the
// batch; in 1-D they have a length, and in 3-D a depth too. Convolution and pooling keep the
// channels innermost in memory: see `Tensor::contiguous`.

namespace spool {

/// A height and a width; one number stands for both.
struct Size2d {
  Size2d(std::int64_t both) : height(both), width(both) {}
  Size2d(std::int64_t height, std::int64_t width) : height(height), width(width) {}
  bool operator==(const Size2d&) const = default;

  std::int64_t height;
  std::int64_t width;
};

/// A depth, a height and a width; one number stands for all.
struct Size3d {
  Size3d(std::int64_t all) : depth(all), height(all), width(all) {}
  Size3d(std::int64_t depth, std::int64_t height, std::int64_t width)
      : depth(depth), height(height), width(width) {}
  bool operator==(const Size3d&) const = default;

  std::int64_t depth;
  std::int64_t height;
  std::int64_t width;
};

/// A `std::optional` size that takes its numbers in braces too.
template <class Size>
struct OptionalSize : std::optional<Size> {
  using std::optional<Size>::optional;
  OptionalSize() = default;
  OptionalSize(const std::optional<Size>& size) : std::optional<Size>(size) {}
  OptionalSize(std::int64_t first, std::integral auto second, std::integral auto... rest)
      : std::optional<Size>(Size(first, second, rest...)) {}
};

/// Options of convolutions. `Size` is an integer, a Size2d or a Size3d.
template <class Size>
struct ConvFuncOptions {
  Size stride = 1;          ///< The step between windows.
  Size padding = 0;         ///< Zeros on each side.
  Size dilation = 1;        ///< The step within a window.
  std::int64_t groups = 1;  ///< Sets of channels that are convolved apart.
};
/// Those of `conv2d`.
using Conv2dFuncOptions = ConvFuncOptions<Size2d>;

/// @name Convolution
/// Cross-correlates images with `weight`, (outputs, channels / groups, the window's size), and adds
/// any `bias`, (outputs).
/// @{
SPOOL_YIELDING_API Tensor conv1d(const Tensor& x, const Tensor& weight, const Tensor& bias = {},
                                 const ConvFuncOptions<std::int64_t>& options = {});
SPOOL_API Tensor conv2d(const Tensor& x, const Tensor& weight, const Tensor& bias = {},
                        const ConvFuncOptions<Size2d>& options = {});
SPOOL_YIELDING_API Tensor conv3d(const Tensor& x, const Tensor& weight, const Tensor& bias = {},
                                 const ConvFuncOptions<Size3d>& options = {});
/// @}

/// Options of transposed convolutions: those of the convolution that they undo the shape of.
template <class Size>
struct ConvTransposeFuncOptions {
  Size stride = 1;          ///< The step between windows, in the result.
  Size padding = 0;         ///< Cropped from each side.
  Size output_padding = 0;  ///< Added back at the end; less than the stride or the dilation.
  std::int64_t groups = 1;  ///< Sets of channels that are convolved apart.
  Size dilation = 1;        ///< The step within a window.
};

/// @name Transposed convolution
/// Spreads each pixel over a window by `weight`, (channels, outputs / groups, the window's size),
/// and adds any `bias`, (outputs).
/// @{
SPOOL_YIELDING_API Tensor
conv_transpose1d(const Tensor& x, const Tensor& weight, const Tensor& bias = {},
                 const ConvTransposeFuncOptions<std::int64_t>& options = {});
SPOOL_YIELDING_API Tensor conv_transpose2d(const Tensor& x, const Tensor& weight,
                                           const Tensor& bias = {},
                                           const ConvTransposeFuncOptions<Size2d>& options = {});
SPOOL_YIELDING_API Tensor conv_transpose3d(const Tensor& x, const Tensor& weight,
                                           const Tensor& bias = {},
                                           const ConvTransposeFuncOptions<Size3d>& options = {});
/// @}

/// Options of max pooling.
template <class Size>
struct MaxPoolOptions {
  OptionalSize<Size> stride = {};  ///< Default: the window's size.
  Size padding = 0;                ///< At most half the window, on each side.
  Size dilation = 1;               ///< The step within a window.
};
/// Those of `max_pool2d`.
using MaxPool2dOptions = MaxPoolOptions<Size2d>;

/// @name The greatest element of each window. The first of equals gets the gradient, and NaN
/// propagates.
/// @{
SPOOL_YIELDING_API Tensor max_pool1d(const Tensor& x, std::int64_t kernel_size,
                                     const MaxPoolOptions<std::int64_t>& options = {});
SPOOL_API Tensor max_pool2d(const Tensor& x, Size2d kernel_size,
                            const MaxPoolOptions<Size2d>& options = {});
SPOOL_YIELDING_API Tensor max_pool3d(const Tensor& x, Size3d kernel_size,
                                     const MaxPoolOptions<Size3d>& options = {});
/// @}

/// Options of average pooling.
template <class Size>
struct AvgPoolOptions {
  OptionalSize<Size> stride = {};  ///< Default: the window's size.
  Size padding = 0;                ///< Zeros on each side, at most half the window.
  bool count_include_pad = true;   ///< Whether those zeros count toward a mean.
};
/// Those of `avg_pool2d`.
using AvgPool2dOptions = AvgPoolOptions<Size2d>;

/// @name The mean of each window
/// @{
SPOOL_YIELDING_API Tensor avg_pool1d(const Tensor& x, std::int64_t kernel_size,
                                     const AvgPoolOptions<std::int64_t>& options = {});
SPOOL_API Tensor avg_pool2d(const Tensor& x, Size2d kernel_size,
                            const AvgPoolOptions<Size2d>& options = {});
SPOOL_YIELDING_API Tensor avg_pool3d(const Tensor& x, Size3d kernel_size,
                                     const AvgPoolOptions<Size3d>& options = {});
/// @}

/// @name Pooling over windows that are as even as can be, to a result of the given size
/// @{
SPOOL_YIELDING_API Tensor adaptive_avg_pool1d(const Tensor& x, std::int64_t output_size);
SPOOL_YIELDING_API Tensor adaptive_avg_pool2d(const Tensor& x, Size2d output_size);
SPOOL_YIELDING_API Tensor adaptive_avg_pool3d(const Tensor& x, Size3d output_size);
SPOOL_YIELDING_API Tensor adaptive_max_pool1d(const Tensor& x, std::int64_t output_size);
SPOOL_YIELDING_API Tensor adaptive_max_pool2d(const Tensor& x, Size2d output_size);
SPOOL_YIELDING_API Tensor adaptive_max_pool3d(const Tensor& x, Size3d output_size);
/// @}

/// How `interpolate` finds a value between pixels. `linear`, `bilinear` and `trilinear` are for
/// images of 1, 2 and 3 dimensions, and `bicubic` for 2.
enum class Interpolation : std::uint8_t {
  nearest,
  nearest_exact,
  linear,
  bilinear,
  trilinear,
  bicubic,
  area
};

/// One factor for all dimensions, or one for each.
struct ScaleFactors : std::vector<double> {
  ScaleFactors() = default;
  ScaleFactors(double all) : vector{all} {}
  ScaleFactors(std::initializer_list<double> each) : vector(each) {}
};

/// Options of `interpolate`. Give either of the first two.
struct InterpolateOptions {
  Dims size = {};                  ///< Of the result: one for all dimensions, or one for each.
  ScaleFactors scale_factor = {};  ///< The result's size is rounded down.
  Interpolation mode = Interpolation::nearest;  ///< With no smoothing before it shrinks.
  bool align_corners = false;  ///< Line up the corner pixels' centres, not their outer edges.
};

/// Resizes a batch of images.
SPOOL_YIELDING_API Tensor interpolate(const Tensor& x, const InterpolateOptions& options);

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
/// Standardises each of `num_groups` runs of channels in each sample of x, (batch, channels, ...);
/// then applies any weight and bias, (channels).
SPOOL_YIELDING_API Tensor group_norm(const Tensor& x, std::int64_t num_groups,
                                     const Tensor& weight = {}, const Tensor& bias = {},
                                     double eps = 1e-5);

/// Options of `instance_norm`.
struct InstanceNormFuncOptions {
  bool use_input_stats = true;  ///< Use each sample's statistics, and move any running ones.
  double momentum = 0.1;        ///< How far.
  double eps = 1e-5;            ///< Added to the variance.
};

/// As `batch_norm`, but each sample's channels are standardised by themselves.
SPOOL_YIELDING_API Tensor instance_norm(const Tensor& x, const Tensor& running_mean = {},
                                        const Tensor& running_var = {}, const Tensor& weight = {},
                                        const Tensor& bias = {},
                                        const InstanceNormFuncOptions& options = {});
/// Divides by the root mean square of the last dimensions. `eps` defaults to the machine epsilon
/// of the dtype that it computes in.
SPOOL_API Tensor rms_norm(const Tensor& x, const Shape& normalized_shape, const Tensor& weight = {},
                          std::optional<double> eps = {});

/// Options of `normalize`.
struct NormalizeOptions {
  double p = 2;          ///< The norm's order.
  std::int64_t dim = 1;  ///< Along which the vectors lie.
  double eps = 1e-12;    ///< The least that is divided by.
};

/// Divides each vector by its norm.
SPOOL_YIELDING_API Tensor normalize(const Tensor& x, const NormalizeOptions& options = {});

/// Options of `cosine_similarity`.
struct CosineSimilarityOptions {
  std::int64_t dim = 1;  ///< Along which the vectors lie, once the two have broadcast.
  double eps = 1e-8;     ///< The least that a length counts as.
};

/// The cosine of the angle between each pair of vectors.
SPOOL_YIELDING_API Tensor cosine_similarity(const Tensor& a, const Tensor& b,
                                            const CosineSimilarityOptions& options = {});

/// In training, zeroes each element with probability p, and scales the rest by 1 / (1 - p).
SPOOL_API Tensor dropout(const Tensor& x, double p = 0.5, bool training = true);
/// The same for whole channels of x, (batch, channels, ...).
SPOOL_YIELDING_API Tensor dropout2d(const Tensor& x, double p = 0.5, bool training = true);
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
