// Optimizers, clipping and initialisers, far from the scale of 1.
#include "catch.hpp"
#include "support/testing.hpp"

using namespace testing;
using namespace spool::optim;

namespace {

/// Where L-BFGS ends, in units of `size`, on Rosenbrock's function times `height`.
Tensor minimum_found(DType dtype, double height, double size, LineSearch search) {
  const Tensor x = leaf({-1.2 * size, size}, dtype);
  LBFGS optimizer(
      {x},
      {.tolerance_grad = 0, .tolerance_change = 0, .history_size = 5, .line_search_fn = search});
  const double steepness = search == LineSearch::none ? 1 : 100;
  for (int step = 0; step < 5; ++step) {
    optimizer.step([&] {
      optimizer.zero_grad();
      const Tensor u = x / size;
      const Tensor loss = height * (pow(1 - u[0], 2) + steepness * pow(u[1] - u[0] * u[0], 2));
      loss.backward();
      return loss;
    });
  }
  return x.detach() / size;
}

}  // namespace

TEST_CASE("L-BFGS converges at any scale of the loss and of the parameters") {
  for (const LineSearch search : {LineSearch::strong_wolfe, LineSearch::none}) {
    for (const double height : {1e-200, 1e-40, 1e-12, 1e-6, 1.0, 1e12, 1e200}) {
      CAPTURE(search, height);
      CHECK_CLOSE(minimum_found(float64, height, 1, search), {1, 1}, 1e-6);
    }
    for (const double scale : {1e-24, 1e-12, 1e-7, 1e12, 1e24}) {
      CAPTURE(search, scale);
      CHECK_CLOSE(minimum_found(float32, scale, 1, search), {1, 1}, 1e-3);
      CHECK_CLOSE(minimum_found(float64, 1, scale, search), {1, 1}, 1e-6);
    }
  }
}

TEST_CASE("L-BFGS refuses a closure with no backward, and a NaN") {
  const Tensor x = leaf({3});
  const auto closure = [&](auto loss_of) {
    return [&x, loss_of] {
      x.zero_grad();
      const Tensor loss = loss_of().sum();
      loss.backward();
      return loss;
    };
  };
  for (const LineSearch search : {LineSearch::strong_wolfe, LineSearch::none}) {
    LBFGS optimizer({x}, {.line_search_fn = search});
    x.zero_grad();
    CHECK_FAILS(optimizer.step([&] { return (x * x).sum(); }), "backward");
    CHECK_FAILS(optimizer.step(closure([&] { return log(-x); })), "NaN");
    CHECK_FAILS(optimizer.step(closure([&] { return sqrt(x - 3); })), "infinite");
    x.set_grad(make({1}));
    CHECK_FAILS(optimizer.step([&] { return (x * x).sum(); }), "backward");
    CHECK_CLOSE(x, Values{3});
  }
  CHECK_FAILS(LBFGS({x}, {.lr = 50}).step(closure([&] { return x - sqrt(x); })), "taken back");
  CHECK_CLOSE(x, Values{3});
}

TEST_CASE("the norm of gradients neither overflows nor underflows") {
  const auto norm_of = [](const Tensor& gradient, double p) {
    const Tensor parameter = zeros_like(gradient).requires_grad_();
    parameter.set_grad(gradient);
    return clip_grad_norm_({parameter}, inf, {.norm_type = p});
  };
  for (const double size : {1e-200, 1e200}) {
    CHECK_CLOSE(norm_of(make({3, -4}) * size, 2) / size, Values{5}, 1e-15);
    CHECK_CLOSE(norm_of(make({Complex(3, 4)}, complex128) * size, 2) / size, Values{5}, 1e-15);
  }
  for (const double size : {1e-30, 1e30})
    CHECK_CLOSE(norm_of(make({size, 0.0}, float32), 20) / size, Values{1}, 1e-6);
  CHECK_CLOSE(norm_of(make({0, 0}), 2), Values{0});
  CHECK_CLOSE(norm_of(make({inf, 1}), 2), Values{inf});
}

TEST_CASE("uniform_ spans a range that is wider than the dtype's greatest number") {
  for (const auto& [dtype, end] : {std::pair(float16, 6e4), {float32, 3e38}, {float64, 1.7e308}}) {
    const Tensor x = nn::init::uniform_(empty({100}, on(dtype)), -end, end).to(float64) / end;
    CHECK_CLOSE(stack({x.amin(), x.amax()}), {-1, 1}, 0.2);
  }
}
