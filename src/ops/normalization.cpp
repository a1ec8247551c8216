// Batch, layer and RMS norms are one op, over different dimensions.
#include "ops/autocast.hpp"
#include "ops/factories.hpp"
#include "ops/reduction.hpp"

#include <spool/autograd.hpp>
#include <spool/fuse.hpp>
#include <spool/nn/functional.hpp>

#include <cfloat>

namespace spool {

using namespace detail;

namespace {

/// x * weight + bias, where either may be undefined.
Expr affine(Expr x, const Tensor& weight, const Tensor& bias) {
  if (weight.defined()) x = x * weight;
  return bias.defined() ? x + bias : x;
}

class Normalization {
 public:
  /// An RMS norm is not `centred`.
  Normalization(std::string_view op, const Tensor& x, const Dims& dims, double eps, bool centred)
      : reduction_(op, x, dims, true), dims_(dims), eps_(eps), centred_(centred) {
    if (!(eps >= 0)) fail(op, "eps must not be negative, not ", eps);
  }

  std::int64_t count() const { return reduction_.count; }

  Reduction::Spread spread(const Tensor& x) const { return reduction_.spread(x, centred_, eps_); }

  /// `weight` and `bias` broadcast to x. What is standardised is x times the spread's scale.
  Tensor apply(const Tensor& x, const Reduction::Spread& spread, const Tensor& weight,
               const Tensor& bias) const {
    const DType wide = compute_type(x.dtype());
    // The mean has two parts, because its rounding could be as large as the spread.
    const auto [centre, rate, shift] = fuse([&](Expr mean, Expr squares) {
      const Expr unit = scaled(Expr(1), spread.scale).to(float64);
      const Expr inverse = rsqrt(squares / count() + eps_ * unit * unit);
      return std::array{mean.to(wide), inverse.to(wide),
                        ((mean.to(wide) - mean) * inverse).to(wide)};
    })(spread.mean, spread.squares);
    const Tensor out = off_tape([&, &centre = centre, &rate = rate, &shift = shift] {
      return fuse([&](Expr element) {
        const Expr value = scaled(element, spread.scale);
        return affine(centred_ ? (value - centre) * rate + shift : value * rate, weight, bias)
            .to(x.dtype());
      })(x);
    });
    return record(reduction_.op, out,
                  {save(x), save(weight), bias, save(spread.mean), save(centre), save(rate),
                   save(shift), save(spread.scale)},
                  [*this, bias_type = bias.defined() ? bias.dtype() : wide](Pass& pass) {
                    pass.create_graph() ? differentiably(pass, bias_type)
                                        : backward(pass, bias_type);
                  });
  }

 private:
  /// `Reduction::moments` of x times `scale`.
  std::pair<Tensor, Tensor> moments(const Tensor& x, const Tensor& scale, const Tensor& mean,
                                    const Tensor& weights) const {
    if (x.dtype() == float64) return reduction_.moments(scaled(x, scale), mean, weights);
    const auto [total, moment] = reduction_.moments(x, unscaled(mean, scale), weights);
    return {total, scaled(moment, scale)};
  }

  void backward(Pass& pass, DType bias_type) const {
    const Tensor x = pass.saved(0), weight = pass.saved(1), mean = pass.saved(3);
    const Tensor centre = pass.saved(4), rate = pass.saved(5), shift = pass.saved(6);
    const Tensor scale = pass.saved(7);
    const Tensor& g = pass.grad();
    // Where the parameters are constant along each lane, the lanes' sums give their gradients too.
    const bool per_lane = broadcasts_to(pass.shape(1), reduction_.kept) &&
                          broadcasts_to(pass.shape(2), reduction_.kept);
    const Tensor weighted =
        per_lane || !weight.defined()
            ? g
            : fuse([](Expr a, Expr b) { return widened(a) * b; })(g, weight).to(rate.dtype());
    const auto [total, moment] = moments(x, scale, mean, weighted);
    const auto standard = fuse([&](Expr value, Expr factor) {
      return ((scaled(value, scale) - centre) * rate + shift) * factor;
    });
    if (pass.needs(1))
      pass.send(
          1, sum_to(per_lane ? moment * rate : standard(x, g), pass.shape(1)).to(weight.dtype()));
    if (pass.needs(2))
      pass.send(2, sum_to(per_lane ? total : widened(g), pass.shape(2)).to(bias_type));
    if (!pass.needs(0)) return;

    const auto [gain, tilt, level] = fuse([&](Expr inverse, Expr sum, Expr product) {
      const Expr a = affine(inverse, per_lane ? weight : Tensor(), {});
      const Expr b = a * (product * inverse / count());
      return std::array{a.to(rate.dtype()), b.to(rate.dtype()),
                        (b * shift + (centred_ ? a * sum / count() : 0)).to(rate.dtype())};
    })(rate, total, moment);
    // The rate and the tilt stay apart, as their product could underflow.
    const auto slope = fuse([&](Expr value, Expr upstream, Expr a, Expr b, Expr c) {
      const Expr offset = scaled(value, scale) - centre;
      return scaled(upstream * a - (offset * rate * b + c), scale).to(x.dtype());
    });
    pass.send(0, slope(x, weighted, gain, tilt, level));
  }

  void differentiably(Pass& pass, DType bias_type) const {
    const Tensor x = pass.saved(0), weight = pass.saved(1), g = widened(pass.grad());
    const auto centre = [&](const Tensor& values) {
      return centred_ ? values - values.mean(dims_, true) : values;
    };
    const Tensor scale = pass.saved(7);
    const Tensor offsets = centre(scaled(widened(x), scale) - pass.saved(4));
    // Scaled by the saved rate, a constant that cancels, no square overflows.
    const Tensor unit = pass.saved(5);
    const Tensor eps = scaled(scaled(eps_ * unit, scale) * unit, scale);
    const Tensor rate = unit * rsqrt(square(offsets * unit).mean(dims_, true) + eps);
    const Tensor standard = offsets * rate;
    const Tensor weighted = weight.defined() ? g * weight : g;
    if (pass.needs(0)) {
      const Tensor slope = centre(weighted) - standard * (weighted * standard).mean(dims_, true);
      pass.send(0, scaled(rate * slope, scale).to(x.dtype()));
    }
    if (pass.needs(1)) pass.send(1, sum_to(g * standard, pass.shape(1)).to(weight.dtype()));
    if (pass.needs(2)) pass.send(2, sum_to(g, pass.shape(2)).to(bias_type));
  }

  Reduction reduction_;
  Dims dims_;
  double eps_;
  bool centred_;
};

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
  const OpScope scope(op);
  const Shape& whole = impl(input, op).shape;
  if (shape.empty() || shape.size() > whole.size() ||
      !std::equal(shape.begin(), shape.end(), whole.end() - shape.size()))
    fail(op, "shape ", whole, " does not end in the normalized shape ", shape);
  check_operands(op, input, shape, {weight, bias});
  const Tensor x = autocast_up(input);
  Dims dims;
  for (std::int64_t d = -std::ssize(shape); d < 0; ++d) dims.push_back(d);
  const Normalization norm(op, x, dims, eps, centred);
  return x.numel() == 0 ? only_affine(x, weight, bias)
                        : norm.apply(x, norm.spread(x), weight, bias);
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
  const OpScope scope(op);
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
  const Normalization norm(op, x, dims, options.eps, true);
  const Tensor scale = per_channel(weight), offset = per_channel(bias);
  if (x.numel() == 0) return only_affine(x, scale, offset);

  if (!options.training) {
    // The gradients of narrow parameters are summed before they are rounded.
    const auto wide = [](const Tensor& each) { return each.defined() ? widened(each) : each; };
    const Tensor factor = wide(scale), term = wide(offset), means = wide(per_channel(running_mean));
    // The distance from a huge mean may overflow, and half of it cannot.
    const bool halves = !known_within(means, 0, 0x1p100);
    const auto standardise = fuse([&](Expr value, Expr mean, Expr rate) {
      const Expr standard =
          halves ? (widened(value) * 0.5 - mean * 0.5) * rate * 2 : (widened(value) - mean) * rate;
      return affine(standard, factor, term).to(x.dtype());
    });
    // The tape keeps copies, as a later training step writes the statistics.
    return named(
        op, standardise(x, means.clone(), rsqrt(widened(per_channel(running_var)) + options.eps)));
  }
  if (norm.count() == 1)
    fail(op, "training needs more than one value per channel, and shape ", x.shape(), " has one");
  const Reduction::Spread spread = norm.spread(x);
  Tensor out = norm.apply(x, spread, scale, offset);
  if (running_mean.defined()) {
    const NoGrad guard;
    const Tensor unit = spread.scale.defined() ? spread.scale.flatten() : Tensor();
    const auto blend = fuse([&](Expr mean, Expr variance, Expr batch_mean, Expr squares) {
      const Expr batch_variance = unscaled(unscaled(squares / (norm.count() - 1), unit), unit);
      return std::array{lerp(mean, unscaled(batch_mean, unit), options.momentum),
                        lerp(variance, batch_variance, options.momentum)};
    });
    blend.assign({running_mean, running_var}, running_mean, running_var, spread.mean.flatten(),
                 spread.squares.flatten());
  }
  return out;
}

}  // namespace spool
