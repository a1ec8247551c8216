#include "core/dtype.hpp"
#include "nn/making.hpp"
#include "ops/indexing.hpp"
#include "tape/tensor_impl.hpp"

#include <spool/factories.hpp>
#include <spool/functional.hpp>
#include <spool/fuse.hpp>
#include <spool/nn.hpp>

#include <cmath>

namespace spool::nn {

using namespace detail;

namespace {

/// For a batch norm or an instance norm.
void make_channel_tensors(auto& layer, std::int64_t channels, const auto& options,
                          bool has_statistics) {
  const Maker make(layer, options);
  if (options.affine) {
    layer.weight = make.filled("weight", {channels}, 1.0);
    layer.bias = make.filled("bias", {channels}, 0.0);
  }
  if (!has_statistics) return;
  layer.running_mean = make.filled("running_mean", {channels}, 0.0, Role::buffer);
  layer.running_var = make.filled("running_var", {channels}, 1.0, Role::buffer);
  layer.num_batches_tracked = make.filled("num_batches_tracked", {}, 0, Role::optional_buffer);
}

/// A mask of `MultiheadAttention` as attention takes it, joined with any earlier one.
Tensor joined_mask(const Tensor& earlier, const Tensor& mask, DType dtype) {
  if (mask.dtype() != boolean) check_dtype("MultiheadAttention", mask.dtype(), dtypes::floating);
  Tensor own = mask.dtype() == boolean ? !mask : mask.to(dtype);
  if (!earlier.defined()) return own;
  if (earlier.dtype() == boolean)
    return own.dtype() == boolean ? earlier && own : where(earlier, own, -HUGE_VAL);
  return own.dtype() == boolean ? where(own, earlier, -HUGE_VAL) : earlier + own;
}

}  // namespace

Linear::Linear(std::int64_t in_features, std::int64_t out_features, const LinearOptions& options)
    : Callable(Label("Linear", in_features, out_features).with("bias", options.bias, true)) {
  const Maker make(*this, options);
  weight = make.uniform("weight", {out_features, in_features}, in_features);
  if (options.bias) bias = make.uniform("bias", {out_features}, in_features);
}

Tensor Linear::forward(const Tensor& x) const { return linear(x, weight, bias); }

Embedding::Embedding(std::int64_t num_embeddings, std::int64_t embedding_dim,
                     const EmbeddingOptions& options)
    : Callable(Label("Embedding", num_embeddings, embedding_dim)), options_(options) {
  if (options.padding_idx) padding_row("Embedding", *options.padding_idx, num_embeddings);
  weight = Maker(*this, options).drawn("weight", {num_embeddings, embedding_dim}, [&] {
    Tensor table = randn({num_embeddings, embedding_dim});
    if (options.padding_idx) table[*options.padding_idx] = 0;
    return table;
  });
}

BatchNorm::BatchNorm(std::int64_t num_features, const BatchNormOptions& options)
    : Callable(Label("BatchNorm", num_features)
                   .with("eps", options.eps, 1e-5)
                   .with("momentum", options.momentum, 0.1)),
      options_(options) {
  make_channel_tensors(*this, num_features, options, true);
}

Tensor BatchNorm::forward(const Tensor& x) const {
  Tensor out = batch_norm(x, running_mean, running_var, weight, bias,
                          {is_training(), options_.momentum, options_.eps});
  if (is_training()) num_batches_tracked += 1;
  return out;
}

InstanceNorm::InstanceNorm(std::int64_t num_features, const InstanceNormOptions& options)
    : Callable(Label("InstanceNorm", num_features)
                   .with("eps", options.eps, 1e-5)
                   .with("momentum", options.momentum, 0.1)),
      features_(num_features),
      options_(options) {
  make_channel_tensors(*this, num_features, options, options.track_running_stats);
}

Tensor InstanceNorm::forward(const Tensor& x) const {
  if (x.dim() < 3 || x.size(1) != features_)
    fail("InstanceNorm", "shape ", x.shape(), " is not (batch, ", features_, ", ...)");
  return instance_norm(
      x, running_mean, running_var, weight, bias,
      {!options_.track_running_stats || is_training(), options_.momentum, options_.eps});
}

GroupNorm::GroupNorm(std::int64_t num_groups, std::int64_t num_channels,
                     const GroupNormOptions& options)
    : Callable(Label("GroupNorm", num_groups, num_channels).with("eps", options.eps, 1e-5)),
      groups_(num_groups),
      eps_(options.eps) {
  if (num_groups < 1 || num_channels % num_groups != 0)
    fail("GroupNorm", num_groups, " groups do not divide ", num_channels, " channels");
  const Maker make(*this, options);
  if (options.affine) weight = make.filled("weight", {num_channels}, 1.0);
  if (options.affine) bias = make.filled("bias", {num_channels}, 0.0);
}

LayerNorm::LayerNorm(const Dims& normalized_shape, const LayerNormOptions& options)
    : Callable(Label("LayerNorm", normalized_shape).with("eps", options.eps, 1e-5)),
      shape_(normalized_shape),
      eps_(options.eps) {
  const Maker make(*this, options);
  if (options.elementwise_affine) weight = make.filled("weight", shape_, 1.0);
  if (options.elementwise_affine && options.bias) bias = make.filled("bias", shape_, 0.0);
}

RMSNorm::RMSNorm(const Dims& normalized_shape, const RMSNormOptions& options)
    : Callable(Label("RMSNorm", normalized_shape)), shape_(normalized_shape), eps_(options.eps) {
  if (options.elementwise_affine) weight = Maker(*this, options).filled("weight", shape_, 1.0);
}

Dropout::Dropout(double p)
    : Callable(Label("Dropout", p)), p_(checked_probability("Dropout", "p", p)) {}

Dropout2d::Dropout2d(double p)
    : Callable(Label("Dropout2d", p)), p_(checked_probability("Dropout2d", "p", p)) {}

MultiheadAttention::MultiheadAttention(std::int64_t embed_dim, std::int64_t num_heads,
                                       const MultiheadAttentionOptions& options)
    : Callable(Label("MultiheadAttention", embed_dim, num_heads)
                   .with("dropout", options.dropout, 0)
                   .with("batch_first", options.batch_first, false)
                   .with("is_causal", options.is_causal, false)),
      out_proj(register_module(
          "out_proj", Linear(embed_dim, embed_dim, {options.bias, options.dtype, options.device}))),
      heads_(num_heads),
      options_(options) {
  checked_probability("MultiheadAttention", "dropout", options.dropout);
  if (num_heads < 1 || embed_dim % num_heads != 0)
    fail("MultiheadAttention", num_heads, " heads do not divide ", embed_dim, " features");
  const Maker make(*this, options);
  const Shape shape{3 * embed_dim, embed_dim};
  in_proj_weight =
      make.drawn("in_proj_weight", shape, [&] { return init::xavier_uniform_(empty(shape)); });
  if (!options.bias) return;
  in_proj_bias = make.filled("in_proj_bias", {shape[0]}, 0.0);
  init::zeros_(out_proj.bias);
}

Tensor MultiheadAttention::forward(const Tensor& query, const Tensor& key, const Tensor& value,
                                   const Tensor& key_padding_mask) const {
  return forward(query, key, value, key_padding_mask, {});
}

Tensor MultiheadAttention::forward(const Tensor& query, const Tensor& key, const Tensor& value,
                                   const Tensor& key_padding_mask, const Tensor& attn_mask,
                                   bool is_causal) const {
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
                             .is_causal = options_.is_causal || is_causal};
  if (key_padding_mask.defined()) {
    const Shape shape = batch_first(key).select(-1, 0).shape();
    if (is_integer(key_padding_mask.dtype()) || key_padding_mask.shape() != shape)
      fail("MultiheadAttention", "the key padding mask must be boolean of shape ", shape, ", not ",
           key_padding_mask.dtype(), " of shape ", key_padding_mask.shape());
    attention.attn_mask =
        joined_mask({}, key_padding_mask, parts[0].dtype()).unsqueeze(-2).unsqueeze(-2);
  }
  if (attn_mask.defined()) {
    Shape scores = parts[0].shape();
    scores[scores.size() - 1] = parts[1].size(-2);
    const Shape pairs{parts[0].size(-2), parts[1].size(-2)},
        each_head = inserted(pairs, 0, product(scores, 0, scores.size() - 2));
    if (attn_mask.shape() != pairs && attn_mask.shape() != each_head)
      fail("MultiheadAttention", "the attention mask must have shape ", pairs, " or ", each_head,
           ", not ", attn_mask.shape());
    attention.attn_mask =
        joined_mask(attention.attn_mask,
                    attn_mask.dim() == 2 ? attn_mask : attn_mask.reshape(scores), parts[0].dtype());
  }
  const Tensor heads = scaled_dot_product_attention(parts[0], parts[1], parts[2], attention);
  return out_proj(batch_first(heads.transpose(-3, -2).flatten(-2)));
}

Identity::Identity() : FunctionLayer("Identity", [](Tensor x) { return x; }) {}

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

}  // namespace spool::nn
