// A tour of the tape: gradients, accumulation, NoGrad and second derivatives.
#include "command_line.hpp"

namespace {

using spool::Tensor;

void tour(spool::Device device) {
  const Tensor x = spool::tensor({-1.0, 0.5, 2.0}, {.device = device, .requires_grad = true});
  std::cout << "x\n  " << x << '\n';

  const Tensor loss = (x * x).sum();
  loss.backward();
  std::cout << "Each op ran at once and was recorded. The gradient of sum(x * x) is 2x:\n  "
            << x.grad() << '\n';

  relu(x).sum().backward();
  std::cout << "Gradients add up until zero_grad(). With that of sum(relu(x)):\n  " << x.grad()
            << '\n';

  {
    const spool::NoGrad guard;
    x -= 0.1 * x.grad();
  }
  x.zero_grad();
  std::cout << "Under NoGrad an update is not recorded:\n  " << x << '\n';

  const Tensor slope = spool::grad({x.pow(3).sum()}, {x}, {.create_graph = true})[0];
  std::cout << "With create_graph a gradient has a gradient. For sum(x^3) that is 6x:\n  "
            << spool::grad({slope.sum()}, {x})[0] << '\n';

  try {
    loss.backward();
  } catch (const spool::Error& error) {
    std::cout << "Backward frees the tape, and mistakes throw:\n  " << error.what() << '\n';
  }
}

}  // namespace

int main(int argc, char** argv) {
  CLI::App app("A tour of the tape.");
  return example::run(app, argc, argv, tour);
}
