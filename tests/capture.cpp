#include "catch.hpp"
#include "support/testing.hpp"

using namespace testing;

namespace {

/// Trains with noise, a changing rate and two batch sizes. Gives each loss, then the parameters.
template <class MakeOptimizer>
Tensors train(bool captured, MakeOptimizer make_optimizer, int& calls) {
  manual_seed(5);
  const nn::Sequential net(nn::Linear(20, 300), nn::ReLU(), nn::Linear(300, 4));
  net.to(device);
  auto optimizer = make_optimizer(net.parameters());
  const auto step = [&](const Tensor& x, const Tensor& labels) {
    ++calls;
    optimizer.zero_grad();
    const Tensor order = randperm(x.size(0), {.device = device});
    const Tensor loss = cross_entropy(net(x.index_select(0, order) + 0.1 * randn_like(x)),
                                      labels.index_select(0, order));
    loss.backward();
    optimizer.step();
    return loss;
  };
  const auto replayed = capture(step);
  Tensors results;
  for (int i = 0; i < 12; ++i) {
    const std::int64_t batch = i % 3 == 2 ? 5 : 16;
    const Tensor x = randn({batch, 20}, on(float32));
    const Tensor labels = randint(0, 4, {batch}, on(int64));
    optimizer.set_lr(0.01 / (i + 1));
    results.push_back(captured ? replayed(x, labels) : step(x, labels));
    // Would land on any memory that the graph uses and failed to reserve.
    for (const std::int64_t size : {1, 300, 1200, 4800, 6000})
      results.push_back(full({size}, i, on(float32)));
  }
  for (const Tensor& parameter : net.parameters()) results.push_back(parameter);
  return results;
}

}  // namespace

TEST_CASE("a captured training step gives the eager step's results") {
  const auto compare = [](auto make_optimizer) {
    int eager_calls = 0;
    int captured_calls = 0;
    const Tensors eager = train(false, make_optimizer, eager_calls);
    const Tensors captured = train(true, make_optimizer, captured_calls);
    for (std::size_t i = 0; i < eager.size(); ++i) CHECK_SAME_BITS(captured[i], eager[i]);
    CHECK(captured_calls == (device.is_cuda() ? 4 : 12));
  };
  compare([](const Tensors& parameters) { return optim::Adam(parameters); });
  compare([](const Tensors& parameters) {
    return optim::SGD(parameters, {.momentum = 0.9, .dampening = 0.1});
  });
}

TEST_CASE("gradients cross the edge of a captured step in both directions") {
  const auto run = [](int drop_every, auto wrap) {
    const Tensor w = ones({2000}, on(float64, true));
    optim::SGD optimizer({w}, {.lr = 1e-3});
    const auto accumulate = wrap([&](const Tensor& x) { (w * w * x.sum()).sum().backward(); });
    const auto update = wrap([&](const Tensor& /*x*/) { optimizer.step(); });
    const Tensor any = make(0);
    for (int i = 1; i <= 14; ++i) {
      accumulate(full({1 + i % 2}, i, on(float64)));
      update(any);
      if (i % drop_every == 0) optimizer.zero_grad();
      if (i == 12) update(any);
    }
    return w;
  };
  for (const int drop_every : {1, 3, 4, 100}) {
    CAPTURE(drop_every);
    CHECK_SAME_BITS(run(drop_every, [](auto step) { return capture(step); }),
                    run(drop_every, std::identity()));
  }
}

TEST_CASE("a captured step may return nothing or several tensors, and write its arguments") {
  const Tensor total = zeros({2}, on(float64));
  const auto add = capture([&](const Tensor& x) { total += x.mul_(2); });
  const auto split =
      capture([](const Tensor& x, const Tensor& y) { return std::tuple(x + y, x - y); });
  for (int i = 1; i <= 4; ++i) {
    const Tensor x = make({i, 10 * i});
    add(x);
    const auto [plus, minus] = split(x, make(1));
    CHECK_CLOSE(plus, {2.0 * i + 1, 20.0 * i + 1});
    CHECK_CLOSE(minus, {2.0 * i - 1, 20.0 * i - 1});
  }
  CHECK_CLOSE(total, {20, 200});

  const Tensor loss = (leaf({1, 1}) * total).sum();
  add(make({1, 1}));
  CHECK_FAILS(loss.backward(), "modified in place");
}

TEST_CASE("a graph keeps the memory that it uses until it is dropped") {
  empty_cache(device);
  const MemoryStats before = memory_stats(device);
  {
    Tensor constant = full({1000}, 3, on(float32));
    const auto scale = capture([&](const Tensor& x) { return x * constant + 1; });
    for (int i = 0; i < 2; ++i) scale(ones({1000}, on(float32)));
    if (device.is_cuda()) constant = {};
    empty_cache(device);
    const Tensors others{zeros({1000}, on(float32)), zeros({1000}, on(float32))};
    CHECK_CLOSE(scale(full({1000}, 2, on(float32))), full({1000}, 7.0));
    CHECK_CLOSE(others[0] + others[1], zeros({1000}));
  }
  CHECK(memory_stats(device).live_bytes == before.live_bytes);
}

TEST_CASE("what a replay would skip throws on a GPU, and runs on the CPU") {
  const Tensor w = leaf({1});
  optim::SGD optimizer({w});
  const std::vector<std::function<void(const Tensor&)>> actions{
      [](const Tensor& x) { x.item<double>(); },
      [](const Tensor& x) { x.to(cpu); },
      [](const Tensor& x) { x + make({1}); },
      [&](const Tensor& /*x*/) { optimizer.set_lr(0.1); },
  };
  const Tensor x = make({2});
  for (const auto& action : actions) {
    for (const int quiet_calls : {0, 1}) {
      int calls = 0;
      const auto step = capture([&](const Tensor& input) {
        if (calls++ == quiet_calls) action(input);
        return input * 2;
      });
      if (quiet_calls == 1) step(x);
      if (device.is_cuda()) CHECK_FAILS(step(x), "captured step");
      for (int i = 0; i < 3; ++i) CHECK_CLOSE(step(x), Values{4});
    }
  }
}
