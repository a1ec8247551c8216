// Nothing but the clock can tell that an op was put off.
#include "auto_fusion/setting.hpp"
#include "catch.hpp"

#include <spool/dlpack.hpp>

#include <dlpack/dlpack.h>

#include <future>
#include <latch>
#include <thread>

using namespace testing;

namespace {

constexpr std::int64_t large = FusionSetting::usual;

Tensor filled(double value) { return full({large}, value, on(float32)); }
bool is_all(const Tensor& x, double value) { return values(x) == Values(x.numel(), value); }

}  // namespace

TEST_CASE("a chain that recurs is one kernel, which writes only what lives on") {
  const FusionSetting setting(FusionSetting::usual);
  const Tensor x = filled(3);
  REQUIRE(is_all(x, 3));
  const auto windows = windows_of([&] { CHECK(is_all(relu(x * 2 + 1) * (x - 1), 14)); });
  REQUIRE(windows.size() == 1);
  REQUIRE(windows[0].kernels.size() == 1);
  CHECK(windows[0].kernels[0].ops.size() == 6);  // With the cast to double.
  CHECK(windows[0].kernels[0].elements == large);
  CHECK(windows[0].kernels[0].results <= 2);
  CHECK(windows[0].ended_by == "a read by the host");
}

TEST_CASE("an op reads its inputs as they were when it was called") {
  const FusionSetting setting(FusionSetting::usual);
  Tensor x = filled(1);
  const Tensor before = x * 2;
  x += 10;
  const Tensor between = x * 2;
  x[0].fill_(0);
  x.slice(0, 1).fill_(5);
  const Tensor after = x.sum();
  x = Tensor();
  const Tensor next = filled(-1);
  CHECK(is_all(before, 2));
  CHECK(is_all(between, 22));
  CHECK(after.item<double>() == 5.0 * (large - 1));
  CHECK(is_all(next, -1));
}

TEST_CASE("errors are thrown by the op that has them") {
  const FusionSetting setting(FusionSetting::usual);
  const Tensor x = filled(2).requires_grad_(), doubled = x * 2;
  CHECK_FAILS(std::ignore = floor_divide(doubled.to(int32), (x * 0).to(int32)), "division by zero");
  const Tensor y = exp(x + 1), z = y * doubled;
  y.detach().add_(1);
  CHECK_FAILS(z.sum().backward(), "modified in place");
  CHECK(is_all(doubled, 4));
}

TEST_CASE("memory that the program has a pointer to is read and written at once") {
  if (!device.is_cpu()) return;
  const FusionSetting setting(FusionSetting::usual);
  std::vector<float> own(large, 1);
  const Tensor taken = filled(1), exported = filled(1);
  const Tensor earlier = taken * 3;
  DLManagedTensor* const managed = to_dlpack(exported);
  for (const auto& [x, pointer] :
       {std::pair(taken, static_cast<float*>(taken.data_ptr())),
        std::pair(exported, static_cast<float*>(managed->dl_tensor.data)),
        std::pair(from_blob(own.data(), {large}), own.data())}) {
    CHECK(pointer[7] == 1);
    const Tensor tripled = x * 3;
    pointer[7] = 100;
    CHECK(is_all(tripled, 3));
    x.add_(filled(2) * 2);
    CHECK(pointer[7] == 104);
  }
  CHECK(is_all(earlier, 3));
  managed->deleter(managed);
}

TEST_CASE("files and other devices see what was put off") {
  const FusionSetting setting(FusionSetting::usual);
  const TemporaryFolder folder;
  save(folder / "x.safetensors", {{"x", filled(2) * 3}});
  // The tensors that these fill take the place of one that the window has yet to read.
  for (const auto& make : std::vector<std::function<Tensor()>>{
           [&] { return load(folder / "x.safetensors").begin()->second; },
           [] { return (filled(5) + 1).to(cpu); }}) {
    Tensor input = full({large}, 1.0F);
    synchronize(cpu);
    const Tensor result = input + 1;
    input = Tensor();
    CHECK(is_all(make(), 6));
    CHECK(is_all(result, 2));
  }
}

TEST_CASE("threads finish each other's windows where they meet") {
  const FusionSetting setting(FusionSetting::usual);
  const Tensor shared = filled(1);
  std::promise<Tensor> handed;
  std::latch released(1);
  // This thread lives on, with its window open.
  const std::jthread maker([&] {
    handed.set_value(shared * 2 + 1);
    released.wait();
  });
  const Tensor made = handed.get_future().get();
  shared.add_(10);
  CHECK(is_all(shared, 11));
  CHECK(is_all(made * 2, 6));
  released.count_down();
}

TEST_CASE("threads share inputs, and write their own parts of one tensor", "[threads]") {
  const FusionSetting setting(FusionSetting::usual);
  const Tensor shared = filled(1), parts = zeros({4, large}, on(float32));
  const int rounds = device.is_cpu() ? 200 : 3;
  {
    std::vector<std::jthread> threads;
    for (std::int64_t row = 0; row < parts.size(0); ++row) {
      threads.emplace_back([&, row] {
        for (int round = 0; round < rounds; ++round) {
          parts[row].add_((shared + row) * 2);
          if (round % 7 == row) synchronize(device);
        }
      });
    }
  }
  for (std::int64_t row = 0; row < parts.size(0); ++row)
    CHECK(is_all(parts[row], 2.0 * rounds * static_cast<double>(1 + row)));
}

TEST_CASE("a captured step takes in its own windows, and no others") {
  const FusionSetting setting(FusionSetting::usual);
  const Tensor state = filled(0), outside = filled(0);
  bool throws = false;
  const auto step = capture([&](const Tensor& x) {
    state.add_(x * 2 + 1);
    if (throws) throw Error("the step threw");
    return state * 1;
  });
  for (int call = 1; call <= 4; ++call) {
    outside.add_(1);
    CHECK(is_all(step(filled(1)), 3 * call));
    state.mul_(1);
  }
  CHECK(is_all(outside, 4));

  if (device.is_cpu()) return;
  step(ones({1}, on(float32)));
  throws = true;
  CHECK_FAILS(step(ones({1}, on(float32))), "the step threw");
  CHECK(is_all(state, 15));  // A recording computes nothing.
}

TEST_CASE("nothing is put off under a profiler, with fusion off, or for small tensors") {
  const FusionSetting setting(FusionSetting::usual);
  const Tensor x = filled(1);
  const auto count = [](const Tensor& input) {
    return windows_of([&] { values(input * 2 + 1); }).size();
  };
  CHECK(count(x) == 1);
  CHECK(count(x.slice(0, 1)) == 0);
  {
    const Profiler profiler;
    CHECK(count(x) == 0);
  }
  set_auto_fusion(false);
  CHECK(count(x) == 0);
  set_auto_fusion(true);
  CHECK(count(x) == 1);
}
