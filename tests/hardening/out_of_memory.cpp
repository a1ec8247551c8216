// Each allocation of a training step fails in turn. LeakSanitizer finds what the counters cannot.
#include "catch.hpp"
#include "hardening/trainer.hpp"
#include "support/allocations.hpp"

#include <algorithm>
#include <numeric>
#include <unordered_set>

using namespace testing;
using Mode = FailingAllocations::Mode;

namespace {

constexpr std::array every_kind{Trainer::mlp, Trainer::cnn, Trainer::transformer,
                                Trainer::checkpointed};

/// One step, always from the same parameters, batch and random numbers. Its gradients are then
/// always the same, and so is Adam's move, as long as its moments and its count of steps agree.
class RepeatedStep {
 public:
  explicit RepeatedStep(Trainer::Kind kind) : trainer_(kind), batch_(trainer_.batch(16)) {
    for (const Tensor& parameter : parameters_) start_.push_back(parameter.detach().clone());
  }

  /// False if the step threw, as it may.
  bool run(std::size_t successes = SIZE_MAX / 2, Mode mode = Mode::once) {
    rewind();
    try {
      const FailingAllocations failing(successes, mode);
      trainer_.step(batch_);
      return true;
    } catch (const Error& error) {
      // With no memory at all, a message may be cut short.
      const bool names_cause = std::string_view(error.what()).find("out of") != std::string::npos;
      if (!names_cause && mode != Mode::from_then_on) throw;
    } catch (const std::bad_alloc&) {
      if (mode == Mode::tensor_memory) throw;
    }
    if (!FailingAllocations::any_failed() || !is_grad_enabled())
      FAIL("it threw with no cause, or left NoGrad on");
    return false;
  }

  void rewind() {
    const NoGrad guard;
    trainer_.optimizer.zero_grad();
    for (std::size_t i = 0; i < start_.size(); ++i) parameters_[i].copy_(start_[i]);
    empty_cache(device);
    manual_seed(1);
  }

  /// The parameters and their gradients.
  Tensor outcome() const {
    Tensors parts;
    for (const Tensor& parameter : parameters_)
      parts.insert(parts.end(), {parameter.detach().flatten(), parameter.grad().flatten()});
    return cat(parts);
  }

 private:
  Trainer trainer_;
  std::pair<Tensor, Tensor> batch_;
  Tensors parameters_ = trainer_.net.parameters();
  Tensors start_;
};

/// An attempt may leave a kernel cached, which moves the later allocations forward. So each is
/// known by the calls that led to it, and the next to fail is the first that has not been `tried`.
std::size_t next_to_fail(std::unordered_set<std::uintptr_t>& tried) {
  const auto calls = FailingAllocations::calls();
  std::vector<std::uintptr_t> paths(calls.size());
  std::partial_sum(
      calls.begin(), calls.end(), paths.begin(),
      [](std::uintptr_t path, std::uintptr_t call) { return path * 1'000'003 + call; });
  if (!tried.insert(paths.back()).second) return paths.size();
  if (tried.size() > 200'000) FAIL("the step never gets to its end");
  return std::find_if(paths.begin(), paths.end(),
                      [&](std::uintptr_t path) { return !tried.contains(path); }) -
         paths.begin();
}

}  // namespace

TEST_CASE("a first training step survives each failed allocation") {
  for (const Trainer::Kind kind : every_kind) {
    CAPTURE(kind);
    const std::int64_t before = memory_stats(device).live_bytes;
    {
      RepeatedStep step(kind);
      std::unordered_set<std::uintptr_t> tried;
      for (std::size_t k = 0; !step.run(k, Mode::from_then_on);) k = next_to_fail(tried);
      CHECK(tried.size() >= 20);
      RepeatedStep undisturbed(kind);
      REQUIRE(undisturbed.run());
      CHECK_CLOSE(step.outcome(), undisturbed.outcome(), 1e-6);
    }
    CHECK(memory_stats(device).live_bytes == before);
  }
}

TEST_CASE("a later training step survives each failed allocation, and the next one works") {
  for (const Trainer::Kind kind : every_kind) {
    RepeatedStep step(kind);
    REQUIRE(step.run());
    const Tensor expected = step.outcome();
    step.rewind();
    const std::int64_t at_rest = memory_stats(device).live_bytes;
    for (const Mode mode : {Mode::once, Mode::from_then_on, Mode::tensor_memory}) {
      std::size_t k = 0;
      for (bool any_failed = true; any_failed; ++k) {
        CAPTURE(kind, mode, k);
        const bool finished = step.run(k, mode);
        any_failed = FailingAllocations::any_failed();
        if (!finished) REQUIRE(step.run());
        REQUIRE(difference(step.outcome(), expected, 1e-6) == no_problem);
        step.rewind();
        REQUIRE(memory_stats(device).live_bytes == at_rest);
      }
      CHECK(k > 3);
    }
  }
}

TEST_CASE("nothing is allocated inside a parallel region") {
  const int threads = get_num_threads();
  set_num_threads(3);
  for (const Trainer::Kind kind : every_kind) {
    Trainer trainer(kind);
    const auto batch = trainer.batch(8000);
    {
      const FailingAllocations counting(SIZE_MAX / 2, Mode::once);
      trainer.step(batch);
      const Tensor x = batch.first.flatten(1);
      std::ignore = Tensors{x.argsort(), x.cumsum(0), x.argmax(1), x.nonzero()};
    }
    CHECK(FailingAllocations::calls().size() > 10);
    CHECK(FailingAllocations::in_parallel_regions() == 0);
  }
  set_num_threads(threads);
}
