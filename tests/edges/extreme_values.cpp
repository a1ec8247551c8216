// Results that are in range, though a step of the plain formula for them is not.
#include "catch.hpp"
#include "support/testing.hpp"

#include <cmath>

using namespace testing;

namespace {

using Real = long double;
using Unary = std::function<Tensor(const Tensor&)>;

struct Format {
  DType dtype;
  int top;  ///< The exponent of the greatest power of two.
  double tolerance;
};
constexpr std::array formats{Format{float32, 127, 2e-5}, Format{float64, 1023, 1e-12}};

/// x times 2 to any power.
Tensor shifted(const Tensor& x, int exponent) {
  return x * std::ldexp(1, exponent / 2) * std::ldexp(1, exponent - exponent / 2);
}

Tensor slope_of(const Unary& function, const Tensor& point, double g, bool create_graph = false) {
  const Tensor x = point.detach().requires_grad_();
  const Tensor out = function(x);
  const Tensor weights = linspace(g / 2, g, out.numel(), on(out.dtype())).reshape(out.shape());
  return grad({out}, {x}, {.grad_outputs = {weights}, .create_graph = create_graph})[0];
}

/// Scaling x by a power of two scales the result by that to the `degree`, and the gradient by one
/// power less. So the results in the middle of the range are an oracle for those at its ends.
void check_homogeneous(const Unary& function, int degree, const Format& format, int exponent) {
  CAPTURE(format.dtype, exponent);
  const Tensor x =
      make({{1.5, -1.75, -1.5, -1.25}, {1.25, 1.75, 1.5, 1}, {-1, 1.5, 0.25, -1.75}}, format.dtype);
  const Tensor extreme = shifted(x, exponent);
  CHECK_CLOSE(shifted(function(extreme), -degree * exponent), function(x), format.tolerance);
  // An upstream gradient under which that of x is in range.
  const int upstream = degree == 0 ? exponent / 8 : 0;
  for (const bool create_graph : {false, true}) {
    CHECK_CLOSE(shifted(slope_of(function, extreme, std::ldexp(1, upstream), create_graph),
                        (1 - degree) * exponent - upstream),
                slope_of(function, x, 1), format.tolerance);
  }
}

double relative_error(const Tensor& actual, Real exact) {
  return static_cast<double>(std::fabs(actual.item<double>() / exact - 1));
}

}  // namespace

TEST_CASE("means, deviations and norms hold at both ends of the range") {
  const std::vector<std::pair<const char*, Unary>> linear_functions{
      {"mean", [](const Tensor& x) { return x.mean(1); }},
      {"mean of all", [](const Tensor& x) { return x[1].mean(); }},
      {"mean of a slice", [](const Tensor& x) { return x[1].slice(0, 0, 4, 2).mean(); }},
      {"mean of copies",
       [](const Tensor& x) {
         return x.expand({5, 3, 4}).mean({0, 2});
       }},
      {"std", [](const Tensor& x) { return x.std(1, {.correction = 0}); }},
      {"std of columns", [](const Tensor& x) { return x.std(0, {.correction = 0}); }},
      {"norm", [](const Tensor& x) { return (x / 2).norm(2, 1); }},
      {"segment_mean",
       [](const Tensor& x) {
         return segment_mean(x.t(), make({0, 1, 4}, int64));
       }},
      {"tiled pooling",
       [](const Tensor& x) {
         return avg_pool2d(x.unsqueeze(0), {1, 2});
       }},
      {"pooling", [](const Tensor& x) { return avg_pool2d(x.unsqueeze(0), 2, {.stride = 1}); }},
      {"l1_loss", [](const Tensor& x) { return l1_loss(x[1], x[2]); }},
      {"lerp",
       [](const Tensor& x) {
         return lerp(x[0], x[2], make({0, .25, .5, 1}, x.dtype()));
       }},
  };
  for (const Format& format : formats) {
    for (const auto& [name, function] : linear_functions) {
      CAPTURE(name);
      for (const int exponent : {format.top, format.top * 3 / 4, 4 - format.top})
        check_homogeneous(function, 1, format, exponent);
    }
    check_homogeneous([](const Tensor& x) { return x.var(1, {.correction = 0}) / 2; }, 2, format,
                      format.top / 2);
    check_homogeneous([](const Tensor& x) { return mse_loss(x[0] / 2, x[2] / 2); }, 2, format,
                      format.top / 2);
    const double top = std::ldexp(1.7, format.top);
    const Tensor same = full({3}, top, on(format.dtype));
    CHECK_CLOSE(same.var(), Values{0});
    CHECK(relative_error(real(ops::call("complex", {same, same}).mean()), top) < format.tolerance);
    // The norm overflows, and its gradient does not.
    CHECK_CLOSE(slope_of([](const Tensor& x) { return x.norm(); }, same, 2),
                Values(3, 1 / std::sqrt(3)), format.tolerance);
  }
  CHECK(relative_error(full({7}, 0x1p127, on(bfloat16)).mean(), 0x1p127) == 0);
}

TEST_CASE("norm layers hold at both ends of the range") {
  const std::vector<Unary> layers{
      [](const Tensor& x) { return layer_norm(x, {4}, arange(4, on(x.dtype())), {}, 0); },
      [](const Tensor& x) { return rms_norm(x, {4}, {}, 0); },
      [](const Tensor& x) { return batch_norm(x, {}, {}, {}, {}, {.training = true, .eps = 0}); },
  };
  for (const Format& format : formats) {
    for (const Unary& layer : layers) {
      for (const int exponent :
           {format.top, format.top * 3 / 4, -format.top * 3 / 4, -format.top - 6})
        check_homogeneous(layer, 0, format, exponent);
    }
    // One lane's size does not disturb another, and eps still counts in a constant or tiny lane.
    const double top = std::ldexp(1.7, format.top);
    const Tensor lanes =
        make({{top, top, top}, {top, -top, -top}, {1, 2, 3}, {0, 0, 1 / top}}, format.dtype);
    const Unary plain = [](const Tensor& x) { return layer_norm(x, {3}); };
    const Tensor usual = make({{1, 1, 1}, {1e9, -1e9, -1e9}, {1, 2, 3}, {0, 0, 0}}, format.dtype);
    CHECK_CLOSE(plain(lanes), plain(usual), format.tolerance);
    CHECK_CLOSE(slope_of(plain, lanes, 1), slope_of(plain, usual, 1), 1e-4);

    const double large = std::ldexp(1, format.top / 2);
    const Tensor mean = zeros({1}, on(format.dtype)), variance = zeros_like(mean);
    batch_norm(make({{0}, {large}, {large}, {2 * large}}, format.dtype), mean, variance, {}, {},
               {.training = true, .momentum = 1});
    CHECK_CLOSE(cat({mean / large, variance / large / large}), {1, 2.0 / 3}, format.tolerance);
    CHECK(relative_error(
              batch_norm(make({{top}}, format.dtype), mean.fill_(-top), variance.fill_(16)),
              top / 2) < 1e-5);
  }
}

TEST_CASE("losses and softmax hold at the top of the range") {
  for (const auto& [dtype, exponent, tolerance] : formats) {
    CAPTURE(dtype);
    const double top = std::ldexp(1.5, exponent);
    const Tensor logits = make({{top, 0}, {top, 0}}, dtype), labels = make({1, 1}, int64);
    CHECK(relative_error(cross_entropy(logits, labels), top) < tolerance);
    CHECK(relative_error(cross_entropy(make({{top, -top}}, dtype), make({0}, int64),
                                       {.label_smoothing = 0.25}),
                         top / 4) < tolerance);
    const Tensor high = full({4}, top, on(dtype));
    CHECK(relative_error(binary_cross_entropy_with_logits(high, zeros_like(high)), top) <
          tolerance);
    CHECK(relative_error(huber_loss(high, -high, {.delta = 0.25}), top / 2) < tolerance);
    // One term overflows, and the mean does not.
    const double root = std::ldexp(1, exponent / 2 + 1);
    const Tensor spike = make({root, 0, 0, 0}, dtype);
    CHECK(relative_error(mse_loss(spike, zeros_like(spike)), Real(root) * root / 4) < tolerance);
    CHECK(relative_error(huber_loss(spike, zeros_like(spike), {"sum", top}),
                         Real(root) * root / 2) < tolerance);

    const Tensor x = leaf({0, 0, 0, 0}, dtype);
    CHECK_CLOSE(grad({log_softmax(x, 0)}, {x}, {.grad_outputs = {high}})[0] / top, Values(4, 0),
                tolerance);
    CHECK_CLOSE(
        grad({softmax(x, 0)}, {x}, {.grad_outputs = {high * make({1, -1, -1, -1}, dtype)}})[0] /
            top,
        {0.375, -0.125, -0.125, -0.125}, tolerance);

    // The products overflow, and the scaled scores do not.
    const Tensor query = full({1, 16}, root / 4, on(dtype));
    CHECK_CLOSE(scaled_dot_product_attention(query, cat({query, query}), make({{1}, {3}}, dtype)),
                Values{2});
  }
}

TEST_CASE("a product and its gradient do not depend on the order of the factors") {
  for (const auto& [dtype, exponent, tolerance] : formats) {
    const double large = std::ldexp(1, exponent * 3 / 4), small = 1 / large;
    Values factors{small, small, 3, large, large};
    do {
      const Tensor x = from_vector(factors).to(device, dtype).requires_grad_();
      CHECK_CLOSE(x.prod(), Values{3}, tolerance);
      CHECK_CLOSE(grad({x.prod()}, {x})[0] * x, Values(5, 3), tolerance);
    } while (std::next_permutation(factors.begin(), factors.end()));
    CHECK_CLOSE(make({large, large, large, large, 0}, dtype).prod(), Values{0});
    const Tensor halves = full({3000}, 0.5, on(dtype));
    const Tensor rows = stack({cat({halves, halves * 4}), cat({halves, halves})});
    CHECK_CLOSE(rows.prod(1), {1, 0});
    CHECK_CLOSE(rows[1].prod(), Values{0});
  }
}

TEST_CASE("elementwise gradients are right wherever they and the result are in range") {
  struct Case {
    const char* name;
    std::function<Tensor(const Tensor&, const Tensor&)> function;
    Real (*slope)(Real x, Real y);  ///< For x.
  };
  using T = const Tensor&;
  const std::vector<Case> cases{
      {"div", [](T x, T y) { return y / x; }, [](Real x, Real y) { return -y / x / x; }},
      {"reciprocal", [](T x, T) { return reciprocal(x); }, [](Real x, Real) { return -1 / x / x; }},
      {"pow -1", [](T x, T) { return pow(x, -1); }, [](Real x, Real) { return -1 / x / x; }},
      {"pow -2", [](T x, T) { return pow(x, -2); }, [](Real x, Real) { return -2 / x / x / x; }},
      {"pow -0.5", [](T x, T) { return pow(x, -0.5); },
       [](Real x, Real) { return -0.5L / x / std::sqrt(x); }},
      {"rsqrt", [](T x, T) { return rsqrt(x); },
       [](Real x, Real) { return -0.5L / x / std::sqrt(x); }},
      {"atan", [](T x, T) { return atan(x); }, [](Real x, Real) { return 1 / (1 + x * x); }},
      {"atan2", [](T x, T y) { return atan2(x, y); },
       [](Real x, Real y) { return y / (x * x + y * y); }},
      {"hypot", [](T x, T y) { return hypot(x, y); },
       [](Real x, Real y) { return x / std::hypot(x, y); }},
      {"asinh", [](T x, T) { return asinh(x); },
       [](Real x, Real) { return 1 / std::hypot(x, 1.0L); }},
  };
  for (const auto& [dtype, top, tolerance] : formats) {
    // Every combination of sizes, but for x and y that are further apart than the range is wide.
    const Tensor sizes = pow(2, round(linspace(-0.9 * top, 0.9 * top, 7, on(dtype)))) * 1.25;
    const Tensor grid = sizes.expand({7, 7, 7});
    const Tensor x = grid.clone().requires_grad_(), y = grid.transpose(1, 2),
                 g = grid.transpose(0, 2);
    const auto is_normal = [&, top = top](Real value) {
      return std::abs(std::ilogb(value)) < top - 2;
    };
    const Values xs = values(x), ys = values(y), gs = values(g);
    for (const Case& each : cases) {
      const Tensor out = each.function(x, y);
      const Values results = values(out),
                   slopes = values(grad({out}, {x}, {.grad_outputs = {g}})[0]);
      std::string problem;
      for (std::size_t i = 0; i < xs.size(); ++i) {
        const Real exact = gs[i] * each.slope(xs[i], ys[i]);
        if (std::isnormal(results[i]) && is_normal(results[i]) && is_normal(exact) &&
            is_normal(Real(xs[i]) / ys[i]) && !(std::fabs(slopes[i] / exact - 1) < tolerance))
          problem = text(each.name, " at ", xs[i], ", ", ys[i], " with ", gs[i], " is ", slopes[i]);
      }
      CHECK(problem == no_problem);
    }
    for (const int exponent : {top, -top - 20}) {
      const Tensor side = shifted(make({1.5}, dtype), exponent);
      CHECK_CLOSE(slope_of([&](T a) { return hypot(a, side); }, side, 2), {std::sqrt(0.5)},
                  tolerance);
      CHECK_CLOSE(slope_of(
                      [&](T a) {
                        return abs(ops::call("complex", {a, side}));
                      },
                      side, 2),
                  {std::sqrt(0.5)}, tolerance);
    }
    const Tensor end = shifted(make({1.5}, dtype), top);
    CHECK_CLOSE(slope_of([&](T w) { return lerp(-end, end, w); }, make({0.5}, dtype), 0.5) / end,
                {0.5});
  }
}

TEST_CASE("complex arithmetic holds at both ends of the range") {
  for (const auto& [dtype, top, tolerance] : formats) {
    CAPTURE(dtype);
    const auto number = [dtype = dtype](double re, double im, int exponent) {
      return ops::call(
          "complex", {shifted(make({re}, dtype), exponent), shifted(make({im}, dtype), exponent)});
    };
    for (const int exponent : {top, -top - 18})
      CHECK_CLOSE(number(1.5, 1.75, exponent) / number(1.75, -1.25, exponent),
                  number(1.5, 1.75, 0) / number(1.75, -1.25, 0), tolerance);
    CHECK_CLOSE(number(1.5, 1.5, top) / number(1, 1, 0) / number(1.5, 0, top), Values{1},
                tolerance);
    const Tensor root = number(1.0625, 0.4375, top / 2 + 1);
    CHECK_CLOSE(shifted(real(root * root), -top - 1), {0.9375}, tolerance);

    const Tensor power = number((top + 1.25) * std::log(2), 0.75, 0);
    const auto exact = std::exp(std::complex<Real>(power.item<Complex>()));
    CHECK(relative_error(real(exp(power)), exact.real()) < tolerance);
    CHECK(relative_error(imag(exp(power)), exact.imag()) < tolerance);
    CHECK_FALSE(isclose(number(1.5, 1, top), number(1.5, 1.5, top)).item<bool>());
  }
}

TEST_CASE("activations and ranges hold at the ends of the range") {
  CHECK(relative_error(silu(make({-90}, float32)), -90 * std::exp(-90.0L)) < 1e-6);
  CHECK(relative_error(silu(make({-712})), -712 * std::exp(-712.0L)) < 1e-14);
  CHECK_CLOSE(softplus(make({0x1p126}, float32), 8, inf), {0x1p126});
  const double top = 0x1p1023;
  CHECK_CLOSE(linspace(-top, top, 2, on(float64)), {-top, top});
  CHECK_CLOSE(linspace(-top, top, 5, on(float64)), {-top, -top / 2, 0, top / 2, top});
  CHECK_CLOSE(arange(-top, 1.5 * top, top, on(float64)), {-top, 0, top});
  CHECK_FAILS(arange(0, 2e19, 6e18, on(int64)), "arange", "out of range");
}
