// Trains a convolutional network on Fashion-MNIST.
#include "command_line.hpp"
#include "epochs.hpp"
#include "fashion_mnist.hpp"
#include "fashion_models.hpp"
#include "progress.hpp"
#include "run_log.hpp"

#include <chrono>
#include <cstdio>

namespace {

using spool::Tensor;

void train(const example::Settings& settings, example::RunLog& log, spool::Device device) {
  spool::manual_seed(settings.seed);
  const example::Dataset training(settings.data, "train", device);
  const example::Dataset test(settings.data, "t10k", device);
  const spool::data::Batches batches(
      {spool::arange(training.size(), {.device = device}), training.labels},
      {.batch_size = settings.batch, .seed = settings.seed});

  const spool::nn::Sequential net = example::make_cnn();
  net.to(device);
  spool::optim::Adam optimizer(net.parameters(), {.lr = settings.lr});
  example::Epochs epochs(optimizer, settings.epochs, batches.size());
  if (const auto extra = log.start(net, optimizer, epochs.schedule))
    epochs.resume(optimizer, *extra);
  std::cout << net << "\ntraining on " << device << std::endl;

  const auto classify = [&](const Tensor& images) { return net(images.unsqueeze(1)); };
  const auto step = spool::capture([&](const Tensor& indices, const Tensor& labels) {
    optimizer.zero_grad();
    const Tensor loss = cross_entropy(classify(training.pixels(indices)), labels);
    loss.backward();
    optimizer.step();
    return loss;
  });

  const auto start = std::chrono::steady_clock::now();
  for (std::int64_t epoch = epochs.done(); epoch < settings.epochs; ++epoch) {
    example::Progress progress("epoch " + std::to_string(epoch + 1), batches.size());
    for (const auto& batch : batches.epoch(epoch)) {
      log.add(step(batch[0], batch[1]));
      epochs.schedule.step();
      progress.show(batch.index + 1);
    }
    progress.erase();
    const double loss = log.recent_loss();
    log.save(epochs.extra(), net, optimizer, epochs.schedule);
    const std::chrono::duration<double> elapsed = std::chrono::steady_clock::now() - start;
    std::printf("epoch %2d  loss %.4f  %.1f s\n", static_cast<int>(epoch + 1), loss,
                elapsed.count());
    std::fflush(stdout);
  }
  net.eval();  // Batch norm now uses its running statistics.
  std::printf("test accuracy %.4f\n", example::accuracy(test, classify));
  log.draw();
}

}  // namespace

int main(int argc, char** argv) {
  example::Settings settings{.epochs = 5, .lr = 2e-3};
  CLI::App app("Trains a convolutional network on Fashion-MNIST.");
  settings.add_options(app);
  example::RunLog log(app, "cnn");
  return example::run(app, argc, argv, [&](spool::Device device) { train(settings, log, device); });
}
