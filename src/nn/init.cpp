#include "nn/making.hpp"
#include "ops/elementwise/activations.hpp"
#include "tape/tensor_impl.hpp"

#include <spool/autograd.hpp>
#include <spool/factories.hpp>
#include <spool/fuse.hpp>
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

/// One that is unallocated waits for `load_state_dict` while its model is being made. Later it gets
/// memory here.
bool has_memory(const Tensor& tensor) {
  const detail::TensorImpl& state = detail::impl(tensor, "init");
  if (state.is_unallocated && (state.is_left_out || !detail::makes_unallocated()))
    tensor.set_data(empty_like(tensor));
  return !state.is_unallocated;
}

/// The standard normal's quantile: formula 26.2.22 of Abramowitz and Stegun, and Halley's method.
Expr quantile(Expr p, int refinements) {
  const Expr tail = maximum(minimum(p, 1 - p), 1e-305), t = sqrt(-2 * log(tail));
  Expr z = (2.30753 + 0.27061 * t) / (1 + (0.99229 + 0.04481 * t) * t) - t;
  for (int k = 0; k < refinements; ++k) {
    const Expr newton = (ndtr(z) - tail) / detail::op::NormalCdf::density(z);
    z = z - newton / (1 + z * newton * 0.5);
  }
  return where(p < 0.5, z, -z);
}

}  // namespace

Tensor constant_(const Tensor& tensor, Scalar value) {
  const NoGrad guard;
  return has_memory(tensor) ? tensor.fill_(value) : tensor;
}

Tensor uniform_(const Tensor& tensor, double a, double b) {
  if (!(a <= b)) fail("uniform_", "the range from ", a, " to ", b, " is empty");
  if (!has_memory(tensor)) return tensor;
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
  return has_memory(tensor) ? tensor.copy_(randn_like(tensor) * std + mean) : tensor;
}

Tensor trunc_normal_(const Tensor& tensor, double mean, double std, double a, double b) {
  constexpr std::string_view op = "trunc_normal_";
  if (!(std > 0 && a <= b))
    fail(op, "it needs a positive standard deviation and a <= b, not ", std, ", ", a, " and ", b);
  detail::check_dtype(op, tensor.dtype(), dtypes::floating);
  // Only the lower tail keeps its digits, so the range is mirrored there.
  const double unit = a - mean > mean - b ? -std : std;
  const auto below = [&](double edge) {
    return std::erfc((mean - edge) / unit / std::numbers::sqrt2) / 2;
  };
  const double low = std::min(below(a), below(b)), high = std::max(below(a), below(b));
  if (!(high > 1e-280))
    fail(op, "the range from ", a, " to ", b, " is over 35 standard deviations from the mean");
  if (!has_memory(tensor)) return tensor;
  const NoGrad guard;
  const auto draw = fuse([&](Expr u) {
    return clamp(quantile(low + u * (high - low), tensor.dtype() == float64 ? 2 : 1) * unit + mean,
                 a, b);
  });
  return tensor.copy_(draw(rand_like(tensor, {.dtype = float64})));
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

template <>
Tensor orthogonal_(const Tensor& weight, double gain) {
  detail::check_dtype("orthogonal_", weight.dtype(), dtypes::floating);
  if (weight.dim() < 2) fail("orthogonal_", "a weight of shape ", weight.shape(), " has no rows");
  if (!has_memory(weight) || weight.numel() == 0) return weight;
  const NoGrad guard;
  const std::int64_t rows = weight.size(0), columns = weight.numel() / rows;
  const Tensor normal =
      randn({rows, columns}, {detail::compute_type(weight.dtype()), weight.device()});
  const auto [q, r] = linalg::qr(rows < columns ? normal.transpose(0, 1) : normal);
  // With a positive diagonal in R, every orthogonal matrix is as likely as any other.
  const Tensor even = where(diagonal(r) < 0, -q, q) * gain;
  return weight.copy_((rows < columns ? even.transpose(0, 1) : even).reshape(weight.shape()));
}

}  // namespace spool::nn::init
