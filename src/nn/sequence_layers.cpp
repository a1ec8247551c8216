#include "dispatch/apply.hpp"
#include "nn/making.hpp"
#include "ops/recurrent.hpp"

#include <spool/factories.hpp>
#include <spool/indexing.hpp>
#include <spool/operators.hpp>

namespace spool {
namespace detail {

Recurrent::Recurrent(bool is_lstm, std::int64_t input_size, std::int64_t hidden_size,
                     const nn::RecurrentOptions& options)
    : CallableModule(Label(is_lstm ? "LSTM" : "GRU", input_size, hidden_size)
                         .with("num_layers", options.num_layers, 1)
                         .with("bias", options.bias, true)
                         .with("batch_first", options.batch_first, false)
                         .with("dropout", options.dropout, 0)
                         .with("bidirectional", options.bidirectional, false)),
      is_lstm_(is_lstm),
      options_(options) {
  const std::string_view op = is_lstm ? "LSTM" : "GRU";
  checked_probability(op, "dropout", options.dropout);
  if (std::min({input_size, hidden_size, options.num_layers}) < 1)
    fail(op, "input_size, hidden_size and num_layers must be positive, not ", input_size, ", ",
         hidden_size, " and ", options.num_layers);
  const Maker make(*this, options, false);
  const std::int64_t gates = count_elements({is_lstm ? 4 : 3, hidden_size}),
                     directions = options.bidirectional ? 2 : 1;
  for (std::int64_t k = 0; k < options.num_layers * directions; ++k) {
    const auto part = [&](const std::string& name, const Shape& shape) {
      return make.uniform(
          name + "_l" + std::to_string(k / directions) + (k % directions == 0 ? "" : "_reverse"),
          shape, hidden_size);
    };
    weights_.push_back(
        {part("weight_ih", {gates, k < directions ? input_size : directions * hidden_size}),
         part("weight_hh", {gates, hidden_size}),
         options.bias ? part("bias_ih", {gates}) : Tensor(),
         options.bias ? part("bias_hh", {gates}) : Tensor()});
  }
}

Recurrent::Result Recurrent::forward(const Tensor& x, const std::vector<Tensor>& state) const {
  const std::string_view op = is_lstm_ ? "LSTM" : "GRU";
  const Tensor& model = weights_[0].input;
  const bool is_batched = impl(x, op).rank() == 3;
  if (!autocast_enabled) check_alike(op, x, model);
  check_dtype(op, x.dtype(), dtypes::floating);
  if ((!is_batched && x.dim() != 2) || x.size(-1) != model.size(1) ||
      x.size(is_batched && options_.batch_first ? 1 : 0) == 0)
    fail(op, "shape ", x.shape(), " is not sequences of at least one position, with ",
         model.size(1), " features");
  Tensor sequences = !is_batched ? x.unsqueeze(1) : options_.batch_first ? x.transpose(0, 1) : x;
  const Shape whole{std::ssize(weights_), sequences.size(1), weights_[0].hidden.size(1)},
      given = is_batched ? whole : erased(whole, 1);
  std::vector<std::vector<Tensor>> parts;
  for (const Tensor& part : state) {
    if (part.defined() && part.shape() != given)
      fail(op, "for an input of shape ", x.shape(), " a state has shape ", given, ", not ",
           part.shape());
    if (part.defined()) check_alike(op, part, model);
    parts.push_back(
        (part.defined() ? part.reshape(whole) : zeros(whole, model.options())).unbind());
  }
  for (std::size_t k = 0; k < weights_.size();) {
    sequences = dropout(sequences, options_.dropout, k != 0 && is_training()).contiguous();
    std::vector<Tensor> outputs;
    for (int direction = 0; direction < (options_.bidirectional ? 2 : 1); ++direction, ++k) {
      const Result result =
          is_lstm_ ? run_lstm(sequences, parts[0][k], parts[1][k], weights_[k], direction == 1)
                   : run_gru(sequences, parts[0][k], weights_[k], direction == 1);
      outputs.push_back(result.output);
      for (std::size_t i = 0; i < parts.size(); ++i) parts[i][k] = result.state[i];
    }
    sequences = outputs.size() == 1 ? outputs[0] : cat(outputs, 2);
  }
  Result result{!is_batched            ? sequences.squeeze(1)
                : options_.batch_first ? sequences.transpose(0, 1)
                                       : sequences,
                {}};
  for (const auto& part : parts) result.state.push_back(stack(part).reshape(given));
  return result;
}

}  // namespace detail

namespace nn {

using namespace detail;

namespace {

/// With an activation whose text outlives the caller's.
TransformerLayerOptions checked(std::string_view op, TransformerLayerOptions options) {
  if (options.activation != "relu" && options.activation != "gelu")
    fail(op, "the activation \"", options.activation, "\" is neither relu nor gelu");
  options.activation = options.activation == "relu" ? "relu" : "gelu";
  return options;
}

MultiheadAttention attention_for(std::int64_t d_model, std::int64_t nhead,
                                 const TransformerLayerOptions& options) {
  return {
      d_model,
      nhead,
      {options.dropout, options.bias, options.batch_first, false, options.dtype, options.device}};
}

Linear linear_for(std::int64_t inputs, std::int64_t outputs,
                  const TransformerLayerOptions& options) {
  return {inputs, outputs, {options.bias, options.dtype, options.device}};
}

LayerNorm norm_for(std::int64_t d_model, const TransformerLayerOptions& options) {
  return LayerNorm(d_model,
                   {options.layer_norm_eps, true, options.bias, options.dtype, options.device});
}

/// What the parts of one call share.
struct Residuals {
  Tensor dropped(const Tensor& x) const { return dropout(x, options.dropout, is_training); }
  Tensor around(const Tensor& x, const LayerNorm& norm, const auto& part) const {
    return options.norm_first ? x + dropped(part(norm(x))) : norm(x + dropped(part(x)));
  }
  Tensor feed_forward(const Tensor& x, const LayerNorm& norm, const Linear& first,
                      const Linear& second) const {
    return around(x, norm, [&](const Tensor& input) {
      return second(
          dropped(options.activation == "relu" ? relu(first(input)) : gelu(first(input))));
    });
  }

  const TransformerLayerOptions& options;
  bool is_training;
};

}  // namespace

TransformerEncoderLayer::TransformerEncoderLayer(std::int64_t d_model, std::int64_t nhead,
                                                 const TransformerLayerOptions& options)
    : Callable(Label("TransformerEncoderLayer", d_model, nhead)
                   .with("activation", options.activation, "relu")
                   .with("norm_first", options.norm_first, false)),
      self_attn(register_module("self_attn", attention_for(d_model, nhead, options))),
      linear1(register_module("linear1", linear_for(d_model, options.dim_feedforward, options))),
      linear2(register_module("linear2", linear_for(options.dim_feedforward, d_model, options))),
      norm1(register_module("norm1", norm_for(d_model, options))),
      norm2(register_module("norm2", norm_for(d_model, options))),
      options_(checked("TransformerEncoderLayer", options)) {}

Tensor TransformerEncoderLayer::forward(const Tensor& src, const EncoderMasks& masks) const {
  const Residuals residuals{options_, is_training()};
  const Tensor mixed = residuals.around(src, norm1, [&](const Tensor& x) {
    return self_attn(x, x, x, masks.src_key_padding_mask, masks.src_mask, masks.is_causal);
  });
  return residuals.feed_forward(mixed, norm2, linear1, linear2);
}

TransformerDecoderLayer::TransformerDecoderLayer(std::int64_t d_model, std::int64_t nhead,
                                                 const TransformerLayerOptions& options)
    : CallableModule(Label("TransformerDecoderLayer", d_model, nhead)
                         .with("activation", options.activation, "relu")
                         .with("norm_first", options.norm_first, false)),
      self_attn(register_module("self_attn", attention_for(d_model, nhead, options))),
      multihead_attn(register_module("multihead_attn", attention_for(d_model, nhead, options))),
      linear1(register_module("linear1", linear_for(d_model, options.dim_feedforward, options))),
      linear2(register_module("linear2", linear_for(options.dim_feedforward, d_model, options))),
      norm1(register_module("norm1", norm_for(d_model, options))),
      norm2(register_module("norm2", norm_for(d_model, options))),
      norm3(register_module("norm3", norm_for(d_model, options))),
      options_(checked("TransformerDecoderLayer", options)) {}

Tensor TransformerDecoderLayer::forward(const Tensor& tgt, const Tensor& memory,
                                        const DecoderMasks& masks) const {
  const Residuals residuals{options_, is_training()};
  const Tensor mixed = residuals.around(tgt, norm1, [&](const Tensor& x) {
    return self_attn(x, x, x, masks.tgt_key_padding_mask, masks.tgt_mask, masks.tgt_is_causal);
  });
  const Tensor informed = residuals.around(mixed, norm2, [&](const Tensor& x) {
    return multihead_attn(x, memory, memory, masks.memory_key_padding_mask, masks.memory_mask,
                          masks.memory_is_causal);
  });
  return residuals.feed_forward(informed, norm3, linear1, linear2);
}

}  // namespace nn
}  // namespace spool
