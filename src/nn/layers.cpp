#include "core/check.hpp"
#include "nn/module_state.hpp"
#include "ops/indexing.hpp"
#include "tape/tensor_impl.hpp"

#include <spool/factories.hpp>
#include <spool/functional.hpp>
#include <spool/fuse.hpp>
#include <spool/nn.hpp>

#include <cmath>

namespace spool::nn {
namespace {

using detail::fail;
using detail::Role;

/// Builds what a layer prints as, such as "Conv2d(1, 16, 3, padding=1)".
class Label {
 public:
  template <class... Arguments>
  explicit Label(std::string_view kind, const Arguments&... arguments) : kind_(kind) {
    settings_ << std::boolalpha;
    (add("", arguments), ...);
  }

  /// Adds a setting, unless it has its usual value.
  template <class T>
  Label& with(const std::string& name, const T& value, const std::type_identity_t<T>& usual) {
    if (value != usual) add(name + '=', value);
    return *this;
  }

  operator std::string() const {
    return kind_ + (settings_.str().empty() ? "" : '(' + settings_.str().substr(2) + ')');
  }

 private:
  void add(const std::string& prefix, const auto& value) { settings_ << ", " << prefix << value; }
  void add(const std::string& prefix, const Size2d& size) {
    size.height == size.width ? add(prefix, size.height)
                              : add(prefix, Shape{size.height, size.width});
  }
  void add(const std::string& prefix, const Dims& shape) {
    shape.size() == 1 ? add(prefix, shape[0]) : add(prefix, Shape(shape));
  }

  std::string kind_;
  detail::TextStream settings_;
};

/// Uniform within 1 / sqrt(fan_in) of zero.
Tensor starting_values(const Shape& shape, std::int64_t fan_in) {
  return (rand(shape) * 2 - 1) * (fan_in > 0 ? 1 / std::sqrt(static_cast<double>(fan_in)) : 0);
}

/// Registers what one of the layer's public variables is to hold.
Tensor held(const Module& layer, const char* name, const Tensor& value,
            Role role = Role::parameter) {
  return detail::ModuleAccess::add_member(layer, {name, value, role, true});
}

}  // namespace

Linear::Linear(std::int64_t in_features, std::int64_t out_features, const LinearOptions& options)
    : Callable(Label("Linear", in_features, out_features).with("bias", options.bias, true)) {
  weight = held(*this, "weight", starting_values({out_features, in_features}, in_features));
  if (options.bias) bias = held(*this, "bias", starting_values({out_features}, in_features));
}

Tensor Linear::forward(const Tensor& x) const { return linear(x, weight, bias); }

Embedding::Embedding(std::int64_t num_embeddings, std::int64_t embedding_dim,
                     const EmbeddingOptions& options)
    : Callable(Label("Embedding", num_embeddings, embedding_dim)), options_(options) {
  const Tensor table = randn({num_embeddings, embedding_dim});
  if (options.padding_idx)
    table[detail::padding_row("Embedding", *options.padding_idx, num_embeddings)] = 0;
  weight = held(*this, "weight", table);
}

Conv2d::Conv2d(std::int64_t in_channels, std::int64_t out_channels, Size2d kernel_size,
               const Conv2dOptions& options)
    : Callable(Label("Conv2d", in_channels, out_channels, kernel_size)
                   .with("stride", options.stride, 1)
                   .with("padding", options.padding, 0)
                   .with("dilation", options.dilation, 1)
                   .with("groups", options.groups, 1)
                   .with("bias", options.bias, true)),
      options_{options.stride, options.padding, options.dilation, options.groups} {
  if (options.groups < 1 || in_channels % options.groups != 0 || out_channels % options.groups != 0)
    fail("Conv2d", options.groups, " groups do not divide both ", in_channels, " and ",
         out_channels, " channels");
  const Tensor kernels =
      empty({out_channels, in_channels / options.groups, kernel_size.height, kernel_size.width});
  const std::int64_t fan_in = kernels.numel() / std::max<std::int64_t>(out_channels, 1);
  weight = held(*this, "weight", starting_values(kernels.shape(), fan_in));
  if (options.bias) bias = held(*this, "bias", starting_values({out_channels}, fan_in));
}

BatchNorm::BatchNorm(std::int64_t num_features, const BatchNormOptions& options)
    : Callable(Label("BatchNorm", num_features)
                   .with("eps", options.eps, 1e-5)
                   .with("momentum", options.momentum, 0.1)),
      options_(options) {
  if (options.affine) {
    weight = held(*this, "weight", ones({num_features}));
    bias = held(*this, "bias", zeros({num_features}));
  }
  running_mean = held(*this, "running_mean", zeros({num_features}), Role::buffer);
  running_var = held(*this, "running_var", ones({num_features}), Role::buffer);
  num_batches_tracked = held(*this, "num_batches_tracked", tensor(0), Role::optional_buffer);
}

Tensor BatchNorm::forward(const Tensor& x) const {
  Tensor out = batch_norm(x, running_mean, running_var, weight, bias,
                          {is_training(), options_.momentum, options_.eps});
  if (is_training()) num_batches_tracked += 1;
  return out;
}

LayerNorm::LayerNorm(const Dims& normalized_shape, const LayerNormOptions& options)
    : Callable(Label("LayerNorm", normalized_shape).with("eps", options.eps, 1e-5)),
      shape_(normalized_shape),
      eps_(options.eps) {
  if (options.elementwise_affine) weight = held(*this, "weight", ones(shape_));
  if (options.elementwise_affine && options.bias) bias = held(*this, "bias", zeros(shape_));
}

RMSNorm::RMSNorm(const Dims& normalized_shape, const RMSNormOptions& options)
    : Callable(Label("RMSNorm", normalized_shape)), shape_(normalized_shape), eps_(options.eps) {
  if (options.elementwise_affine) weight = held(*this, "weight", ones(shape_));
}

Dropout::Dropout(double p) : Callable(Label("Dropout", p)), p_(p) {
  if (!(p >= 0 && p <= 1)) fail("Dropout", "p must be from 0 to 1, not ", p);
}

MultiheadAttention::MultiheadAttention(std::int64_t embed_dim, std::int64_t num_heads,
                                       const MultiheadAttentionOptions& options)
    : Callable(Label("MultiheadAttention", embed_dim, num_heads)
                   .with("dropout", options.dropout, 0)
                   .with("batch_first", options.batch_first, false)
                   .with("is_causal", options.is_causal, false)),
      out_proj(register_module("out_proj", Linear(embed_dim, embed_dim, {options.bias}))),
      heads_(num_heads),
      options_(options) {
  if (!(options.dropout >= 0 && options.dropout <= 1))
    fail("MultiheadAttention", "dropout must be from 0 to 1, not ", options.dropout);
  if (num_heads < 1 || embed_dim % num_heads != 0)
    fail("MultiheadAttention", num_heads, " heads do not divide ", embed_dim, " features");
  in_proj_weight =
      held(*this, "in_proj_weight", init::xavier_uniform_(empty({3 * embed_dim, embed_dim})));
  if (!options.bias) return;
  in_proj_bias = held(*this, "in_proj_bias", zeros({3 * embed_dim}));
  init::zeros_(out_proj.bias);
}

Tensor MultiheadAttention::forward(const Tensor& query, const Tensor& key, const Tensor& value,
                                   const Tensor& key_padding_mask) const {
  const std::int64_t width = in_proj_weight.size(1);
  const auto batch_first = [&](const Tensor& x) {
    return options_.batch_first || query.dim() == 2 ? x : x.transpose(0, 1);
  };
  std::vector<Tensor> parts{query, key, value};
  for (const Tensor& part : parts) {
    if (part.dim() < 2 || part.dim() > 3 || part.dim() != query.dim() || part.size(-1) != width ||
        (part.dim() == 3 && batch_first(part).size(0) != batch_first(query).size(0)))
      fail("MultiheadAttention", "inputs of shapes ", query.shape(), ", ", key.shape(), " and ",
           value.shape(), " are not like batches of sequences of ", width, " features");
  }
  if (detail::same_tensor(query, key) && detail::same_tensor(key, value)) {
    parts = linear(query, in_proj_weight, in_proj_bias).chunk(3, -1);
  } else {
    for (int i = 0; i < 3; ++i)
      parts[i] = linear(parts[i], in_proj_weight.chunk(3)[i],
                        in_proj_bias.defined() ? in_proj_bias.chunk(3)[i] : Tensor());
  }

  for (Tensor& part : parts) {
    Shape shape = batch_first(part).shape();
    shape[shape.size() - 1] = heads_;
    shape.push_back(width / heads_);
    part = batch_first(part).reshape(shape).transpose(-3, -2);
  }
  AttentionOptions attention{.dropout_p = is_training() ? options_.dropout : 0,
                             .is_causal = options_.is_causal};
  if (key_padding_mask.defined()) {
    const Shape shape = batch_first(key).select(-1, 0).shape();
    if (key_padding_mask.dtype() != boolean || key_padding_mask.shape() != shape)
      fail("MultiheadAttention", "the key padding mask must be boolean of shape ", shape, ", not ",
           key_padding_mask.dtype(), " of shape ", key_padding_mask.shape());
    attention.attn_mask = (!key_padding_mask).unsqueeze(-2).unsqueeze(-2);
  }
  const Tensor heads = scaled_dot_product_attention(parts[0], parts[1], parts[2], attention);
  return out_proj(batch_first(heads.transpose(-3, -2).flatten(-2)));
}

Sigmoid::Sigmoid() : FunctionLayer("Sigmoid", [](Tensor x) { return sigmoid(std::move(x)); }) {}

Tanh::Tanh() : FunctionLayer("Tanh", [](Tensor x) { return tanh(std::move(x)); }) {}

SiLU::SiLU() : FunctionLayer("SiLU", [](Tensor x) { return silu(std::move(x)); }) {}

GELU::GELU(const GeluOptions& options)
    : FunctionLayer(
          Label("GELU").with("approximate", options.approximate, "none"),
          [&op = detail::gelu_op(options)](Tensor x) { return detail::invoke(op, std::move(x)); }) {
}

LeakyReLU::LeakyReLU(double negative_slope)
    : FunctionLayer(Label("LeakyReLU", negative_slope),
                    [=](Tensor x) { return leaky_relu(std::move(x), negative_slope); }) {}

ELU::ELU(double alpha)
    : FunctionLayer(Label("ELU", alpha), [=](Tensor x) { return elu(std::move(x), alpha); }) {}

Softplus::Softplus(double beta, double threshold)
    : FunctionLayer(Label("Softplus", beta, threshold),
                    [=](Tensor x) { return softplus(std::move(x), beta, threshold); }) {}

Flatten::Flatten(std::int64_t start_dim, std::int64_t end_dim)
    : FunctionLayer(Label("Flatten", start_dim, end_dim),
                    [=](const Tensor& x) { return x.flatten(start_dim, end_dim); }) {}

MaxPool2d::MaxPool2d(Size2d kernel_size, const MaxPool2dOptions& options)
    : FunctionLayer(Label("MaxPool2d", kernel_size)
                        .with("stride", options.stride.value_or(kernel_size), kernel_size)
                        .with("padding", options.padding, 0)
                        .with("dilation", options.dilation, 1),
                    [=](const Tensor& x) { return max_pool2d(x, kernel_size, options); }) {}

AvgPool2d::AvgPool2d(Size2d kernel_size, const AvgPool2dOptions& options)
    : FunctionLayer(Label("AvgPool2d", kernel_size)
                        .with("stride", options.stride.value_or(kernel_size), kernel_size)
                        .with("padding", options.padding, 0),
                    [=](const Tensor& x) { return avg_pool2d(x, kernel_size, options); }) {}

}  // namespace spool::nn
