// Fits a piecewise model through maximum, minimum, heaviside and logical masks.
#include "command_line.hpp"

namespace {

using spool::Tensor;

/// A ramp between a floor and a ceiling, a jump at 2, and a notch between -3 and -2.
Tensor model(const Tensor& x, const Tensor& p) {
  const Tensor ramp = minimum(maximum(p[0] * x, p[1]), p[2]);
  return ramp + p[3] * heaviside(x - 2, 0.5) - where(x > -3 && x < -2, p[4], 0);
}

void fit(spool::Device device) {
  spool::manual_seed(0);
  const Tensor truth = spool::tensor({1.5, -1.0, 2.0, 0.75, 0.5}, {.device = device});
  const Tensor x = spool::linspace(-4, 4, 2001, {.device = device});
  const Tensor y = model(x, truth) + 0.05 * spool::randn_like(x);

  const Tensor p =
      spool::tensor({1.0, -0.5, 0.5, 0.0, 0.0}, {.device = device, .requires_grad = true});
  spool::optim::SGD optimizer({p}, {.lr = 0.2, .momentum = 0.9});
  for (int step = 0; step <= 300; ++step) {
    optimizer.zero_grad();
    const Tensor loss = (model(x, p) - y).pow(2).mean();
    loss.backward();
    optimizer.step();
    if (step % 100 == 0) std::printf("step %3d  loss %.5f\n", step, loss.item<double>());
  }
  std::cout << "slope, floor, ceiling, jump, notch\ntrue   " << truth << "\nfitted " << p.detach()
            << '\n';
  std::printf("largest error %.4f\n", abs(p - truth).amax().item<double>());
}

}  // namespace

int main(int argc, char** argv) {
  CLI::App app("Fits a piecewise model through maximum, minimum, heaviside and logical masks.");
  return example::run(app, argc, argv, fit);
}
