#pragma once

#include <spool/activations.hpp>
#include <spool/nn/functional.hpp>
#include <spool/nn/module.hpp>

// Layers have PyTorch's parameter names, layouts and starting distributions. They make float32
// parameters on the CPU; `to` moves them.

namespace spool::detail {

/// A module that is called as a function, which runs its `forward`. It lists the tensors that its
/// variables hold at the time.
template <class Self>
class Callable : public nn::Module {
 public:
  Tensor operator()(Tensor x) const {
    return static_cast<const Self&>(*this).forward(std::move(x));
  }

 protected:
  explicit Callable(std::string label) : Module(std::move(label)) {
    follow_variables(read_tensors);
  }
  Callable(const Callable& other) : Module(other) { follow_variables(read_tensors); }
  Callable(Callable&& other) noexcept : Module(std::move(other)) { follow_variables(read_tensors); }
  Callable& operator=(
      const Callable& other) {  // NOLINT(*-unhandled-self-assignment): Module's does
    Module::operator=(other);
    follow_variables(read_tensors);
    return *this;
  }
  Callable& operator=(Callable&& other) {  // NOLINT(*-noexcept-move-*): as Module's
    Module::operator=(std::move(other));
    follow_variables(read_tensors);
    return *this;
  }
  ~Callable() = default;

 private:
  static TensorVariables read_tensors(const Module& module) {
    [[maybe_unused]] const auto& self = static_cast<const Self&>(module);
    if constexpr (requires { self.running_mean; }) {
      return {{"weight", &self.weight},
              {"bias", &self.bias},
              {"running_mean", &self.running_mean},
              {"running_var", &self.running_var},
              {"num_batches_tracked", &self.num_batches_tracked}};
    } else if constexpr (requires { self.in_proj_weight; }) {
      return {{"in_proj_weight", &self.in_proj_weight}, {"in_proj_bias", &self.in_proj_bias}};
    } else if constexpr (requires { self.bias; }) {
      return {{"weight", &self.weight}, {"bias", &self.bias}};
    } else if constexpr (requires { self.weight; }) {
      return {{"weight", &self.weight}};
    } else {
      return {};
    }
  }
};

/// A layer that only applies a function.
class FunctionLayer : public Callable<FunctionLayer> {
 public:
  Tensor forward(Tensor x) const { return function_(std::move(x)); }

 protected:
  FunctionLayer(std::string label, std::function<Tensor(Tensor)> function)
      : Callable(std::move(label)), function_(std::move(function)) {}

 private:
  std::function<Tensor(Tensor)> function_;
};

}  // namespace spool::detail

namespace spool::nn {

/// Options of `Linear`.
struct LinearOptions {
  bool bias = true;  ///< Whether to learn an offset.
};

/// `linear(x, weight, bias)`, both starting uniform within 1 / sqrt(in_features) of zero.
class SPOOL_API Linear : public detail::Callable<Linear> {
 public:
  Linear(std::int64_t in_features, std::int64_t out_features, const LinearOptions& options = {});
  /// Maps (..., in_features) to (..., out_features).
  Tensor forward(const Tensor& x) const;

  Tensor weight;  ///< (out_features, in_features)
  Tensor bias;    ///< (out_features), or undefined
};

/// Options of `Embedding`.
struct EmbeddingOptions {
  std::optional<std::int64_t> padding_idx = {};  ///< A row that starts at zero and is not trained.
};

/// A table of vectors, which start normal.
class SPOOL_API Embedding : public detail::Callable<Embedding> {
 public:
  Embedding(std::int64_t num_embeddings, std::int64_t embedding_dim,
            const EmbeddingOptions& options = {});
  /// Maps integers (...) to (..., embedding_dim).
  Tensor forward(const Tensor& ids) const { return embedding(ids, weight, options_.padding_idx); }

  Tensor weight;  ///< (num_embeddings, embedding_dim)

 private:
  EmbeddingOptions options_;
};

/// Options of `Conv2d`.
struct Conv2dOptions {
  Size2d stride = 1;        ///< The step between windows.
  Size2d padding = 0;       ///< Zeros on each side.
  Size2d dilation = 1;      ///< The step within a window.
  std::int64_t groups = 1;  ///< Sets of channels that are convolved apart.
  bool bias = true;         ///< Whether to learn an offset.
};

/// `conv2d` with a learned weight and bias.
class SPOOL_API Conv2d : public detail::Callable<Conv2d> {
 public:
  Conv2d(std::int64_t in_channels, std::int64_t out_channels, Size2d kernel_size,
         const Conv2dOptions& options = {});
  /// Maps images of in_channels to images of out_channels.
  Tensor forward(const Tensor& x) const { return conv2d(x, weight, bias, options_); }

  Tensor weight;  ///< (out_channels, in_channels / groups, height, width)
  Tensor bias;    ///< (out_channels), or undefined

 private:
  Conv2dFuncOptions options_;
};

/// Options of `BatchNorm`.
struct BatchNormOptions {
  double eps = 1e-5;      ///< Added to the variance.
  double momentum = 0.1;  ///< How far each training batch moves the running statistics.
  bool affine = true;     ///< Whether to learn a scale and an offset.
};

/// `batch_norm` with the batch's statistics in training mode, and else with the running ones.
class SPOOL_API BatchNorm : public detail::Callable<BatchNorm> {
 public:
  explicit BatchNorm(std::int64_t num_features, const BatchNormOptions& options = {});
  /// Takes (batch, num_features, ...).
  Tensor forward(const Tensor& x) const;

  Tensor weight;               ///< (num_features), or undefined
  Tensor bias;                 ///< (num_features), or undefined
  Tensor running_mean;         ///< A buffer.
  Tensor running_var;          ///< A buffer.
  Tensor num_batches_tracked;  ///< A buffer.

 private:
  BatchNormOptions options_;
};
/// @name PyTorch's names for it
/// @{
using BatchNorm1d = BatchNorm;
using BatchNorm2d = BatchNorm;
/// @}

/// Options of `LayerNorm`.
struct LayerNormOptions {
  double eps = 1e-5;               ///< Added to the variance.
  bool elementwise_affine = true;  ///< Whether to learn a scale.
  bool bias = true;                ///< Whether to learn an offset with it.
};

/// `layer_norm` with a learned weight and bias.
class SPOOL_API LayerNorm : public detail::Callable<LayerNorm> {
 public:
  /// Takes one size, or several.
  explicit LayerNorm(const Dims& normalized_shape, const LayerNormOptions& options = {});
  /// Takes (..., normalized_shape).
  Tensor forward(const Tensor& x) const { return layer_norm(x, shape_, weight, bias, eps_); }

  Tensor weight;  ///< Of the normalized shape, or undefined
  Tensor bias;    ///< Of the normalized shape, or undefined

 private:
  Shape shape_;
  double eps_;
};

/// Options of `RMSNorm`.
struct RMSNormOptions {
  std::optional<double> eps = {};  ///< As for `rms_norm`.
  bool elementwise_affine = true;  ///< Whether to learn a scale.
};

/// `rms_norm` with a learned weight.
class SPOOL_API RMSNorm : public detail::Callable<RMSNorm> {
 public:
  /// Takes one size, or several.
  explicit RMSNorm(const Dims& normalized_shape, const RMSNormOptions& options = {});
  /// Takes (..., normalized_shape).
  Tensor forward(const Tensor& x) const { return rms_norm(x, shape_, weight, eps_); }

  Tensor weight;  ///< Of the normalized shape, or undefined

 private:
  Shape shape_;
  std::optional<double> eps_;
};

/// `dropout` in training mode, and else nothing.
class SPOOL_API Dropout : public detail::Callable<Dropout> {
 public:
  explicit Dropout(double p = 0.5);
  /// Takes any shape.
  Tensor forward(const Tensor& x) const { return dropout(x, p_, is_training()); }

 private:
  double p_;
};

/// Options of `MultiheadAttention`.
struct MultiheadAttentionOptions {
  double dropout = 0;  ///< On the attention weights, in training mode.
  bool bias = true;    ///< Whether the projections learn offsets.
  bool batch_first =
      false;               ///< Take (batch, positions, features), not (positions, batch, features).
  bool is_causal = false;  ///< A position sees only itself and those before it.
};

/// Attention in several heads, between learned projections. The batch dimension may be left out.
class SPOOL_API MultiheadAttention : public detail::Callable<MultiheadAttention> {
 public:
  MultiheadAttention(std::int64_t embed_dim, std::int64_t num_heads,
                     const MultiheadAttentionOptions& options = {});
  /// Self-attention.
  Tensor forward(const Tensor& x) const { return forward(x, x, x); }
  /// The boolean `key_padding_mask`, (batch, keys), is true at the keys to leave out.
  Tensor forward(const Tensor& query, const Tensor& key, const Tensor& value,
                 const Tensor& key_padding_mask = {}) const;
  using Callable::operator();
  Tensor operator()(const Tensor& query, const Tensor& key, const Tensor& value,
                    const Tensor& key_padding_mask = {}) const {
    return forward(query, key, value, key_padding_mask);
  }

  Tensor in_proj_weight;  ///< (3 embed_dim, embed_dim): for queries, keys, then values
  Tensor in_proj_bias;    ///< (3 embed_dim), or undefined
  Linear out_proj;        ///< Mixes the heads.

 private:
  std::int64_t heads_;
  MultiheadAttentionOptions options_;
};

/// `relu` as a layer.
class SPOOL_API ReLU : public detail::Callable<ReLU> {
 public:
  ReLU() : Callable("ReLU") {}
  /// Takes any shape.
  Tensor forward(Tensor x) const { return relu(std::move(x)); }
};

/// @name Further functions as layers, with the arguments that follow x
/// @{
struct SPOOL_API Sigmoid : detail::FunctionLayer {
  Sigmoid();
};
struct SPOOL_API Tanh : detail::FunctionLayer {
  Tanh();
};
struct SPOOL_API SiLU : detail::FunctionLayer {
  SiLU();
};
struct SPOOL_API GELU : detail::FunctionLayer {
  explicit GELU(const GeluOptions& options = {});
};
struct SPOOL_API LeakyReLU : detail::FunctionLayer {
  explicit LeakyReLU(double negative_slope = 0.01);
};
struct SPOOL_API ELU : detail::FunctionLayer {
  explicit ELU(double alpha = 1);
};
struct SPOOL_API Softplus : detail::FunctionLayer {
  explicit Softplus(double beta = 1, double threshold = 20);
};
struct SPOOL_API Flatten : detail::FunctionLayer {
  explicit Flatten(std::int64_t start_dim = 1, std::int64_t end_dim = -1);
};
struct SPOOL_API MaxPool2d : detail::FunctionLayer {
  explicit MaxPool2d(Size2d kernel_size, const MaxPool2dOptions& options = {});
};
struct SPOOL_API AvgPool2d : detail::FunctionLayer {
  explicit AvgPool2d(Size2d kernel_size, const AvgPool2dOptions& options = {});
};
/// @}

}  // namespace spool::nn
