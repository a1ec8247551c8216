// Writes a tiny GPT-2 in the published form, and token ids, into the current folder.
#include "../../examples/gpt2_files.hpp"

int main() {
  std::ofstream("config.json")
      << R"({"vocab_size": 11, "n_positions": 8, "n_embd": 16, "n_head": 2, "n_layer": 1})";
  const example::Gpt model(example::read_gpt2_config("config.json"));
  spool::TensorMap weights{{"transformer.h.0.attn.bias", spool::ones({1, 1, 8, 8})}};
  for (const auto& [name, tensor] : example::with_blocks_transposed(model.state_dict()))
    weights["transformer." + name] = tensor;
  spool::save("model.safetensors", weights);
  spool::save_tensor("ids.npy", spool::arange(100) % 11);
}
