// Completes a prompt with a published Llama, such as SmolLM2.
#include "command_line.hpp"
#include "llama_model.hpp"
#include "tokenizer.hpp"

#include <unistd.h>

#include <chrono>
#include <cstdio>

namespace {

using spool::Tensor;

struct Settings {
  std::filesystem::path folder;
  std::optional<std::string> prompt;
  bool chats = false;
  std::string system;
  std::int64_t length = 128;
  double temperature = 0.7;
  double top_p = 0.9;
  std::string dtype;
  bool prints_ids = false;
  std::uint64_t seed = 0;
};

std::string read_prompt(const Settings& settings) {
  if (settings.prompt) return *settings.prompt;
  std::string text;
  if (isatty(STDIN_FILENO) != 0) {
    std::cerr << "> ";
    std::getline(std::cin, text);
  } else {
    text = example::read_text(std::cin);
  }
  while (text.ends_with('\n') || text.ends_with('\r')) text.pop_back();
  return text;
}

/// In ChatML, the form that SmolLM2 was trained on.
std::string as_chat(const std::string& system, const std::string& question) {
  const auto turn = [](const std::string& role, const std::string& text) {
    return "<|im_start|>" + role + '\n' + text + "<|im_end|>\n";
  };
  return (system.empty() ? "" : turn("system", system)) + turn("user", question) +
         "<|im_start|>assistant\n";
}

/// Draws among the likeliest tokens that together have a probability of `top_p`.
std::int64_t sample(const Tensor& logits, const Settings& settings) {
  if (settings.temperature == 0) return logits.argmax().item<std::int64_t>();
  const Tensor all = softmax((logits - logits.amax()).to(spool::float64) / settings.temperature, 0);
  // The tokens below this bar add up to less than what is cut off, and sorting them would be slow.
  const Tensor ids =
      nonzero(all >= (1 - settings.top_p) / static_cast<double>(all.numel() + 1)).flatten();
  const auto [chances, order] = sort(all.index({ids}), 0, true);
  const Tensor kept = where(cumsum(chances, 0) - chances <= settings.top_p, chances, 0);
  return ids.index({order.index({multinomial(kept, 1)})}).item<std::int64_t>();
}

void run(const Settings& settings, spool::Device device) {
  const spool::NoGrad guard;
  spool::manual_seed(settings.seed);
  const std::map<std::string, std::optional<spool::DType>> dtypes{{"", {}},
                                                                  {"float32", spool::float32},
                                                                  {"bfloat16", spool::bfloat16},
                                                                  {"float16", spool::float16}};
  const auto model = example::Llama::load(settings.folder, dtypes.at(settings.dtype), device);
  const auto tokenizer = example::Tokenizer::load(settings.folder / "tokenizer.json");
  if (settings.chats && !tokenizer.has_added_token("<|im_start|>"))
    throw spool::Error("--chat needs a model that knows <|im_start|>");
  const std::string prompt = read_prompt(settings);
  example::Ids fresh = tokenizer.encode(settings.chats ? as_chat(settings.system, prompt) : prompt);
  if (fresh.empty() || std::ssize(fresh) >= model.config.context)
    throw spool::Error("the prompt has " + std::to_string(fresh.size()) +
                       " tokens, and must have from 1 to " +
                       std::to_string(model.config.context - 1));
  const auto print = [&](std::int64_t id) {
    std::cout << (settings.prints_ids ? std::to_string(id) + ' ' : tokenizer.decode(id))
              << std::flush;
  };
  if (settings.prints_ids || !settings.chats) std::ranges::for_each(fresh, print);

  const std::int64_t length = std::min(settings.length, model.config.context - std::ssize(fresh));
  example::LlamaCache cache(model.config, std::ssize(fresh) + length, model.norm.weight.options());
  std::vector<std::chrono::steady_clock::time_point> times;
  while (std::ssize(times) < length) {
    fresh = {sample(model.next_logits(spool::tensor(fresh, {.device = device}), cache), settings)};
    times.push_back(std::chrono::steady_clock::now());
    if (std::ranges::count(model.config.end_tokens, fresh[0]) != 0) break;
    print(fresh[0]);
  }
  std::cout << std::endl;
  const std::chrono::duration<double> elapsed = times.back() - times.front();
  if (times.size() > 1)
    std::fprintf(stderr, "%.1f tokens/s\n",
                 static_cast<double>(times.size() - 1) / elapsed.count());
}

}  // namespace

int main(int argc, char** argv) {
  Settings settings;
  CLI::App app("Completes a prompt with a Llama, such as HuggingFaceTB/SmolLM2-135M-Instruct.");
  app.add_option("--model", settings.folder,
                 "The folder of config.json, tokenizer.json and the safetensors")
      ->required();
  app.add_option("--prompt,prompt", settings.prompt,
                 "The text to go on from (default: standard input)");
  auto* chat = app.add_flag("--chat", settings.chats, "Answer the prompt as an assistant");
  app.add_option("--system", settings.system, "The assistant's instructions")->needs(chat);
  app.add_option("--dtype", settings.dtype, "Of the weights (default: the file's)")
      ->check(CLI::IsMember({"float32", "bfloat16", "float16"}));
  app.add_flag("--ids", settings.prints_ids, "Print the tokens' ids in place of their text");
  app.option_defaults()->always_capture_default();
  app.add_option("--length", settings.length, "The most tokens to add")
      ->check(CLI::Range(1, 1000000000));
  app.add_option("--temperature", settings.temperature, "0 takes the likeliest token")
      ->check(CLI::Range(0.0, 100.0));
  app.add_option("--top-p", settings.top_p,
                 "Draw among the likeliest tokens that have this probability")
      ->check(CLI::Range(0.0, 1.0));
  app.add_option("--seed", settings.seed, "For the draws");
  return example::run(app, argc, argv, [&](spool::Device device) { run(settings, device); });
}
