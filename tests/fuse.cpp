#include "catch.hpp"
#include "support/random_functions.hpp"

#include "tape/pass.hpp"
#include "tape/tensor_impl.hpp"

#include <random>

using namespace testing;

namespace {

const auto gate = [](auto x, auto y, auto z) {
  auto h = where(x > y && z < 0.5, maximum(x * y, z), minimum(x + y, z));
  return h * h + x * 0.5;
};

std::size_t nodes_behind(const Tensor& x) {
  const auto nodes = detail::reachable_nodes(std::array{detail::impl(x).edge});
  return std::count_if(nodes.begin(), nodes.end(),
                       [](const detail::Node* node) { return !node->is_leaf(); });
}

/// Three operands that broadcast, in random layouts, with many ties and, if asked, special values.
Tensors random_operands(std::mt19937& engine, DType dtype, bool special) {
  const std::int64_t columns = std::array{1, 5, 37, 700}[engine() % 4];
  const std::vector<Shape> shapes{{3, columns}, {3, columns}, {columns}, {3, 1}, {}};
  const Tensor pool = make({0.0, -0.0, 1.0, -1.0, 0.5, 2.0, inf, -inf, not_a_number}, dtype);
  Tensors operands;
  for (int i = 0; i < 3; ++i) {
    const Tensor plain = randn(shapes[engine() % shapes.size()], on(dtype));
    const Tensor picked =
        pool.index_select(0, randint(0, special ? 9 : 6, {plain.numel()}, on(int64)))
            .reshape(plain.shape());
    operands.push_back(
        laid_out(where(rand_like(plain) < 0.4, picked, plain), every_layout[engine() % 4]));
  }
  return operands;
}

struct Hypotenuse {
  static constexpr OpInfo info{.name = "hypotenuse"};
  static Expr forward(Expr x, Expr y) { return sqrt(x * x + y * y); }
  static Grads<2> backward(Expr g, Expr x, Expr y, Expr out) { return {g * x / out, g * y / out}; }
};

struct StraightThrough {
  static constexpr OpInfo info{.name = "straight_through"};
  static Expr forward(Expr x) { return x > 0; }
  static Grads<1> backward(Expr g, Expr /*x*/, Expr /*out*/) { return {g}; }
};

/// On a GPU, each expression costs several runs of NVRTC.
unsigned expression_count(unsigned on_cpu) { return device.is_cuda() ? on_cpu / 3 : on_cpu; }

}  // namespace

TEST_CASE("fused and eager values agree to the bit on random expressions") {
  std::mt19937 engine(11);
  manual_seed(11);
  for (unsigned seed = 0; seed < expression_count(400); ++seed) {
    CAPTURE(seed);
    const RandomExpression expression{seed, false};
    const Tensors x = random_operands(engine, seed % 2 == 0 ? float32 : float64, true);
    CHECK_SAME_BITS(fuse(expression)(x[0], x[1], x[2]), expression(x[0], x[1], x[2]));
  }
}

TEST_CASE("fused and eager gradients agree on random expressions") {
  std::mt19937 engine(12);
  manual_seed(12);
  for (unsigned seed = 0; seed < expression_count(300); ++seed) {
    CAPTURE(seed);
    const RandomExpression expression{seed, true};
    const DType dtype = seed % 2 == 0 ? float32 : float64;
    const bool special = seed % 3 == 0;
    Tensors x = random_operands(engine, dtype, special);
    // Summing over a broadcast before or after a product decides between infinity and NaN.
    const Shape whole = (x[0] + x[1] + x[2]).shape();
    for (Tensor& each : x) each = (special ? each.expand(whole) : each).detach().requires_grad_();
    const Tensor eager = expression(x[0], x[1], x[2]);
    const Tensor weights = randn_like(eager);
    const Tensors expected = grad({eager}, x, {.grad_outputs = {weights}});
    const Tensors actual =
        grad({fuse(expression)(x[0], x[1], x[2])}, x, {.grad_outputs = {weights}});
    for (int i = 0; i < 3; ++i)
      CHECK_CLOSE(actual[i], expected[i], dtype == float32 ? 2e-4 : 1e-11);
  }
}

TEST_CASE("a fused function is one node that holds only its inputs") {
  constexpr std::int64_t size = 1 << 18;
  const Tensors x{randn({size}, on(float32, true)), randn({size}, on(float32, true)),
                  randn({size}, on(float32, true))};
  const std::int64_t before = memory_stats(device).live_bytes;
  reset_peak_memory_stats(device);
  const Tensor out = fuse(gate)(x[0], x[1], x[2]);
  CHECK(nodes_behind(out) == 1);
  out.sum().backward();
  CHECK(memory_stats(device).peak_bytes - before < 4 * 4 * size + 20'000);

  const Tensor twice = 2 * x[1].grad();
  reset_peak_memory_stats(device);
  const Tensor loss = fuse([](auto... in) { return sum(gate(in...)); })(x[0], x[1], x[2]);
  CHECK(memory_stats(device).peak_bytes - memory_stats(device).live_bytes < 20'000);
  loss.backward();
  // The old gradients last until the new ones are whole.
  CHECK(memory_stats(device).peak_bytes - memory_stats(device).live_bytes < 3 * 4 * size + 20'000);
  CHECK_CLOSE(loss, out.sum(), 1e-5);
  CHECK_CLOSE(x[1].grad(), twice);
}

TEST_CASE("fused functions have higher-order gradients") {
  manual_seed(0);
  const Tensors x{randn({3, 4}, on(float64)), randn({4}, on(float64)), randn({}, on(float64))};
  CHECK_GRADIENTS([](const Tensors& in) { return fuse(gate)(in[0], in[1], in[2]); }, x, 3);
  CHECK_GRADIENTS(
      [](const Tensors& in) {
        return fuse([](auto a, auto b, auto c) { return mean(exp(a * b) * c); })(in[0], in[1],
                                                                                 in[2]);
      },
      x, 3);
}

TEST_CASE("a fused function may have several results of different shapes and dtypes") {
  manual_seed(0);
  const auto several = fuse(
      [](auto a, auto b) { return std::tuple(a * b, a > b, tanh(b), sum(b * b), (a + b).sum()); });
  const Tensor a = randn({3, 4}, on(float64));
  const Tensor b = randn({4}, on(float64));
  const auto [product, mask, squashed, norm, total] = several(a, b);
  CHECK_SAME_BITS(mask, a > b);
  CHECK_SAME_BITS(squashed, tanh(b));
  CHECK_CLOSE(norm, (b * b).sum(), 1e-14);
  for (const Shape& shape : {Shape{4}, Shape{3, 4}}) {
    CHECK_GRADIENTS(
        [&](const Tensors& x) {
          const auto out = several(x[0], x[1]);
          return out[0] * out[2] + out[3] * out[4];
        },
        {a, randn(shape, on(float64))});
  }

  const Tensor x = leaf({0, 1});
  const auto [used, singular] = fuse([](auto v) { return std::pair(v * 2, log(v)); })(x);
  CHECK(nodes_behind(used + singular) == 2);
  used.sum().backward();
  CHECK_CLOSE(x.grad(), {2, 2});
}

TEST_CASE("mixed dtypes promote inside a fused function as outside") {
  const auto mixed = [](auto bytes, auto half, auto wide) {
    return where(bytes < 300, bytes * half, wide) + (bytes + 1) % 7;
  };
  const Tensor bytes = make({3, 255}, uint8);
  const Tensor half = leaf({0.5, 2.0}, bfloat16);
  CHECK_SAME_BITS(fuse(mixed)(bytes, half, make({1, 2})), mixed(bytes, half, make({1, 2})));
  CHECK_SAME_BITS(grad({fuse(mixed)(bytes, half, make({1, 2})).sum()}, {half})[0],
                  make({3, 255}, bfloat16));
  CHECK_SAME_BITS(fuse([](auto v) { return sum(v > 3); })(bytes), make(1, int64));
  CHECK_CLOSE(fuse([](auto v) { return mean(v); })(full({1000}, 100, on(float16))), Values{100});
  CHECK_CLOSE(fuse([](auto v) { return sum(v); })(zeros({0}, on(float32))), Values{0});
  CHECK_FAILS(fuse([](auto v) { return v % 0; })(bytes), "division by zero");
}

TEST_CASE("numbers and tensors that a lambda captures are never stale") {
  double scale = 2;
  bool squares = false;
  Tensor offset = leaf({10, 20});
  const auto function =
      fuse([&](auto x, double shift) { return (squares ? x * x : x) * scale + offset - shift; });
  const Tensor x = make({1, 3});
  CHECK_CLOSE(function(x, 0), {12, 26});
  scale = 3;
  CHECK_CLOSE(function(x, 1), {12, 28});
  squares = true;
  offset = leaf({0, 0});
  const Tensor out = function(x, 0);
  CHECK_CLOSE(out, {3, 27});
  out.sum().backward();
  CHECK_CLOSE(offset.grad(), {1, 1});

  const Tensor w = leaf(1.0);
  const auto scaled = fuse([](auto v, auto factor) { return v * factor; });
  (scaled(w, 2.0) + scaled(w, 5.0)).backward();
  CHECK_CLOSE(w.grad(), Values{7});
}

TEST_CASE("value_and_grad gives what backward gives") {
  manual_seed(0);
  const auto loss = fuse([](auto x, double gain, auto counts, auto y, auto z, auto /*unused*/) {
    return mean(gate(x * gain, y, z) * counts);
  });
  const Tensors x{randn({5, 40}, on(float64, true)), randn({40}, on(float64, true)),
                  randn({1}, on(float64, true))};
  const Tensor counts = randint(0, 4, {5, 1}, on(int32));
  const ValueAndGrad result = value_and_grad(loss)(x[0], 1.5, counts, x[1], x[2], make({1, 2, 3}));
  const Tensor expected = (gate(x[0] * 1.5, x[1], x[2]) * counts).mean();
  expected.backward();
  CHECK_CLOSE(result.value, expected, 1e-13);
  CHECK(!result.value.requires_grad());
  const Tensors grads{x[0].grad(), {}, {}, x[1].grad(), x[2].grad(), make({0, 0, 0})};
  for (std::size_t i = 0; i < grads.size(); ++i) CHECK_CLOSE(result.grads.at(i), grads[i], 1e-13);
  CHECK_FAILS(value_and_grad([](auto v) { return v * v; })(x[0]), "sum or mean");
}

TEST_CASE("assign reads every input before it writes") {
  const Tensor a = arange(5000, on(float32));
  const Tensor b = ones({5000}, on(float32));
  const auto step = fuse([](auto x, auto y) { return std::array{y + 1, x * 2, x + y}; });
  const Tensor c = empty({5000}, on(float64));
  step.assign({a, b, c}, a, b);
  CHECK_CLOSE(a, full_like(a, 2));
  CHECK_CLOSE(b, arange(5000, on(float32)) * 2);
  CHECK_CLOSE(c, arange(5000, on(float32)) + 1);
  CHECK_FAILS(step.assign({a, b}, a, b), "3 results", "2 targets");
  CHECK_FAILS(step.assign({a, b, a}, a, b), "overlap");
  CHECK_FAILS(step.assign({a, b, c}, leaf(1.0), b), "NoGrad");
}

TEST_CASE("a user's op runs alone and inside fuse, with its own backward") {
  CHECK_SAME_BITS(elementwise<Hypotenuse>(make({3, 5}, float16), make({4, 12}, float16)),
                  make({5, 13}, float16));
  CHECK_CLOSE(elementwise<Hypotenuse>(3, make(4)), Values{5});
  CHECK_FAILS(elementwise<Hypotenuse>(make(3, int32), 4), "hypotenuse", "int32");
  const auto inner = fuse([](auto a, auto b) { return elementwise<Hypotenuse>(a, b); });
  const auto outer = fuse([&](auto a, auto b) { return inner(a, b) * a; });
  CHECK_GRADIENTS(
      [&](const Tensors& x) { return outer(x[0], x[1]) + elementwise<Hypotenuse>(x[1], 2); },
      {make({1, -2}), make({{3}, {4}})});

  const Tensor x = leaf({-1, 2});
  const Tensor out = fuse([](auto v) { return elementwise<StraightThrough>(v) * 3; })(x);
  CHECK_CLOSE(out, {0, 3});
  CHECK_CLOSE(grad({out.sum()}, {x})[0], {3, 3});
}

TEST_CASE("long fused functions run") {
  const auto polynomial = [](auto x) {
    auto total = x * 0;
    for (int i = 0; i < 300; ++i) total = total * x + 1.0 / (i + 1);
    return total;
  };
  const Tensor x = rand({3000}, on(float64, true));
  CHECK_SAME_BITS(fuse(polynomial)(x), polynomial(x));
  CHECK_CLOSE(grad({fuse(polynomial)(x).sum()}, {x})[0], grad({polynomial(x).sum()}, {x})[0],
              1e-12);
}

TEST_CASE("a wide fused function accumulates into existing gradients") {
  std::array<Tensor, 24> x;
  for (Tensor& each : x) each = ones({2048}, on(float32, true));
  const auto squares = fuse([](auto... v) { return sum(((v * v) + ...)); });
  for (int i = 0; i < 2; ++i) std::apply(squares, x).backward();
  for (const Tensor& each : x) CHECK_CLOSE(each.grad(), full_like(each, 4));
}

TEST_CASE("a number stays a real number inside a fused function") {
  CHECK_CLOSE(fuse([](auto v, auto k) { return v * abs(k); })(make({2}), -0.5), Values{1});
}

TEST_CASE("a traced value that escapes is refused") {
  Expr escaped;
  const Tensor x = make({1});
  fuse([&](auto v) { return escaped = v + 1; })(x);
  CHECK_FAILS(escaped * 2, "only inside");
  CHECK_FAILS(fuse([&](auto v) { return v + escaped; })(x), "only inside");
  CHECK_FAILS(fuse(gate)(x, make({1, 2}), make({1, 2, 3})), "(2)", "(3)");
  CHECK_CLOSE(fuse([](auto v) { return v; })(x), Values{1});
}
