#include "catch.hpp"
#include "support/mapping.hpp"
#include "support/random_functions.hpp"

using namespace testing;

namespace {

Tensor normal(const Shape& shape, bool requires_grad = false) {
  return randn(shape, on(float64, requires_grad));
}

/// A function of three square matrices, drawn from a seed: products, views, indexing and writes.
Tensors random_steps(unsigned seed, const Tensors& x) {
  std::mt19937 engine(seed);
  Tensors pool = x;
  const std::int64_t side = x[0].size(0);
  for (int step = 0; step < 7; ++step) {
    const Tensor a = pool.back(), b = pool[engine() % pool.size()];
    const std::int64_t dim = engine() % 2, row = engine() % side;
    switch (engine() % 12) {
      case 0: pool.push_back(tanh(matmul(a, b))); break;
      case 1: pool.push_back(sin(linear(b.t(), a, b[row]))); break;
      case 2: pool.push_back(a * b[row][dim] + b.sum(dim)); break;
      case 3: pool.push_back(softmax(a + b, dim)); break;
      case 4: pool.push_back(a.index_select(dim, argsort(b[row]))); break;
      case 5: pool.push_back(gather(b, dim, argsort(a, dim)) + a); break;
      case 6: pool.push_back(cat({a, b}, dim).slice(dim, row, row + side).cumsum(1 - dim)); break;
      case 7: pool.push_back(outer(matmul(a, b[row]), b.select(1, row)) * 0.25); break;
      case 8: pool.push_back(linalg::solve(matmul(b, b.t()) + eye(side, b.options()), a)); break;
      case 9: pool.push_back(zeros_like(b).index_add(dim, argsort(a[row]), b) - a.mean()); break;
      default: {
        const Tensor target = b.clone();
        const Tensor part = target.select(dim, row);
        engine() % 2 == 0 ? part.copy_(a[0]) : part.mul_(a[0]);
        pool.push_back(target + part);
      }
    }
  }
  return {pool.back(), pool[pool.size() / 2].sum()};
}

/// Checks a function of inputs with these shapes. The seed picks which are mapped, and along what.
void check_mapping(const std::function<Tensors(const Tensors&)>& function,
                   const std::array<Shape, 3>& shapes, unsigned seed) {
  CAPTURE(seed);
  Tensors inputs;
  std::vector<std::optional<std::int64_t>> dims;
  for (std::size_t k = 0; k < shapes.size(); ++k) {
    const bool is_mapped = ((seed % 7 + 1) >> k & 1) != 0;
    const auto dim = static_cast<std::int64_t>(seed / 7 % (shapes[k].size() + 1));
    const auto draw = [&] { return normal(shapes[k]); };
    inputs.push_back(is_mapped ? stack({draw(), draw(), draw()}, dim) : draw());
    dims.push_back(is_mapped ? std::optional(dim) : std::nullopt);
  }
  CHECK(mapping_mismatch(function, inputs, dims) == no_problem);
}

}  // namespace

TEST_CASE("random programs under vmap agree with a loop, in values and gradients") {
  manual_seed(5);
  for (unsigned seed = 0; seed < (device.is_cpu() ? 150 : 4); ++seed) {
    const auto either = [&](const auto& function) {
      return [=](const Tensors& x) {
        return Tensors{seed % 2 == 0 ? function(x[0], x[1], x[2])
                                     : fuse(function)(x[0], x[1], x[2])};
      };
    };
    check_mapping(either(RandomExpression{seed, true}), {{{2, 5}, {}, {5}}}, seed);
    check_mapping(either(RandomFolds{seed}),
                  {{{2, 3, 4}, seed % 3 == 0 ? Shape() : Shape{4}, {3, 1}}}, seed);
    const auto steps = [&](const Tensors& x) { return random_steps(seed, x); };
    check_mapping(steps, {{{4, 4}, {4, 4}, {4, 4}}}, seed);
    // An inner vmap over the rows of one, with the others captured.
    const auto nested = [&](const Tensors& x) {
      return vmap([&](const Tensor& row) { return steps({x[0], x[1] + row, x[2]}); })(x[2]);
    };
    if (seed % 3 == 0) check_mapping(nested, {{{3, 3}, {3, 3}, {3, 3}}}, seed);
  }
}

TEST_CASE("a mapped function has derivatives of any order, from outside and inside") {
  manual_seed(6);
  const auto loss = [](const Tensor& w, const Tensor& x) { return sin(matmul(w, x)).sum(); };
  const Tensors inputs{normal({2, 3}), normal({4, 3})};
  CHECK_GRADIENTS(
      [&](const Tensors& x) {
        return vmap(loss, {.in_dims = {std::nullopt, 0}})(x[0], x[1]);
      },
      inputs);
  const auto per_sample = [&](const Tensors& x) {
    return vmap([&](const Tensor& row) {
      return vjp([&](const Tensor& w) { return loss(w, row); }, x[0], {}, {.create_graph = true})
          .second;
    })(x[1]);
  };
  CHECK_GRADIENTS(per_sample, inputs);
  const auto cubes = [](const Tensor& x) { return x * x * x; };
  const Tensor& xs = inputs[1];
  CHECK_CLOSE(vmap([&](const Tensor& x) { return jvp(cubes, x, x).second; })(xs), 3 * cubes(xs),
              1e-14);
  CHECK_CLOSE(vmap([&](const Tensor& x) { return diag(jacobian(cubes, x)); })(xs), 3 * xs * xs,
              1e-14);
  CHECK_CLOSE(jacobian(vmap(cubes), xs), jacobian(cubes, xs), 1e-14);
  // Each sample's gradient for what the whole batch was made from.
  const Tensor scale = leaf(2.0);
  CHECK_CLOSE(vmap([&](const Tensor& x) { return grad({x.sum()}, {scale})[0]; })(xs * scale),
              xs.sum(1), 1e-14);
}

TEST_CASE("custom functions, checkpoints and value_and_grad work under vmap") {
  const auto scaled = custom_function(
      "scaled",
      [](FunctionContext& context, const Tensor& x, const Tensor& w) {
        context.save_for_backward({x, w});
        return std::pair(x * w, w * w);
      },
      [](FunctionContext& context, const Tensor& g, const Tensor& h) {
        return std::pair(g * context.saved(1), g * context.saved(0) + 2 * h * context.saved(1));
      });
  const auto function = [&](const Tensors& x) {
    const auto [product, squared] = scaled(x[0], x[1]);
    const auto slope = value_and_grad(fuse([](auto a, auto b) { return mean(sin(a * b)); }));
    return Tensors{
        checkpoint([](const Tensor& a, const Tensor& b) { return sin(a) * exp(b); }, product, x[2]),
        exp(squared), slope(x[0], x[2]).grads[1], slope(x[0], x[2]).value};
  };
  for (unsigned seed = 0; seed < 7; ++seed) check_mapping(function, {{{3}, {3}, {3}}}, seed);
  CHECK_GRADIENTS(
      [](const Tensors& x) {
        return checkpoint(
            [](const Tensor& a, const Tensor& w) {
              return vmap([&](const Tensor& row) { return sin(row * w); })(a);
            },
            x[0], x[1]);
      },
      {normal({2, 3}), normal({3})});
}

TEST_CASE("a number of each sample promotes as a number, and varies") {
  const Tensor numbers = make({1, 2, 3}), row = make({10, 20}, float32);
  const Tensor products = vmap([&](const Tensor& x) { return row * x; })(numbers);
  CHECK(products.dtype() == float32);
  CHECK_CLOSE(products, {10, 20, 20, 40, 30, 60});
}

TEST_CASE("vmap takes and gives the samples along any dimension, in chunks too") {
  const Tensor x = normal({2, 5, 3});
  const auto twice = [](const Tensor& a) { return std::tuple(a * 2, a, ones({}, on(int32))); };
  const auto [doubled, same, constant] =
      vmap(twice, {.in_dims = 1, .out_dims = {-1, 1, 0}, .chunk_size = 2})(x);
  CHECK_CLOSE(doubled, x.permute({0, 2, 1}) * 2);
  CHECK_CLOSE(same, x);
  CHECK_CLOSE(constant, {1, 1, 1, 1, 1});
  std::get<1>(vmap(twice)(x)).zero_();
  CHECK_CLOSE(same, x);
  CHECK(vmap([](const Tensor& a) { return softmax(a, 0).sum(1); })(x.slice(0, 0, 0)).shape() ==
        Shape{0, 5});
  CHECK_CLOSE(vmap([](const Tensor& a) { return a.to(cpu) + 1; })(x), x + 1);
}

TEST_CASE("vmap refuses what one sample's elements would decide, and writes to shared tensors") {
  const Tensor x = normal({3, 2}), outside = zeros({2}, on(float64)), w = leaf({1, 2});
  const auto mapped = [&](const auto& body) {
    vmap([&](const Tensor& row) {
      body(row);
      return row;
    })(x);
  };
  using T = const Tensor&;
  CHECK_FAILS(mapped([](T row) { row.sum().item<double>(); }), "vmap", "item");
  CHECK_FAILS(mapped([](T row) { nonzero(row); }), "vmap", "nonzero");
  CHECK_FAILS(mapped([](T row) { row.data_ptr(); }), "vmap", "data_ptr");
  CHECK_FAILS(mapped([&](T row) { outside += row; }), "vmap", "all samples share");
  CHECK_FAILS(mapped([&](T row) { outside[0].copy_(row[0]); }), "vmap", "all samples share");
  CHECK_FAILS(mapped([&](T row) { outside.set_data(row); }), "vmap", "all samples share");
  CHECK_FAILS(mapped([&](T row) { (row * w).sum().backward(); }), "vmap", "grad or vjp");
  CHECK_FAILS(mapped([&](T row) { row *= w; }), "argument of vmap");
  CHECK_CLOSE(outside, {0, 0});
  CHECK(!w.grad().defined());
  Tensor escaped;
  mapped([&](T row) { escaped = row * 2; });
  CHECK_FAILS(values(escaped), "vmap");

  const auto sum_of = [](T a, T b) { return a + b; };
  CHECK_FAILS(vmap(sum_of)(x, outside), "argument 1 has 2 samples", "3");
  CHECK_FAILS(vmap(sum_of)(x, outside[0]), "argument 1", "no dimension 0");
  CHECK_FAILS(vmap(sum_of, {.in_dims = {0}})(x, x), "in_dims has 1 entries", "2 arguments");
  CHECK_FAILS(vmap(sum_of, {.chunk_size = 0})(x, x), "chunk_size");
}

TEST_CASE("backward notices a write to what a mapped function saved") {
  const Tensor x = normal({3, 2}), w = leaf({1, 2});
  const Tensor y = vmap([&](const Tensor& row) { return exp(row * w); })(x);
  x.zero_();
  CHECK_FAILS(y.sum().backward(), "modified in place");
}

TEST_CASE("samples share random numbers, or not, as they are told") {
  const Tensor x = ones({4, 64}, on(float32));
  const std::vector<std::function<Tensor(const Tensor&)>> draws{
      [](const Tensor& a) { return randn_like(a); },
      [](const Tensor& a) { return dropout(a, 0.5); },
      [](const Tensor& a) { return randperm(a.numel(), on(int64)); },
      [](const Tensor& a) { return multinomial(a, 32); },
      [](const Tensor& a) { return bernoulli(a * 0.5); }};
  for (const auto& draw : draws) {
    CHECK_FAILS(vmap(draw)(x), "random", "Randomness");
    manual_seed(1);
    const Tensor same = vmap(draw, {.randomness = Randomness::same})(x);
    manual_seed(1);
    CHECK_CLOSE(same, draw(x[0]).expand(same.shape()));
    const Tensor apart = vmap(draw, {.randomness = Randomness::different})(x);
    CHECK((apart.slice(0, 1) != apart[0]).any(1).all().item<bool>());
  }
  const Tensor w = ones({64}, on(float32, true));
  const Tensor kept = vmap([&](const Tensor&) { return dropout(w, 0.5); },
                           {.randomness = Randomness::different})(x);
  kept.sum().backward();
  CHECK_CLOSE(w.grad(), kept.sum(0));
}

TEST_CASE("a weight that samples share gets one gradient, not one for each") {
  if (device.is_cuda()) return;  // Too large for the emulator.
  const Tensor w = normal({128, 128}, true), x = normal({256, 128});
  const Tensor ids = randint(0, 128, {256, 2}), kernels = randn({32, 32, 3, 3}, on(float32, true));
  const Tensor images = randn({256, 32, 3, 3});
  CHECK(peak_bytes_of([&] {
          vmap([&](const Tensor& row, const Tensor& id, const Tensor& image) {
            return linear(row, w).sum() + matmul(w, row).sum() + embedding(id, w).sum() +
                   conv2d(image, kernels).sum();
          })(x, ids, images)
              .sum()
              .backward();
        }) < 4 << 20);
}

TEST_CASE("a Jacobian is the same by rows, by columns and in chunks") {
  const Tensor t = linspace(0, 1, device.is_cpu() ? 300'000 : 9, on(float64)),
               p = make({2, 3, 5, 7, 1});
  const auto tall = [&](const Tensor& q) { return q[0] * exp(q[1] * t) + q[3] * q[4]; };
  const Tensor one = ones_like(t);
  CHECK_CLOSE(jacobian(tall, p), stack({exp(3 * t), 2 * t * exp(3 * t), 0 * t, one, 7 * one}, 1),
              1e-14);
  const auto wide = [&](const Tensor& u) { return p * sum(u * u); };
  CHECK_CLOSE(jacobian(wide, t), outer(p, 2 * t), 1e-14);
}

TEST_CASE(
    "vmap takes a struct of results, works under DetectAnomaly, and says where a chunk starts") {
  const Tensor x = make({{2, 1}, {3, 4}, {-1, 5}});
  const DetectAnomaly guard;
  CHECK_CLOSE(vmap([](const Tensor& row) { return sort(row); })(x).indices, {1, 0, 0, 1, 0, 1});
  CHECK_FAILS(vmap([](const Tensor& row) { return sqrt(row); }, {.chunk_size = 2})(x), "sample 2",
              "sqrt", "NaN");
}

TEST_CASE("a tall Jacobian goes by columns through a custom function, if its backward allows") {
  const Tensor t = linspace(0, 1, 100, on(float64));
  for (const bool detaches : {false, true}) {
    int calls = 0;
    const auto doubled = custom_function(
        "doubled", [](FunctionContext&, const Tensor& x) { return 2 * x; },
        [&](FunctionContext&, const Tensor& g) {
          return ++calls, 2 * (detaches ? g.detach() : g);
        });
    CHECK_CLOSE(jacobian([&](const Tensor& p) { return doubled(p) * t; }, make(3.0)), 2 * t, 1e-15);
    CHECK(calls < 5);
  }
  int runs = 0;
  const auto counted = [&](const Tensor& p) { return ++runs, sin(p * t); };
  CHECK_CLOSE(jacobian([&](const Tensor& p) { return checkpoint(counted, p); }, make(3.0)),
              t * cos(3 * t), 1e-14);
  CHECK(runs < 6);
}
