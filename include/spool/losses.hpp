#pragma once

#include <spool/tensor.hpp>

#include <string_view>

// The reduction "none" gives a loss for each element.

namespace spool {

/// Options of `cross_entropy`.
struct CrossEntropyOptions {
  std::int64_t ignore_index =
      -100;  ///< A label that has no loss, and that the mean does not count.
  std::string_view reduction = "mean";  ///< Or "sum" or "none".
  double label_smoothing = 0;  ///< The share of each target that is spread over all classes.
  Tensor weight = {};  ///< A factor for each class. A mean of labels is then a weighted one.
};

namespace detail {

/// Unqualified calls find this through Tensor's base class.
SPOOL_API Tensor cross_entropy(const Tensor& logits, const Tensor& target,
                               const CrossEntropyOptions& options = {});

/// Takes options, and still passes for a function of two tensors, as overloads could not.
struct CrossEntropyFunction {
  using Plain = Tensor (*)(const Tensor&, const Tensor&);

  Tensor operator()(const Tensor& logits, const Tensor& target,
                    const CrossEntropyOptions& options = {}) const {
    return cross_entropy(logits, target, options);
  }
  constexpr operator Plain() const { return plain; }
  constexpr Plain operator&() const { return plain; }

 private:
  static Tensor plain(const Tensor& logits, const Tensor& target) {
    return cross_entropy(logits, target);
  }
};

}  // namespace detail

/// `cross_entropy(logits, target, options = {})` is the negative log-likelihood of the targets.
/// `logits` is (classes), (batch, classes) or (batch, classes, ...). `target` is integer labels of
/// that shape without the classes, or probabilities of that very shape.
inline constexpr detail::CrossEntropyFunction cross_entropy;

/// Options of `nll_loss`.
struct NllLossOptions {
  std::int64_t ignore_index =
      -100;  ///< A label that has no loss, and that the mean does not count.
  std::string_view reduction = "mean";  ///< Or "sum" or "none".
  Tensor weight = {};  ///< A factor for each class. The mean is then a weighted one.
};

/// As `cross_entropy` of labels, from log-probabilities.
SPOOL_YIELDING_API Tensor nll_loss(const Tensor& log_probabilities, const Tensor& target,
                                   const NllLossOptions& options = {});

/// Options of `kl_div`.
struct KlDivOptions {
  /// Or "sum", "none", or "batchmean": the sum over the size of the first dimension.
  std::string_view reduction = "mean";
  bool log_target = false;  ///< The target is log-probabilities too.
};

/// target * (log(target) - log_probabilities), and 0 where the target is. They have one shape.
SPOOL_YIELDING_API Tensor kl_div(const Tensor& log_probabilities, const Tensor& target,
                                 const KlDivOptions& options = {});

/// Options of `binary_cross_entropy`.
struct BceLossOptions {
  std::string_view reduction = "mean";  ///< Or "sum" or "none".
  Tensor weight = {};                   ///< A factor on each loss; it broadcasts to the target.
};

/// The cross-entropy between `target` and probabilities of its shape. No logarithm counts as less
/// than -100. A probability that is not from 0 to 1 throws on the CPU, and gives NaN on a GPU.
SPOOL_YIELDING_API Tensor binary_cross_entropy(const Tensor& probabilities, const Tensor& target,
                                               const BceLossOptions& options = {});

/// Options of `mse_loss` and `l1_loss`.
struct LossOptions {
  std::string_view reduction = "mean";  ///< Or "sum" or "none".
};

/// The squared difference of two tensors of one shape.
SPOOL_API Tensor mse_loss(const Tensor& input, const Tensor& target,
                          const LossOptions& options = {});
/// The absolute difference of two tensors of one shape.
SPOOL_API Tensor l1_loss(const Tensor& input, const Tensor& target,
                         const LossOptions& options = {});

/// Options of `huber_loss`.
struct HuberLossOptions {
  std::string_view reduction = "mean";  ///< Or "sum" or "none".
  double delta = 1;  ///< The difference at which the loss turns from quadratic to linear.
};

/// Half the squared difference, continued by straight lines.
SPOOL_API Tensor huber_loss(const Tensor& input, const Tensor& target,
                            const HuberLossOptions& options = {});

/// Options of `binary_cross_entropy_with_logits`.
struct BinaryCrossEntropyOptions {
  std::string_view reduction = "mean";  ///< Or "sum" or "none".
  Tensor pos_weight = {};  ///< A factor on the loss of positives; it broadcasts to the target.
};

/// The cross-entropy between `target` and sigmoid(logits), which have one shape.
SPOOL_API Tensor binary_cross_entropy_with_logits(const Tensor& logits, const Tensor& target,
                                                  const BinaryCrossEntropyOptions& options = {});

}  // namespace spool
