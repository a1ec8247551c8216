// Writes tiny models in their published forms into the current folder: a GPT-2 with token ids, and
// a folder each for a Llama and a ResNet.
#include "../../examples/gpt2_files.hpp"
#include "../../examples/llama_model.hpp"
#include "../../examples/resnet.hpp"

namespace {

constexpr const char* tokenizer = R"({
  "added_tokens": [{"id": 10, "content": "<|im_start|>"}],
  "pre_tokenizer": {"type": "Sequence", "pretokenizers": [
    {"type": "Digits", "individual_digits": true}, {"type": "ByteLevel"}]},
  "model": {"vocab": {"a": 0, "b": 1, "\u0120": 2, "1": 3, "\u00c3": 4, "\u00a9": 5, "ab": 6,
                      "\u0120a": 7, "11": 8, "\u00c3\u00a9": 9},
            "merges": ["a b", ["\u0120", "a"], "1 1", "\u00c3 \u00a9"]}})";

void write_gpt2() {
  std::ofstream("config.json")
      << R"({"vocab_size": 11, "n_positions": 8, "n_embd": 16, "n_head": 2, "n_layer": 1})";
  std::ofstream("tokenizer.json") << tokenizer;
  const example::Gpt model(example::read_gpt2_config("config.json"));
  spool::TensorMap weights{{"transformer.h.0.attn.bias", spool::ones({1, 1, 8, 8})}};
  for (const auto& [name, tensor] : example::with_blocks_transposed(model.state_dict()))
    weights["transformer." + name] = tensor;
  spool::save("model.safetensors", weights);
  spool::save_tensor("ids.npy", spool::arange(100) % 11);
}

/// It also writes the ids that follow "ab" when each is found with no cache of earlier steps.
void write_llama() {
  std::filesystem::create_directory("llama");
  std::ofstream("llama/config.json")
      << R"({"vocab_size": 11, "hidden_size": 16, "intermediate_size": 24,
      "num_hidden_layers": 2, "num_attention_heads": 4, "num_key_value_heads": 2, "max_position_embeddings": 32})";
  std::ofstream("llama/tokenizer.json") << tokenizer;
  const example::Llama model(example::LlamaConfig::load("llama/config.json"));
  std::array<spool::TensorMap, 2> shards;
  const spool::NoGrad guard;
  for (const auto& [name, tensor] : model.state_dict()) {
    if (name.ends_with("proj.weight")) tensor *= 6;  // So that attention decides.
    shards[name.starts_with("layers") ? 0 : 1]
          [name.starts_with("lm_head") ? name : "model." + name] = tensor;
  }
  spool::save("llama/model-00001-of-00002.safetensors", shards[0]);
  spool::save("llama/model-00002-of-00002.safetensors", shards[1]);
  std::ofstream expected("llama/greedy");
  for (std::vector<std::int64_t> ids{6}; ids.size() <= 13;) {
    expected << ids.back() << ' ';
    example::LlamaCache cache(model.config, 32, {});
    ids.push_back(model.next_logits(spool::tensor(ids), cache).argmax().item<std::int64_t>());
  }
}

}  // namespace

int main() {
  write_gpt2();
  write_llama();
  std::filesystem::create_directory("resnet");
  spool::save("resnet/model.safetensors", example::ResNet18(4, 7).state_dict());
}
