// The tape and the cache of kernels, with little memory, other threads, and forks.
#include "catch.hpp"
#include "support/allocations.hpp"
#include "support/testing.hpp"
#include "transforms/listeners.hpp"

#include <malloc.h>
#include <sys/wait.h>
#include <unistd.h>

#include <thread>

using namespace testing;

namespace {

std::int64_t heap_bytes() {
  const auto heap = mallinfo2();
  return static_cast<std::int64_t>(heap.uordblks + heap.hblkhd);
}

/// x + x * steps, by a kernel of that many additions.
Tensor looped(const Tensor& x, int steps) {
  return fuse([steps](Expr v) {
    Expr total = v;
    for (int i = 0; i < steps; ++i) total = total + v;
    return total;
  })(x);
}

}  // namespace

TEST_CASE("a backward that runs out of memory changes no gradient") {
  const Tensors leaves{ones({40, 40}, on(float32, true)), ones({40, 40}, on(float32, true)),
                       ones({40, 40}, on(float32, true))};
  if (GENERATE(false, true)) detail::listen_for_gradient(leaves[0], [](detail::Reports&) {});
  const auto mode =
      GENERATE(FailingAllocations::Mode::from_then_on, FailingAllocations::Mode::tensor_memory);
  int failures = 0;
  for (bool finished = false; !finished;) {
    for (const Tensor& each : leaves) each.set_grad(full_like(each, 100));
    leaves[2].zero_grad();
    const Tensor early = (exp(leaves[1] * 0) + leaves[2].t()).sum() + leaves[1][0].sum();
    const Tensor loss = early + (leaves[0] * leaves[1]).sum();
    empty_cache(device);
    try {
      const FailingAllocations failing(failures, mode);
      loss.backward();
      finished = true;
    } catch (const std::exception&) {
      CAPTURE(++failures);
      REQUIRE(difference(cat({leaves[0].grad(), leaves[1].grad()}), Values(3200, 100)) ==
              no_problem);
      REQUIRE_FALSE(leaves[2].grad().defined());
    }
  }
  CHECK(failures >= 2);
  CHECK_CLOSE(leaves[0].grad(), Values(1600, 101));
}

TEST_CASE("long checkpointed runs keep nothing for each step") {
  const Tensor x = ones({8}, on(float32, true));
  const auto segment = [](Tensor h) {
    for (int i = 0; i < 500; ++i) h = sin(h);
    synchronize(device);  // If these fuse, each run then makes the same kernels.
    return h;
  };
  Tensor h = checkpoint(segment, x);
  const std::int64_t before = heap_bytes();
  for (int i = 0; i < 20; ++i) h = checkpoint(segment, h);
  CHECK(heap_bytes() - before < 100'000);
  std::int64_t in_backward = 0;
  x.register_hook([&](const Tensor&) { in_backward = heap_bytes(); });
  h.sum().backward({.retain_graph = true});
  CHECK(in_backward - before < 1'000'000);
}

TEST_CASE("the cache of fused kernels is bounded, and the tape keeps those that it needs") {
  const Tensor x = leaf(2.0);
  const Tensor cube = fuse([](Expr v) { return v * v * v; })(x);
  const Tensor slope =
      grad({fuse([](Expr v) { return v * v * v * v; })(x)}, {x}, {.create_graph = true})[0];
  const auto fill = [&](int first) {
    for (int steps = first; steps < first + 40; ++steps)
      REQUIRE(looped(x.detach(), steps).item<double>() == 2 + 2 * steps);
    return heap_bytes();
  };
  const std::int64_t start = heap_bytes();
  const std::int64_t full = fill(2100);
  CHECK(fill(2140) - full <= (full - start) / 4);
  (cube + slope).backward();
  CHECK_CLOSE(x.grad(), Values{12 + 48});
}

TEST_CASE("a child works on what its parent's threads were using") {
  const Tensor w = ones({2000}, on(float32, true));
  const auto work = [&] { (looped(w, 2) * rand({})).sum().backward(); };
  work();
  std::jthread busy([&](const std::stop_token& stop) {
    while (!stop.stop_requested()) {
      w.grad();
      get_rng_state();
      looped(tensor(1.0), 2);
    }
  });
  for (int i = 0; i < 30; ++i) {
    const pid_t child = fork();
    if (child == 0) {
      alarm(20);
      work();
      _exit(0);
    }
    int status = -1;
    waitpid(child, &status, 0);
    REQUIRE(status == 0);
  }
}
