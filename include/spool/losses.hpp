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

/// `cross_entropy(logits, target, options = {})` is the negative log-likelihood of integer labels.
/// `logits` is (classes), (batch, classes) or (batch, classes, ...); `target` has that shape
/// without the classes.
inline constexpr detail::CrossEntropyFunction cross_entropy;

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
