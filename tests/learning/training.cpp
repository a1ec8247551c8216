// Modules and optimizers.
#include "catch.hpp"
#include "support/testing.hpp"

#include <cmath>

using namespace testing;

namespace {

/// Five steps on the loss w^2, from w = 1.
template <class Optimizer, class Options>
double after_five_steps(const Options& options) {
  const Tensor w = ones({700}, on(float64, true));
  Optimizer optimizer({w}, options);
  for (int i = 0; i < 5; ++i) {
    optimizer.zero_grad();
    (w * w).sum().backward();
    optimizer.step();
  }
  return w[-1].item<double>();
}

struct Residual : nn::Module {
  nn::Linear layer = register_module("layer", nn::Linear(3, 3, {.bias = false}));
  nn::Linear tied = register_module("tied", layer);
  Tensor gain = register_parameter("gain", ones({}));

  Tensor operator()(const Tensor& x) const { return x + gain * tied(layer(x)); }
};

}  // namespace

TEST_CASE("SGD follows its formulas") {
  for (const optim::SGDOptions& options : std::vector<optim::SGDOptions>{
           {.lr = 0.1},
           {.lr = 0.1, .momentum = 0.9, .dampening = 0.2, .weight_decay = 0.3},
           {.lr = 0.1, .momentum = 0.5, .nesterov = true}}) {
    double w = 1;
    double velocity = 0;
    for (int i = 0; i < 5; ++i) {
      const double g = 2 * w + options.weight_decay * w;
      velocity = i == 0 ? g : options.momentum * velocity + (1 - options.dampening) * g;
      w -= options.lr * (options.nesterov ? g + options.momentum * velocity : velocity);
    }
    CHECK(std::abs(after_five_steps<optim::SGD>(options) - w) < 1e-14);
  }
}

TEST_CASE("Adam follows its formulas") {
  for (const optim::AdamOptions& options : std::vector<optim::AdamOptions>{
           {}, {.lr = 0.1, .betas = {0.5, 0.8}, .eps = 0.1, .weight_decay = 0.3}}) {
    const auto [first, second] = options.betas;
    double w = 1;
    double mean = 0;
    double square = 0;
    for (int i = 1; i <= 5; ++i) {
      const double g = 2 * w + options.weight_decay * w;
      mean = first * mean + (1 - first) * g;
      square = second * square + (1 - second) * g * g;
      w -= options.lr * mean / (1 - std::pow(first, i)) /
           (std::sqrt(square / (1 - std::pow(second, i))) + options.eps);
    }
    CHECK(std::abs(after_five_steps<optim::Adam>(options) - w) < 1e-14);
  }
}

TEST_CASE("optimizers skip parameters with no gradient, and refuse bad ones") {
  const Tensor used = leaf({1}, float16);
  const Tensor unused = leaf({1});
  optim::Adam optimizer({used, unused}, {.lr = 0.25, .weight_decay = 1e-9});
  (used * 1e-4).sum().backward();
  optimizer.step();
  CHECK_CLOSE(used, {0.75});
  CHECK_CLOSE(unused, Values{1});
  CHECK_FAILS(optim::SGD({}), "no parameters");
  CHECK_FAILS(optim::SGD({used * 2}), "leaf");
  CHECK_FAILS(optim::SGD({used, used}), "twice");
  CHECK_FAILS(optim::SGD({used}, {.nesterov = true}), "momentum");
  CHECK_FAILS(optim::Adam({used}, {.betas = {0.9, 1}}), "betas");
  CHECK_FAILS(optimizer.set_lr(-1), "lr");
}

TEST_CASE("modules name their parameters as PyTorch does") {
  const nn::Sequential net(nn::Linear(2, 3), nn::ReLU(), Residual());
  std::vector<std::string> names;
  for (const auto& entry : net.named_parameters()) names.push_back(entry.first);
  CHECK(names == std::vector<std::string>{"0.weight", "0.bias", "2.gain", "2.layer.weight"});
  CHECK(net.parameters()[0].shape() == Shape{3, 2});
  CHECK(abs(nn::Linear(100, 50).weight).amax().item<double>() <= 0.1);
}

TEST_CASE("a network learns XOR, moved after its optimizer was made") {
  manual_seed(0);
  const nn::Sequential net(nn::Linear(2, 16), nn::ReLU(), nn::Linear(16, 2));
  optim::Adam optimizer(net.parameters(), {.lr = 0.05});
  net.to(device);
  net.to(float64);
  const Tensor x = make({{0, 0}, {0, 1}, {1, 0}, {1, 1}});
  const Tensor labels = make({0, 1, 1, 0}, int64);
  for (int i = 0; i < 100; ++i) {
    net.zero_grad();
    cross_entropy(net(x), labels).backward();
    optimizer.step();
  }
  CHECK_CLOSE(net(x).argmax(1), labels);
  CHECK(cross_entropy(net(x), labels).item<double>() < 0.01);
}
