// Loads the published GPT-2 or DistilGPT-2, and scores or fine-tunes it on a text.
#include "command_line.hpp"
#include "gpt2_files.hpp"
#include "gpt_training.hpp"
#include "tokenizer.hpp"

namespace {

using spool::Tensor;

struct Settings {
  std::string folder;
  std::string text;
  std::string tokens;
  example::GptTraining training{.steps = 0, .batch = 2, .lr = 5e-5};
  std::string logits;
  std::string save;
  std::uint64_t seed = 0;
};

Tensor tokenize(const Settings& settings) {
  const auto tokenizer =
      example::Tokenizer::load(std::filesystem::path(settings.folder) / "tokenizer.json");
  std::ifstream file(settings.text, std::ios::binary);
  const example::Ids ids = tokenizer.encode(example::read_text(file));
  if (ids.size() < 2) throw spool::Error(settings.text + " has fewer than two tokens");
  return spool::tensor(ids);
}

/// As (sequences, tokens).
Tensor read_tokens(const Settings& settings, std::int64_t vocabulary) {
  const std::string path = settings.text + settings.tokens;
  const Tensor ids = settings.text.empty() ? spool::load_tensor(path) : tokenize(settings);
  if (!is_integer(ids.dtype()) || ids.dim() < 1 || ids.dim() > 2 || ids.size(-1) < 2 ||
      ids.numel() == 0)
    throw spool::Error(path +
                       " must hold a vector or matrix of integers, with two or more in a row");
  if ((ids < 0 || ids >= vocabulary).any().item<bool>())
    throw spool::Error(path + " has an id outside the vocabulary of " + std::to_string(vocabulary));
  return ids.reshape({-1, ids.size(-1)});
}

/// Prints the mean loss of every token but each sequence's first. A sequence that is longer than
/// the model's context is cut into windows.
void score(const example::Gpt& model, const Tensor& sequences) {
  const spool::NoGrad guard;
  const std::int64_t predicted = sequences.size(0) * (sequences.size(1) - 1);
  example::Progress progress("scoring", predicted);
  double total = 0;
  for (std::int64_t row = 0, done = 0; row < sequences.size(0); ++row) {
    for (std::int64_t start = 0; start + 1 < sequences.size(1); start += model.config.context) {
      const Tensor window = sequences[row].slice(0, start, start + model.config.context + 1);
      total += model.loss(window.unsqueeze(0)).item<double>() * (window.size(0) - 1);
      progress.show(done += window.size(0) - 1);
    }
  }
  progress.erase();
  std::printf("loss %.4f  perplexity %.2f\n", total / predicted, std::exp(total / predicted));
}

void check_settings(const Settings& settings, const example::RunLog& log) {
  if (settings.text.empty() == settings.tokens.empty())
    throw spool::Error("give either --text or --tokens");
  if (settings.training.steps == 0 && log.needs_training())
    throw spool::Error("--resume and --curve need --steps");
  if (!settings.logits.empty() && !settings.logits.ends_with(".npy"))
    throw spool::Error("--logits must end in .npy");
  if (!settings.save.empty() && !settings.save.ends_with(".safetensors") &&
      !settings.save.ends_with(".npz"))
    throw spool::Error("--save must end in .safetensors or .npz");
  example::check_writable(settings.logits);
  example::check_writable(settings.save);
}

void run(const Settings& settings, example::RunLog& log, spool::Device device) {
  check_settings(settings, log);
  spool::manual_seed(settings.seed);
  const example::Gpt model = example::load_gpt2(settings.folder);
  model.to(device);
  const Tensor sequences = read_tokens(settings, model.config.vocabulary).to(device);
  score(model, sequences);
  if (settings.training.steps > 0) {
    settings.training.run(model, sequences.flatten(), log);
    score(model, sequences);
  }
  const spool::NoGrad guard;
  if (!settings.logits.empty())
    spool::save_tensor(settings.logits, model(sequences.slice(1, 0, model.config.context)));
  if (!settings.save.empty())
    spool::save(settings.save, example::with_blocks_transposed(model.state_dict()));
}

}  // namespace

int main(int argc, char** argv) {
  Settings settings;
  CLI::App app("Scores a text with GPT-2 or DistilGPT-2. With --steps, it fine-tunes on it.");
  app.add_option("--model", settings.folder, "The folder of config.json and model.safetensors")
      ->required();
  app.add_option("--text", settings.text, "A UTF-8 text file, for the folder's tokenizer.json")
      ->check(CLI::ExistingFile);
  app.add_option("--tokens", settings.tokens,
                 "Or a .npy file of integer ids: one sequence, or one in each row");
  app.option_defaults()->always_capture_default();
  settings.training.add_options(app);
  app.add_option("--logits", settings.logits,
                 "Write the logits of each sequence's first window to this .npy file");
  app.add_option("--save", settings.save,
                 "Write the weights to this file, as model.safetensors has them");
  app.add_option("--seed", settings.seed, "For the windows and dropout");
  example::RunLog log(app, "gpt2");
  return example::run(app, argc, argv, [&](spool::Device device) { run(settings, log, device); });
}
