#include "catch.hpp"
#include "hardening/trainer.hpp"
#include "support/process_memory.hpp"

#include "backend/cpu/jit/jit.hpp"

using namespace testing;

TEST_CASE("100,000 steps with changing batch sizes keep resident memory flat") {
  // Or LLVM might be loaded late in the run, and count as growth.
  auto& policy = detail::host::jit::policy();
  if (policy == detail::host::jit::Policy::when_hot) policy = detail::host::jit::Policy::always;
  Trainer dense(Trainer::mlp);
  Trainer convolutional(Trainer::cnn);
  Trainer attentive(Trainer::transformer);
  const auto train = [&](int from, int to) {
    for (int step = from; step < to; ++step) {
      dense.step(dense.batch(1 + step * 37 % 101));
      // oneDNN keeps primitives for each size that it has seen.
      if (step % 50 == 0) convolutional.step(convolutional.batch(1 + step / 50 * 29 % 67));
      if (step % 50 == 25) attentive.step(attentive.batch(1 + step / 50 * 29 % 67));
    }
  };
  train(0, 10'000);
  const std::int64_t resident = process_memory().resident_bytes;
  const std::int64_t live = memory_stats(device).live_bytes;
  train(10'000, 100'000);
  // The smallest block that malloc gives, lost at each step, would make 2.9 MB.
  CHECK(process_memory().resident_bytes - resident < 1 << 20);
  CHECK(memory_stats(device).live_bytes == live);
}
