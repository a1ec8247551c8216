#pragma once

#include <spool/spool.hpp>

// GPT-2's architecture, with its names for the parameters.

namespace example {

namespace nn = spool::nn;
using spool::Tensor;

struct GptConfig {
  std::int64_t vocabulary = 256;
  std::int64_t context = 128;  ///< The most tokens that it sees at once.
  std::int64_t width = 128;
  std::int64_t heads = 4;
  std::int64_t layers = 4;
  double dropout = 0;
  double eps = 1e-5;
};

struct SelfAttention : nn::Module {
  explicit SelfAttention(const GptConfig& config)
      : c_attn(register_module("c_attn", nn::Linear(config.width, 3 * config.width))),
        c_proj(register_module("c_proj", nn::Linear(config.width, config.width))),
        heads(config.heads) {
    if (heads < 1 || config.width % heads != 0)
      throw spool::Error("the number of heads must divide the width");
  }

  Tensor operator()(const Tensor& x) const {
    // Queries, keys and values, each (batch, heads, positions, features).
    const std::vector<Tensor> parts = c_attn(x).chunk(3, 2);
    const auto part = [&](int i) {
      return parts[i].reshape({x.size(0), x.size(1), heads, -1}).transpose(1, 2);
    };
    const Tensor mixed =
        scaled_dot_product_attention(part(0), part(1), part(2), {.is_causal = true});
    return c_proj(mixed.transpose(1, 2).flatten(2));
  }

  nn::Linear c_attn, c_proj;
  std::int64_t heads;
};

struct FeedForward : nn::Module {
  explicit FeedForward(std::int64_t width)
      : c_fc(register_module("c_fc", nn::Linear(width, 4 * width))),
        c_proj(register_module("c_proj", nn::Linear(4 * width, width))) {}

  Tensor operator()(const Tensor& x) const {
    return c_proj(gelu(c_fc(x), {.approximate = "tanh"}));
  }

  nn::Linear c_fc, c_proj;
};

struct Block : nn::Module {
  explicit Block(const GptConfig& config)
      : ln_1(register_module("ln_1", nn::LayerNorm(config.width, {.eps = config.eps}))),
        attn(register_module("attn", SelfAttention(config))),
        ln_2(register_module("ln_2", nn::LayerNorm(config.width, {.eps = config.eps}))),
        mlp(register_module("mlp", FeedForward(config.width))),
        drop(register_module("drop", nn::Dropout(config.dropout))) {}

  Tensor operator()(Tensor x) const {
    x = x + drop(attn(ln_1(x)));
    return x + drop(mlp(ln_2(x)));
  }

  nn::LayerNorm ln_1;
  SelfAttention attn;
  nn::LayerNorm ln_2;
  FeedForward mlp;
  nn::Dropout drop;
};

struct Gpt : nn::Module {
  explicit Gpt(const GptConfig& config)
      : config(config),
        wte(register_module("wte", nn::Embedding(config.vocabulary, config.width))),
        wpe(register_module("wpe", nn::Embedding(config.context, config.width))),
        h(register_module("h", nn::Sequential())),
        ln_f(register_module("ln_f", nn::LayerNorm(config.width, {.eps = config.eps}))) {
    for (std::int64_t i = 0; i < config.layers; ++i) h.append(Block(config));
    for (const auto& [name, parameter] : named_parameters()) {
      if (parameter.dim() == 2) nn::init::normal_(parameter, 0, 0.02);
      if (name.ends_with("bias")) nn::init::zeros_(parameter);
    }
  }

  /// Maps tokens (batch, positions) to each position's scores for the next token. The embedding
  /// serves as the last layer too.
  Tensor operator()(const Tensor& tokens) const {
    return linear(ln_f(h(wte(tokens) + wpe.weight.slice(0, 0, tokens.size(1)))), wte.weight);
  }

  /// The mean loss of predicting each token of (batch, positions + 1) from those before it.
  Tensor loss(const Tensor& windows) const {
    return cross_entropy((*this)(windows.slice(1, 0, -1)).flatten(0, 1),
                         windows.slice(1, 1).flatten());
  }

  GptConfig config;
  nn::Embedding wte, wpe;
  nn::Sequential h;
  nn::LayerNorm ln_f;
};

}  // namespace example
