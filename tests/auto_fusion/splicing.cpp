// What shares a kernel on the CPU, and how a FusionLog tells of it.
#include "auto_fusion/setting.hpp"
#include "catch.hpp"

#include <set>

using namespace testing;

namespace {

/// Made now, so that it is no part of the next window.
Tensor input(const Shape& shape, bool requires_grad = false) {
  Tensor x = randn(shape, on(float32, requires_grad));
  synchronize(device);
  return x;
}

/// Those of the only window.
std::vector<FusedKernel> kernels_of(const std::function<Tensor()>& compute) {
  const auto windows = windows_of([&] {
    const Tensor result = compute();
    synchronize(device);
  });
  REQUIRE(windows.size() == 1);
  return windows[0].kernels;
}

}  // namespace

TEST_CASE("forward, a sum and backward are one kernel, which keeps nothing that was saved") {
  const FusionSetting setting(FusionSetting::usual);
  const Tensor x = input({300, 200}, true), bias = input({200}, true);
  const auto kernels = kernels_of([&] {
    x.zero_grad();
    bias.zero_grad();
    Tensor loss = square(tanh(x * x + bias)).mean();
    loss.backward();
    return loss;
  });
  REQUIRE(kernels.size() == 1);
  CHECK(kernels[0].results == 3);
}

TEST_CASE("small work on parameters parts no kernel") {
  const FusionSetting setting(FusionSetting::usual);
  const Tensor x = input({20'000}), rate = input({});
  const auto kernels = kernels_of([&] {
    Tensor state = x, total = zeros({});
    for (int step = 0; step < 4; ++step) {
      state = state * exp(rate * step);
      total = total + sqrt(abs(state.sum()));
    }
    return total;
  });
  REQUIRE(kernels.size() == 1);
  CHECK(kernels[0].results == 4);
}

TEST_CASE("a mean along any dimension is spliced with its terms") {
  const FusionSetting setting(FusionSetting::usual);
  for (const DType dtype : {float32, float64}) {
    const Tensor x = randn({300, 200}, on(dtype));
    synchronize(device);
    for (const Dims& dims : std::vector<Dims>{{}, {0}, {1}})
      CHECK(kernels_of([&] { return (x * 2).mean(dims); }).size() == 1);
  }
}

TEST_CASE("the parts of a cat and the inside of a pad are written where they are made") {
  const FusionSetting setting(FusionSetting::usual);
  const Tensor x = input({200, 100});
  for (const auto& compute : std::vector<std::function<Tensor()>>{
           [&] {
             return cat({x * 2, x + 1, exp(x)}, 1);
           },
           [&] {
             return pad(x.slice(0, 2) + x.slice(0, 0, -2), {1, 1, 1, 1});
           }}) {
    const auto kernels = kernels_of(compute);
    REQUIRE(kernels.size() == 1);
    CHECK(2 * kernels[0].results == std::ssize(kernels[0].ops));
  }
}

TEST_CASE("a long loop is cut into kernels that recur") {
  const FusionSetting setting(FusionSetting::usual);
  const Tensor x = input({10'000});
  const auto kernels = kernels_of([&] {
    Tensor state = x;
    for (int step = 0; step < 50; ++step) state = tanh(state) * x + abs(state) * 0.5;
    return state;
  });
  std::set<std::vector<std::string>> distinct;
  for (const FusedKernel& kernel : kernels) distinct.insert(kernel.ops);
  CHECK(kernels.size() >= 8);
  CHECK(distinct.size() <= 2);
}

TEST_CASE("the gradient of a slice of a slice goes straight into the whole") {
  const FusionSetting setting(FusionSetting::usual);
  const Tensor x = input({100, 200}, true);
  const auto kernels = kernels_of([&] {
    x.zero_grad();
    Tensor total = zeros({});
    for (int shift = 0; shift < 3; ++shift)
      total = total + x.slice(0, shift, 97 + shift).slice(1, shift, 197 + shift).sum();
    total.backward();
    return x.grad();
  });
  for (const FusedKernel& kernel : kernels) CHECK(kernel.elements == 97 * 197);
  CHECK(values(x.grad().diagonal().slice(0, 0, 4)) == Values{1, 2, 3, 3});
  CHECK(values(x.grad().diagonal().slice(0, 97)) == Values{2, 1, 0});
  CHECK(x.grad().sum().item<double>() == 3 * 97 * 197);
}

TEST_CASE("a slice that is hooked, retained or asked for gets the gradient of its own parts") {
  const Tensor x = leaf({1, 2, 3, 4});
  const auto loss_of = [](const Tensor& part) { return part[0] * 2 + part[1] * 3; };
  const Tensor asked = x.slice(0, 1), hooked = x.slice(0, 1), retained = x.slice(0, 1);
  CHECK_CLOSE(grad({loss_of(asked)}, {asked, x})[0], Values{2, 3, 0});
  hooked.register_hook([](const Tensor& gradient) { return gradient * 10; });
  retained.retain_grad();
  (loss_of(hooked) + loss_of(retained)).backward();
  CHECK_CLOSE(retained.grad(), Values{2, 3, 0});
  CHECK_CLOSE(x.grad(), Values{0, 22, 33, 0});
}

TEST_CASE("a log counts equal windows, and names what ended them") {
  const FusionSetting setting(FusionSetting::usual);
  const Tensor x = input({256, 256});
  FusionLog log;
  for (int round = 0; round < 2; ++round) matmul(exp(x * 2 * 3), x);
  (x + 1).data_ptr();
  const Tensor last = x - 1;
  log.stop();
  (x / 2).data_ptr();
  CHECK(text(log) ==
        "2 windows ended by matmul\n"
        "  65536 elements, 1 written: 2 × mul, exp\n"
        "1 window ended by data_ptr\n"
        "  65536 elements, 1 written: add\n"
        "1 window ended by a FusionLog\n"
        "  65536 elements, 1 written: sub\n");
}
