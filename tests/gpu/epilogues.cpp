// Products that add their bias and apply a ReLU themselves.
#include "auto_fusion/setting.hpp"
#include "gpu/gpu.hpp"

#include <cstdlib>

using namespace testing;

namespace {

Tensor whole_numbers(const Shape& shape, DType dtype) { return randint(-3, 4, shape, on(dtype)); }

Tensor reference(const Tensor& x, const Tensor& weight, const Tensor& bias) {
  return linear(x.to(cpu), weight.to(cpu), bias.to(cpu));
}

bool has_epilogues() { return is_emulated() && std::getenv("CUDA_EMULATOR_CUBLASLT") == nullptr; }

}  // namespace

TEST_CASE(
    "a linear layer and its ReLU are one call if the bias is aligned, and right in any layout") {
  const FusionSetting setting(FusionSetting::usual);
  for (const DType dtype : {bfloat16, float16, float32, float64}) {
    for (const Layout layout : every_layout) {
      const Tensor x = laid_out(whole_numbers({5, 7}, dtype), layout),
                   weight = laid_out(whole_numbers({6, 7}, dtype), layout),
                   bias = laid_out(whole_numbers({6}, dtype), layout);
      Tensor y;
      const std::int64_t launches = launches_of([&] { y = relu(linear(x, weight, bias)); });
      CHECK_CLOSE(y, relu(reference(x, weight, bias)));
      const bool has_aligned_bias = layout == Layout::packed || layout == Layout::reversed_dims;
      if (has_epilogues() && has_aligned_bias) CHECK(launches == 1);
    }
  }
}

TEST_CASE("a product that something else reads is stored as it is") {
  const FusionSetting setting(FusionSetting::usual);
  for (const std::int64_t rows : {4, 1024}) {
    const Tensor x = whole_numbers({rows, 8}, float32), weight = whole_numbers({8, 8}, float32),
                 bias = whole_numbers({8}, float32);
    const Tensor expected = reference(x, weight, bias);
    for (int run = 0; run < 2; ++run) {
      const Tensor kept = linear(x, weight, bias);
      CHECK_CLOSE(relu(kept), relu(expected));
      CHECK_CLOSE(kept, expected);
      const auto after = [&](const auto& function) {
        Tensor result = function(linear(x.clone(), weight, bias));
        return result;
      };
      const auto check = [&](const auto& function) {
        CHECK_CLOSE(after(function), function(expected.clone()));
      };
      check([](const Tensor& y) {
        const Tensor positive = relu(y);
        return positive - 2 * y;
      });
      check([](const Tensor& y) { return relu(y.t()); });
      check([](const Tensor& y) { return relu(y.slice(0, 0, 2)); });
      check([](const Tensor& y) { return relu(y) * 3 + 1; });
      check([](const Tensor& y) { return fuse([](Expr v) { return where(v <= 0, 0, -v); })(y); });
      check([](const Tensor& y) { return y.add_(1).mul_(y); });
    }
  }
}

TEST_CASE("a ReLU after a product keeps NaN, eager and captured", "[nan]") {
  const FusionSetting setting(FusionSetting::usual);
  const Tensor weight = make({{1, 0}, {0, -1}}, float32), bias = make({1, 1}, float32);
  const auto layer = [&](const Tensor& x) { return relu(linear(x, weight, bias)); };
  const auto captured = capture(layer);
  const Tensor x = make({{not_a_number, 0.0}, {2.0, 3.0}}, float32);
  for (int run = 0; run < 3; ++run) {
    CHECK_CLOSE(captured(x), {not_a_number, not_a_number, 3, 0});
    CHECK_CLOSE(layer(x), {not_a_number, not_a_number, 3, 0});
  }
}

TEST_CASE("a product that is put off keeps the TF32 setting of its call") {
  const Tensor x = randn({32, 64}, on(float32)), w = randn({32, 64}, on(float32)),
               b = randn({32}, on(float32));
  const Tensor exact = linear(x, w, b).to(cpu), later = linear(x, w, b);
  set_allow_tf32(true);
  const Tensor read = later.to(cpu);
  set_allow_tf32(false);
  CHECK_SAME_BITS(read, exact);
}
