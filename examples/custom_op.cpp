// Defines an elementwise op, uses it alone and inside fuse, and gets all gradients in one pass.
#include "command_line.hpp"

namespace {

using spool::Expr;
using spool::Tensor;

/// This struct is all that the op needs to run on the CPU and on a GPU.
struct Softsign {
  static constexpr spool::OpInfo info{.name = "softsign", .equation = "out = x / (1 + |x|)"};

  static Expr forward(Expr x) { return x / (1 + abs(x)); }

  /// It reads only `out`, so the tape saves only that.
  static spool::Grads<1> backward(Expr g, Expr /*x*/, Expr out) {
    return {g * pow(1 - abs(out), 2)};
  }
};

auto softsign(const auto& x) { return spool::elementwise<Softsign>(x); }

void show(spool::Device device) {
  const Tensor x = spool::tensor({-3.0, 0.0, 1.0}, {.device = device, .requires_grad = true});
  const Tensor y = softsign(x);
  y.sum().backward();
  std::cout << "softsign(x)   " << y << "\nits gradient  " << x.grad() << '\n';

  // One kernel forward, one backward, and one node on the tape.
  const auto loss = spool::fuse([](auto input, auto target, double gain) {
    return mean(pow(softsign(gain * input) - target, 2));
  });
  const Tensor target = spool::full({3}, 0.25, {.device = device});
  std::cout << "fused loss    " << loss(x, target, 2.0) << '\n';

  const auto [value, grads] = spool::value_and_grad(loss)(x, target, 2.0);
  std::cout << "in one pass   " << value << "\nand gradient  " << grads[0] << '\n';
}

}  // namespace

int main(int argc, char** argv) {
  CLI::App app("Defines an elementwise op, and uses it alone and inside fuse.");
  return example::run(app, argc, argv, show);
}
