// Folds inside fused functions, and the gradients of broadcast inputs.
#include "catch.hpp"
#include "support/random_functions.hpp"

#include "backend/cpu/blocks.hpp"
#include "tape/pass.hpp"
#include "tape/tensor_impl.hpp"

#include <random>

using namespace testing;

namespace {

/// With few distinct values, so that there are ties.
Tensor draw(const Shape& shape, std::mt19937& engine, bool has_specials = false) {
  Tensor x = randint(-4, 5, shape, on(float64)) * 0.25;
  if (has_specials) {
    const Tensor pick = rand(shape, on(float64)) * static_cast<double>(x.numel());
    x = where(pick < 1, std::array{inf, -inf, not_a_number}[engine() % 3], x);
  }
  return laid_out(x, every_layout[engine() % every_layout.size()]).detach().requires_grad_();
}

Shape part_of(Shape shape, std::mt19937& engine) {
  for (std::int64_t& size : shape) size = engine() % 2 == 0 ? size : 1;
  return engine() % 3 == 0 ? detail::erased(shape, 0) : shape;
}

/// The result, and the gradients that a fixed one of it gives.
template <class Function>
Tensors value_and_grads(const Function& function, const Tensors& in, const Tensor& seed) {
  const Tensor value = function(in[0], in[1], in[2]);
  Tensors all = grad({value}, in, {.grad_outputs = {seed}, .allow_unused = true});
  for (std::size_t i = 0; i < in.size(); ++i)
    all[i] = all[i].defined() ? all[i] : zeros_like(in[i]);
  all.push_back(value.detach());
  return all;
}

std::size_t nodes_behind(const Tensor& x) {
  return std::ranges::count_if(detail::reachable_nodes(std::array{detail::impl(x).edge}),
                               [](const detail::Node* node) { return !node->is_leaf(); });
}

const auto rms = [](auto x, auto w) { return x * rsqrt(mean(x * x, -1, true) + 1e-6) * w; };

}  // namespace

TEST_CASE("random functions with folds agree with eager code, in values and gradients") {
  for (unsigned seed = 0; seed < (device.is_cpu() ? 600 : 16); ++seed) {
    CAPTURE(seed);
    std::mt19937 engine(seed);
    manual_seed(seed);
    Shape shape;
    for (int d = 0; d < 3; ++d) shape.push_back(std::array{1, 2, 3, 5, 17, 40}[engine() % 6]);
    if (seed % 8 == 7) shape[engine() % 3] = 0;
    const Tensors in{draw(shape, engine, seed % 4 == 2), draw(part_of(shape, engine), engine),
                     draw(part_of(shape, engine), engine)};
    const RandomFolds function{seed};
    if (error_mismatch([&] { function(in[0], in[1], in[2]); }, {}).empty()) {
      CHECK_FAILS(fuse(function)(in[0], in[1], in[2]), "size 0");
      continue;
    }
    const Tensor direction = rand_like(function(in[0], in[1], in[2]));
    const Tensors eager = value_and_grads(function, in, direction);
    const Tensors fused = value_and_grads(fuse(function), in, direction);
    CHECK_CLOSE(fused.back(), eager.back(), 1e-10, 1);
    // Eager code may sum a gradient before it meets an infinite factor, and fused code after.
    for (std::size_t i = 0; i < in.size(); ++i)
      CHECK_CLOSE(where(isinf(eager[i]) && isnan(fused[i]), eager[i], fused[i]), eager[i], 1e-10,
                  1);
  }
}

TEST_CASE("rows that run in blocks, or in one kernel, agree with the split lowering") {
  // A few rows at a time on the CPU take a launch for each stage.
  const std::vector<Shape> shapes = device.is_cpu()
                                        ? std::vector<Shape>{{9001, 5, 3},
                                                             {7, 3, 9001},
                                                             {7, 9001, 3},
                                                             {61, 33, 70},
                                                             {5, 130, 203}}
                                        : std::vector<Shape>{{40, 5, 3}, {2, 2, 1100}, {3, 33, 20}};
  for (unsigned seed = 0; seed < (device.is_cpu() ? 40 : 6); ++seed) {
    CAPTURE(seed);
    std::mt19937 engine(seed);
    manual_seed(seed);
    const Shape& shape = shapes[seed % shapes.size()];
    const Tensors in{draw(shape, engine), draw(part_of({shape[1], shape[2]}, engine), engine),
                     draw({shape[0], 1, 1}, engine)};
    const auto function = fuse(RandomFolds{.seed = seed, .first_dim = 1});
    const Tensor direction = rand_like(function(in[0], in[1], in[2]));
    const Tensors whole = value_and_grads(function, in, direction);
    const auto by_parts = [&](const Tensor& x, const Tensor& y, const Tensor& z) {
      const std::int64_t step = (detail::host::least_for_blocks - 1) / (shape[1] * shape[2]);
      Tensors parts;
      for (std::int64_t i = 0; i < shape[0]; i += step)
        parts.push_back(
            function(x.slice(0, i, i + step).to(cpu), y.to(cpu), z.slice(0, i, i + step).to(cpu)));
      return cat(parts, 0).to(device);
    };
    const Tensors split = value_and_grads(by_parts, in, direction);
    for (std::size_t i = 0; i < whole.size(); ++i) CHECK_CLOSE(whole[i], split[i], 1e-9, 1);
  }
}

TEST_CASE("folds have gradients of any order") {
  const Tensors in{randn({2, 3, 4}, on(float64)), randn({4}, on(float64)),
                   randn({3, 1}, on(float64))};
  for (unsigned seed = 0; seed < (device.is_cpu() ? 40 : 2); ++seed) {
    CAPTURE(seed);
    const auto third = [&](const auto& function) {
      Tensors leaves;
      for (const Tensor& x : in) leaves.push_back(x.detach().requires_grad_());
      Tensor value = sin(function(leaves[0], leaves[1], leaves[2])).sum();
      for (const int i : {1, 0, 2})
        value = sin(grad({value + sin(leaves[i]).sum()}, {leaves[i]}, {.create_graph = true})[0])
                    .sum() +
                value;
      return value.detach();
    };
    CHECK_CLOSE(third(fuse(RandomFolds{seed})), third(RandomFolds{seed}), 1e-9, 1);
  }
  CHECK_GRADIENTS([](const Tensors& x) { return fuse(rms)(x[0], x[1]); }, {in[0], in[1]});
}

TEST_CASE("folds along one dimension are one node") {
  const Tensor x = randn({6, 5}, on(float32, true)), w = randn({5}, on(float32, true));
  CHECK(nodes_behind(fuse(rms)(x, w)) == 1);
  CHECK(nodes_behind(fuse([](auto a) { return mean(logsumexp(a - amin(a, 1, true), 1)); })(x)) ==
        1);
  CHECK(nodes_behind(fuse([](auto a) { return a - mean(a - mean(a, 0, true), 1, true); })(x)) == 2);
}

TEST_CASE("a fused fold has the dtype and the edges of the eager one") {
  const std::vector<DType> dtypes = device.is_cpu()
                                        ? std::vector<DType>(every_dtype.begin(), every_dtype.end())
                                        : std::vector{int16, bfloat16, complex64};
  for (const DType dtype : dtypes) {
    for (unsigned op = 0; op < 5; ++op) {
      CAPTURE(dtype, op);
      const Tensor x = make({{1, 0, 100}, {3, 100, 100}}).to(dtype);
      const auto function = [&](auto a) { return folded(op, a, 1, false); };
      if (error_mismatch([&] { function(x); }, {}).empty()) {
        CHECK_FAILS(fuse(function)(x), "dtype");
      } else {
        CHECK(fuse(function)(x).dtype() == function(x).dtype());
        CHECK_CLOSE(fuse(function)(x), function(x), 1e-6);
      }
    }
  }
  const auto average = fuse([](auto a) { return mean(a, 1); });
  CHECK_CLOSE(average(full({2, 9}, 3e38, on(float32))), {3e38, 3e38}, 1e-6);
  CHECK_CLOSE(average(full({1, 9}, 1.5e308, on(float64))), Values{1.5e308}, 1e-15);
  CHECK_CLOSE(average(ones({1, 0}, on(float64))), Values{not_a_number});
  CHECK_CLOSE(fuse([](auto a) { return sum(a) * a; })(make(3)), Values{9});
  CHECK_CLOSE(fuse([](auto a) { return amax(a, 0); })(make({INT64_MIN, INT64_MIN}, int64)),
              Values{-0x1p63});
  CHECK_FAILS(fuse([](auto a) { return sum(a, 2); })(ones({2, 2}, on(float64))), "sum",
              "dimension 2");
  CHECK_FAILS(fuse([](auto a) { return sum(a, 1) + a; })(ones({2, 3}, on(float64))), "(2)",
              "(2, 3)");
}

TEST_CASE("an op's functor cannot fold") {
  struct Centre {
    static Expr forward(Expr x) { return x - mean(x); }
  };
  static const detail::OpDef op{{.name = "centre", .no_gradient = true},
                                1,
                                [](const Expr* x) { return Centre::forward(*x); },
                                nullptr};
  CHECK_FAILS(detail::invoke(op, ones({2}, on(float64))), "cannot fold");
}

TEST_CASE("value_and_grad and assign take folds") {
  const Tensor x = randn({6, 5}, on(float64, true)), m = randn({5}, on(float64, true)),
               y = randn({6}, on(float64, true));
  const auto check = [&](const auto& function) {
    const auto [value, grads] = value_and_grad(function)(x, m, y);
    const Tensor expected = function(x, m, y);
    const Tensors slopes = grad({expected}, {x, m, y}, {.allow_unused = true});
    CHECK_FALSE(value.requires_grad());
    CHECK_CLOSE(value, expected, 1e-13);
    for (std::size_t i = 0; i < 3; ++i)
      CHECK_CLOSE(grads[i], slopes[i].defined() ? slopes[i] : zeros_like(y), 1e-12);
  };
  check([](auto a, auto b, auto /*c*/) { return -0.5 * sum((a - b) * (a - b)) - sum(abs(b)); });
  check([](auto a, auto b, auto /*c*/) { return mean(logsumexp(a * b, 1)); });
  check([](auto a, auto b, auto c) { return sum(logsumexp(a * b, 1) * c); });
  check([](auto a, auto b, auto /*c*/) { return log(amax(a + b)); });
  CHECK_FAILS(value_and_grad([](auto a) { return sum(a, 1); })(x), "0-d");

  const Tensor target = x.detach().clone();
  const auto centre = [](auto a) { return a - mean(a, 0, true) - amax(a, 1, true); };
  fuse(centre).assign({target}, target);
  CHECK_CLOSE(target, centre(x), 1e-14);
}

TEST_CASE("a function of more tensors than a kernel takes splits itself") {
  Tensors in;
  for (int i = 0; i < 150; ++i) in.push_back(rand({3}, on(float64, true)));
  const auto function = [&](auto x) {
    for (const Tensor& each : in) x = x * 0.9 + x * x * each * 0.01;
    return sum(x);
  };
  const auto second = [&](const Tensor& value) {
    const Tensor slopes = stack(grad({value}, in, {.create_graph = true}), 0);
    return stack(grad({(slopes * slopes).sum()}, in), 0);
  };
  CHECK_CLOSE(second(fuse(function)(in[0])), second(function(in[0])), 1e-10);
  CHECK_CLOSE(value_and_grad(function)(in[0].detach()).value, function(in[0]), 1e-13);
  const NoGrad guard;
  CHECK_CLOSE(fuse(function)(in[0]), function(in[0]), 1e-13);
  // A narrow float still rounds only at the end.
  for (Tensor& each : in) each = full({3}, 1, on(bfloat16));
  const auto count = fuse([&](auto x) {
    for (const Tensor& each : in) x = x + each;
    return x;
  });
  CHECK_CLOSE(count(full({3}, 1024, on(bfloat16))), {1176, 1176, 1176});
}

TEST_CASE("a broadcast input's gradient is summed in any shape, and before it is rounded") {
  const std::vector<Shape> shapes =
      device.is_cpu() ? std::vector<Shape>{{4, 3, 5}, {3, 150, 301}, {9000, 3, 3}, {2, 9001, 5}}
                      : std::vector<Shape>{{3, 1500, 2}};
  for (const Shape& shape : shapes) {
    for (detail::Mask dims = 1; dims < 8; ++dims) {
      CAPTURE(shape, dims);
      const Shape part = detail::kept_shape(shape, dims);
      const Tensor x = randn(shape, on(float32)), w = randn(part, on(float32, true));
      (x * w).backward(x);
      CHECK_CLOSE(w.grad(), detail::sum_to((x * x).to(float64), part), 1e-7);
    }
  }
  const Tensor scale = ones({2}, on(float16, true)), tiny = full({1024, 2}, 0x1p-14, on(float16));
  (tiny * scale).backward(tiny);
  CHECK_CLOSE(scale.grad(), {0x1p-18, 0x1p-18});
}

TEST_CASE("a long column of float64 is summed as accurately as a row") {
  const std::int64_t rows = device.is_cpu() ? 20'000 : 200;
  const Tensor w = ones({300}, on(float64, true));
  (full({1}, 0.1, on(float64)).expand({rows, 300}) * w).sum().backward();
  CHECK_CLOSE(w.grad(), full({300}, 0.1 * rows, on(float64)), 2e-15);
}
