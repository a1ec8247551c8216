#include "catch.hpp"
#include "support/testing.hpp"

#include <spool/derivatives.hpp>

using namespace testing;

namespace {

/// x0^2 x1 + x1^3
Tensor cubic(const Tensor& x) { return x[0] * x[0] * x[1] + x[1].pow(3); }

/// x^2, whose backward gives `slope(x, g)`.
Tensor square_with(const Tensor& x, const std::function<Tensor(Tensor, Tensor)>& slope) {
  return custom_function(
      "square",
      [](FunctionContext& context, const Tensor& v) {
        context.save_for_backward({v});
        return v * v;
      },
      [slope](FunctionContext& context, const Tensor& g) { return slope(context.saved(0), g); })(x);
}

}  // namespace

TEST_CASE("the derivatives of a function of one tensor") {
  const Tensor x = leaf({2.0, 3.0});
  const Tensor m = leaf({{1.0, 2.0}, {3.0, 4.0}, {5.0, 6.0}});
  const auto f = [&](auto v) { return matmul(m, v * v); };
  const NoGrad guard;
  CHECK_CLOSE(jacobian(f, x), make({{4, 12}, {12, 24}, {20, 36}}));
  const auto [value, row] = vjp(f, x, make({1, 0, 1}));
  CHECK_CLOSE(value, Values{22, 48, 74});
  CHECK_CLOSE(row, Values{24, 48});
  CHECK_CLOSE(jvp(f, x, make({1, -1})).second, Values{-8, -12, -16});
  CHECK_CLOSE(vjp(cubic, x).second, Values{12, 31});
  CHECK_CLOSE(hessian(cubic, x), make({{6, 4}, {4, 18}}));
  CHECK_CLOSE(hvp(cubic, x, make({1, 2})).second, Values{14, 40});
  CHECK_FALSE((value.requires_grad() || x.grad().defined() || m.grad().defined()));
  CHECK_FALSE(is_grad_enabled());
}

TEST_CASE("the derivatives of a function of several tensors") {
  const Tensor a = leaf({1.0, 2.0});
  const Tensors x{a, a, make(7.0)};
  const auto f = [](const Tensors& in) { return std::tuple(in[0] * in[1] * in[1], in[0] > 1); };
  const auto blocks = jacobian(f, x, {.create_graph = true});
  CHECK_CLOSE(blocks[0][0], make({{1, 0}, {0, 4}}));
  CHECK_CLOSE(blocks[0][1], make({{2, 0}, {0, 8}}));
  CHECK_CLOSE(blocks[0][2], make({0, 0}));
  CHECK_CLOSE(blocks[1][0], zeros({2, 2}));
  const Tensors v{make({1, 1}), make({10, 10}), make(1)};
  CHECK_CLOSE(jvp(f, x, v).second[0], Values{21, 84});

  const auto total = [&](const Tensors& in) { return std::get<0>(f(in)).sum(); };
  const auto second = hessian(total, x);
  CHECK_CLOSE(second[0][0], zeros({2, 2}));
  CHECK_CLOSE(second[0][1], make({{2, 0}, {0, 4}}));
  CHECK_CLOSE(hvp(total, x, v).second[1], Values{22, 44});
  CHECK(jacobian([](auto e) { return e * 2; }, zeros({0, 3}, on(float64))).shape() ==
        Shape{0, 3, 0, 3});
}

TEST_CASE("with create_graph, derivatives have derivatives") {
  const auto f = [](const Tensor& x) { return tanh(x) * x.sum(); };
  const DerivativeOptions keep{.create_graph = true};
  CHECK_GRADIENTS(
      [&](const Tensors& in) {
        return jacobian(f, in[0], keep) +
               hessian(cubic, in[0], keep) * vjp(f, in[0], in[1], keep).second +
               jvp(f, in[0], in[1], keep).second * hvp(cubic, in[0], in[1], keep).second;
      },
      {make({0.3, -0.7}), make({1.5, 0.5})});
}

TEST_CASE("complex products follow the real derivative") {
  const Tensor z = make(Complex(1, 2), complex128);
  const Tensor v = make(Complex(0, 1), complex128);
  const auto f = [](const Tensor& x) { return x * x + conj(x); };
  CHECK_CLOSE(jvp(f, z, v).second, 2 * z * v + conj(v));
  CHECK_CLOSE(vjp(f, z, v).second, 2 * conj(z) * v + conj(v));
  CHECK_FAILS(jacobian(f, z), "jacobian", "complex");
}

TEST_CASE("derivatives refuse what does not fit") {
  const Tensor x = make({2.0, 3.0});
  const auto f = [](const Tensor& v) { return v * v; };
  CHECK_FAILS(vjp(f, x), "vjp", "output 0", "pass v");
  CHECK_FAILS(jvp(f, x, make({1.0})), "jvp", "input 0", "shape (1)");
  CHECK_FAILS(hessian(f, x), "hessian", "one real element");
  CHECK_FAILS(jacobian(f, x.to(int64)), "jacobian", "int64");
  CHECK_FAILS(jacobian([](const Tensor&) { return Tensor(); }, x), "jacobian", "undefined");
  CHECK_FAILS(vjp([](const Tensors& in) { return in; }, {x}, {x, x}), "v has 2", "1 outputs");
}

TEST_CASE("gradcheck accepts right gradients") {
  const Tensors x{randn({2, 3}, on(complex128, true)).t(), randn({2}, on(float64, true)),
                  make({1, 0}, int64)};
  const auto f = [](const Tensors& in) {
    const Tensor picked = in[1].index_select(0, in[2]);
    return Tensors{in[0] * conj(exp(in[0])) * picked, abs(in[0]) * rand_like(in[1]), in[2]};
  };
  const Tensor state = get_rng_state();
  CHECK(gradcheck(f, x));
  CHECK(gradgradcheck(f, x));
  CHECK_SAME_BITS(get_rng_state(), state);
  CHECK_FALSE(x[1].grad().defined());
}

TEST_CASE("gradcheck says what mismatched") {
  const Tensor x = leaf({{0.0, 3.0}});
  const auto halved = [](const Tensor& v) { return square_with(v, std::multiplies<>()); };
  CHECK_FAILS(gradcheck(halved, x), "element (0, 1) of output 0", "element (0, 1) of input 0",
              "is 3 by backward", "but 6");
  CHECK_FALSE(gradcheck(halved, x, {.raise_exception = false}));
  CHECK_FAILS(gradcheck([](const Tensor& v) { return v.detach() * 2; }, x), "is 0 by backward");

  const auto flat = [](const Tensor& v) {
    return square_with(v, [](const Tensor& u, const Tensor& g) { return 2 * u.detach() * g; });
  };
  CHECK(gradcheck(flat, x));
  CHECK_FAILS(gradgradcheck(flat, x), "gradgradcheck", "the gradient of input 0");
  CHECK_FAILS(gradcheck(flat, leaf(Complex(1, 2), complex128)), "imaginary part");
  CHECK_FAILS(gradcheck(flat, x.to(float32) + 100), "float64");
  CHECK_FAILS(gradcheck(flat, x.detach()), "nothing to check");
  CHECK_FAILS(gradgradcheck(flat, x.detach()), "nothing to check");
  CHECK_FAILS(gradcheck(flat, x, {.eps = 0}), "eps");
}
