#include "catch.hpp"
#include "support/testing.hpp"

using namespace testing;
using optim::levenberg_marquardt;
using optim::StopReason;

namespace {

Tensor valley(const Tensor& p) { return stack({10 * (p[1] - p[0] * p[0]), 1 - p[0]}); }

}  // namespace

TEST_CASE("Levenberg-Marquardt gives a line's textbook estimates and standard errors") {
  const Tensor t = make({0, 1, 2, 3}), y = make({1, 3, 2, 6});
  const auto fit =
      levenberg_marquardt([&](const Tensor& p) { return p[0] + p[1] * t - y; }, make({0, 0}));
  CHECK(fit.converged());
  CHECK_CLOSE(fit.parameters, {0.9, 1.4}, 1e-9);
  CHECK(std::abs(fit.sum_of_squares - 4.2) < 1e-12);
  CHECK_CLOSE(fit.covariance, {1.47, -0.63, -0.63, 0.42}, 1e-12);
  CHECK_CLOSE(fit.standard_errors, {std::sqrt(1.47), std::sqrt(0.42)}, 1e-12);
  const auto loose = levenberg_marquardt(
      [&](const Tensor& p) { return p[0] + p[2] + p[1] * t - y; }, make({0, 0, 0}));
  CHECK(loose.converged());
  CHECK_CLOSE(loose.parameters[1], {1.4}, 1e-9);
  CHECK_CLOSE(isinf(loose.standard_errors), {1, 0, 1});
}

TEST_CASE("Levenberg-Marquardt finds a minimum at any scale, and from beside a function's domain") {
  for (const DType dtype : {float32, float64}) {
    for (const double unit : {1e-12, 1.0, 1e12}) {
      CAPTURE(dtype, unit);
      const auto fit = levenberg_marquardt([&](const Tensor& p) { return valley(p / unit) * unit; },
                                           make({-1.2, 1}, dtype) * unit);
      CHECK(fit.converged());
      CHECK_CLOSE(fit.parameters / unit, {1, 1}, dtype == float32 ? 1e-4 : 1e-9);
      CHECK(isnan(fit.standard_errors).all().item<bool>());
    }
  }
  CHECK_CLOSE(levenberg_marquardt([](const Tensor& p) { return log(p) + 5; }, make(3.0)).parameters,
              {std::exp(-5.0)}, 1e-9);
}

TEST_CASE("Levenberg-Marquardt says why it stopped, or could not start") {
  const Tensor start = make({-1.2, 1});
  const auto early = levenberg_marquardt(valley, start, {.max_iter = 2});
  CHECK(early.stop_reason == StopReason::max_iterations);
  CHECK(early.iterations == 2);
  CHECK_CLOSE(early.residuals, valley(early.parameters));
  CHECK_CLOSE(start, {-1.2, 1});
  using T = const Tensor&;
  CHECK(levenberg_marquardt([](T p) { return 2 * p.detach() - p; }, start).stop_reason ==
        StopReason::no_progress);
  CHECK_FAILS(levenberg_marquardt([](T p) { return log(p); }, start), "NaN", "start");
  CHECK_FAILS(levenberg_marquardt([](T p) { return p.detach(); }, start), "tape");
  CHECK_FAILS(levenberg_marquardt([](T p) { return sqrt(p) + 1; }, start * 0), "Jacobian");
  CHECK_FAILS(levenberg_marquardt(valley, start.to(int64)), "int64");
}

TEST_CASE("L-BFGS says why it stopped") {
  const auto reason = [](optim::LBFGSOptions options) {
    options.line_search_fn = optim::LineSearch::strong_wolfe;
    const Tensor p = leaf({-1.2, 1});
    optim::LBFGS solver({p}, options);
    CHECK(solver.stop_reason() == StopReason::not_started);
    solver.step([&] {
      solver.zero_grad();
      Tensor loss = square(valley(p)).sum();
      loss.backward();
      return loss;
    });
    return solver.stop_reason();
  };
  CHECK(reason({.max_iter = 3, .max_eval = 99}) == StopReason::max_iterations);
  CHECK(reason({.max_iter = 99, .max_eval = 5}) == StopReason::max_evaluations);
  CHECK(reason({.max_iter = 99, .tolerance_grad = 1e-3, .tolerance_change = 0}) ==
        StopReason::small_gradient);
  CHECK(reason({.max_iter = 99, .tolerance_grad = 0, .tolerance_change = 1e-4}) ==
        StopReason::small_change);
  CHECK(text(StopReason::small_gradient) == "the gradient is small");
}

TEST_CASE("Levenberg-Marquardt is not stopped by a large parameter, or by where it has been") {
  for (const auto& [dtype, offset] : {std::pair(float32, 6563.0), std::pair(float64, 1.7e9)}) {
    const Tensor t = offset + linspace(-0.5, 0.5, 101, dtype);
    const auto peak = [&](const Tensor& p) { return p[0] * exp(-square((t - p[1]) / p[2]) / 2); };
    const Tensor y = peak(make({3, offset + 0.07, 0.1}, dtype));
    const auto fit = levenberg_marquardt([&](const Tensor& p) { return peak(p) - y; },
                                         make({1, offset, 0.2}, dtype));
    CHECK(fit.converged());
    CHECK_CLOSE(fit.parameters[0], {3}, 1e-3);
  }
  const Tensor t = linspace(0, 4, 30, float64);
  const auto decay = [&](const Tensor& p) { return p[0] * exp(-p[1] * t) - 2 * exp(-0.5 * t); };
  const auto fit = levenberg_marquardt(decay, make({1, -10}));
  CHECK((!fit.converged() || fit.sum_of_squares < 1e-20));
}
