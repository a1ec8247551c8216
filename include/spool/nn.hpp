#pragma once

#include <spool/tensor.hpp>

#include <concepts>
#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <utility>
#include <vector>

namespace spool::nn {

/// The base of layers and models: a tree of named parameters. Copying a module shares them.
class SPOOL_API Module {
 public:
  /// Every parameter here and below, once each, in order of registration.
  std::vector<Tensor> parameters() const;
  /// As `parameters`, each with its dotted path, such as "0.weight".
  std::vector<std::pair<std::string, Tensor>> named_parameters() const;
  /// Moves the parameters to a device. Optimizers that hold them follow.
  void to(Device device) const;
  /// Casts the parameters to a floating-point dtype.
  void to(DType dtype) const;
  /// Drops the parameters' gradients.
  void zero_grad() const;

 protected:
  Module();
  /// Makes `value` a parameter that requires a gradient, and returns it.
  Tensor register_parameter(const std::string& name, const Tensor& value);
  /// Makes `child` part of this module, and returns it.
  template <std::derived_from<Module> M>
  M register_module(const std::string& name, M child) {
    adopt(name, child);
    return child;
  }

 private:
  void adopt(const std::string& name, const Module& child);

  struct State;
  std::shared_ptr<State> state_;
};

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
  /// Applies `relu`.
  Tensor forward(Tensor x) const;
  Tensor operator()(Tensor x) const { return forward(std::move(x)); }
};

/// Layers applied in turn, named "0", "1" and so on.
class SPOOL_API Sequential : public Module {
 public:
  /// Each layer is a module, or any other function from Tensor to Tensor.
  template <std::invocable<Tensor>... Layers>
  explicit Sequential(Layers... layers) {
    (append(std::move(layers)), ...);
  }

  /// Adds a last layer.
  template <std::invocable<Tensor> Layer>
  void append(Layer layer) {
    if constexpr (std::derived_from<Layer, Module>)
      register_module(std::to_string(layers_->size()), layer);
    layers_->emplace_back(std::move(layer));
  }

  /// Runs the layers.
  Tensor forward(Tensor x) const;
  Tensor operator()(Tensor x) const { return forward(std::move(x)); }

 private:
  using Chain = std::vector<std::function<Tensor(Tensor)>>;
  std::shared_ptr<Chain> layers_ = std::make_shared<Chain>();
};

}  // namespace spool::nn
