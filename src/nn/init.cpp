#include "core/check.hpp"

#include <spool/autograd.hpp>
#include <spool/factories.hpp>
#include <spool/nn/init.hpp>
#include <spool/operators.hpp>

#include <cmath>

namespace spool::nn::init {
namespace {

using detail::fail;

/// A variance of 2 over this is what both schemes aim at.
double fan(const Tensor& weight, bool with_fan_out) {
  if (weight.dim() < 2)
    fail("init", "a weight of shape ", weight.shape(), " has no fan in and fan out");
  if (weight.numel() == 0) return 1;
  const auto count = static_cast<double>(weight.numel());
  return count / static_cast<double>(weight.size(0)) +
         (with_fan_out ? count / static_cast<double>(weight.size(1)) : 0);
}

Tensor centred_uniform(const Tensor& weight, double variance) {
  return uniform_(weight, -std::sqrt(3 * variance), std::sqrt(3 * variance));
}

}  // namespace

Tensor constant_(const Tensor& tensor, Scalar value) {
  const NoGrad guard;
  return tensor.fill_(value);
}

Tensor uniform_(const Tensor& tensor, double a, double b) {
  if (!(a <= b)) fail("uniform_", "the range from ", a, " to ", b, " is empty");
  const NoGrad guard;
  const auto between = [&](double low, double high) {
    const Scalar start = is_complex(tensor.dtype()) ? Scalar(std::complex(low, low)) : Scalar(low);
    return rand_like(tensor) * (high - low) + start;
  };
  // The range's width may overflow though its ends do not, in float16 first. Halving is exact.
  return tensor.copy_(b - a > 0x1p15 ? between(a / 2, b / 2) * 2 : between(a, b));
}

Tensor normal_(const Tensor& tensor, double mean, double std) {
  if (!(std >= 0)) fail("normal_", "the standard deviation must not be negative, not ", std);
  const NoGrad guard;
  return tensor.copy_(randn_like(tensor) * std + mean);
}

Tensor xavier_uniform_(const Tensor& weight, double gain) {
  return centred_uniform(weight, 2 * gain * gain / fan(weight, true));
}

Tensor xavier_normal_(const Tensor& weight, double gain) {
  return normal_(weight, 0, gain * std::sqrt(2 / fan(weight, true)));
}

Tensor kaiming_uniform_(const Tensor& weight, double a) {
  return centred_uniform(weight, 2 / (1 + a * a) / fan(weight, false));
}

Tensor kaiming_normal_(const Tensor& weight, double a) {
  return normal_(weight, 0, std::sqrt(2 / (1 + a * a) / fan(weight, false)));
}

}  // namespace spool::nn::init
