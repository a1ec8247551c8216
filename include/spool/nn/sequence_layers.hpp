#pragma once

#include <spool/nn/layers.hpp>

// Layers over sequences, which are (positions, batch, features) unless `batch_first` is set, or
// that without the batch.

namespace spool::nn {

/// Options of `LSTM` and `GRU`.
struct RecurrentOptions {
  std::int64_t num_layers = 1;        ///< Each takes the output of the one before.
  bool bias = true;                   ///< Whether to learn offsets.
  bool batch_first = false;           ///< For the input and output, and not the state.
  double dropout = 0;                 ///< Between the layers, in training mode.
  bool bidirectional = false;         ///< The output then has twice the features.
  std::optional<DType> dtype = {};    ///< Of the parameters.
  std::optional<Device> device = {};  ///< Of the parameters.
};

}  // namespace spool::nn

namespace spool::detail {

struct RecurrentWeights {
  Tensor input, hidden, input_bias, hidden_bias;
};

/// The weights of a stack of recurrent layers, and the way through them.
class SPOOL_API Recurrent : public nn::CallableModule<Recurrent> {
 public:
  /// The last layer's output at each position, and each part of the last state.
  struct Result {
    Tensor output;
    std::vector<Tensor> state;
  };
  Result forward(const Tensor& x, const std::vector<Tensor>& state) const;

 protected:
  Recurrent(bool is_lstm, std::int64_t input_size, std::int64_t hidden_size,
            const nn::RecurrentOptions& options);

 private:
  bool is_lstm_;
  nn::RecurrentOptions options_;
  std::vector<RecurrentWeights> weights_;  ///< By layer, then direction.
};

}  // namespace spool::detail

namespace spool::nn {

/// An LSTM's state. Each part is (layers * directions, batch, hidden_size), or undefined for zeros.
struct LSTMState {
  Tensor h = {};
  Tensor c = {};
};

/// What an LSTM gives.
struct LSTMOutput {
  Tensor output;    ///< The last layer's `h` at each position.
  LSTMState state;  ///< After the last position.
};

/// Long short-term memory. Its parameters are `weight_ih_l0`, `bias_hh_l1_reverse` and so on.
class SPOOL_API LSTM : public detail::Recurrent {
 public:
  LSTM(std::int64_t input_size, std::int64_t hidden_size, const RecurrentOptions& options = {})
      : Recurrent(true, input_size, hidden_size, options) {}
  /// @name Runs over a sequence, from `state` on.
  /// @{
  LSTMOutput forward(const Tensor& x, const LSTMState& state = {}) const {
    return as_output(Recurrent::forward(x, {state.h, state.c}));
  }
  LSTMOutput operator()(const Tensor& x, const LSTMState& state = {}) const {
    return as_output(Recurrent::operator()(x, std::vector{state.h, state.c}));
  }
  /// @}
  /// As `nn::clone`.
  LSTM clone() const { return nn::clone(*this); }

 private:
  static LSTMOutput as_output(const Result& result) {
    return {result.output, {result.state[0], result.state[1]}};
  }
};

/// What a GRU gives.
struct GRUOutput {
  Tensor output;  ///< The last layer's state at each position.
  Tensor state;   ///< After the last position: (layers * directions, batch, hidden_size).
};

/// Gated recurrent units, with parameters named as an LSTM's.
class SPOOL_API GRU : public detail::Recurrent {
 public:
  GRU(std::int64_t input_size, std::int64_t hidden_size, const RecurrentOptions& options = {})
      : Recurrent(false, input_size, hidden_size, options) {}
  /// @name Runs over a sequence, from `state` on, or else from zeros.
  /// @{
  GRUOutput forward(const Tensor& x, const Tensor& state = {}) const {
    return as_output(Recurrent::forward(x, {state}));
  }
  GRUOutput operator()(const Tensor& x, const Tensor& state = {}) const {
    return as_output(Recurrent::operator()(x, std::vector{state}));
  }
  /// @}
  /// As `nn::clone`.
  GRU clone() const { return nn::clone(*this); }

 private:
  static GRUOutput as_output(const Result& result) { return {result.output, result.state[0]}; }
};

/// Options of the transformer's layers.
struct TransformerLayerOptions {
  std::int64_t dim_feedforward = 2048;   ///< The features between the two linear layers.
  double dropout = 0.1;                  ///< In training mode.
  std::string_view activation = "relu";  ///< Or "gelu".
  double layer_norm_eps = 1e-5;          ///< Added to each variance.
  bool batch_first = false;              ///< Take (batch, positions, features).
  bool norm_first = false;            ///< Normalise each part's input, and not its sum with that.
  bool bias = true;                   ///< Whether to learn offsets.
  std::optional<DType> dtype = {};    ///< Of the parameters.
  std::optional<Device> device = {};  ///< Of the parameters.
};

/// What an encoder layer leaves out, as `MultiheadAttention` takes it.
struct EncoderMasks {
  Tensor src_mask = {};              ///< (positions, positions)
  Tensor src_key_padding_mask = {};  ///< (batch, positions)
  bool is_causal = false;            ///< Later positions; this needs no `src_mask`.
};

/// Self-attention, then two linear layers, each with a residual and a norm.
class SPOOL_API TransformerEncoderLayer : public detail::Callable<TransformerEncoderLayer> {
 public:
  TransformerEncoderLayer(std::int64_t d_model, std::int64_t nhead,
                          const TransformerLayerOptions& options = {});
  /// Maps sequences of d_model features to their like.
  Tensor forward(const Tensor& src, const EncoderMasks& masks = {}) const;
  Tensor operator()(const Tensor& src, const EncoderMasks& masks = {}) const {
    return hooked(src, masks);
  }

  /// @name Its parts
  /// @{
  MultiheadAttention self_attn;
  Linear linear1, linear2;
  LayerNorm norm1, norm2;
  /// @}

 private:
  TransformerLayerOptions options_;
};

/// What a decoder layer leaves out, as `MultiheadAttention` takes it.
struct DecoderMasks {
  Tensor tgt_mask = {};                 ///< (positions, positions)
  Tensor memory_mask = {};              ///< (positions, the memory's positions)
  Tensor tgt_key_padding_mask = {};     ///< (batch, positions)
  Tensor memory_key_padding_mask = {};  ///< (batch, the memory's positions)
  bool tgt_is_causal = false;           ///< Later positions; this needs no `tgt_mask`.
  bool memory_is_causal = false;        ///< Likewise in the memory.
};

/// An encoder layer that also attends to a memory, after itself.
class SPOOL_API TransformerDecoderLayer : public CallableModule<TransformerDecoderLayer> {
 public:
  TransformerDecoderLayer(std::int64_t d_model, std::int64_t nhead,
                          const TransformerLayerOptions& options = {});
  /// Maps sequences of d_model features to their like.
  Tensor forward(const Tensor& tgt, const Tensor& memory, const DecoderMasks& masks = {}) const;
  Tensor operator()(const Tensor& tgt, const Tensor& memory, const DecoderMasks& masks = {}) const {
    return CallableModule::operator()(tgt, memory, masks);
  }

  /// @name Its parts
  /// @{
  MultiheadAttention self_attn, multihead_attn;
  Linear linear1, linear2;
  LayerNorm norm1, norm2, norm3;
  /// @}

 private:
  TransformerLayerOptions options_;
};

}  // namespace spool::nn
