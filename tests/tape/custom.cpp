#include "catch.hpp"
#include "support/testing.hpp"

#include <spool/custom_function.hpp>

using namespace testing;

namespace {

using Context = FunctionContext;

/// x * y and exp(x); it saves an input and its second output.
auto product_and_exp() {
  return custom_function(
      "product_and_exp",
      [](Context& context, const Tensor& x, const Tensor& y) {
        const Tensor e = exp(x);
        context.save_for_backward({x, y, e});
        return std::tuple(x * y, e);
      },
      [](Context& context, const Tensor& g, const Tensor& h) {
        return Tensors{g * context.saved(1) + h * context.saved(2),
                       context.needs_input_grad(1) ? g * context.saved(0) : Tensor()};
      });
}

template <class Backward>
auto identity_with(Backward backward) {
  return custom_function(
      "mine", [](Context&, const Tensor& x) { return x; }, backward);
}

}  // namespace

TEST_CASE("a custom function has first and second derivatives") {
  const auto f = product_and_exp();
  const Tensors inputs{make({0.5, -1.0}), make({2.0, 3.0})};
  for (const int used : {1, 2, 3}) {
    CHECK_GRADIENTS(
        [&](const Tensors& in) {
          const auto [product, e] = f(in[0], in[1]);
          return used == 1 ? product : used == 2 ? e : product * e;
        },
        inputs);
  }
  const Tensor x = leaf({0.5, -1.0});
  std::get<0>(f(x, x)).sum().backward();
  CHECK_CLOSE(x.grad(), Values{1, -2});
  const NoGrad guard;
  CHECK_FALSE(std::get<0>(f(x, x)).requires_grad());
}

TEST_CASE("a custom function takes lists, undefined tensors and integers") {
  std::vector<bool> needs;
  const auto f = custom_function(
      "list",
      [](Context&, const Tensors& in) {
        CHECK_FALSE(is_grad_enabled());
        return Tensors{in[0] + in[1], in[0].argmax(), Tensor()};
      },
      [&](Context& context, const Tensors& g) {
        needs = {context.needs_input_grad(0), context.needs_input_grad(1),
                 context.needs_input_grad(2)};
        CHECK_FALSE((g[1].defined() || g[2].defined()));
        return Tensors{g[0], g[0], {}};
      });
  const Tensor x = leaf({1.0, 2.0});
  const Tensor y = leaf({3.0, 4.0});
  const Tensors out = f(Tensors{x, y, {}});
  CHECK_FALSE(out[1].requires_grad());
  CHECK_CLOSE(grad({out[0].sum()}, {y}, {.retain_graph = true})[0], Values{1, 1});
  CHECK(needs == std::vector{false, true, false});
  out[0].sum().backward();
  CHECK(needs == std::vector{true, true, false});
  CHECK(x.grad().data_ptr() != y.grad().data_ptr());
}

TEST_CASE("a custom function's saved tensors are checked and freed") {
  const auto f = product_and_exp();
  const Tensor w = leaf({1.0, 2.0});
  const std::int64_t before = memory_stats(device).live_bytes;
  {
    const Tensor x = w * 1;
    const auto outputs = f(x, w);
    std::get<1>(outputs).add_(1);
    CHECK_FAILS(std::get<0>(outputs).sum().backward(), "product_and_exp", "modified in place");
  }
  {
    const Tensor x = w * 1;
    x += std::get<1>(f(x, x));
  }
  CHECK(memory_stats(device).live_bytes == before);
  const Tensor e = std::get<1>(f(w, w));
  e.sum().backward();
  CHECK_FAILS(e.sum().backward(), "second backward", "product_and_exp");
}

TEST_CASE("a custom function may return its input, a view of it, or one tensor twice") {
  const auto reversed = identity_with([](Context&, const Tensor& g) { return g.neg_(); });
  const Tensor x = leaf({1.0, 2.0});
  const Tensor y = reversed(x);
  CHECK(x.is_leaf());
  y.mul_(3);
  const Tensor seed = make({1.0, 1.0});
  (y + reversed(x) + x).backward(seed);
  CHECK_CLOSE(x, Values{1, 2});
  CHECK_CLOSE(x.grad(), Values{-3, -3});
  CHECK_CLOSE(seed, Values{1, 1});

  const auto f = custom_function(
      "views",
      [](Context&, const Tensor& m) {
        const Tensor twice = m * 2;
        return std::tuple(m.t(), twice, twice);
      },
      [](Context&, const Tensor& a, const Tensor& b, const Tensor& c) {
        return a.t() + 2 * (b + c);
      });
  CHECK_GRADIENTS(
      [&](const Tensors& in) {
        const Tensor m = in[0] * 1;
        const auto [a, b, c] = f(m);
        a.mul_(5);
        b.mul_(7);
        m.mul_(11);
        return a * b * c * m;
      },
      {make({{1.0, 2.0}, {3.0, 4.0}}) / 10});
}

TEST_CASE("a custom function's mistakes are named") {
  const Tensor x = leaf({1.0, 2.0});
  const auto give = [&](const Tensors& gradients) {
    identity_with([&](Context&, const Tensor&) { return gradients; })(x).sum().backward();
  };
  CHECK_FAILS(give({x, x}), "mine", "2 gradients for 1 inputs");
  CHECK_FAILS(give({make({1.0})}), "mine", "input 0", "shape (1)", "(2)");
  CHECK_FAILS(give({x.to(float32)}), "mine", "dtype float32", "float64");
  if (device.is_cuda()) CHECK_FAILS(give({x.to(cpu)}), "mine", "device cpu");
  give({Tensor()});
  CHECK_FALSE(x.grad().defined());

  const auto unsaved = identity_with([](Context& c, const Tensor&) { return c.saved(0); });
  CHECK_FAILS(unsaved(x).sum().backward(), "mine", "no saved tensor 0");
  const auto writer = custom_function(
      "writer", [](Context&, const Tensor& v) { return v.add_(1); },
      [](Context&, const Tensor& g) { return g; });
  CHECK_FAILS(writer(x * 1), "writer", "modified input 0");
}

TEST_CASE("a backward that throws leaves a large gradient as it was") {
  const Tensor w = ones({2048}, on(float32, true));
  w.set_grad(ones_like(w));
  const auto f = identity_with([](Context&, const Tensor&) -> Tensor { throw Error("no"); });
  CHECK_FAILS((f(w) * w).sum().backward(), "no");
  CHECK_CLOSE(w.grad(), ones_like(w));
}
