// What threads may do at once. "scripts/sanitize threads" runs these under ThreadSanitizer.
#include "catch.hpp"
#include "hardening/trainer.hpp"

#include <algorithm>
#include <atomic>
#include <barrier>
#include <future>
#include <set>
#include <thread>

using namespace testing;

namespace {

constexpr int thread_count = 4;

/// Calls `work(id)` on threads that start together. Catch2's checks are not for use in there.
template <class Work>
auto at_once(const Work& work) {
  std::barrier start(thread_count);
  std::array<std::future<decltype(work(0))>, thread_count> futures;
  for (int id = 0; id < thread_count; ++id) {
    futures[id] = std::async(std::launch::async, [&, id] {
      start.arrive_and_wait();
      return work(id);
    });
  }
  std::array<decltype(work(0)), thread_count> results;
  for (int id = 0; id < thread_count; ++id) results[id] = futures[id].get();
  return results;
}

}  // namespace

TEST_CASE("threads trace the same kernels and different ones at once", "[threads]") {
  const auto gradients = at_once([](int id) {
    const Tensor x = leaf({0.5, 2});
    const auto shared = fuse([](auto v) { return log1p(v) * v; });
    const auto own = fuse([id](auto v) {
      auto power = v;
      for (int k = 0; k < id; ++k) power = power * v;
      return power;
    });
    (shared(x) + own(x) + ops::call("atan", {x})).sum().backward();
    return x.grad();
  });
  for (int id = 0; id < thread_count; ++id) {
    Values expected;
    for (const double x : {0.5, 2.0})
      expected.push_back(std::log1p(x) + x / (1 + x) + (id + 1) * std::pow(x, id) +
                         1 / (1 + x * x));
    CHECK_CLOSE(gradients[id], expected, 1e-12);
  }
}

TEST_CASE("threads add to the gradients of one model", "[threads]") {
  for (const Trainer::Kind kind : {Trainer::mlp, Trainer::transformer}) {
    Trainer trainer(kind);
    const auto batch = trainer.batch(20);
    const auto passes = [&](int /*id*/) {
      for (int i = 0; i < 10; ++i) cross_entropy(trainer.net(batch.first), batch.second).backward();
      return 0;
    };
    at_once(passes);
    Tensors together;
    for (const Tensor& parameter : trainer.net.parameters()) together.push_back(parameter.grad());
    trainer.net.zero_grad();
    passes(0);
    for (std::size_t i = 0; i < together.size(); ++i)
      CHECK_CLOSE(together[i], trainer.net.parameters()[i].grad() * thread_count, 1e-4);
  }
}

TEST_CASE("threads add to a large shared gradient", "[threads]") {
  const Tensor weight = ones({40, 40}, on(float64, true));
  const Tensor rows = make({0, 1}, int64);
  at_once([&](int id) {
    for (int i = 0; i < 50; ++i) {
      linear(ones({1, 40}, on(float64)), weight).sum().backward();
      weight[id].sum().backward();
      weight.index_select(0, rows).sum().backward();
      grad({(weight * weight).sum()}, {weight});
    }
    return 0;
  });
  CHECK_CLOSE(weight.grad().slice(0, 0, 5).mean(1), {450, 450, 250, 250, 200});
}

TEST_CASE("a gradient is whole whenever another thread reads it", "[threads]") {
  const Tensor weight = ones({2000}, on(float64, true));
  weight.sum().backward();
  std::atomic<int> writers = 2;
  const auto bad_reads = at_once([&](int id) {
    for (int i = 0; id < 2 && i < 200; ++i) (weight * 2 + weight[0] * 0).sum().backward();
    if (id < 2) --writers;
    int bad = 0;
    while (id >= 2 && writers != 0) {
      const Tensor seen = weight.grad();
      if (!seen.defined() || (seen.amax() != seen.amin()).item<bool>()) ++bad;
      std::this_thread::yield();
    }
    return bad;
  });
  CHECK(bad_reads == std::array<int, thread_count>{});
  CHECK_CLOSE(weight.grad(), Values(2000, 801));
}

TEST_CASE("threads train models of their own", "[threads]") {
  std::vector<Trainer> trainers;
  trainers.reserve(thread_count + 1);
  for (int id = 0; id <= thread_count; ++id) trainers.emplace_back(Trainer::cnn);
  const auto batch = trainers[0].batch(6);
  const auto train = [&](int id) {
    for (int i = 0; i < 5; ++i) trainers[id].step(batch);
    return trainers[id].net(batch.first);
  };
  const auto outputs = at_once(train);
  const Tensor alone = train(thread_count);
  for (const Tensor& output : outputs) CHECK_CLOSE(output, alone, 1e-4);
}

TEST_CASE("threads share a view whose base was written", "[threads]") {
  for (int round = 0; round < 20; ++round) {
    const Tensor w = leaf({1, 2});
    const Tensor base = w * 1;
    const Tensor first = base[0];
    base.mul_(3);
    at_once([&](int /*id*/) {
      (first + 1).backward({.retain_graph = true});
      return 0;
    });
    CHECK_CLOSE(w.grad(), {3 * thread_count, 0});
  }
}

TEST_CASE("hooks and custom functions run on each thread", "[threads]") {
  const Tensor w = leaf({1, 2});
  std::atomic<int> calls = 0;
  w.register_hook([&](const Tensor& g) { return ++calls, g * 2; });
  const auto triple = custom_function(
      "triple", [](FunctionContext&, const Tensor& x) { return x * 3; },
      [](FunctionContext&, const Tensor& g) { return g * 3; });
  at_once([&](int /*id*/) {
    for (int i = 0; i < 50; ++i) {
      const Tensor h = triple(w);
      h.register_hook([](const Tensor& g) { return g * 5; });
      h.retain_grad();
      h.sum().backward();
    }
    return 0;
  });
  CHECK(calls == 50 * thread_count);
  CHECK_CLOSE(w.grad(), full_like(w, 30 * 50 * thread_count));
}

TEST_CASE("guards and observers belong to their thread", "[threads]") {
  const Tensor w = leaf({-1});
  std::barrier inside(thread_count);
  const auto outcomes = at_once([&](int id) {
    std::optional<NoGrad> no_grad;
    std::optional<DetectAnomaly> anomaly;
    std::optional<Profiler> profiler;
    if (id == 0) no_grad.emplace();
    if (id == 1) anomaly.emplace();
    if (id == 2) profiler.emplace();
    inside.arrive_and_wait();
    const std::pair outcome((w * 2).requires_grad(), error_mismatch([&] { sqrt(w); }, {}).empty());
    inside.arrive_and_wait();
    return outcome;
  });
  for (int id = 0; id < thread_count; ++id) CHECK(outcomes[id] == std::pair(id != 0, id == 1));
}

TEST_CASE("threads that draw at once share out the random stream", "[threads]") {
  const auto draws = [](int count) {
    std::set<double> drawn;
    for (int i = 0; i < count; ++i) {
      for (const double value : values(rand({4}, on(float64)))) drawn.insert(value);
    }
    return drawn;
  };
  manual_seed(5);
  std::set<double> together;
  for (std::set<double>& part : at_once([&](int /*id*/) { return draws(50); }))
    together.merge(part);
  manual_seed(5);
  CHECK(together == draws(50 * thread_count));
}

TEST_CASE("threads free each other's tensors and tapes", "[threads]") {
  const std::int64_t before = memory_stats(device).live_bytes;
  auto made = at_once([](int id) {
    Tensors tensors;
    for (std::int64_t size = 1; size < 200'000; size *= 3) {
      tensors.push_back(full({size}, id, on(float32, true)).sin() * 0 + id);
      if (id == 0) empty_cache(device);
      if (id == 1) reset_peak_memory_stats(device);
    }
    return tensors;
  });
  const auto intact = at_once([&](int id) {
    const int maker = (id + 1) % thread_count;
    const Tensors taken = std::move(made[maker]);
    return std::all_of(taken.begin(), taken.end(), [&](const Tensor& x) {
      return (x == maker).all().item<bool>() && memory_stats(device).live_bytes > before;
    });
  });
  CHECK(std::count(intact.begin(), intact.end(), true) == thread_count);
  CHECK(memory_stats(device).live_bytes == before);
}

TEST_CASE("kernels give the same values on one thread as on several", "[threads]") {
  const Tensor x = randn({300, 400}, on(float64));
  const Tensor rows = randint(0, 300, {500}, on(int64));
  const auto run = [&](int threads) {
    set_num_threads(threads);
    manual_seed(0);
    return Tensors{x + x,
                   exp(x.t()) * 2,
                   x.sum(0),
                   x.sum(1),
                   x.sum(),
                   x.var(0),
                   x.cumsum(1),
                   x.softmax(1),
                   x.argmax(0),
                   x.sort().values,
                   rand_like(x),
                   (x > 0).nonzero(),
                   x.index_select(0, rows),
                   x.scatter_add(0, x.argsort(0), x)};
  };
  const int threads = get_num_threads();
  const Tensors alone = run(1);
  const Tensors together = run(3);
  set_num_threads(threads);
  for (std::size_t i = 0; i < alone.size(); ++i) CHECK_CLOSE(together[i], alone[i], 1e-10);
}
