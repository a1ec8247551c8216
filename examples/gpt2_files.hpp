#pragma once

#include "gpt_model.hpp"
#include "json_file.hpp"

// GPT-2 as the transformers package keeps it: a folder with config.json and model.safetensors.

namespace example {

inline GptConfig read_gpt2_config(const std::filesystem::path& path) {
  return read_json(path, "a GPT-2 configuration", [](const nlohmann::json& json) -> GptConfig {
    expect_settings(json, {{"model_type", "gpt2"},
                           {"activation_function", "gelu_new"},
                           {"scale_attn_weights", true},
                           {"scale_attn_by_inverse_layer_idx", false},
                           {"tie_word_embeddings", true}});
    return {json.at("vocab_size"),
            json.at("n_positions"),
            json.at("n_embd"),
            json.at("n_head"),
            json.at("n_layer"),
            json.value("resid_pdrop", 0.1),
            json.value("layer_norm_epsilon", 1e-5)};
  });
}

/// The files hold the blocks' matrices as (inputs, outputs), the transpose of a Linear's.
inline spool::TensorMap with_blocks_transposed(spool::TensorMap weights) {
  for (auto& [name, tensor] : weights)
    tensor = name.starts_with("h.") && tensor.dim() == 2 ? tensor.t() : tensor;
  return weights;
}

/// Gives the model in eval mode.
inline Gpt load_gpt2(const std::filesystem::path& folder) {
  const spool::nn::LayerDefaults defaults({.unallocated = true});
  Gpt model(read_gpt2_config(folder / "config.json"));
  spool::TensorMap weights;
  for (const auto& [name, tensor] : spool::load(folder / "model.safetensors")) {
    // Some files keep the causal mask, and a second copy of the embedding.
    if (name.ends_with(".attn.bias") || name.ends_with(".attn.masked_bias") ||
        name == "lm_head.weight")
      continue;
    weights[name.starts_with("transformer.") ? name.substr(name.find('.') + 1) : name] = tensor;
  }
  model.load_state_dict(with_blocks_transposed(std::move(weights)));
  model.eval();
  return model;
}

}  // namespace example
