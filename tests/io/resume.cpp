// Checkpoints.
#include "catch.hpp"
#include "io/fixtures.hpp"
#include "support/testing.hpp"

#include <spool/checkpoint.hpp>

using namespace testing;

namespace {

struct Model : nn::Module {
  explicit Model(std::int64_t width) : layer(register_module("layer", nn::Linear(3, width))) {}

  nn::Linear layer;
  Tensor calls = register_buffer("calls", tensor(0));
};

using MakeOptimizer = std::function<optim::Optimizer(const Tensors& first, const Tensors& second)>;

template <class Kind, class Options>
MakeOptimizer grouped(const Options& first_options, const Options& second_options) {
  return [=](const Tensors& first, const Tensors& second) {
    Kind optimizer(first, first_options);
    optimizer.add_param_group(second, second_options);
    return optimizer;
  };
}

const MakeOptimizer adamw =
    grouped<optim::AdamW, optim::AdamWOptions>({.lr = 0.1}, {.lr = 0.05, .weight_decay = 0});
const MakeOptimizer lbfgs = [](const Tensors& first, const Tensors& second) {
  return optim::LBFGS(
      {first[0], second[0], second[1], second[2]},
      {.max_iter = 4, .history_size = 3, .line_search_fn = optim::LineSearch::strong_wolfe});
};
const std::vector<MakeOptimizer> elementwise_kinds{
    grouped<optim::SGD, optim::SGDOptions>({.lr = 0.1, .momentum = 0.9, .dampening = 0.5}, {}),
    grouped<optim::Adam, optim::AdamOptions>({.lr = 0.1}, {.weight_decay = 0.1}), adamw,
    grouped<optim::RMSprop, optim::RMSpropOptions>({.momentum = 0.5, .centered = true}, {})};

/// A noisy run, with a parameter outside the model and one that never has a gradient.
struct Run {
  Run(const MakeOptimizer& make, std::uint64_t seed, DType dtype = float32, std::int64_t width = 2)
      : model((manual_seed(seed), width)),
        optimizer(make({model.layer.weight}, {model.layer.bias, gain, unused})) {
    model.to(device);
    model.to(dtype);
  }

  Tensor train_on(const Tensor& x) {
    const Tensor noisy = (x + randn_like(x)).to(model.layer.weight.dtype());
    model.calls += 1;
    return optimizer.step_with([&] {
      optimizer.zero_grad();
      const Tensor loss = pow(tanh(model.layer(noisy)).to(float32) * gain - 0.5, 2).mean();
      loss.backward();
      return loss;
    });
  }

  void train(int steps, const std::function<Tensor(const Tensor&)>& step = {}) {
    for (int i = 0; i < steps; ++i) {
      const Tensor x = ones({8, 3}, on(float32));
      step ? step(x) : train_on(x);
      schedule.step();
    }
  }

  Tensors snapshot() const {
    Tensors all{gain.detach().clone(), get_rng_state(),
                make({optimizer.lr(), optimizer.group_lr(optimizer.group_count() - 1)})};
    for (const auto& entry : model.state_dict()) all.push_back(entry.second.clone());
    return all;
  }

  void save_to(const std::string& path) const {
    save_checkpoint(path, model, optimizer, schedule, {{"epoch", tensor(7)}});
  }
  TensorMap load_from(const std::string& path) {
    return load_checkpoint(path, model, optimizer, schedule);
  }

  Model model;
  Tensor gain = ones({}, on(float32, true));
  Tensor unused = ones({2}, on(float32, true));
  optim::Optimizer optimizer;
  optim::SequentialLR schedule{
      optimizer, {optim::LinearLR(optimizer), optim::CosineAnnealingLR(optimizer, 10)}, {2}};
};

void check_same(const Tensors& actual, const Tensors& expected) {
  for (std::size_t i = 0; i < actual.size(); ++i) CHECK_SAME_BITS(actual[i], expected[i]);
}

}  // namespace

TEST_CASE("a resumed run continues to the bit") {
  const TemporaryFolder folder;
  std::vector<MakeOptimizer> kinds = elementwise_kinds;
  kinds.push_back(lbfgs);
  for (const MakeOptimizer& kind : kinds) {
    for (const DType dtype : {float32, bfloat16}) {
      for (const int steps_before : {0, 4}) {
        CAPTURE(&kind - kinds.data(), dtype, steps_before);
        Run whole(kind, 1, dtype);
        whole.optimizer.set_group_lr(0, 0.25);
        whole.train(steps_before);
        whole.save_to(folder / "run");
        whole.train(4);
        const Tensors expected = whole.snapshot();

        for (const int steps_to_forget : {0, 3}) {
          Run resumed(kind, 2, dtype);
          resumed.train(steps_to_forget);
          const TensorMap extra = resumed.load_from(folder / "run");
          CHECK((extra.size() == 1 && extra.at("epoch").item<int>() == 7));
          resumed.train(4);
          check_same(resumed.snapshot(), expected);
        }
      }
    }
  }
}

TEST_CASE("a step that was captured before a load goes on from the checkpoint") {
  const TemporaryFolder folder;
  for (const MakeOptimizer& kind : elementwise_kinds) {
    for (const int steps_before : {0, 3}) {
      Run run(kind, 1);
      const auto step = capture([&](const Tensor& x) { return run.train_on(x); });
      run.train(steps_before, step);
      run.save_to(folder / "run");
      run.train(4, step);
      const Tensors expected = run.snapshot();
      run.load_from(folder / "run");
      run.train(4, step);
      check_same(run.snapshot(), expected);
    }
  }
}

TEST_CASE("a checkpoint that does not fit is refused, and nothing changes") {
  const TemporaryFolder folder;
  const auto written_by = [&](const MakeOptimizer& kind, std::int64_t width = 2) {
    Run other(kind, 2, float32, width);
    other.train(1);
    other.save_to(folder / "other");
    return read_file(folder / "other");
  };
  const auto edited = [&](const std::string& from, const std::string& to) {
    std::string bytes = written_by(adamw);
    return bytes.replace(bytes.find(from), from.size(), to);
  };
  save(folder / "weights.safetensors", Model(2).state_dict());
  const std::vector<std::pair<std::string, std::string>> cases{
      {edited(R"(checkpoint":"1")", R"(checkpoint":"2")"), "version \"2\""},
      {edited("model.calls", "model.balls"), "missing keys: calls"},
      {edited("weight.exp_avg_sq", "weight.exp_avg_xx"), "no state.layer.weight.exp_avg_sq"},
      {edited("extra.epoch", "optimizer.x"), "has x"},
      {edited("extra.epoch", "other.epoch"), "other.epoch"},
      {edited("random.state", "random.stale"), "random.state"},
      {edited("LinearLR", "LoopedLR"), "LoopedLR"},
      {written_by(adamw, 3), "shape (3, 3)"},
      {written_by(elementwise_kinds[1]), "\"Adam\", not AdamW"},
      {written_by(grouped<optim::AdamW, optim::AdamWOptions>({}, {.weight_decay = 0.5})),
       "groups.1.weight_decay is 0.5 in the file and 0 here"},
      {written_by([](const Tensors& a, const Tensors& b) { return adamw(b, a); }), "weight.group"},
      {written_by([](const Tensors& a, const Tensors& /*b*/) { return optim::AdamW(a); }),
       "no groups.1"},
      {read_file(folder / "weights.safetensors"), "not a checkpoint"}};

  Run undisturbed(adamw, 1);
  undisturbed.train(5);
  const Tensors expected = undisturbed.snapshot();
  Run run(adamw, 1);
  run.train(3);
  for (const auto& entry : cases)
    CHECK_FAILS(run.load_from(folder.write("bad.ckpt", entry.first)), "bad.ckpt", entry.second);
  run.save_to(folder / "own");
  CHECK_FAILS(load_checkpoint(folder / "own", run.model, run.optimizer), "schedule");
  CHECK_FAILS(load_checkpoint(folder / "own", run.model, run.optimizer, undisturbed.schedule),
              "another optimizer");
  run.train(2);
  check_same(run.snapshot(), expected);
}

TEST_CASE("a checkpoint needs no schedule, and finds each parameter's state by name") {
  const TemporaryFolder folder;
  const nn::Linear layer(1, 1);
  optim::SGD saved({layer.weight, layer.bias}, {.lr = 1, .momentum = 0.5});
  layer.load_state_dict({{"weight", zeros({1, 1})}, {"bias", zeros({1})}});
  layer(tensor({4.0})).sum().backward();
  saved.step();
  save_checkpoint(folder / "run", layer, saved);
  optim::SGD swapped({layer.bias, layer.weight}, {.momentum = 0.5});
  CHECK(load_checkpoint(folder / "run", layer, swapped).empty());
  swapped.step();
  CHECK_CLOSE(layer.weight, Values{-10});
  CHECK_CLOSE(layer.bias, Values{-2.5});
}

// Each file is the run of seed 1 after three steps. Never write them again.
TEST_CASE("version 1 checkpoints still resume") {
  for (const auto& [name, kind] : {std::pair("adamw", adamw), std::pair("lbfgs", lbfgs)}) {
    Run whole(kind, 1);
    whole.train(4);
    const Tensors expected = whole.snapshot();
    Run resumed(kind, 2);
    const std::string path = std::string(SPOOL_FIXTURES "/v1_") + name + ".safetensors";
    CHECK(resumed.load_from(path).at("epoch").item<int>() == 7);
    resumed.train(1);
    const Tensors actual = resumed.snapshot();
    for (std::size_t i = 0; i < actual.size(); ++i) CHECK_CLOSE(actual[i], expected[i], 1e-3);
  }
}
