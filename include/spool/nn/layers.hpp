#pragma once

#include <spool/nn/module.hpp>

#include <cstdint>
#include <utility>

namespace spool::nn {

/// Options of `Linear`.
struct LinearOptions {
  bool bias = true;  ///< Whether to learn an offset.
};

/// `linear(x, weight, bias)`, both starting uniform within 1 / sqrt(in_features) of zero.
class SPOOL_API Linear : public Module {
 public:
  /// Makes float32 parameters on the CPU.
  Linear(std::int64_t in_features, std::int64_t out_features, const LinearOptions& options = {});
  /// Maps (..., in_features) to (..., out_features).
  Tensor forward(const Tensor& x) const;
  Tensor operator()(const Tensor& x) const { return forward(x); }

  Tensor weight;  ///< (out_features, in_features)
  Tensor bias;    ///< (out_features), or undefined
};

/// `relu` as a layer.
class SPOOL_API ReLU : public Module {
 public:
  ReLU() : Module("ReLU") {}
  /// Applies `relu`.
  Tensor forward(Tensor x) const;
  Tensor operator()(Tensor x) const { return forward(std::move(x)); }
};

}  // namespace spool::nn
