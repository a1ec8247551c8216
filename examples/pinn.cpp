// A physics-informed network: it learns to solve a differential equation from the equation alone.
#include "command_line.hpp"

#include <cmath>

namespace {

using spool::Tensor;
namespace nn = spool::nn;

// A damped spring, released from rest: u'' + 2 d u' + w^2 u = 0, with u(0) = 1 and u'(0) = 0.
constexpr double d = 1;
constexpr double w = 8;

double exact(double t) {
  const double frequency = std::sqrt(w * w - d * d);
  return std::exp(-d * t) * (std::cos(frequency * t) + d / frequency * std::sin(frequency * t));
}

/// Each row of u depends on its own t alone, so the gradient of the sum holds every derivative.
/// `create_graph` keeps it on the tape, to be differentiated again and trained through.
Tensor derivative(const Tensor& u, const Tensor& t) {
  return spool::grad({u.sum()}, {t}, {.create_graph = true})[0];
}

void solve(spool::Device device) {
  spool::manual_seed(0);
  const auto activation = [](const Tensor& x) { return tanh(x); };
  const nn::Sequential net(nn::Linear(1, 32), activation, nn::Linear(32, 32), activation,
                           nn::Linear(32, 1));
  net.to(device);
  // This form meets both initial conditions, whatever the network gives.
  const auto solution = [&](const Tensor& t) { return 1 + t * t * 10 * net(4 * t - 2); };

  const Tensor t = spool::linspace(0, 1, 64, {.device = device}).unsqueeze(1).requires_grad_();
  constexpr int steps = 3000;
  spool::optim::Adam optimizer(net.parameters());
  for (int step = 0; step <= steps; ++step) {
    optimizer.zero_grad();
    const Tensor u = solution(t);
    const Tensor velocity = derivative(u, t);
    const Tensor residual = derivative(velocity, t) + 2 * d * velocity + w * w * u;
    const Tensor loss = residual.pow(2).mean();
    loss.backward();
    optimizer.set_lr(0.01 * (1 - step / (steps + 1.0)));
    optimizer.step();
    if (step % 500 == 0) std::printf("step %4d  loss %.5f\n", step, loss.item<double>());
  }

  const spool::NoGrad guard;
  const Tensor times = spool::linspace(0, 1, 1001, {.device = device}).unsqueeze(1);
  const std::vector<double> found = solution(times).to_vector<double>();
  double error = 0;
  for (int i = 0; i <= 1000; ++i) {
    const double time = i / 1000.0;
    if (i % 200 == 0) std::printf("u(%.1f) = %7.4f, exactly %7.4f\n", time, found[i], exact(time));
    error = std::max(std::abs(found[i] - exact(time)), error);
  }
  std::printf("largest error %.5f\n", error);
}

}  // namespace

int main(int argc, char** argv) {
  CLI::App app("Trains a network to solve the equation of a damped spring.");
  return example::run(app, argc, argv, solve);
}
