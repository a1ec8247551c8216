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

/// weight * loss, where no weight is no loss even if that is infinite.
struct Weighted {
  static constexpr OpInfo info{"mul"};
  static Expr forward(Expr weight, Expr loss) {
    return weight * where(weight == 0 && loss == HUGE_VAL, 0, loss);
  }
  static Grads<2> backward(Expr g, Expr weight, Expr loss, Expr /*out*/) {
    return {elementwise<Weighted>(g, loss), g * weight};
  }
};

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
  if (factor.defined() && !broadcasts_to(factor.shape(), impl(target, op).shape))
    fail(op, "pos_weight of shape ", factor.shape(), " does not broadcast to the target's shape ",
         target.shape());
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

void detail::add_losses(Registry& registry) {
  using namespace row;
  const auto x = input("x", "the prediction"), y = input("y", "the target");
  const auto reduction = choice("reduction", 1, "0 none, 1 mean, 2 sum", {"none", "mean", "sum"});
  const auto plain = options(Member{&LossOptions::reduction, reduction});
  auto pos_weight = input("pos_weight", "a factor on positive targets; may be left out");
  pos_weight.signature.optional_inputs = 1;
  registry
      .add({"cross_entropy", "out = mean(-log_softmax(logits)[target])"}, detail::cross_entropy,
           input("logits", "(batch, classes)"), input("target", "(batch) integer labels"),
           options(Member{&CrossEntropyOptions::ignore_index,
                          attribute("ignore_index", -100, "a label that has no loss")},
                   Member{&CrossEntropyOptions::reduction, reduction},
                   Member{&CrossEntropyOptions::label_smoothing,
                          attribute<double>("label_smoothing", 0,
                                            "the share spread over all classes")}))
      .entry.checkpoints = {{1, "adds the attributes; a label of -100 was an error"}};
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
