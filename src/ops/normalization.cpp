// Batch, layer and RMS norms are one op, over different dimensions.
#include "ops/family.hpp"

namespace spool {

using namespace detail;

namespace {

/// x * weight + bias, where either may be undefined.
Expr affine(Expr x, const Tensor& weight, const Tensor& bias) {
  if (weight.defined()) x = x * weight;
  return bias.defined() ? x + bias : x;
}

/// What is standardised is x times its spread's scale. `weight` and `bias` broadcast to x.
struct Normalize {
  Reduction reduction;
  double eps;
  bool centred;  ///< An RMS norm is not.
  Info info = reduction.op;

  /// Of each lane. The mean has two parts, because its rounding could be as large as the spread.
  struct Statistics {
    const Tensor& scale;
    const Tensor& mean;        ///< In float64.
    const Tensor& centre;      ///< The mean, rounded.
    const Tensor& rstd;        ///< 1 / sqrt(variance + eps).
    const Tensor& correction;  ///< (centre - mean) rstd.
  };

  Tensor forward(Saver saver, const Tensor& x, const Tensor& weight, const Tensor& bias,
                 const Tensor& means, const Tensor& squares, const Tensor& scale) const {
    const DType wide = compute_type(x.dtype());
    const auto parts = fuse([&](Expr mean, Expr sum) {
      const Expr unit = scaled(Expr(1), scale).to(float64);
      const Expr rstd = rsqrt(sum / reduction.count + eps * unit * unit);
      return std::array{mean.to(wide), rstd.to(wide), ((mean.to(wide) - mean) * rstd).to(wide)};
    })(means, squares);
    const Statistics lane{scale, means, parts[0], parts[1], parts[2]};
    for (const Tensor* input : {&x, &weight, &means, &scale}) saver.save(*input);
    saver.keep(lane.centre, lane.rstd, lane.correction);
    return fuse([&](Expr element) {
      const Expr value = scaled(element, scale);
      return affine(
                 centred ? (value - lane.centre) * lane.rstd + lane.correction : value * lane.rstd,
                 weight, bias)
          .to(x.dtype());
    })(x);
  }

  void backward(const Tensor& g, Input x, Input weight, Input bias, Input means, Input /*squares*/,
                Input scale, const Tensor& centre, const Tensor& rstd,
                const Tensor& correction) const {
    (this->*(creates_graph() ? &Normalize::differentiably : &Normalize::from_sums))(
        g, x, weight, bias, {scale.value(), means.value(), centre, rstd, correction});
  }

  /// `Reduction::moments` of x times the scale.
  std::pair<Tensor, Tensor> moments(const Tensor& x, const Statistics& lane,
                                    const Tensor& weights) const {
    if (x.dtype() == float64) return reduction.moments(scaled(x, lane.scale), lane.mean, weights);
    const auto [total, moment] = reduction.moments(x, unscaled(lane.mean, lane.scale), weights);
    return {total, scaled(moment, lane.scale)};
  }

  void from_sums(const Tensor& g, Input input, Input weights, Input bias,
                 const Statistics& lane) const {
    const Tensor x = input.value(), weight = weights.value();
    const DType wide = lane.rstd.dtype();
    // Where the parameters are constant along each lane, the lanes' sums give their gradients too.
    const bool per_lane = broadcasts_to(weights.shape(), reduction.kept) &&
                          broadcasts_to(bias.shape(), reduction.kept);
    const Tensor weighted =
        per_lane || !weight.defined()
            ? g
            : fuse([](Expr a, Expr b) { return widened(a) * b; })(g, weight).to(wide);
    const auto [total, moment] = moments(x, lane, weighted);
    const auto standard_times = fuse([&](Expr value, Expr factor) {
      return ((scaled(value, lane.scale) - lane.centre) * lane.rstd + lane.correction) * factor;
    });
    if (weights.needs_grad())
      weights.send(sum_to(per_lane ? moment * lane.rstd : standard_times(x, g), weights.shape())
                       .to(weights.dtype()));
    if (bias.needs_grad())
      bias.send(sum_to(per_lane ? total : widened(g), bias.shape()).to(bias.dtype()));
    if (!input.needs_grad()) return;

    // In each lane, the gradient is linear in g and in the standardised x.
    const auto [of_grad, of_standard, constant] = fuse([&](Expr rstd, Expr sum, Expr product) {
      const Expr a = affine(rstd, per_lane ? weight : Tensor(), {});
      const Expr b = a * (product * rstd / reduction.count);
      return std::array{a.to(wide), b.to(wide),
                        (b * lane.correction + (centred ? a * sum / reduction.count : 0)).to(wide)};
    })(lane.rstd, total, moment);
    // rstd and b stay apart, as their product could underflow.
    const auto slope = fuse([&](Expr value, Expr upstream, Expr a, Expr b, Expr c) {
      const Expr offset = scaled(value, lane.scale) - lane.centre;
      return scaled(upstream * a - (offset * lane.rstd * b + c), lane.scale).to(x.dtype());
    });
    input.send(slope(x, weighted, of_grad, of_standard, constant));
  }

  void differentiably(const Tensor& grad, Input x, Input weights, Input bias,
                      const Statistics& lane) const {
    const Tensor weight = weights.value(), g = widened(grad);
    const auto mean = [&](const Tensor& values) { return values.mean(reduction.dims, true); };
    const auto centre = [&](const Tensor& values) {
      return centred ? values - mean(values) : values;
    };
    const Tensor offsets = centre(scaled(widened(x.value()), lane.scale) - lane.centre);
    // Scaled by the saved rstd, a constant that cancels, no square overflows.
    const Tensor& unit = lane.rstd;
    const Tensor floor = scaled(scaled(eps * unit, lane.scale) * unit, lane.scale);
    const Tensor rstd = unit * rsqrt(mean(square(offsets * unit)) + floor);
    const Tensor standard = offsets * rstd;
    const Tensor weighted = weight.defined() ? g * weight : g;
    if (x.needs_grad()) {
      const Tensor slope = centre(weighted) - standard * mean(weighted * standard);
      x.send(scaled(rstd * slope, lane.scale).to(x.dtype()));
    }
    if (weights.needs_grad())
      weights.send(sum_to(g * standard, weights.shape()).to(weights.dtype()));
    if (bias.needs_grad()) bias.send(sum_to(g, bias.shape()).to(bias.dtype()));
  }
};

void check_eps(std::string_view op, double eps) {
  if (!(eps >= 0)) fail(op, "eps must not be negative, not ", eps);
}

/// Checks x, and those of its companions that are defined. They may be of another floating dtype.
void check_operands(std::string_view op, const Tensor& x, const Shape& shape,
                    std::initializer_list<Tensor> companions) {
  check_dtype(op, x.dtype(), dtypes::floating);
  for (const Tensor& each : companions) {
    if (!each.defined()) continue;
    check_same_device(op, impl(x), impl(each));
    check_dtype(op, each.dtype(), dtypes::floating);
    if (each.shape() != shape)
      fail(op, "for an input of shape ", x.shape(), " the parameters and statistics have shape ",
           shape, ", not ", each.shape());
  }
}

/// Keeps an empty x on the tape, with its parameters.
Tensor only_affine(const Tensor& x, const Tensor& weight, const Tensor& bias) {
  return fuse([&](Expr value) { return affine(value, weight, bias).to(x.dtype()); })(x);
}

Tensor normalize_last(std::string_view op, const Tensor& input, const Shape& shape,
                      const Tensor& weight, const Tensor& bias, double eps, bool centred) {
  const Shape& whole = impl(input, op).shape;
  if (shape.empty() || shape.size() > whole.size() ||
      !std::equal(shape.begin(), shape.end(), whole.end() - shape.size()))
    fail(op, "shape ", whole, " does not end in the normalized shape ", shape);
  check_operands(op, input, shape, {weight, bias});
  check_eps(op, eps);
  Dims dims;
  for (std::int64_t d = -std::ssize(shape); d < 0; ++d) dims.push_back(d);
  const auto body = [&](const Tensor& x) {
    if (x.numel() == 0) return only_affine(x, weight, bias);
    const Reduction reduction(op, x, dims, true);
    const auto [mean, squares, scale] = reduction.spread(x, centred, eps);
    return apply(Normalize{reduction, eps, centred}, x, weight, bias, mean, squares, scale);
  };
  return composite({op, Precision::wide}, body, input);
}

}  // namespace

Tensor layer_norm(const Tensor& x, const Shape& normalized_shape, const Tensor& weight,
                  const Tensor& bias, double eps) {
  return normalize_last("layer_norm", x, normalized_shape, weight, bias, eps, true);
}

Tensor rms_norm(const Tensor& x, const Shape& normalized_shape, const Tensor& weight,
                std::optional<double> eps) {
  const double usual = impl(x, "rms_norm").dtype == float64 ? DBL_EPSILON : FLT_EPSILON;
  return normalize_last("rms_norm", x, normalized_shape, weight, {}, eps.value_or(usual), false);
}

Tensor batch_norm(const Tensor& x, const Tensor& running_mean, const Tensor& running_var,
                  const Tensor& weight, const Tensor& bias, const BatchNormFuncOptions& options) {
  constexpr std::string_view op = "batch_norm";
  return composite(op, [&] {
    if (impl(x, op).rank() < 2) fail(op, "shape ", x.shape(), " is not (batch, channels, ...)");
    check_operands(op, x, {x.size(1)}, {running_mean, running_var, weight, bias});
    if (running_mean.defined() != running_var.defined() ||
        (!options.training && !running_mean.defined()))
      fail(op, "it needs both running statistics, or in training neither");
    Dims dims{0};
    Shape shape{x.size(1)};
    for (std::int64_t d = 2; d < x.dim(); ++d) {
      dims.push_back(d);
      shape.push_back(1);
    }
    const auto per_channel = [&](const Tensor& each) {
      return each.defined() ? each.reshape(shape) : each;
    };
    check_eps(op, options.eps);
    const Tensor scale = per_channel(weight), offset = per_channel(bias);
    if (x.numel() == 0) return only_affine(x, scale, offset);

    if (!options.training) {
      // The gradients of narrow parameters are summed before they are rounded.
      const auto wide = [](const Tensor& each) { return each.defined() ? widened(each) : each; };
      const Tensor factor = wide(scale), term = wide(offset),
                   means = wide(per_channel(running_mean));
      // The distance from a huge mean may overflow, and half of it cannot.
      const bool halves = !known_within(means, 0, 0x1p100);
      const auto standardise = fuse([&](Expr value, Expr mean, Expr rstd) {
        const Expr standard = halves ? (widened(value) * 0.5 - mean * 0.5) * rstd * 2
                                     : (widened(value) - mean) * rstd;
        return affine(standard, factor, term).to(x.dtype());
      });
      // The tape keeps copies, as a later training step writes the statistics.
      return standardise(x, means.clone(), rsqrt(widened(per_channel(running_var)) + options.eps));
    }
    const Reduction reduction(op, x, dims, true);
    if (reduction.count == 1)
      fail(op, "training needs more than one value per channel, and shape ", x.shape(), " has one");
    const Reduction::Spread spread = reduction.spread(x, true, options.eps);
    Tensor out = apply(Normalize{.reduction = reduction, .eps = options.eps, .centred = true}, x,
                       scale, offset, spread.mean, spread.squares, spread.scale);
    if (running_mean.defined()) {
      const NoGrad guard;
      const Tensor unit = spread.scale.defined() ? spread.scale.flatten() : Tensor();
      const auto blend = fuse([&](Expr mean, Expr variance, Expr batch_mean, Expr squares) {
        const Expr batch_variance = unscaled(unscaled(squares / (reduction.count - 1), unit), unit);
        return std::array{lerp(mean, unscaled(batch_mean, unit), options.momentum),
                          lerp(variance, batch_variance, options.momentum)};
      });
      blend.assign({running_mean, running_var}, running_mean, running_var, spread.mean.flatten(),
                   spread.squares.flatten());
    }
    return out;
  });
}

void detail::add_normalization(Registry& registry) {
  using namespace row;
  using Options = BatchNormFuncOptions;
  const auto weight = input("weight", "a scale, or undefined"),
             bias = input("bias", "an offset, or undefined");
  const auto eps = attribute<double>("eps", 1e-5, "added under the root");
  const Parameter<Shape> normalized_shape{
      {.last_attributes = {{"normalized_dims", 1,
                            "how many dimensions, from the last, make a row"}}},
      [](const Call& call) {
        Shape shape;
        for (std::int64_t d = -call.integer("normalized_dims", 1, Shape::max_rank); d < 0; ++d)
          shape.push_back(call[0].size(d));
        return shape;
      }};
  registry.add({"batch_norm", "out = (x - mean) / sqrt(var + eps) weight + bias, per channel"},
               batch_norm, input("x", "(batch, channels, ...)"),
               input("running_mean", "(channels)"), input("running_var", "(channels)"), weight,
               bias,
               options(Member{&Options::training,
                              attribute<bool>("training", 0, "1 uses the batch's statistics")},
                       Member{&Options::momentum,
                              attribute<double>("momentum", 0.1, "how far the running ones move")},
                       Member{&Options::eps, eps}));
  registry.add({"layer_norm", "out = (x - mean) / sqrt(var + eps) weight + bias, per row"},
               layer_norm, input(), normalized_shape, weight, bias, eps);
  registry.add({"rms_norm", "out = x / sqrt(mean(x ^ 2) + eps) weight, per row"}, rms_norm, input(),
               normalized_shape, weight,
               attribute<std::optional<double>>(
                   "eps", NAN, "added under the root; NaN for the machine epsilon"));
}

}  // namespace spool
