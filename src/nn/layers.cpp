#include <spool/spool.hpp>

#include <cmath>

namespace spool::nn {

Linear::Linear(std::int64_t in_features, std::int64_t out_features, const LinearOptions& options)
    : Module("Linear(" + std::to_string(in_features) + ", " + std::to_string(out_features) +
             (options.bias ? ")" : ", bias=false)")) {
  const double bound = in_features > 0 ? 1 / std::sqrt(static_cast<double>(in_features)) : 0;
  weight = register_parameter("weight", (rand({out_features, in_features}) * 2 - 1) * bound);
  if (options.bias) bias = register_parameter("bias", (rand({out_features}) * 2 - 1) * bound);
}

Tensor Linear::forward(const Tensor& x) const { return linear(x, weight, bias); }

Tensor ReLU::forward(Tensor x) const { return relu(std::move(x)); }

}  // namespace spool::nn
