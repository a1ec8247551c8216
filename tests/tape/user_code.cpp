// Hooks and custom functions that do what the tape cannot see.
#include "catch.hpp"
#include "support/testing.hpp"

using namespace testing;

namespace {

using Context = FunctionContext;
using Slope = std::function<Tensor(const Tensor& x, const Tensor& g)>;

/// x^3 of one element, whose backward gives `slope(x, g)`.
auto cube_with(const Slope& slope) {
  return custom_function(
      "cube",
      [](Context& context, const Tensor& x) {
        context.save_for_backward({x});
        return x * x * x;
      },
      [slope](Context& context, const Tensor& g) { return slope(context.saved(0), g); });
}

/// x times `factor(x)`, which forward saves and backward takes for the derivative.
auto scaled_by(const std::function<Tensor(const Tensor&)>& factor) {
  return custom_function(
      "scaled",
      [factor](Context& context, const Tensor& x) {
        context.save_for_backward({factor(x)});
        return x * context.saved(0);
      },
      [](Context& context, const Tensor& g) { return g * context.saved(0); });
}

double number(const Tensor& x) { return x.item<double>(); }

}  // namespace

TEST_CASE("set_data cannot change a gradient's dtype or shape behind the tape") {
  const Tensor x = leaf({1, 2}, float32);
  const auto run = [&](const std::function<Tensor(const Tensor&)>& data) {
    const Tensor y = x * x;
    y.register_hook([&](const Tensor& g) { g.set_data(data(g)); });
    y.sum().backward();
  };
  CHECK_FAILS(run([](const Tensor& g) { return g.to(float64); }), "hook", "float64");
  CHECK_FAILS(run([](const Tensor& g) { return g.slice(0, 1); }), "hook", "shape (1)");
  CHECK_FALSE(x.grad().defined());
  run([](const Tensor& g) { return g * 3; });
  CHECK_CLOSE(x.grad(), Values{6, 12});

  x.grad().set_data(make({1}, float32));
  CHECK_FAILS(x.sum().backward(), "gradient's shape changed");
  const Tensor w = leaf({1});
  const Tensor early = (w * 2).sum();
  w.set_data(make({1, 1, 1}));
  CHECK_FAILS((early + w.sum()).backward(), "shape changed");

  const Tensor y = make({1, 2}, float32);
  const auto recasting = fuse([&](Expr v) { return y.set_data(y.to(float64)), v + 1; });
  CHECK_FAILS(recasting(y), "fuse", "set_data");
}

TEST_CASE("a gradient that user code still holds is not changed on its way") {
  const Tensor a = leaf({1, 1});
  const Tensor b = leaf({1, 1});
  const Tensor workspace = make({0, 0});
  for (const Tensor& each : {a, b})
    each.register_hook([&](const Tensor& g) { return workspace.copy_(g); });
  (a * 2 + b * 3).sum().backward();
  CHECK_CLOSE(cat({a.grad(), b.grad()}), Values{2, 2, 3, 3});

  const Tensor x = leaf({1, 2}, float32);
  const Tensor square = x * x;
  const Tensor doubled = x * 2;
  const Tensor seed = make({1, 1}, float32);
  doubled.register_hook([&](const Tensor&) { seed.set_data(seed.to(float64)); });
  (square + doubled).backward(seed);
  CHECK_CLOSE(x.grad(), Values{4, 6});
}

TEST_CASE("a custom function may use one workspace for every call") {
  const Tensor memory = make({0, 0});
  const bool is_borrowed = GENERATE(false, true);
  const auto in_workspace = [&](const Tensor& values) {
    memory.copy_(values);
    return is_borrowed ? from_blob(static_cast<double*>(memory.data_ptr()), {2}, on(float64))
                       : memory;
  };
  const auto twice = custom_function(
      "twice", [&](Context&, const Tensor& x) { return in_workspace(x * 2); },
      [&](Context&, const Tensor& g) { return in_workspace(g * 2); });
  const Tensor a = leaf({1, 2});
  const Tensor b = leaf({3, 4});
  const Tensors results{twice(a), twice(b)};
  CHECK_CLOSE(cat(results), Values{2, 4, 6, 8});
  (results[0] + results[1] * 5).sum().backward();
  CHECK_CLOSE(cat({a.grad(), b.grad()}), Values{2, 2, 10, 10});

  if (!is_borrowed) return;
  const auto scaled = scaled_by(in_workspace);
  CHECK_CLOSE(cat(grad({(scaled(a) + scaled(b)).sum()}, {a, b})), Values{1, 2, 3, 4});
}

TEST_CASE("a derivative through numbers that backward read is an Error") {
  const Tensor x = make(2.0);
  const std::vector<Slope> solvers{
      [](auto& v, auto& g) { return make(3 * number(v) * number(v) * number(g)); },
      [](auto& v, auto& g) { return make(3 * values(square(v.detach()) * g.detach())[0]); },
      [](auto& v, auto& g) {
        const NoGrad guard;
        return make(number(3 * v * v * g));
      }};
  for (const Slope& solver : solvers) {
    CHECK_CLOSE(jacobian(cube_with(solver), x), Values{12});
    CHECK_FAILS(jvp(cube_with(solver), x), "cube", "item");
    CHECK_FAILS(hessian(cube_with(solver), x), "cube", "item");
  }
  // These are linear in g on the tape, which is all that jvp needs.
  std::vector<Slope> in_part{[](auto& v, auto& g) { return 3 * number(v) * number(v) * g; },
                             [](auto& v, auto& g) { return 3 * number(v) * v * g; }};
  if (device.is_cpu())
    in_part.emplace_back(
        [](const Tensor& v, auto& g) { return 3 * *static_cast<double*>(v.data_ptr()) * v * g; });
  for (const Slope& slope : in_part) {
    CHECK_CLOSE(jvp(cube_with(slope), x).second, Values{12});
    CHECK_FAILS(hessian(cube_with(slope), x), "cube");
    const Tensor w = leaf(2.0);
    const Tensor first = grad({cube_with(slope)(w)}, {w}, {.create_graph = true})[0];
    CHECK_CLOSE(first, Values{12});
    CHECK_FAILS((first * w).backward(), "cube");
  }
}

TEST_CASE("a backward may log its numbers, branch on them, and give constants") {
  const Tensor x = make(2.0);
  const Tensor three = make(3.0);
  double logged = 0;
  const std::vector<Slope> slopes{
      [&](auto& v, auto& g) { return logged = number(v * g), 3 * v * v * g; },
      [&](auto& v, auto& g) { return number(three) * v * v * g; },
      [](auto& v, auto& g) { return (number(v) >= 2 ? 3 : 0) * v * v * g; },
      [](auto& v, auto& g) { return (number(v) <= 2 ? 3 : 0) * v * v * g; }};
  for (const Slope& slope : slopes) {
    CHECK_CLOSE(jvp(cube_with(slope), x).second, Values{12});
    CHECK_CLOSE(hessian(cube_with(slope), x), Values{12});
  }
  CHECK_CLOSE(hessian(cube_with([](auto&, auto& g) { return make(5 * number(g)); }), x), Values{0});
  CHECK_CLOSE(jvp(cube_with([](auto& v, auto&) { return zeros_like(v); }), x).second, Values{0});

  const auto host_square = custom_function(
      "square",
      [](Context& context, const Tensor& v) {
        context.save_for_backward({v});
        return make(number(v) * number(v));
      },
      [](Context& context, const Tensor& g) { return 2 * context.saved(0) * g; });
  CHECK_CLOSE(hessian(cube_with([&](auto& v, auto& g) { return 3 * host_square(v) * g; }), x),
              Values{12});
}

TEST_CASE("a saved tensor counts as a constant only if it is one") {
  const Tensor x = make(2.0);
  const Tensor weight = make(5.0);
  using Factor = std::function<Tensor(const Tensor&)>;
  for (const Factor& constant : std::vector<Factor>{
           [&](auto&) { return weight; }, [&](auto&) { return exp(weight); },
           [](auto& v) { return (v > 0).to(float64); }, [](auto& v) { return sign(v * 2); },
           [](auto& v) { return rand_like(v); }}) {
    CHECK_CLOSE(hessian(scaled_by(constant), x), Values{0});
  }
  for (const Factor& varying : std::vector<Factor>{[](auto& v) { return v * v; },
                                                   [](auto& v) { return v.unsqueeze(0).sum(); },
                                                   [](auto& v) { return make(number(v)); }}) {
    CHECK_FAILS(hessian(scaled_by(varying), x), "scaled", "saved tensor 0");
    CHECK_CLOSE(jvp(scaled_by(varying), x).second, varying(x));
  }
}

TEST_CASE("a function that is once differentiable has no further derivative") {
  const auto cube = custom_function(
      "cube",
      [](Context& context, const Tensor& x) {
        context.save_for_backward({3 * x * x});
        return x * x * x;
      },
      [](Context& context, const Tensor& g) {
        CHECK_FALSE(is_grad_enabled());
        return context.saved(0) * g;
      },
      {.once_differentiable = true});
  const Tensor x = leaf(2.0);
  CHECK_CLOSE(grad({cube(x)}, {x}, {.create_graph = true})[0], Values{12});
  CHECK_FAILS(hessian(cube, x), "cube", "once differentiable");
  CHECK_FAILS(jvp(cube, x), "cube", "once differentiable");
  CHECK_CLOSE(hessian([&](const Tensor& v) { return cube(x) * v * v; }, x), Values{16});
}

TEST_CASE("value_and_grad holds constant a tensor that is captured and also an argument") {
  const Tensor q0 = make(3.0);
  const ValueAndGrad one = value_and_grad([&](auto q) { return sum(q * q0); })(q0);
  CHECK_CLOSE(one.value, Values{9});
  CHECK_CLOSE(one.grads[0], Values{3});
  const auto two =
      value_and_grad([&](auto p, int n, auto q) { return sum(p * q * q * q0 * n + q0); });
  const Tensors grads = two(q0, 2, q0).grads;
  CHECK_CLOSE(stack({grads[0], grads[2]}), Values{54, 108});
}
