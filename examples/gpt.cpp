// Trains a small GPT on the bytes of a text, and samples from it.
#include "command_line.hpp"
#include "gpt_training.hpp"

#include <filesystem>
#include <set>

namespace {

namespace fs = std::filesystem;
using spool::Tensor;

struct Settings {
  std::vector<std::string> files;
  example::GptConfig model{.dropout = 0.1};
  example::GptTraining training{.steps = 800, .batch = 16, .lr = 3e-3};
  std::string prompt = "The ";
  int length = 400;
  double temperature = 0.8;
  std::uint64_t seed = 0;
};

/// Without a byte order mark or Windows' carriage returns.
std::string read_text(const fs::path& path) {
  std::ifstream file(path, std::ios::binary);
  if (!file) throw spool::Error("cannot open " + path.string());
  std::string text;
  for (std::string line; std::getline(file, line);)
    text += (line.ends_with('\r') ? line.erase(line.size() - 1) : line) + '\n';
  if (text.find('\0') != std::string::npos)
    throw spool::Error(path.string() + " is UTF-16 or not text; save it as UTF-8");
  return text.starts_with("\xEF\xBB\xBF") ? text.substr(3) : text;
}

std::set<std::string> pages_of_the_manual() {
  std::set<std::string> pages;
  for (const auto& entry : fs::directory_iterator(SPOOL_MANUAL)) {
    if (entry.path().extension() == ".md") pages.insert(entry.path());
  }
  return pages;
}

Tensor tokens_of(const std::string& text, spool::Device device) {
  return spool::from_vector(std::vector<std::uint8_t>(text.begin(), text.end())).to(device);
}

/// Draws one of the 10 likeliest next bytes.
char next_byte(const example::Gpt& model, const Tensor& tokens, double temperature) {
  const auto [scores, bytes] =
      model(tokens.slice(0, -model.config.context).unsqueeze(0))[0][-1].topk(10);
  // With Gumbel noise, each score is the greatest as often as its softmax says.
  const Tensor noisy = scores - temperature * log(-log(rand_like(scores)));
  return static_cast<char>(bytes[noisy.argmax().item<int>()].item<int>());
}

void run(Settings settings, example::RunLog& log, spool::Device device) {
  if (settings.files.empty())
    std::ranges::copy(pages_of_the_manual(), std::back_inserter(settings.files));
  std::string text;
  for (const std::string& file : settings.files) text += read_text(file);
  if (text.size() < 2) throw spool::Error("the text is too short to train on");

  spool::manual_seed(settings.seed);
  settings.model.context = std::min<std::int64_t>(settings.training.context, text.size() - 1);
  const example::Gpt model(settings.model);
  model.to(device);
  std::cout << "training on " << device << " with " << text.size() << " bytes" << std::endl;
  settings.training.run(model, tokens_of(text, device), log);

  const spool::NoGrad guard;
  std::string sample = settings.prompt.empty() ? "\n" : settings.prompt;
  std::cout << '\n' << sample;
  for (int i = 0; i < settings.length; ++i) {
    sample += next_byte(model, tokens_of(sample, device), settings.temperature);
    std::cout << sample.back() << std::flush;
  }
  std::cout << '\n';
}

}  // namespace

int main(int argc, char** argv) {
  Settings settings;
  CLI::App app("Trains a small GPT on the bytes of a text, and samples from it.");
  app.add_option("--text,text", settings.files, "Text files (default: Spool's manual)")
      ->check(CLI::ExistingFile);
  app.option_defaults()->always_capture_default();
  settings.training.add_options(app);
  app.add_option("--layers", settings.model.layers, "Blocks")->check(CLI::Range(1, 1000));
  app.add_option("--width", settings.model.width, "Features per position")
      ->check(CLI::Range(1, 100000));
  app.add_option("--heads", settings.model.heads, "Attention heads");
  app.add_option("--dropout", settings.model.dropout, "On the output of each half of a block");
  app.add_option("--prompt", settings.prompt, "What the sample starts with");
  app.add_option("--length", settings.length, "Bytes to sample");
  app.add_option("--temperature", settings.temperature, "0 always takes the likeliest byte")
      ->check(CLI::NonNegativeNumber);
  app.add_option("--seed", settings.seed, "For the weights, the windows and the sample");
  example::RunLog log(app, "gpt");
  return example::run(app, argc, argv, [&](spool::Device device) { run(settings, log, device); });
}
