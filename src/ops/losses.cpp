#include "ops/autocast.hpp"
#include "ops/factories.hpp"
#include "ops/indexing.hpp"
#include "ops/reduction.hpp"

#include <spool/functional.hpp>
#include <spool/fuse.hpp>

#include <cmath>

namespace spool {

using namespace detail;

namespace {

Reduce parse_reduction(std::string_view op, std::string_view reduction) {
  if (reduction == "mean") return Reduce::mean;
  if (reduction == "sum") return Reduce::sum;
  if (reduction != "none")
    fail(op, "the reduction \"", reduction, "\" is not one of mean, sum and none");
  return Reduce::none;
}

/// One pass forward and one backward, of `loss(input, target)` in float32 or wider.
template <class Loss>
Tensor elementwise_loss(std::string_view op, const Tensor& input, const Tensor& target,
                        std::string_view reduction, Loss loss) {
  const OpScope scope(op);
  check_same_device(op, impl(input, op), impl(target, op));
  check_dtype(op, input.dtype(), dtypes::floating);
  check_dtype(op, target.dtype(), ordered_types);
  if (input.shape() != target.shape())
    fail(op, "the input has shape ", input.shape(), " and the target ", target.shape(),
         "; reshape or expand one");
  const Reduce reduce = parse_reduction(op, reduction);
  const DType dtype = promote_types(input.dtype(), target.dtype());
  const DType wide = compute_type(dtype);
  const auto fused = fuse([&](Expr x, Expr y) {
    return Total{loss(x.to(wide), y.to(wide)).to(wide), reduce};
  });
  return named(op, fused(input, target)).to(autocast_enabled ? wide : dtype);
}

/// The loss of each row, as a column of float32 or wider. Forward makes nothing of the logits'
/// size, and backward is one pass.
Tensor row_losses(const Tensor& rows, const Tensor& labels, std::int64_t ignored,
                  double smoothing) {
  constexpr std::string_view op = "cross_entropy";
  const RowExponentials row(rows, false);
  const Tensor losses = off_tape([&] {
    const auto usable = fuse([&](Expr label) { return where(label == ignored, 0, label); });
    const Tensor means = smoothing != 0 ? widened(rows).mean(1, true) : Tensor();
    const auto loss = fuse([&](Expr label, Expr picked, Expr peak, Expr total) {
      Expr score = picked - peak;
      if (smoothing != 0) score = (1 - smoothing) * score + smoothing * (means - peak);
      return where(label == ignored, 0, log(total) - score);
    });
    return loss(labels, take({op, 1, false, true}, rows, usable(labels)), row.peaks, row.sums);
  });
  return record(
      op, losses, {save(rows), save(labels), save(row.peaks), save(row.sums)}, [=](Pass& pass) {
        const Tensor x = pass.saved(0);
        const Tensor classes =
            arange(x.size(1), {x.size(1) <= INT32_MAX ? int32 : int64, x.device()});
        const auto narrow = fuse(
            [&](Expr label) { return where(label == ignored, -1, label).to(classes.dtype()); });
        const auto slope = [&](Expr probability, Expr column, Expr label, Expr g) {
          if (smoothing != 0)
            probability = probability - smoothing / static_cast<double>(x.size(1));
          return where(label < 0, 0,
                       where(column == label, probability - (1 - smoothing), probability) * g)
              .to(x.dtype());
        };
        if (pass.create_graph())
          return pass.send(0, fuse(slope)(softmax(where(pass.saved(1) == ignored, 0, x), 1),
                                          classes, narrow(pass.saved(1)), pass.grad()));
        const auto from_saved = fuse([&](Expr value, Expr peak, Expr total, auto... rest) {
          return slope(exp(value - peak) / total, rest...);
        });
        pass.send(0, from_saved(x, pass.saved(2), pass.saved(3), classes, narrow(pass.saved(1)),
                                pass.grad()));
      });
}

}  // namespace

Tensor detail::cross_entropy(const Tensor& logits, const Tensor& target,
                             const CrossEntropyOptions& options) {
  constexpr std::string_view op = "cross_entropy";
  const OpScope scope(op);
  const Tensor checked = checked_index(op, target, logits);
  check_dtype(op, logits.dtype(), dtypes::floating);
  const Reduce reduce = parse_reduction(op, options.reduction);
  if (!(options.label_smoothing >= 0 && options.label_smoothing <= 1))
    fail(op, "label_smoothing must be from 0 to 1, not ", options.label_smoothing);
  const std::size_t class_dim = logits.dim() > 1 ? 1 : 0;
  if (logits.dim() == 0 || erased(logits.shape(), class_dim) != target.shape())
    fail(op, "logits of shape ", logits.shape(), " do not match labels of shape ", target.shape(),
         "; pass (batch, classes) and (batch)");
  const Tensor rows =
      logits.dim() == 2 ? logits.contiguous() : Reduction(op, logits, class_dim, true).rows(logits);
  const Tensor labels = checked.reshape({rows.size(0), 1});
  const Tensor losses = row_losses(rows, labels, options.ignore_index, options.label_smoothing);

  Tensor result = reduce == Reduce::none ? as_result(losses.reshape(target.shape())) : losses.sum();
  if (reduce == Reduce::mean)
    result = result / fuse([&](Expr label) { return sum(label != options.ignore_index); })(labels);
  return autocast_enabled ? result : result.to(logits.dtype());
}

Tensor mse_loss(const Tensor& input, const Tensor& target, const LossOptions& options) {
  return elementwise_loss("mse_loss", input, target, options.reduction,
                          [](Expr x, Expr y) { return square(x - y); });
}

Tensor l1_loss(const Tensor& input, const Tensor& target, const LossOptions& options) {
  return elementwise_loss("l1_loss", input, target, options.reduction,
                          [](Expr x, Expr y) { return abs(x - y); });
}

Tensor huber_loss(const Tensor& input, const Tensor& target, const HuberLossOptions& options) {
  const double delta = options.delta;
  if (!(delta > 0)) fail("huber_loss", "delta must be positive, not ", delta);
  return elementwise_loss("huber_loss", input, target, options.reduction, [&](Expr x, Expr y) {
    const Expr is_far = abs(x - y) >= delta;
    return where(is_far, delta * (abs(x - y) - delta / 2), square(where(is_far, 0, x - y)) * 0.5);
  });
}

Tensor binary_cross_entropy_with_logits(const Tensor& logits, const Tensor& target,
                                        const BinaryCrossEntropyOptions& options) {
  constexpr std::string_view op = "binary_cross_entropy_with_logits";
  const Tensor& factor = options.pos_weight;
  if (factor.defined() && !broadcasts_to(factor.shape(), impl(target, op).shape))
    fail(op, "pos_weight of shape ", factor.shape(), " does not broadcast to the target's shape ",
         target.shape());
  return elementwise_loss(op, logits, target, options.reduction, [&](Expr x, Expr y) {
    return (factor.defined() ? y * factor : y) * softplus(-x, 1, HUGE_VAL) +
           (1 - y) * softplus(x, 1, HUGE_VAL);
  });
}

}  // namespace spool
