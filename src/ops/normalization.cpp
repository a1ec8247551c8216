// Batch, instance, group, layer and RMS norms are one op, over different dimensions.
#include "ops/family.hpp"

namespace spool {

using namespace detail;

namespace {

/// x * weight + bias, where either may be undefined.
Expr affine(Expr x, const Tensor& weight, const Tensor& bias) {
  if (weight.defined()) x = x * weight;
  return bias.defined() ? x + bias : x;
}

/// A fused function whose results are known only as it runs.
class Results {
 public:
  Expr input(const Tensor& x) { return recording_.enter(x); }
  void add(Tensor& target, Expr value) {
    targets_.push_back(&target);
    values_.push_back(value);
  }
  void run() {
    Vector<Tensor> outputs(values_.size());
    recording_.run(values_, outputs);
    for (std::size_t k = 0; k < outputs.size(); ++k) *targets_[k] = std::move(outputs[k]);
  }

 private:
  Recording recording_;
  Vector<Tensor*> targets_;
  Vector<Expr> values_;
};

/// What is standardised is x times its spread's scale. `weight` and `bias` broadcast to x.
struct Normalize {
  Reduction reduction;
  double eps;
  bool centred;                         ///< An RMS norm is not.
  Reduction::Spread* spread = nullptr;  ///< If set, forward leaves the lanes' spread there.
  bool has_groups = false;              ///< x is (batch, groups, channels, pixels).
  Info info = reduction.op;

  /// Of each lane. The mean has two parts, because its rounding could be as large as the spread.
  /// All but `rstd` may be undefined.
  struct Statistics {
    Tensor rstd;        ///< 1 / sqrt(variance + eps).
    Tensor centre;      ///< The mean, rounded.
    Tensor correction;  ///< (centre - mean) rstd.
    Tensor scale;
  };

  Tensor forward(Saver saver, const Tensor& x, const Tensor& weight, const Tensor& bias) const {
    // The squares of float16 are always in range.
    const double most = x.dtype() == float64 ? 0x1p440 : 0x1p45;
    const bool may_be_quick = !queues_tasks(x.device());
    Statistics lane;
    Tensor out = standardise(x, weight, bias, may_be_quick, lane);
    if (may_be_quick && x.dtype() != float16 && !known_within(lane.rstd, 1 / most, most))
      out = standardise(x, weight, bias, false, lane);
    for (const Tensor* input : {&x, &weight}) saver.save(*input);
    saver.keep(lane.rstd, lane.centre, lane.correction, lane.scale);
    return out;
  }

  Tensor standardise(const Tensor& x, const Tensor& weight, const Tensor& bias, bool is_quick,
                     Statistics& lane) const {
    const DType wide = compute_type(x.dtype());
    const Tensor samples = reduction.samples_of(x);
    Tensor out;
    Results results;
    const Expr element = widened(results.input(x));
    const bool is_channels_last = has_groups && impl(x).strides[3] != 1 && x.size(3) >= 16;
    const auto [mean, squares, scale] =
        !is_quick          ? reduction.careful_spread(element, samples, centred, eps)
        : is_channels_last ? spread_by_channels(results, x)
                           : reduction.quick_spread(element, centred);
    const Expr unit = is_quick ? Expr(1).to(float64) : scale.to(float64),
               value = is_quick ? element : element * scale;
    const Expr rstd = rsqrt(squares / reduction.count + eps * unit * unit), centre = mean.to(wide);
    const Expr correction = ((centre.to(float64) - mean) * rstd).to(wide);
    // Parameters that vary within a lane would cut it into short loops, in every pass.
    const bool in_two_steps =
        has_groups && (weight.defined() || is_channels_last) && !queues_tasks(x.device());
    if (!in_two_steps)
      results.add(out, affine(centred ? (value - centre) * rstd.to(wide) + correction
                                      : value * rstd.to(wide),
                              weight, bias)
                           .to(x.dtype()));
    results.add(lane.rstd, rstd.to(wide));
    if (centred) results.add(lane.centre, centre);
    if (centred) results.add(lane.correction, correction);
    if (!is_quick) results.add(lane.scale, scale);
    if (spread != nullptr) results.add(spread->mean, mean);
    if (spread != nullptr) results.add(spread->squares, squares);
    results.run();
    if (spread != nullptr) spread->scale = lane.scale;
    if (!in_two_steps) return out;
    const Statistics each_channel = for_channels(lane, x);
    return fuse([&](Expr each) {
      return affine(standardised(each, each_channel), weight, bias).to(x.dtype());
    })(x);
  }

  /// With the channels last a group is many short runs, so each channel is summed, and then those.
  Reduction::SpreadOf<Expr> spread_by_channels(Results& results, const Tensor& x) const {
    const auto [means, squares] = fuse([&](Expr each) {
      const auto own = Reduction(reduction.op, x, 3, true).quick_spread(widened(each), true);
      return std::array{own.mean, own.squares};
    })(x);
    const Expr own = results.input(means), mean = spool::mean(own, 2, true);
    return {mean, sum(results.input(squares) + x.size(3) * square(own - mean), 2, true)};
  }

  /// A copy for each channel, so that a kernel's loops run through all the channels.
  static Tensor for_channels(const Tensor& of_groups, const Tensor& x) {
    return of_groups.defined() ? of_groups.expand(kept_shape(x.shape(), bit(3))).clone() : Tensor();
  }
  static Statistics for_channels(const Statistics& lane, const Tensor& x) {
    return {for_channels(lane.rstd, x), for_channels(lane.centre, x),
            for_channels(lane.correction, x), for_channels(lane.scale, x)};
  }

  void backward(const Tensor& g, Input x, Input weight, Input bias, const Tensor& rstd,
                const Tensor& centre, const Tensor& correction, const Tensor& scale) const {
    const Statistics lane{rstd, centre, correction, scale};
    if (creates_graph()) return differentiably(g, x, weight, bias, lane);
    const bool has_long_channels = has_groups && g.size(-1) >= 16 && g.size(-2) > 1;
    has_long_channels ? from_channels(g, x, weight, bias, lane)
                      : from_sums(g, x, weight, bias, lane);
  }

  Expr standardised(Expr x, const Statistics& lane) const {
    const Expr value = scaled(widened(x), lane.scale);
    return centred ? (value - lane.centre) * lane.rstd + lane.correction : value * lane.rstd;
  }

  /// With groups, two sums over each channel's pixels give all the others.
  void from_channels(const Tensor& g, Input input, Input weights, Input bias,
                     const Statistics& of_groups) const {
    const Tensor x = input.value(), given = weights.value();
    const Statistics lane = for_channels(of_groups, x);
    const DType wide = lane.rstd.dtype();
    const Tensor weight = given.defined() ? widened(given) : ones({}, like(lane.rstd));
    const auto [totals, moments] = fuse([&](Expr grad, Expr value) {
      return std::array{sum(widened(grad), -1, true),
                        sum(widened(grad) * standardised(value, lane), -1, true)};
    })(g, x);
    if (input.needs_grad()) {
      const auto [offset, tilt] = fuse([&](Expr total, Expr moment) {
        const auto share = [&](Expr sums) {
          return (sum(sums.to(float64) * weight, -2, true) * lane.rstd / reduction.count).to(wide);
        };
        return std::array{share(total), share(moment)};
      })(totals, moments);
      input.send(fuse([&](Expr grad, Expr value, Expr gain, Expr along, Expr shift) {
        const Expr slope = widened(grad) * gain - (standardised(value, lane) * along + shift);
        return scaled(slope, lane.scale).to(x.dtype());
      })(g, x, (weight * lane.rstd).to(wide), tilt, offset));
    }
    if (weights.needs_grad()) weights.send(sum_to(moments, weights.shape()).to(weights.dtype()));
    if (bias.needs_grad()) bias.send(sum_to(totals, bias.shape()).to(bias.dtype()));
  }

  void from_sums(const Tensor& grad, Input input, Input weights, Input bias,
                 const Statistics& lane) const {
    const Tensor x = input.value(), weight = weights.value();
    const DType wide = lane.rstd.dtype();
    std::array<Tensor, 3> grads;
    Results results;
    const Expr g = widened(results.input(grad)), rstd = results.input(lane.rstd);
    const Expr standard = standardised(results.input(x), lane);
    // Where the parameters are constant along each lane, the lanes' sums give their gradients too.
    const bool per_lane = broadcasts_to(weights.shape(), reduction.kept) &&
                          broadcasts_to(bias.shape(), reduction.kept);
    const Expr weighted = per_lane || !weight.defined() ? g : (g * weight).to(wide);
    const Expr total = reduction.total(weighted),
               moment = reduction.total(weighted.to(float64) * standard.to(float64));
    const auto sum_for = [&](Input parameter, Expr terms) {
      Dims others;
      for (std::int64_t d = -x.dim(), own = -std::ssize(parameter.shape()); d < 0; ++d) {
        if (d < own || parameter.shape()[d - own] != x.size(d)) others.push_back(d);
      }
      return others.empty() ? terms : sum(terms, others);
    };
    const auto send = [&](Input parameter, Tensor sums) {
      parameter.send(
          (per_lane ? sum_to(std::move(sums), parameter.shape()) : sums.reshape(parameter.shape()))
              .to(parameter.dtype()));
    };
    if (input.needs_grad()) {
      // In each lane, the gradient is linear in g and in the standardised x.
      const Expr a = affine(rstd.to(float64), per_lane ? weight : Tensor(), {}),
                 share = a / reduction.count;
      const Expr along_standard = standard * (share * moment).to(wide);
      const Expr slope = weighted * a.to(wide) -
                         (centred ? along_standard + (share * total).to(wide) : along_standard);
      results.add(grads[0], scaled(slope, lane.scale).to(x.dtype()));
    }
    if (weights.needs_grad())
      results.add(grads[1], per_lane ? moment.to(wide) : sum_for(weights, g * standard));
    if (bias.needs_grad()) results.add(grads[2], per_lane ? total.to(wide) : sum_for(bias, g));
    results.run();
    if (input.needs_grad()) input.send(std::move(grads[0]));
    if (weights.needs_grad()) send(weights, std::move(grads[1]));
    if (bias.needs_grad()) send(bias, std::move(grads[2]));
  }

  void differentiably(const Tensor& grad, Input x, Input weights, Input bias,
                      const Statistics& lane) const {
    const Tensor weight = weights.value(), g = widened(grad);
    const auto mean = [&](const Tensor& values) { return values.mean(reduction.dims, true); };
    const auto centre = [&](const Tensor& values) {
      return centred ? values - mean(values) : values;
    };
    const Tensor values = scaled(widened(x.value()), lane.scale);
    const Tensor offsets = centred ? centre(values - lane.centre) : values;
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
    return apply(Normalize{reduction, eps, centred}, x, weight, bias);
  };
  return composite({op, Precision::wide}, body, input);
}

/// With statistics over the batch, or else `per_sample`.
Tensor normalize_channels(std::string_view op, bool per_sample, const Tensor& x,
                          const Tensor& running_mean, const Tensor& running_var,
                          const Tensor& weight, const Tensor& bias,
                          const BatchNormFuncOptions& options) {
  return composite(op, [&] {
    if (impl(x, op).rank() < 2) fail(op, "shape ", x.shape(), " is not (batch, channels, ...)");
    check_operands(op, x, {x.size(1)}, {running_mean, running_var, weight, bias});
    if (running_mean.defined() != running_var.defined() ||
        (!options.training && !running_mean.defined()))
      fail(op, "it needs both running statistics, or in training neither");
    Dims dims = per_sample ? Dims() : Dims(0);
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
    if (reduction.count == 1 || dims.empty())
      fail(op, "training needs more than one value per channel, and shape ", x.shape(), " has one");
    Reduction::Spread spread;
    Tensor out = apply(Normalize{.reduction = reduction,
                                 .eps = options.eps,
                                 .centred = true,
                                 .spread = running_mean.defined() ? &spread : nullptr},
                       x, scale, offset);
    if (running_mean.defined()) {
      const NoGrad guard;
      if (per_sample)
        spread = {unscaled(spread.mean, spread.scale).mean(0),
                  unscaled(unscaled(spread.squares, spread.scale), spread.scale).mean(0)};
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
  return normalize_channels("batch_norm", false, x, running_mean, running_var, weight, bias,
                            options);
}

template <>
Tensor instance_norm(const Tensor& x, const Tensor& running_mean, const Tensor& running_var,
                     const Tensor& weight, const Tensor& bias,
                     const InstanceNormFuncOptions& options) {
  return normalize_channels("instance_norm", true, x, running_mean, running_var, weight, bias,
                            {options.use_input_stats, options.momentum, options.eps});
}

template <>
Tensor group_norm(const Tensor& input, std::int64_t num_groups, const Tensor& weight,
                  const Tensor& bias, double eps) {
  constexpr std::string_view op = "group_norm";
  const auto body = [&](const Tensor& x) {
    if (impl(x, op).rank() < 2) fail(op, "shape ", x.shape(), " is not (batch, channels, ...)");
    if (num_groups < 1 || x.size(1) % num_groups != 0)
      fail(op, num_groups, " groups do not divide ", x.size(1), " channels");
    check_operands(op, x, {x.size(1)}, {weight, bias});
    check_eps(op, eps);
    const std::int64_t members = x.size(1) / num_groups;
    const auto grouped = [&](const Tensor& each) {
      return each.defined() ? each.reshape({num_groups, members, 1}) : each;
    };
    const Tensor groups =
        x.reshape({x.size(0), num_groups, members, product(x.shape(), 2, x.dim())});
    if (x.numel() == 0)
      return only_affine(groups, grouped(weight), grouped(bias)).reshape(x.shape());
    return apply(Normalize{Reduction(op, groups, {2, 3}, true), eps, true, nullptr, true}, groups,
                 grouped(weight), grouped(bias))
        .reshape(x.shape());
  };
  return composite({op, Precision::wide}, body, input);
}

void detail::add_normalization(Registry& registry) {
  using namespace row;
  using Options = BatchNormFuncOptions;
  const auto weight = input("weight", "a scale, or undefined"),
             bias = input("bias", "an offset, or undefined");
  const auto eps = attribute<double>("eps", 1e-5, "added under the root");
  const auto momentum = attribute<double>("momentum", 0.1, "how far the running ones move");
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
                       Member{&Options::momentum, momentum}, Member{&Options::eps, eps}));
  using Instance = InstanceNormFuncOptions;
  registry.add(
      {"instance_norm", "out = (x - mean) / sqrt(var + eps) weight + bias, per sample and channel"},
      instance_norm, input("x", "(batch, channels, ...)"),
      optional_input("running_mean", "(channels), or undefined"),
      optional_input("running_var", "(channels), or undefined"),
      optional_input("weight", "a scale, or undefined"),
      optional_input("bias", "an offset, or undefined"),
      options(Member{&Instance::use_input_stats,
                     attribute<bool>("use_input_stats", 1, "0 uses the running statistics")},
              Member{&Instance::momentum, momentum}, Member{&Instance::eps, eps}));
  registry.add(
      {"group_norm", "out = (x - mean) / sqrt(var + eps) weight + bias, per sample and group"},
      group_norm, input("x", "(batch, channels, ...)"),
      attribute("num_groups", 1, "runs of channels"), weight, bias, eps);
  registry.add({"layer_norm", "out = (x - mean) / sqrt(var + eps) weight + bias, per row"},
               layer_norm, input(), normalized_shape, weight, bias, eps);
  registry.add({"rms_norm", "out = x / sqrt(mean(x ^ 2) + eps) weight, per row"}, rms_norm, input(),
               normalized_shape, weight,
               attribute<std::optional<double>>(
                   "eps", NAN, "added under the root; NaN for the machine epsilon"));
}

}  // namespace spool
