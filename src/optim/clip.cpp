#include "core/dtype.hpp"
#include "tape/tensor_impl.hpp"

#include <spool/autograd.hpp>
#include <spool/factories.hpp>
#include <spool/fuse.hpp>
#include <spool/indexing.hpp>
#include <spool/optim/clip.hpp>

#include <algorithm>
#include <cmath>
#include <set>

namespace spool::optim {

using namespace detail;

namespace {

/// Those that exist and have elements, once each.
std::vector<Tensor> gradients_of(std::string_view op, const std::vector<Tensor>& parameters) {
  std::vector<Tensor> gradients;
  std::set<const TensorImpl*> seen;
  for (const Tensor& parameter : parameters) {
    if (!seen.insert(&impl(parameter, op)).second) continue;
    if (const Tensor gradient = parameter.grad(); gradient.defined() && gradient.numel() != 0)
      gradients.push_back(gradient);
  }
  return gradients;
}

Expr wide_magnitude(const Expr& g) {
  return is_complex(g.dtype()) ? abs(g.to(complex128)) : abs(g.to(float64));
}

Tensor largest_magnitude(const std::vector<Tensor>& gradients) {
  const Device device = gradients[0].device();
  Tensor largest = zeros({}, {float64, device});
  for (const Tensor& gradient : gradients)
    largest = maximum(largest, abs(gradient).amax().to(device, float64));
  return largest;
}

/// In float64, where low powers of a float32 gradient that has exploded do not overflow. Any other
/// powers that could overflow or underflow are taken of magnitudes relative to the largest.
Tensor joint_norm(const std::vector<Tensor>& gradients, double p) {
  if (std::isinf(p)) return largest_magnitude(gradients);
  const auto is_wide = [](const Tensor& g) { return real_type(g.dtype()) == float64; };
  Tensor unit;
  if (p > 6 || std::any_of(gradients.begin(), gradients.end(), is_wide)) {
    unit = fuse([&](Expr largest) {
      const Expr is_extreme = abs(log(where(largest > 0, largest, 1))) * p > 600;
      return where(is_extreme && largest < HUGE_VAL, largest, 1);
    })(largest_magnitude(gradients));
  }
  const auto sum_of_powers = [&](const Expr& size) {
    return (p == 2 ? square(size) : pow(size, p)).sum();
  };
  const auto plain = fuse([&](Expr g) {
    return sum_of_powers(p == 2 && !is_complex(g.dtype()) ? g.to(float64) : wide_magnitude(g));
  });
  const auto relative =
      fuse([&](Expr g, Expr one) { return sum_of_powers(wide_magnitude(g) / one); });
  const Device device = gradients[0].device();
  // No step waits for the one before, so a GPU takes all the gradients in one launch.
  std::vector<Tensor> sums;
  sums.reserve(gradients.size());
  for (const Tensor& g : gradients)
    sums.push_back((unit.defined() ? relative(g, unit.to(g.device())) : plain(g)).to(device));
  const Tensor total = stack(sums).sum();
  return unit.defined() ? pow(total, 1 / p) * unit : pow(total, 1 / p);
}

}  // namespace

Tensor clip_grad_norm_(const std::vector<Tensor>& parameters, double max_norm,
                       const ClipNormOptions& options) {
  constexpr std::string_view op = "clip_grad_norm_";
  if (!(max_norm >= 0)) fail(op, "max_norm must not be negative, not ", max_norm);
  if (!(options.norm_type > 0)) fail(op, "norm_type must be positive, not ", options.norm_type);
  const NoGrad guard;
  const std::vector<Tensor> gradients = gradients_of(op, parameters);
  if (gradients.empty())
    return zeros({}, {.device = parameters.empty() ? cpu : parameters[0].device()});

  const Tensor norm = joint_norm(gradients, options.norm_type);
  const Tensor share = minimum(max_norm / (norm + 1e-6), 1);
  const auto scaled = fuse([](Expr g, Expr factor) {
    const DType wide = compute_type(g.dtype());
    return g.to(wide) * factor.to(real_type(wide));
  });
  DType dtype = float32;
  for (const Tensor& gradient : gradients) {
    if (!std::isinf(max_norm)) scaled.assign({gradient}, gradient, share.to(gradient.device()));
    dtype = promote_types(dtype, real_type(gradient.dtype()));
  }
  return norm.to(dtype);
}

void clip_grad_value_(const std::vector<Tensor>& parameters, double clip_value) {
  constexpr std::string_view op = "clip_grad_value_";
  if (!(clip_value >= 0)) fail(op, "clip_value must not be negative, not ", clip_value);
  const NoGrad guard;
  const std::vector<Tensor> gradients = gradients_of(op, parameters);
  const auto clamped = fuse([&](Expr g) {
    const auto limited = [&](const Expr& x) { return clamp(x, -clip_value, clip_value); };
    return is_complex(g.dtype()) ? call<"complex">(limited(real(g)), limited(imag(g))) : limited(g);
  });
  for (const Tensor& gradient : gradients) clamped.assign({gradient}, gradient);
}

}  // namespace spool::optim
