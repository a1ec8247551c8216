#include "autograd/tensor_impl.hpp"
#include "core/dtype.hpp"

#include <spool/autograd.hpp>
#include <spool/factories.hpp>
#include <spool/fuse.hpp>
#include <spool/optim/clip.hpp>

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

/// In float64, where the squares of a float32 gradient that has exploded do not overflow.
Tensor joint_norm(const std::vector<Tensor>& gradients, double p) {
  const auto sum_of_powers = fuse([&](Expr g) {
    const Expr size = (is_complex(g.dtype()) ? abs(g) : g).to(float64);
    return (p == 2 ? square(size) : pow(abs(size), p)).sum();
  });
  const Device device = gradients[0].device();
  Tensor total = zeros({}, {float64, device});
  for (const Tensor& gradient : gradients) {
    total = std::isinf(p) ? maximum(total, abs(gradient).amax().to(device, float64))
                          : total + sum_of_powers(gradient).to(device);
  }
  return std::isinf(p) ? total : pow(total, 1 / p);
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
  for (const Tensor& gradient : gradients) check_dtype(op, gradient.dtype(), dtypes::floating);
  const auto clamped = fuse([&](Expr g) { return clamp(g, -clip_value, clip_value); });
  for (const Tensor& gradient : gradients) clamped.assign({gradient}, gradient);
}

}  // namespace spool::optim
