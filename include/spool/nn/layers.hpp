#pragma once

#include <spool/activations.hpp>
#include <spool/nn/functional.hpp>
#include <spool/nn/module.hpp>

// Layers have PyTorch's parameter names, layouts and starting distributions. They make float32
// parameters on the CPU, unless their options or a `LayerDefaults` say otherwise.

namespace spool::detail {

/// A module that is called as a function, which runs its `forward`. It lists the tensors that its
/// variables hold at the time.
template <class Self>
class Callable : public nn::Module {
 public:
  Tensor operator()(Tensor x) const { return hooked(std::move(x)); }
  Self clone() const { return nn::clone(static_cast<const Self&>(*this)); }

 protected:
  explicit Callable(std::string label) : Module(std::move(label)) {
    follow_variables(read_tensors, own_type);
    allow_hooks();
  }
  Callable(const Callable& other) : Module(other) { follow_variables(read_tensors, own_type); }
  Callable(Callable&& other) noexcept : Module(std::move(other)) {
    follow_variables(read_tensors, own_type);
  }
  Callable& operator=(
      const Callable& other) {  // NOLINT(*-unhandled-self-assignment): Module's does
    Module::operator=(other);
    follow_variables(read_tensors, own_type);
    return *this;
  }
  Callable& operator=(Callable&& other) {  // NOLINT(*-noexcept-move-*): as Module's
    Module::operator=(std::move(other));
    follow_variables(read_tensors, own_type);
    return *this;
  }
  ~Callable() = default;

  auto hooked(Tensor x, const auto&... rest) const {
    return call_with_hooks(std::move(x), [&](Tensor input) {
      return static_cast<const Self&>(*this).forward(std::move(input), rest...);
    });
  }

 private:
  static constexpr std::string_view own_type = name_of_type<Self>();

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
  bool bias = true;                   ///< Whether to learn an offset.
  std::optional<DType> dtype = {};    ///< Of the parameters.
  std::optional<Device> device = {};  ///< Of the parameters.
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
  std::optional<DType> dtype = {};               ///< Of the parameters.
  std::optional<Device> device = {};             ///< Of the parameters.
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

/// Options of `BatchNorm`.
struct BatchNormOptions {
  double eps = 1e-5;                  ///< Added to the variance.
  double momentum = 0.1;              ///< How far each training batch moves the running statistics.
  bool affine = true;                 ///< Whether to learn a scale and an offset.
  std::optional<DType> dtype = {};    ///< Of the parameters.
  std::optional<Device> device = {};  ///< Of the parameters.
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
using BatchNorm3d = BatchNorm;
/// @}

/// Options of `InstanceNorm`.
struct InstanceNormOptions {
  double eps = 1e-5;                  ///< Added to the variance.
  double momentum = 0.1;              ///< How far each training batch moves any running statistics.
  bool affine = false;                ///< Whether to learn a scale and an offset.
  bool track_running_stats = false;   ///< Whether to keep those, and use them out of training mode.
  std::optional<DType> dtype = {};    ///< Of the parameters.
  std::optional<Device> device = {};  ///< Of the parameters.
};

/// `instance_norm` as a layer.
class SPOOL_API InstanceNorm : public detail::Callable<InstanceNorm> {
 public:
  explicit InstanceNorm(std::int64_t num_features, const InstanceNormOptions& options = {});
  /// Takes (batch, num_features, ...).
  Tensor forward(const Tensor& x) const;

  Tensor weight;               ///< (num_features), or undefined
  Tensor bias;                 ///< (num_features), or undefined
  Tensor running_mean;         ///< A buffer, or undefined.
  Tensor running_var;          ///< A buffer, or undefined.
  Tensor num_batches_tracked;  ///< A buffer that stays 0, as in PyTorch; or undefined.

 private:
  std::int64_t features_;
  InstanceNormOptions options_;
};
/// @name PyTorch's names for it
/// @{
using InstanceNorm1d = InstanceNorm;
using InstanceNorm2d = InstanceNorm;
using InstanceNorm3d = InstanceNorm;
/// @}

/// Options of `GroupNorm`.
struct GroupNormOptions {
  double eps = 1e-5;                  ///< Added to the variance.
  bool affine = true;                 ///< Whether to learn a scale and an offset.
  std::optional<DType> dtype = {};    ///< Of the parameters.
  std::optional<Device> device = {};  ///< Of the parameters.
};

/// `group_norm` with a learned weight and bias.
class SPOOL_API GroupNorm : public detail::Callable<GroupNorm> {
 public:
  GroupNorm(std::int64_t num_groups, std::int64_t num_channels,
            const GroupNormOptions& options = {});
  /// Takes (batch, num_channels, ...).
  Tensor forward(const Tensor& x) const { return group_norm(x, groups_, weight, bias, eps_); }

  Tensor weight;  ///< (num_channels), or undefined
  Tensor bias;    ///< (num_channels), or undefined

 private:
  std::int64_t groups_;
  double eps_;
};

/// Options of `LayerNorm`.
struct LayerNormOptions {
  double eps = 1e-5;                  ///< Added to the variance.
  bool elementwise_affine = true;     ///< Whether to learn a scale.
  bool bias = true;                   ///< Whether to learn an offset with it.
  std::optional<DType> dtype = {};    ///< Of the parameters.
  std::optional<Device> device = {};  ///< Of the parameters.
};

/// `layer_norm` with a learned weight and bias.
class SPOOL_API LayerNorm : public detail::Callable<LayerNorm> {
 public:
  /// Takes one size, or several.
  explicit LayerNorm(const Dims& normalized_shape, const LayerNormOptions& options = {});
  /// Takes one size in braces.
  template <std::integral T>
  // NOLINTNEXTLINE(*-avoid-c-arrays)
  explicit LayerNorm(const T (&size)[1], const LayerNormOptions& options = {})
      : LayerNorm(Dims(size[0]), options) {}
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
  std::optional<double> eps = {};     ///< As for `rms_norm`.
  bool elementwise_affine = true;     ///< Whether to learn a scale.
  std::optional<DType> dtype = {};    ///< Of the parameters.
  std::optional<Device> device = {};  ///< Of the parameters.
};

/// `rms_norm` with a learned weight.
class SPOOL_API RMSNorm : public detail::Callable<RMSNorm> {
 public:
  /// Takes one size, or several.
  explicit RMSNorm(const Dims& normalized_shape, const RMSNormOptions& options = {});
  /// Takes one size in braces.
  template <std::integral T>
  // NOLINTNEXTLINE(*-avoid-c-arrays)
  explicit RMSNorm(const T (&size)[1], const RMSNormOptions& options = {})
      : RMSNorm(Dims(size[0]), options) {}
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

/// `dropout2d` in training mode, and else nothing.
class SPOOL_API Dropout2d : public detail::Callable<Dropout2d> {
 public:
  explicit Dropout2d(double p = 0.5);
  /// Takes (batch, channels, ...).
  Tensor forward(const Tensor& x) const { return dropout2d(x, p_, is_training()); }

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
  std::optional<DType> dtype = {};    ///< Of the parameters.
  std::optional<Device> device = {};  ///< Of the parameters.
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
  /// `attn_mask` is (queries, keys) or (batch * heads, queries, keys). It is added to the scores,
  /// or if boolean is true at the pairs to leave out, and so may the other mask be.
  Tensor forward(const Tensor& query, const Tensor& key, const Tensor& value,
                 const Tensor& key_padding_mask, const Tensor& attn_mask,
                 bool is_causal = false) const;
  using Callable::operator();
  Tensor operator()(const Tensor& query, const Tensor& key, const Tensor& value,
                    const Tensor& key_padding_mask = {}, const Tensor& attn_mask = {},
                    bool is_causal = false) const {
    return hooked(query, key, value, key_padding_mask, attn_mask, is_causal);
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
struct SPOOL_API Identity : detail::FunctionLayer {
  Identity();
};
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
/// @}

}  // namespace spool::nn

// Programs find these through this header too.
#include <spool/nn/image_layers.hpp>
