// Putting ops off takes no more memory, and a lack of memory loses none of them.
#include "auto_fusion/setting.hpp"
#include "catch.hpp"
#include "support/allocations.hpp"

using namespace testing;

namespace {

constexpr std::int64_t size = 1 << 20, bytes = 4 * size;

std::int64_t peak_with(std::int64_t threshold, const std::function<Tensor()>& compute) {
  const FusionSetting setting(threshold);
  Tensor result;
  return peak_bytes_of([&] { result = compute(); });
}

/// What the allocator has taken from the system by the end.
std::int64_t footprint_with(std::int64_t threshold, const std::function<Tensor()>& compute) {
  const FusionSetting setting(threshold);
  empty_cache(device);
  const std::int64_t before = memory_stats(device).live_bytes;
  const Tensor result = compute();
  const MemoryStats after = memory_stats(device);
  return after.live_bytes + after.cached_bytes - before;
}

}  // namespace

TEST_CASE("a chain without a gradient peaks at its result") {
  const Tensor x = randn({size});
  const auto chain = [&] {
    const Tensor a = x * 2, b = exp(a), c = a.tanh().abs();
    return where(b > c, a, b * c);
  };
  CHECK(peak_with(FusionSetting::off, chain) >= 4 * bytes);
  CHECK(peak_with(FusionSetting::usual, chain) == bytes);
}

TEST_CASE("a pairwise loss computes its differences again, rather than keep them") {
  const Tensor points = randn({200, 32}, on(float32, true));
  const auto energy = [&] {
    points.zero_grad();
    exp(-square(points.unsqueeze(1) - points).sum(2)).logsumexp(1).mean().backward();
    return points.grad();
  };
  CHECK(peak_with(FusionSetting::off, energy) >= 2 * 200 * 200 * 32 * 4);
  CHECK(peak_with(FusionSetting::usual, energy) < 2 << 20);
}

TEST_CASE("neither the peak nor what is taken from the system rises") {
  const Tensor x = randn({size}, on(float32, true));
  const std::vector<std::function<Tensor()>> programs{[&] {
                                                        Tensor state = x;
                                                        for (int step = 0; step < 8; ++step)
                                                          state = tanh(state) * state + 1;
                                                        const Tensor loss = state.sum();
                                                        loss.item<float>();
                                                        return grad({loss}, {x})[0];
                                                      },
                                                      [&] {
                                                        Tensor state = x.detach();
                                                        for (int step = 0; step < 60; ++step)
                                                          state = state.slice(0, 1) +
                                                                  state.slice(0, 0, -1);
                                                        return state;
                                                      },
                                                      [&] {
                                                        Tensors layers;
                                                        for (int i = 0; i < 6; ++i)
                                                          layers.push_back(x.detach().cumsum(0));
                                                        for (Tensor& layer : layers)
                                                          layer = layer.flip(0) * 2;
                                                        return layers[0] + layers[5];
                                                      }};
  for (std::size_t i = 0; i < programs.size(); ++i) {
    CAPTURE(i);
    constexpr std::int64_t scratch = 4096;
    CHECK(peak_with(FusionSetting::usual, programs[i]) <=
          peak_with(FusionSetting::off, programs[i]) + scratch);
    CHECK(footprint_with(FusionSetting::usual, programs[i]) <=
          footprint_with(FusionSetting::off, programs[i]) + scratch);
  }
}

TEST_CASE("a small mean in a window makes nothing of its input's size") {
  const Tensor x = ones({9000});
  CHECK(peak_with(FusionSetting::usual, [&] { return x.mul_(1).slice(0, 1000).mean(); }) < 1024);
}

TEST_CASE("an idle thread's window gives up the dead tensor that another thread needs") {
  const FusionSetting setting(FusionSetting::usual);
  empty_cache(device);
  const std::int64_t before = memory_stats(device).live_bytes;
  std::vector<Tensor> sums(4);
#pragma omp parallel for num_threads(4) schedule(static, 1)
  for (int i = 0; i < 4; ++i) {
#pragma omp critical
    sums[i] = (arange(size / 2) * 2).sum();
  }
  for (const Tensor& sum : sums) CHECK(sum.item<std::int64_t>() == size / 2 * (size / 2 - 1));
  const MemoryStats after = memory_stats(device);
  CHECK(after.live_bytes + after.cached_bytes - before < 3 * bytes);
}

TEST_CASE("dead tensors of ever new sizes do not pile up in a window") {
  const Tensor x = randn({8 * size});
  const auto shrinking = [&] {
    Tensor total = zeros({});
    for (std::int64_t count = x.numel(); count > size / 4; count = count * 7 / 8)
      total = total + x.slice(0, 0, count).exp().sum();
    return total;
  };
  const FusionSetting setting(FusionSetting::usual);
  const auto windows = windows_of([&] { shrinking().item<float>(); });
  CHECK(windows.front().ended_by == "the memory that it held");
}

TEST_CASE("a window that runs out of memory goes on later from where it stopped") {
  using Mode = FailingAllocations::Mode;
  const Tensor start = randn({90, 100}), column = randn({90, 1}), row = randn({100});
  const auto enqueue = [&](const Tensor& x, int variant) {
    for (int step = 0; step < 2; ++step) {
      const Tensor outer = column * row + 1;
      x.add_(outer).mul_(x.mean(0));
      x.slice(0, 1).add_(outer.slice(0, 1));
      x.sub_(outer * x.sum() * 1e-4);
    }
    // A kernel that has not been seen takes memory to make.
    for (int bit = 0; bit < 12; ++bit) (variant >> bit & 1) != 0 ? x.mul_(1) : x.div_(1);
  };
  const Tensor expected = start.clone();
  {
    const FusionSetting setting(FusionSetting::off);
    enqueue(expected, 0);
  }
  const FusionSetting setting(FusionSetting::always);
  int failures = 0;
  for (bool any_failed = true; any_failed; failures += 1 + failures / 16) {
    CAPTURE(failures);
    const Tensor x = start.clone();
    enqueue(x, failures);
    try {
      const FailingAllocations failing(failures, Mode::from_then_on);
      synchronize(device);
    } catch (const std::exception&) {
      REQUIRE(FailingAllocations::any_failed());
    }
    any_failed = FailingAllocations::any_failed();
    CHECK_SAME_BITS(x * 1, expected);
  }
  CHECK(failures > 20);
}
