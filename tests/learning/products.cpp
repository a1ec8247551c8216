// The products that no BLAS call does, and the casts that `Autocast` shares.
#include "catch.hpp"
#include "support/testing.hpp"

#include <random>

using namespace testing;

TEST_CASE("small, integer and narrow products are exact on small integers, in any layout") {
  const std::array dtypes{uint8, int16, int32, int64, float16, bfloat16, float32, float64};
  for (unsigned seed = 0; seed < (device.is_cpu() ? 400 : 16); ++seed) {
    std::mt19937 engine(seed);
    manual_seed(seed);
    const DType dtype = dtypes[seed % dtypes.size()];
    const bool is_small = engine() % 2 == 0;
    const auto size = [&] {
      return is_small ? 1 + engine() % 13
                      : std::array<unsigned, 7>{1, 3, 8, 17, 33, 70, 131}[engine() % 7];
    };
    const std::int64_t batch = is_small ? 1 + engine() % 40 : 1 + engine() % 2, m = size(),
                       k = size(), n = size();
    CAPTURE(seed, dtype, batch, m, k, n);
    const auto draw = [&](std::int64_t rows, std::int64_t columns) {
      const std::int64_t count = engine() % 4 == 0 ? 1 : batch;
      const Tensor x =
          laid_out(randint(0, 3, {count, rows, columns}, on(dtype)), every_layout[engine() % 4]);
      return engine() % 2 == 0 ? x : x.transpose(1, 2).contiguous().transpose(1, 2);
    };
    const Tensor a = draw(m, k), b = draw(k, n);
    const Tensor expected = (a.to(int64).unsqueeze(3) * b.to(int64).unsqueeze(1)).sum(2);
    CHECK_SAME_BITS(matmul(a, b), expected.to(dtype));
  }
}

TEST_CASE("a narrow product of several blocks rounds once, and copies no operand whole") {
  if (!device.is_cpu()) return;
  manual_seed(1);
  const Tensor weight = randint(-1, 2, {2100, 2050}, on(bfloat16));
  for (const std::int64_t rows : {1, 6, 40}) {
    const Tensor x = randint(0, 3, {rows, 2050}, on(bfloat16)),
                 y = randint(0, 3, {rows, 2100}, on(bfloat16));
    CHECK_SAME_BITS(linear(x, weight), linear(x.to(float32), weight.to(float32)).to(bfloat16));
    CHECK_SAME_BITS(matmul(y, weight), matmul(y.to(float32), weight.to(float32)).to(bfloat16));
    CHECK(peak_bytes_of([&] { linear(x, weight), matmul(y, weight); }) < weight.numel() * 2);
  }
}

TEST_CASE("Autocast casts a weight once in a scope, and sums its gradients in float32") {
  const Tensor weight = ones({128, 128}, on(float32, true)),
               x = full({1, 128}, 0x1p-10, on(float32, true));
  const int uses = device.is_cpu() ? 300 : 20;
  Tensor total = zeros({}, on(float32));
  const std::int64_t peak = peak_bytes_of([&] {
    const Autocast guard;
    for (int use = 0; use < uses; ++use) total = total + linear(x, weight).to(float32).sum();
  });
  CHECK(peak < uses * weight.numel());
  total.backward();
  CHECK_CLOSE(weight.grad(), full_like(weight, uses * 0x1p-10));
}

TEST_CASE("Autocast shares the cast of a weight that never needed a gradient") {
  const Tensor weight = ones({128, 128}, on(float32)), x = ones({1, 128}, on(float32, true));
  Tensors results;
  const Autocast guard;
  const auto use_often = [&] {
    for (int use = 0; use < 20; ++use) results.push_back(linear(x, weight));
  };
  CHECK(peak_bytes_of(use_often) < 20 * weight.numel());
  weight.fill_(2);
  CHECK_CLOSE(linear(x, weight)[0][0], Values{256});
}

TEST_CASE("Autocast notices each way in which a weight changes") {
  const Tensor x = ones({1, 1}, on(float32));
  Tensor weight = ones({1, 1}, on(float32, true));
  const Autocast guard;
  const auto product = [&] { return linear(x, weight).item<double>(); };
  CHECK(product() == 1);
  weight.detach().fill_(2);
  CHECK(product() == 2);
  weight.set_data(full({1, 1}, 3, on(float32)));
  CHECK(product() == 3);
  linear(x, weight).sum().backward();
  optim::SGD({weight}, {.lr = 1}).step();
  CHECK(product() == 2);
  if (!device.is_cpu()) return;
  auto* const element = static_cast<float*>(weight.data_ptr());
  for (const float value : {5.0F, 6.0F}) {
    *element = value;
    CHECK(product() == value);
  }
}

TEST_CASE("any few rows times a matrix that lies by rows give the product") {
  const Tensor b = randint(-4, 5, {9, 112}, on(float32)).slice(1, 16, 96);
  for (const std::int64_t m : {1, 3, 6, 8, 11, 14}) {
    CAPTURE(m);
    const Tensor a = randint(-4, 5, {9, m}, on(float32)).t(), bias = b[0];
    const Tensor expected = (a.unsqueeze(2) * b).sum(1);
    CHECK_CLOSE(matmul(a, b), expected);
    CHECK_CLOSE(linear(a.contiguous(), b.t(), bias), expected + bias);
  }
}
