// Finds the minimum of Rosenbrock's function by Newton's method, with a Hessian from the tape.
#include "command_line.hpp"

#include <spool/derivatives.hpp>
#include <spool/linalg.hpp>

namespace {

using spool::Tensor;

/// A narrow, curved valley whose lowest point is 0, where every coordinate is 1.
Tensor rosenbrock(const Tensor& x) {
  const Tensor head = x.slice(0, 0, -1);
  const Tensor tail = x.slice(0, 1);
  return (100 * (tail - head * head).pow(2) + (1 - head).pow(2)).sum();
}

void minimise(spool::Device device) {
  Tensor x = spool::tensor({-1.2, 1.0, 0.5}, {.dtype = spool::float64, .device = device});
  for (int step = 0; step < 100; ++step) {
    const auto [value, gradient] = spool::vjp(rosenbrock, x);
    const double slope = abs(gradient).amax().item<double>();
    std::printf("step %2d  value %.3e  gradient %.3e\n", step, value.item<double>(), slope);
    if (slope < 1e-10) break;

    // Far from the minimum a full step can go uphill. Adding to the Hessian's diagonal shortens it,
    // and turns it toward the gradient.
    const Tensor hessian = spool::hessian(rosenbrock, x);
    const Tensor identity = spool::eye(x.numel(), {.dtype = x.dtype(), .device = device});
    Tensor next = x - spool::linalg::solve(hessian, gradient);
    for (double damping = 0.01; !(rosenbrock(next) <= value).item<bool>(); damping *= 4)
      next = x - spool::linalg::solve(hessian + damping * identity, gradient);
    x = next;
  }
  std::cout << "minimum at " << x << '\n';
  std::printf("largest error %.12f\n", abs(x - 1).amax().item<double>());
}

}  // namespace

int main(int argc, char** argv) {
  CLI::App app("Finds the minimum of Rosenbrock's function by Newton's method.");
  return example::run(app, argc, argv, minimise);
}
