#pragma once

#include "json_file.hpp"

#include <spool/spool.hpp>

// A Llama for decoding, with the parameter names of the transformers package.

namespace example {

struct LlamaConfig {
  static LlamaConfig load(const std::filesystem::path& path) {
    return read_json(path, "a Llama's configuration", [](const nlohmann::json& json) {
      expect_settings(json, {{"model_type", "llama"},
                             {"hidden_act", "silu"},
                             {"rope_scaling", nullptr},
                             {"attention_bias", false},
                             {"mlp_bias", false}});
      const nlohmann::json rope = json.value("rope_parameters", json),
                           ends = json.value("eos_token_id", nlohmann::json());
      expect_settings(rope, {{"rope_type", "default"}});
      const std::int64_t width = json.at("hidden_size"), heads = json.at("num_attention_heads");
      if (heads < 1) throw spool::Error("it has no heads");
      return LlamaConfig{json.at("vocab_size"),
                         json.value("max_position_embeddings", 2048),
                         width,
                         json.at("intermediate_size"),
                         json.at("num_hidden_layers"),
                         heads,
                         json.value("num_key_value_heads", heads),
                         json.value("head_dim", width / heads),
                         json.value("rms_norm_eps", 1e-6),
                         rope.value("rope_theta", 1e4),
                         json.value("tie_word_embeddings", false),
                         std::vector<std::int64_t>(ends.begin(), ends.end())};
    });
  }

  std::int64_t vocabulary, context, width, hidden, layers, heads, shared_heads, head_size;
  double eps, rope_base;
  bool is_tied;
  std::vector<std::int64_t> end_tokens;
};

/// The keys and values of the tokens so far, and the rotary embedding of each position.
struct LlamaCache {
  LlamaCache(const LlamaConfig& config, std::int64_t capacity, const spool::TensorOptions& options)
      : keys(spool::empty({config.layers, config.shared_heads, capacity, config.head_size},
                          options)),
        values(empty_like(keys)) {
    const spool::Tensor rates =
        1 / pow(config.rope_base, spool::arange(0, config.head_size, 2) / config.head_size);
    const spool::Tensor angles = outer(spool::arange(capacity, spool::float32), rates).unsqueeze(1);
    cosines = spool::cat({cos(angles), cos(angles)}, -1).type_as(keys);
    sines = spool::cat({-sin(angles), sin(angles)}, -1).type_as(keys);
  }

  /// Turns (new positions, heads, features), and puts the heads first.
  spool::Tensor rotated(const spool::Tensor& x) const {
    return (x * cosines.narrow(0, length, x.size(0)) +
            roll(x, x.size(2) / 2, 2) * sines.narrow(0, length, x.size(0)))
        .transpose(0, 1);
  }
  /// Writes (heads, new positions, features) after what `store` has, and gives all that it then
  /// has.
  spool::Tensor extended(const spool::Tensor& store, const spool::Tensor& x) const {
    store.narrow(1, length, x.size(1)).copy_(x);
    return store.narrow(1, 0, length + x.size(1));
  }

  spool::Tensor keys, values, cosines, sines;
  std::int64_t length = 0;
};

struct LlamaAttention : spool::nn::Module {
  explicit LlamaAttention(const LlamaConfig& config) : config(config) {}

  spool::Tensor forward(const spool::Tensor& x, const LlamaCache& cache, std::int64_t layer) const {
    const auto in_heads = [&](const spool::nn::Linear& projection) {
      return projection(x).unflatten(1, {-1, config.head_size});
    };
    const spool::Tensor mixed = scaled_dot_product_attention(
        cache.rotated(in_heads(q_proj)),
        cache.extended(cache.keys[layer], cache.rotated(in_heads(k_proj))),
        cache.extended(cache.values[layer], in_heads(v_proj).transpose(0, 1)),
        {.enable_gqa = true, .is_causal_from_end = true});
    return o_proj(mixed.transpose(0, 1).flatten(1));
  }

  using Linear = spool::nn::Linear;
  LlamaConfig config;
  Linear q_proj = register_module(
      "q_proj", Linear(config.width, config.heads* config.head_size, {.bias = false}));
  Linear k_proj = register_module(
      "k_proj", Linear(config.width, config.shared_heads* config.head_size, {.bias = false}));
  Linear v_proj = register_module(
      "v_proj", Linear(config.width, config.shared_heads* config.head_size, {.bias = false}));
  Linear o_proj = register_module(
      "o_proj", Linear(config.heads* config.head_size, config.width, {.bias = false}));
};

struct LlamaMlp : spool::nn::CallableModule<LlamaMlp> {
  explicit LlamaMlp(const LlamaConfig& config)
      : gate_proj(register_module("gate_proj",
                                  spool::nn::Linear(config.width, config.hidden, {.bias = false}))),
        up_proj(register_module("up_proj",
                                spool::nn::Linear(config.width, config.hidden, {.bias = false}))),
        down_proj(register_module(
            "down_proj", spool::nn::Linear(config.hidden, config.width, {.bias = false}))) {}

  spool::Tensor forward(const spool::Tensor& x) const {
    return down_proj(silu(gate_proj(x)) * up_proj(x));
  }

  spool::nn::Linear gate_proj, up_proj, down_proj;
};

struct LlamaBlock : spool::nn::Module {
  explicit LlamaBlock(const LlamaConfig& config)
      : self_attn(register_module("self_attn", LlamaAttention(config))),
        mlp(register_module("mlp", LlamaMlp(config))),
        first_norm(
            register_module("input_layernorm", spool::nn::RMSNorm(config.width, {config.eps}))),
        second_norm(register_module("post_attention_layernorm",
                                    spool::nn::RMSNorm(config.width, {config.eps}))) {}

  spool::Tensor forward(spool::Tensor x, const LlamaCache& cache, std::int64_t layer) const {
    x = x + self_attn.forward(first_norm(x), cache, layer);
    return x + mlp(second_norm(x));
  }

  LlamaAttention self_attn;
  LlamaMlp mlp;
  spool::nn::RMSNorm first_norm, second_norm;
};

struct Llama : spool::nn::Module {
  explicit Llama(LlamaConfig settings) : config(std::move(settings)) {
    for (std::int64_t i = 0; i < config.layers; ++i) layers.append(LlamaBlock(config));
    if (config.is_tied) lm_head.weight = embed_tokens.weight;
  }

  /// Reads a folder with config.json and safetensors. Without a dtype, it keeps that of the file.
  static Llama load(const std::filesystem::path& folder, std::optional<spool::DType> dtype,
                    spool::Device device) {
    const LlamaConfig config = LlamaConfig::load(folder / "config.json");
    spool::TensorMap weights;
    for (const auto& [name, tensor] : spool::load(folder)) {
      if (!name.ends_with("rotary_emb.inv_freq"))
        weights[name.starts_with("model.") ? name.substr(6) : name] = tensor;
    }
    const spool::DType stored = look_up(weights, "embed_tokens.weight").dtype();
    if (config.is_tied) weights["lm_head.weight"] = weights["embed_tokens.weight"];
    const spool::nn::LayerDefaults defaults(
        {.dtype = dtype.value_or(stored), .device = device, .unallocated = true});
    Llama model(config);
    model.load_state_dict(std::move(weights));
    return model;
  }

  /// Adds the tokens to the cache, and gives the logits of the one that follows them.
  spool::Tensor next_logits(const spool::Tensor& tokens, LlamaCache& cache) const {
    spool::Tensor x = embed_tokens(tokens);
    for (std::int64_t i = 0; i < layers.size(); ++i)
      x = layers.at<LlamaBlock>(i).forward(x, cache, i);
    cache.length += tokens.size(0);
    return lm_head(norm(x[-1]));
  }

  LlamaConfig config;
  spool::nn::Embedding embed_tokens =
      register_module("embed_tokens", spool::nn::Embedding(config.vocabulary, config.width));
  spool::nn::ModuleList layers = register_module("layers", spool::nn::ModuleList());
  spool::nn::RMSNorm norm = register_module("norm", spool::nn::RMSNorm(config.width, {config.eps}));
  spool::nn::Linear lm_head = register_module(
      "lm_head", spool::nn::Linear(config.width, config.vocabulary, {.bias = false}));
};

}  // namespace example
