// Inputs that other tensor libraries got wrong.
#include "catch.hpp"
#include "support/setup.hpp"
#include "support/testing.hpp"

#include <cmath>

using namespace testing;

TEST_CASE("floor division floors") {
  for (const DType dtype : {int8, int16, int32, int64, float32, float64}) {
    const Tensor x = make({7, -7, -7, -8}, dtype);
    const Tensor y = make({-2, 2, -2, 2}, dtype);
    CHECK_CLOSE(floor_divide(x, y), {-4, -4, 3, -4});
    CHECK_CLOSE(x % y, {-1, 1, -1, 0});
  }
}

TEST_CASE("the least integer divided by -1 does not trap") {
  for (const auto& [dtype, least] : {std::pair<DType, std::int64_t>(int32, INT32_MIN),
                                     std::pair<DType, std::int64_t>(int64, INT64_MIN)}) {
    for (const std::int64_t length : {1, 3, 8, 33, 1000}) {
      const Tensor x = full({length}, least, on(dtype));
      CHECK_SAME_BITS(floor_divide(x, -1), x);
      CHECK_SAME_BITS(x % full_like(x, -1), zeros_like(x));
    }
  }
}

TEST_CASE("the quotient is not rounded before the floor") {
  CHECK_CLOSE(floor_divide(make({-3.1914618703212948e36}, float32), 4.0462195610096439e29),
              Values{-7887516});
  CHECK_CLOSE(floor_divide(make({1.0, 1.0}), make({0.2, 0.1})), {4, 9});
  CHECK_CLOSE(floor_divide(make({1.0}, float32), 0.1), Values{9});
  CHECK_CLOSE(make({0x1p32}, float32) % 37, Values{7});
  const std::int64_t odd = (1L << 53) + 1;
  CHECK_SAME_BITS(floor_divide(make({odd, 3 * odd - 1}, int64), make({1L, odd}, int64)),
                  make({odd, 2}, int64));
}

TEST_CASE("equality has no tolerance") {
  CHECK_CLOSE(
      make({inf, -inf, inf, not_a_number, 1e-9}) == make({inf, -inf, -inf, not_a_number, 0.0}),
      {1, 1, 0, 0, 0});
}

TEST_CASE("NaN is kept from either side and any position") {
  for (const DType dtype : {float16, float32, float64}) {
    for (std::int64_t position = 0; position < 33; ++position) {
      const Tensor plain = ones({33}, on(dtype));
      const Tensor x = plain.clone();
      x[position] = not_a_number;
      for (const Tensor& result :
           {maximum(x, plain), maximum(plain, x), minimum(x, plain), minimum(plain, x), relu(x)})
        CHECK_CLOSE(result, x);
      for (const Tensor& result : {x.amax(), x.amin(), x.unsqueeze(1).expand({33, 2}).amax(0)[1]})
        CHECK(std::isnan(result.item<double>()));
      CHECK(x.argmax().item<std::int64_t>() == position);
    }
  }
}

TEST_CASE("vector body and tail agree on the zeros") {
  for (const DType dtype : {float32, float64}) {
    for (std::int64_t length = 1; length <= 70; ++length) {
      const Tensor plus = zeros({length}, on(dtype));
      const Tensor minus = -plus;
      CHECK_SAME_BITS(minimum(plus, minus), minus);
      CHECK_SAME_BITS(minimum(minus, plus), minus);
      CHECK_SAME_BITS(maximum(plus, minus), plus);
      CHECK_SAME_BITS(maximum(minus, plus), plus);
    }
  }
}

TEST_CASE("formulas saturate rather than overflow") {
  for (const DType dtype : {float32, float64}) {
    const Tensor x = leaf({-1000, -25, 25, 1000}, dtype);
    CHECK_CLOSE(sigmoid(x), {0, 0, 1, 1}, 1e-10);
    CHECK_CLOSE(tanh(x), {-1, -1, 1, 1});
    CHECK_CLOSE(grad({(sigmoid(x) + tanh(x)).sum()}, {x})[0], {0, 0, 0, 0}, 1e-10);
    for (const Tensor& y :
         {gelu(x), gelu(x, {"tanh"}), softplus(x), silu(x), logaddexp(x, 0), elu(x, 0)}) {
      CHECK_CLOSE(y, {0, 0, 25, 1000}, 1e-8);
      const Tensor slope = grad({y.sum()}, {x}, {.create_graph = true})[0];
      CHECK_CLOSE(slope, {0, 0, 1, 1}, 1e-8);
      CHECK_CLOSE(grad({slope.sum()}, {x})[0], {0, 0, 0, 0}, 1e-8);
    }
    CHECK_CLOSE(softmax(x, 0), {0, 0, 0, 1});
    CHECK_CLOSE(log_softmax(x, 0), {-2000, -1025, -975, 0});
  }
  CHECK_CLOSE(make({Complex(3e30, 4e30)}, complex64) / make({Complex(0, 1e30)}, complex64),
              make({Complex(4, -3)}, complex64), 1e-6);
  CHECK_CLOSE(make({{3000, 2}, {1e-4, 1e-6}}).norm(100, 1) * make({1, 1e4}), {3000, 1}, 1e-12);
  CHECK_CLOSE(make({3e30, 4e30}, float32).norm(), {5e30}, 1e-6);
  CHECK_CLOSE(abs(make({Complex(3e30, 4e30)}, complex64)), {5e30}, 1e-6);
}

TEST_CASE("a scalar is not wrapped to a narrow type") {
  const Tensor five = make({5}, int8);
  CHECK((five < 200).item<bool>());
  CHECK((five < 100).item<bool>());
  CHECK((make({5}, uint8) > -1).item<bool>());
  CHECK((five != 261).item<bool>());
  CHECK((five < make(200, int64)).item<bool>());
  CHECK((five && 256).item<bool>());
  CHECK_SAME_BITS(minimum(five, 200), five);
  CHECK_SAME_BITS(five % 256, five);
  CHECK_SAME_BITS(floor_divide(five, 200), make({0}, int8));
  CHECK_SAME_BITS(five + 200, make({-51}, int8));
  CHECK_FAILS(maximum(five, 200), "out of range");
  CHECK_FAILS(where(five > 0, 200, five), "out of range");
  CHECK_FAILS(five.fill_(200), "200", "int8");
  CHECK_FAILS(full({1}, -1, on(uint8)), "-1", "uint8");
}

TEST_CASE("an in-place op reads overlapping operands as they were") {
  const Tensor m = make({{1, 2}, {3, 4}});
  m += m.transpose(0, 1);
  CHECK_CLOSE(m, {2, 5, 5, 8});
  m -= m[0];
  CHECK_CLOSE(m, {0, 0, 3, 3});
  const Tensor line = arange(5000, on(float32));
  line.slice(0, 1).copy_(line.slice(0, 0, -1));
  CHECK_CLOSE(line, relu(arange(5000, on(float32)) - 1));
}

TEST_CASE("a write through a broadcast is refused") {
  const Tensor x = make({3});
  CHECK_FAILS(x.expand({4}) *= 2, "share memory");
  CHECK_FAILS(x.expand({4}).copy_(make({1, 2, 3, 4})), "share memory");
  CHECK_CLOSE(x, Values{3});
}

TEST_CASE("the stride of a dimension of size 1 does not matter") {
  const Tensor row = randn({1, 5, 6}, on(float32)).select(1, 4);
  const Tensor other = randn({4, 6}, on(float32)).transpose(0, 1);
  CHECK_CLOSE(matmul(row, other), matmul(row.clone(), other.clone()), 1e-5);
  CHECK_CLOSE(matmul(other.transpose(0, 1), row.transpose(0, 1)),
              matmul(row.clone(), other.clone()).reshape({4, 1}), 1e-5);
}

TEST_CASE("the library's own writes are seen by the tape") {
  const Tensor w = leaf({1, 2});
  optim::SGD optimizer({w}, {.lr = 1});
  const Tensor loss = (w * w).sum();
  loss.backward({.retain_graph = true});
  optimizer.step();
  CHECK_FAILS(loss.backward(), "modified in place");
}

TEST_CASE("empty and 0-d tensors have gradients of their own shape") {
  const Tensor none = zeros({3, 0}, on(float32, true));
  const Tensor column = ones({3, 1}, on(float32, true));
  const Tensor single = leaf(2.0);
  (none * column * single).sum().backward();
  CHECK(none.grad().shape() == Shape{3, 0});
  CHECK_CLOSE(column.grad(), {0, 0, 0});
  single.sum().backward();
  CHECK_CLOSE(single.grad(), make(1.0));
  for (const Tensor& y : {none.cumsum(0), none.cumsum(1), none.prod(1), none.var(0), none.norm(),
                          none.sort().values, none.flip(1), cat({none, none}), none.repeat({2, 2})})
    CHECK(grad({y.sum()}, {none})[0].shape() == Shape{3, 0});
  for (const Tensor& y : {single.cumsum(0), single.prod(), single.norm(), single.sort().values,
                          single.flip(0), stack({single})})
    CHECK_CLOSE(grad({y.sum()}, {single})[0], make(1.0));
  CHECK_CLOSE(none.sum(1), {0, 0, 0});
}

TEST_CASE("a long sum does not stall") {
  CHECK_CLOSE(ones({25'000'000, 2}, on(float32)).mean(0), {1, 1});
  CHECK_CLOSE(full({20'000'000}, 0.1, on(float32)).sum(), {2e6}, 3e-6);
}

TEST_CASE("narrow floats accumulate in float32") {
  CHECK_CLOSE(full({1000}, 100, on(float16)).mean(), Values{100});
  CHECK_CLOSE(ones({1024}, on(bfloat16)).sum(), Values{1024});
  CHECK_CLOSE(ones({1024, 2}, on(bfloat16)).sum(0), {1024, 1024});
  CHECK_CLOSE(matmul(ones({1024}, on(bfloat16)), ones({1024}, on(bfloat16))), Values{1024});
  const Tensor x = leaf({1}, bfloat16);
  x.index_select(0, zeros({1024}, on(int64))).sum().backward();
  CHECK_CLOSE(x.grad(), Values{1024});
}

TEST_CASE("gradients of reductions do not inherit a narrow result's rounding") {
  for (const auto& [dtype, value] : {std::pair(bfloat16, 1000.0), std::pair(float32, -1e9)}) {
    const Tensor x = full({4}, value, on(dtype, true));
    CHECK_CLOSE(grad({x.logsumexp()}, {x})[0], {0.25, 0.25, 0.25, 0.25});
  }
  const Tensor ties = ones({1 << 17}, on(float16, true));
  CHECK_CLOSE(grad({ties.amax()}, {ties})[0][5], {0x1p-17});
}

TEST_CASE("an infinite maximum is not subtracted") {
  CHECK_CLOSE(logsumexp(make({-inf, -inf, -inf})), {-inf});
  CHECK_CLOSE(logsumexp(make({inf, 0.0})), {inf});
  const Tensor x = leaf({-inf, 0.0, 0.0});
  CHECK_CLOSE(logsumexp(x), {std::log(2.0)}, 1e-15);
  CHECK_CLOSE(grad({logsumexp(x)}, {x})[0], {0, 0.5, 0.5}, 1e-15);
  CHECK_CLOSE(grad({cross_entropy(x, make(1, int64))}, {x})[0], {0, -0.5, 0.5}, 1e-15);
}

TEST_CASE("pow has finite gradients at base 0") {
  const Tensor base = leaf({0, 0, 0});
  const Tensor exponent = leaf({0, 1, 2});
  pow(base, exponent).sum().backward();
  CHECK_CLOSE(base.grad(), {0, 1, 0});
  CHECK_CLOSE(exponent.grad(), {0, 0, 0});
  const Tensor origin = leaf({0}, complex128);
  CHECK_CLOSE(grad({abs(origin).sum()}, {origin})[0], Values{0});
}

TEST_CASE("norms, lengths and products have finite gradients at zero") {
  const Tensor x = leaf({{0, 0}, {3, 4}});
  const Tensor a = x.select(1, 0), b = x.select(1, 1);
  CHECK_CLOSE(grad({x.norm(2, 1).sum()}, {x})[0], {0, 0, 0.6, 0.8}, 1e-15);
  CHECK_CLOSE(grad({hypot(a, b).sum()}, {x})[0], {0, 0, 0.6, 0.8}, 1e-15);
  for (const Tensor& y : {x.norm(3, 1), x.norm(0.5, 1), x.norm(1, 1), x.std(1), atan2(a, b)})
    CHECK_CLOSE(grad({y.sum()}, {x})[0][0], {0, 0});
  CHECK_CLOSE(grad({x.prod(0).sum()}, {x})[0], {3, 4, 0, 0});
  CHECK_GRADIENTS([](const Tensors& in) { return in[0].prod(1); }, {make({{0, 2, 3}, {0, 0, 5}})});
}

TEST_CASE("the variance does not cancel") {
  CHECK_CLOSE((50000 + arange(4, on(float32))).var(), {5.0 / 3}, 1e-7);
  const Tensor far = leaf({0x1p24, 0x1p24 + 2}, float32);
  CHECK_CLOSE(far.var(), Values{2});
  CHECK_CLOSE(grad({far.var()}, {far})[0], {-2, 2});
  CHECK_CLOSE((1e15 + arange(4, on(float64))).std({}, {.correction = 0}), {std::sqrt(1.25)}, 1e-15);
  CHECK_CLOSE(full({1000, 2}, 0.1, on(float64)).var(0), {0, 0});
  CHECK_CLOSE(make({-60000, 60000}, float16).std({}, {.correction = 0}), Values{60000});
}

TEST_CASE("ties are not counted twice") {
  const Tensor x = leaf({2, 7, 7});
  CHECK_CLOSE(grad({maximum(x, x).sum()}, {x})[0], {1, 1, 1});
  CHECK_CLOSE(grad({x.amax()}, {x})[0], {0, 0.5, 0.5});
}

TEST_CASE("a deep tape is dropped without recursion") {
  const Tensor x = leaf({1});
  const std::int64_t before = memory_stats(device).live_bytes;
  const int depth = is_emulated() ? 10'000 : 1'000'000;  // The tape is the same on each device.
  for (const bool run_backward : {false, true}) {
    Tensor y = x;
    for (int i = 0; i < depth; ++i) y = i % 4 == 0 ? maximum(y, x) : -y;
    if (run_backward) CHECK(grad({y}, {x})[0].numel() == 1);
  }
  CHECK(memory_stats(device).live_bytes == before);
}

TEST_CASE("a node runs once, however many paths reach it") {
  const Tensor x = leaf(1.0);
  Tensor y = x;
  for (int i = 0; i < 60; ++i) y = i % 2 == 0 ? y + y : y + y.reshape({});
  y.backward();
  CHECK(x.grad().item<double>() == 0x1p60);
}

TEST_CASE("two leaves never share a gradient's buffer") {
  const Tensor a = leaf({1, 2});
  const Tensor b = leaf({3, 4});
  const Tensor seed = make({1, 1});
  (a + b).backward(seed);
  a.grad() *= 5;
  CHECK_CLOSE(b.grad(), {1, 1});
  b.grad() *= 7;
  CHECK_CLOSE(seed, {1, 1});
}

TEST_CASE("repeated indices add up") {
  const Tensor x = leaf({1, 2, 3});
  x.index_select(0, make({2, 0, 2, 2}, int64)).backward(make({1, 10, 100, 1000}));
  CHECK_CLOSE(x.grad(), {10, 0, 1101});
}

TEST_CASE("the tape makes no ownership cycle") {
  const std::int64_t before = memory_stats(device).live_bytes;
  {
    const Tensor w = ones({1000}, on(float32, true));
    const Tensor t = exp(w);
    t += t * w;
    t.slice(0, 0, 10) *= t[20];
    const Tensor other = ones({1000}, on(float32, true));
    (other * other).sum().backward({.create_graph = true});
  }
  CHECK(memory_stats(device).live_bytes == before);
}
