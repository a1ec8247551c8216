// Trains a 784-256-128-10 network on Fashion-MNIST.
#include "command_line.hpp"
#include "fashion_mnist.hpp"
#include "fashion_models.hpp"
#include "progress.hpp"

#include <chrono>
#include <cmath>
#include <numbers>

namespace {

namespace nn = spool::nn;
using spool::Tensor;

struct Settings : example::Settings {
  bool eager = false;
  bool prints_steps = false;
};

void train(const Settings& settings, spool::Device device) {
  spool::manual_seed(settings.seed);
  const example::Dataset training(settings.data, "train", device);
  const example::Dataset test(settings.data, "t10k", device);

  const nn::Sequential net = example::make_mlp();
  net.to(device);
  spool::optim::Adam optimizer(net.parameters(), {.lr = settings.lr});

  const auto step = [&](const Tensor& indices) {
    optimizer.zero_grad();
    const Tensor loss = spool::cross_entropy(net(training.pixels(indices)),
                                             training.labels.index_select(0, indices));
    loss.backward();
    optimizer.step();
    return loss.detach();
  };
  // On a GPU the whole step replays as one CUDA graph.
  const auto captured = spool::capture(step);

  std::cout << "training on " << device << " with " << training.size() << " images" << std::endl;
  const std::int64_t batches = (training.size() + settings.batch - 1) / settings.batch;
  const auto start = std::chrono::steady_clock::now();
  for (int epoch = 0; epoch < settings.epochs; ++epoch) {
    const Tensor order = spool::randperm(training.size(), {.device = device});
    const Tensor total = spool::zeros({}, {.device = device});
    example::Progress progress("epoch " + std::to_string(epoch + 1), batches);
    for (std::int64_t i = 0; i < batches; ++i) {
      const double done =
          static_cast<double>(epoch * batches + i) / static_cast<double>(settings.epochs * batches);
      optimizer.set_lr(settings.lr * (1 + std::cos(std::numbers::pi * done)) / 2);
      const Tensor indices = order.slice(0, i * settings.batch, (i + 1) * settings.batch);
      const Tensor loss = settings.eager ? step(indices) : captured(indices);
      total += loss;
      if (settings.prints_steps) std::printf("step loss %.6f\n", loss.item<double>());
      progress.show(i + 1);
    }
    progress.erase();
    const auto loss = (total / batches).item<double>();
    const std::chrono::duration<double> elapsed = std::chrono::steady_clock::now() - start;
    std::printf("epoch %2d  loss %.4f  %.1f s  tensors %.1f MB\n", epoch + 1, loss, elapsed.count(),
                static_cast<double>(spool::memory_stats(device).live_bytes) / 1e6);
    std::fflush(stdout);
  }
  std::printf("test accuracy %.4f\n", example::accuracy(test, net));
}

}  // namespace

int main(int argc, char** argv) {
  Settings settings;
  CLI::App app("Trains a 784-256-128-10 network on Fashion-MNIST.");
  settings.add_options(app);
  app.add_flag("--eager", settings.eager, "Launch each kernel by itself, with no CUDA graph");
  app.add_flag("--print-steps", settings.prints_steps, "Print the loss of each step");
  return example::run(app, argc, argv, [&](spool::Device device) { train(settings, device); });
}
