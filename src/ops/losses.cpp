#include "ops/losses.hpp"

#include "ops/family.hpp"

namespace spool {

using namespace detail;

Reduce detail::parse_reduction(std::string_view op, std::string_view reduction) {
  if (reduction == "mean") return Reduce::mean;
  if (reduction == "sum") return Reduce::sum;
  if (reduction != "none")
    fail(op, "the reduction \"", reduction, "\" is not one of mean, sum and none");
  return Reduce::none;
}

namespace {

/// A loss is a product of two factors, and passes each through this as early as it can. While it is
/// `active`, no term overflows, nor their sum, unless their mean does.
struct Shrink {
  static constexpr double factor = 0x1p-32;
  Expr operator()(Expr value) const { return active ? value * factor : value; }

  bool active;
};

/// One pass forward and one backward, of `loss(input, target, shrink)` in float32 or wider.
template <class Loss>
Tensor elementwise_loss(std::string_view op, const Tensor& input, const Tensor& target,
                        std::string_view reduction, Loss loss) {
  return composite(op, [&] {
    check_same_device(op, impl(input, op), impl(target, op));
    check_dtype(op, input.dtype(), dtypes::floating);
    check_dtype(op, target.dtype(), ordered_types);
    if (input.shape() != target.shape())
      fail(op, "the input has shape ", input.shape(), " and the target ", target.shape(),
           "; reshape or expand one");
    const Reduce reduce = parse_reduction(op, reduction);
    const DType dtype = promote_types(input.dtype(), target.dtype());
    const DType wide = compute_type(dtype);
    const auto total = [&](Shrink shrink) {
      return fuse([&](Expr x, Expr y) {
        const Expr each = loss(x.to(wide), y.to(wide), shrink).to(wide);
        return reduce == Reduce::mean ? mean(each) : reduce == Reduce::sum ? sum(each) : each;
      })(input, target);
    };
    Tensor result = total({false});
    if (reduce == Reduce::mean && dtype != float16)
      result =
          without_overflow(result, [&] { return total({true}) / std::pow(Shrink::factor, 2); });
    return result.to(autocast_enabled ? wide : dtype);
  });
}

/// Of a probability x. As in PyTorch, the gradient stays finite at 0 and 1.
struct BinaryCrossEntropy {
  static constexpr OpInfo info{"binary_cross_entropy"};
  static Expr floored(Expr logarithm) { return maximum(logarithm, -100); }
  static Expr forward(Expr x, Expr y) { return (y - 1) * floored(log1p(-x)) - y * floored(log(x)); }
  static Grads<2> backward(Expr g, Expr x, Expr y, Expr /*out*/) {
    return {g * (x - y) / maximum((1 - x) * x, 1e-12), g * (floored(log1p(-x)) - floored(log(x)))};
  }
};

void check_broadcasts(std::string_view op, std::string_view name, const Tensor& factor,
                      const Tensor& target) {
  if (factor.defined() && !broadcasts_to(factor.shape(), impl(target, op).shape))
    fail(op, name, " of shape ", factor.shape(), " does not broadcast to the target's shape ",
         target.shape());
}

}  // namespace

Tensor mse_loss(const Tensor& input, const Tensor& target, const LossOptions& options) {
  return elementwise_loss(
      "mse_loss", input, target, options.reduction,
      [](Expr x, Expr y, Shrink shrink) { return square(shrink(x) - shrink(y)); });
}

Tensor l1_loss(const Tensor& input, const Tensor& target, const LossOptions& options) {
  return elementwise_loss(
      "l1_loss", input, target, options.reduction,
      [](Expr x, Expr y, Shrink shrink) { return shrink(abs(shrink(x) - shrink(y))); });
}

Tensor huber_loss(const Tensor& input, const Tensor& target, const HuberLossOptions& options) {
  const double delta = options.delta;
  if (!(delta > 0)) fail("huber_loss", "delta must be positive, not ", delta);
  const auto loss = [&](Expr x, Expr y, Shrink shrink) {
    // The distance may overflow where a small delta times it does not, so that is taken in halves.
    const Expr is_far = abs(x - y) >= delta;
    const Expr near = shrink(where(is_far, 0, x - y));
    // A delta beyond the dtype must not reach the gradient as 0 times infinity.
    const double slope = std::min<double>(delta, x.dtype() == float64 ? DBL_MAX : FLT_MAX);
    const Expr half = shrink(abs(x * 0.5 - y * 0.5) - slope / 4);
    return where(is_far, shrink(Expr(slope).to(x.dtype())) * half * 2, near * (near * 0.5));
  };
  return elementwise_loss("huber_loss", input, target, options.reduction, loss);
}

Tensor binary_cross_entropy_with_logits(const Tensor& logits, const Tensor& target,
                                        const BinaryCrossEntropyOptions& options) {
  constexpr std::string_view op = "binary_cross_entropy_with_logits";
  const Tensor& factor = options.pos_weight;
  check_broadcasts(op, "pos_weight", factor, target);
  return composite(op, [&] {
    // Its gradient is summed before it is rounded.
    const Tensor wide_factor = factor.defined() ? widened(factor) : factor;
    const auto loss = [&](Expr x, Expr y, Shrink shrink) {
      const auto term = [&](Expr weight, Expr logit) {
        return elementwise<Weighted>(shrink(weight), shrink(softplus(logit, 1, HUGE_VAL)));
      };
      return term(scaled(y, wide_factor), -x) + term(1 - y, x);
    };
    return elementwise_loss(op, logits, target, options.reduction, loss);
  });
}

template <>
Tensor binary_cross_entropy(const Tensor& probabilities, const Tensor& target,
                            const BceLossOptions& options) {
  constexpr std::string_view op = "binary_cross_entropy";
  check_broadcasts(op, "a weight", options.weight, target);
  return composite(op, [&] {
    const Tensor weight = options.weight.defined() ? widened(options.weight) : options.weight;
    Tensor loss = elementwise_loss(
        op, probabilities, target, options.reduction, [&](Expr x, Expr y, Shrink shrink) {
          return scaled(shrink(shrink(elementwise<BinaryCrossEntropy>(x, y))), weight);
        });
    // Such a probability makes its loss NaN.
    if (!queues_tasks(loss.device()) && !known_finite(loss) &&
        !holds(probabilities >= 0 && probabilities <= 1))
      fail(op,
           "a probability is not from 0 to 1; for logits, use binary_cross_entropy_with_logits");
    return loss;
  });
}

template <>
Tensor kl_div(const Tensor& log_probabilities, const Tensor& target, const KlDivOptions& options) {
  constexpr std::string_view op = "kl_div";
  const bool per_sample = options.reduction == "batchmean";
  return composite(op, [&] {
    const bool divides = per_sample && impl(target, op).rank() != 0;
    const double share = divides ? 1 / static_cast<double>(target.size(0)) : 1;
    return elementwise_loss(
        op, log_probabilities, target, per_sample ? "sum" : options.reduction,
        [&](Expr x, Expr y, Shrink shrink) {
          const Expr logarithm =
              options.log_target ? where(y == -HUGE_VAL, 0, y) : log(where(y == 0, 1, y));
          return elementwise<Weighted>(shrink(options.log_target ? exp(y) : y) * share,
                                       shrink(logarithm - x));
        });
  });
}

void detail::add_losses(Registry& registry) {
  using namespace row;
  const auto x = input("x", "the prediction"), y = input("y", "the target");
  const auto reduction = choice("reduction", 1, "0 none, 1 mean, 2 sum", {"none", "mean", "sum"});
  const auto plain = options(Member{&LossOptions::reduction, reduction});
  const auto pos_weight =
      optional_input("pos_weight", "a factor on positive targets; may be left out");
  const auto class_weight = optional_input("weight", "a factor for each class; may be left out");
  const auto ignored = attribute("ignore_index", -100, "a label that has no loss");
  registry
      .add({"cross_entropy", "out = mean(-log_softmax(logits)[target])"}, detail::cross_entropy,
           input("logits", "(batch, classes)"),
           input("target", "(batch) integer labels, or (batch, classes) probabilities"),
           options(
               Member{&CrossEntropyOptions::ignore_index, ignored},
               Member{&CrossEntropyOptions::reduction, reduction},
               Member{&CrossEntropyOptions::label_smoothing,
                      attribute<double>("label_smoothing", 0, "the share spread over all classes")},
               Member{&CrossEntropyOptions::weight, class_weight}))
      .entry.checkpoints = {{1, "adds the attributes; a label of -100 was an error"}};
  registry.add({"nll_loss", "out = mean(-x[target])"}, nll_loss,
               input("x", "(batch, classes) log-probabilities"),
               input("target", "(batch) integer labels"),
               options(Member{&NllLossOptions::ignore_index, ignored},
                       Member{&NllLossOptions::reduction, reduction},
                       Member{&NllLossOptions::weight, class_weight}));
  registry.add(
      {"kl_div", "out = mean(y (log(y) - x))"}, kl_div, input("x", "log-probabilities"), y,
      options(Member{&KlDivOptions::reduction,
                     choice("reduction", 1, "0 none, 1 mean, 2 sum, 3 batchmean",
                            {"none", "mean", "sum", "batchmean"})},
              Member{&KlDivOptions::log_target,
                     attribute<bool>("log_target", 0, "1 if y is log-probabilities too")}));
  registry.add({"binary_cross_entropy", "out = mean(-y log(x) - (1 - y) log(1 - x))"},
               binary_cross_entropy, input("x", "probabilities"), y,
               options(Member{&BceLossOptions::reduction, reduction},
                       Member{&BceLossOptions::weight,
                              optional_input("weight", "a factor on each loss; may be left out")}));
  registry.add({"mse_loss", "out = mean((x - y) ^ 2)"}, mse_loss, x, y, plain);
  registry.add({"l1_loss", "out = mean(abs(x - y))"}, l1_loss, x, y, plain);
  registry.add({"huber_loss", "out = mean((x - y) ^ 2 / 2), linear beyond delta"}, huber_loss, x, y,
               options(Member{&HuberLossOptions::reduction, reduction},
                       Member{&HuberLossOptions::delta,
                              attribute<double>("delta", 1, "where it turns linear")}));
  registry.add(
      {"binary_cross_entropy_with_logits", "out = mean(y softplus(-x) + (1 - y) softplus(x))"},
      binary_cross_entropy_with_logits, x, y,
      options(Member{&BinaryCrossEntropyOptions::reduction, reduction},
              Member{&BinaryCrossEntropyOptions::pos_weight, pos_weight}));
}

}  // namespace spool
