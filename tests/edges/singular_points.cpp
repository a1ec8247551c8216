// Values and derivatives at zeros and infinities, where a formula would give 0 times infinity.
#include "catch.hpp"
#include "support/testing.hpp"

#include <cmath>

using namespace testing;

namespace {

using Unary = std::function<Tensor(const Tensor&)>;

/// The derivative of each element of an elementwise function.
Tensor derivative(const Unary& function, const Tensor& points, int order) {
  const Tensor x = points.detach().requires_grad_();
  Tensor result = function(x);
  for (; order > 0; --order) {
    if (!result.requires_grad()) return zeros_like(x);
    result = grad({result.sum()}, {x}, {.create_graph = true, .allow_unused = true})[0];
    if (!result.defined()) return zeros_like(x);
  }
  return result;
}

}  // namespace

TEST_CASE("every derivative of a whole power is right at zero") {
  for (const DType dtype : {float32, float64}) {
    const Tensor x = make({0, -0.0, 1e-30}, dtype), exponents = arange(6, on(dtype));
    double factorial = 1;
    for (int order = 1; order <= 5; factorial *= ++order) {
      CAPTURE(dtype, order);
      for (const int n : {0, 1, 2, 3, 4})
        CHECK_CLOSE(derivative([&](const Tensor& a) { return pow(a, n); }, x, order),
                    Values(3, n == order ? factorial : 0), 1e-20);
      CHECK_CLOSE(derivative([&](const Tensor& a) { return pow(a, exponents); },
                             zeros_like(exponents), order),
                  (exponents == order) * factorial);
    }
  }
  CHECK_CLOSE(hessian([](const Tensor& x) { return pow(x, 0).sum(); }, make({0})), Values{0});
}

TEST_CASE("the mixed derivative of pow is right at an exponent of zero") {
  CHECK_GRADIENTS([](const Tensors& in) { return pow(in[0], in[1]); },
                  {make({0.5, 2, 3}), make({0, 0, 1})});
  CHECK_CLOSE(derivative([](const Tensor& y) { return pow(make({inf}), y); }, make({-2}), 1),
              Values{0});
}

TEST_CASE("activations and their derivatives take their limits at the infinities") {
  const std::vector<std::pair<const char*, Unary>> ramps{
      {"silu", [](const Tensor& x) { return silu(x); }},
      {"gelu", [](const Tensor& x) { return gelu(x); }},
      {"gelu with tanh", [](const Tensor& x) { return gelu(x, {"tanh"}); }},
      {"softplus", [](const Tensor& x) { return softplus(x, 2, inf); }},
      {"elu", [](const Tensor& x) { return elu(x) + (x < 0); }},
      {"logaddexp", [](const Tensor& x) { return logaddexp(x, 0); }},
  };
  for (const DType dtype : {float16, float32, float64}) {
    const Tensor x = make({-inf, -60000, 60000, inf}, dtype);
    for (const auto& [name, ramp] : ramps) {
      CAPTURE(name, dtype);
      CHECK_CLOSE(ramp(x), {0, 0, 60000, inf});
      CHECK_CLOSE(derivative(ramp, x, 1), {0, 0, 1, 1});
      CHECK_CLOSE(derivative(ramp, x, 2), {0, 0, 0, 0});
      CHECK_CLOSE(ramp(make({not_a_number}, dtype)), {not_a_number});
    }
    for (const int order : {1, 2})
      CHECK_CLOSE(derivative([](const Tensor& a) { return atan2(a, 2); }, x, order), Values(4, 0),
                  1e-9);
    for (const char* step : {"sigmoid", "tanh", "erf", "atan"}) {
      CAPTURE(step);
      for (const int order : {1, 2}) {
        CHECK_CLOSE(derivative([&](const Tensor& a) { return ops::call(step, {a}); }, x, order),
                    Values(4, 0), 1e-9);
      }
    }
  }
}

TEST_CASE("binary cross-entropy takes its limits at infinite logits") {
  for (const DType dtype : {float16, float32, float64}) {
    const Tensor x = make({-inf, inf, -inf, inf, inf, not_a_number}, dtype);
    const Tensor y = make({0, 1, 1, 0, 0.5, 0}, dtype);
    const Unary loss = [&](const Tensor& a) {
      return binary_cross_entropy_with_logits(a, y, {"none"});
    };
    CHECK_CLOSE(loss(x), {0, 0, inf, inf, inf, not_a_number});
    CHECK_CLOSE(derivative(loss, x, 1), {0, 0, -1, 1, 0.5, not_a_number});
    CHECK_CLOSE(derivative(loss, x, 2), {0, 0, 0, 0, 0, not_a_number});
    CHECK_CLOSE(binary_cross_entropy_with_logits(x.slice(0, 0, 2), y.slice(0, 0, 2)), Values{0});
    CHECK_CLOSE(binary_cross_entropy_with_logits(x[2], y[2], {.pos_weight = make(0, dtype)}),
                Values{0});
  }
}

TEST_CASE("in cross-entropy, logits of +inf take all the probability") {
  const Tensor x = leaf({{-inf, inf, 5}, {1, inf, 2}}, float32), labels = make({1, 0}, int64);
  CHECK_CLOSE(cross_entropy(x, labels, {.reduction = "none"}), {0, inf});
  for (const double smoothing : {0.5, 1.0})
    CHECK_CLOSE(cross_entropy(x, labels, {.reduction = "none", .label_smoothing = smoothing}),
                {inf, inf});
  for (const bool create_graph : {false, true}) {
    CHECK_CLOSE(grad({cross_entropy(x, labels)}, {x}, {.create_graph = create_graph})[0],
                {0, 0, 0, -0.5, 0.5, 0});
  }
  CHECK_CLOSE(cross_entropy(make({-inf, 0}), make(0, int64), {.label_smoothing = 1}), {inf});
  CHECK_CLOSE(cross_entropy(make({{inf, inf}, {inf, not_a_number}}), labels, {.reduction = "none"}),
              {std::log(2), not_a_number}, 1e-14);
}

TEST_CASE("equal infinities share the gradient of a sum of exponentials") {
  for (const double value : {-inf, inf}) {
    const Tensor x = leaf({value, value});
    CHECK_CLOSE(grad({logaddexp(x[0], x[1])}, {x})[0], {0.5, 0.5});
    CHECK_CLOSE(grad({logsumexp(x)}, {x})[0], {0.5, 0.5});
  }
}

TEST_CASE("the side of the Huber loss that is not taken leaves no trace") {
  for (const double delta : {inf, 1e300}) {
    const Unary loss = [&](const Tensor& x) {
      return huber_loss(x, zeros_like(x), {"none", delta});
    };
    CHECK_CLOSE(derivative(loss, make({0, 3}, float32), 1), {0, 3});
    CHECK_CLOSE(derivative(loss, make({0, 3}, float32), 2), {1, 1});
  }
  const Unary loss = [](const Tensor& x) { return huber_loss(x, zeros_like(x), {"none"}); };
  CHECK_CLOSE(derivative(loss, make({-inf, inf}), 1), {-1, 1});
  CHECK_CLOSE(derivative(loss, make({-inf, inf}), 2), {0, 0});
}
