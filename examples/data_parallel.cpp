// Trains the Fashion-MNIST network on several ranks: scripts/example --ranks 2 data_parallel
#include "command_line.hpp"
#include "epochs.hpp"
#include "fashion_mnist.hpp"
#include "fashion_models.hpp"
#include "output_paths.hpp"

#include <spool/distributed.hpp>

#include <chrono>

namespace {

namespace dist = spool::distributed;
namespace nn = spool::nn;
using spool::Tensor;

struct Settings : example::Settings {
  std::string checkpoint;
  bool resume = false;
};

void train(const Settings& settings, spool::Device device) {
  const bool prints = dist::rank() == 0;
  spool::manual_seed(settings.seed);
  const example::Dataset training(settings.data, "train", device);
  const example::Dataset test(settings.data, "t10k", device);

  const nn::Sequential net = example::make_mlp();
  net.to(device);
  const dist::DistributedDataParallel parallel(net);

  // Every rank shuffles alike, and takes its own part of each batch.
  const spool::data::Batches batches(
      {spool::arange(training.size(), {.device = device}), training.labels},
      {.batch_size = settings.batch,
       .seed = settings.seed,
       .rank = dist::rank(),
       .world_size = dist::world_size()});
  spool::optim::Adam optimizer(net.parameters(), {.lr = settings.lr});
  example::Epochs epochs(optimizer, settings.epochs, batches.size());
  if (settings.resume)
    epochs.resume(optimizer,
                  parallel.load_checkpoint(settings.checkpoint, optimizer, epochs.schedule));
  if (prints) example::check_writable(settings.checkpoint);  // Rank 0 writes it.

  if (prints)
    std::cout << "training on " << device << "; ranks: " << dist::world_size()
              << ", threads in each: " << spool::get_num_threads() << std::endl;
  const auto start = std::chrono::steady_clock::now();
  for (auto epoch = epochs.done(); epoch < settings.epochs; ++epoch) {
    const Tensor total = spool::zeros({}, {.device = device});
    for (const auto& batch : batches.epoch(epoch)) {
      const auto& [indices, labels] = batch;
      const std::int64_t rows = labels.size(0);
      optimizer.zero_grad();
      const Tensor loss = spool::cross_entropy(net(training.pixels(indices)), labels);
      parallel.backward(loss, rows, batch.global_size);
      optimizer.step();
      epochs.schedule.step();
      if (rows > 0) total += loss.detach() * rows;
    }
    if (!settings.checkpoint.empty())
      parallel.save_checkpoint(settings.checkpoint, optimizer, epochs.schedule, epochs.extra());
    dist::all_reduce(total);
    if (!prints) continue;
    const auto loss = (total / training.size()).item<double>();
    const std::chrono::duration<double> elapsed = std::chrono::steady_clock::now() - start;
    std::printf("epoch %2d  loss %.4f  %.1f s\n", static_cast<int>(epoch + 1), loss,
                elapsed.count());
    std::fflush(stdout);
  }
  if (prints) std::printf("test accuracy %.4f\n", example::accuracy(test, net));
}

}  // namespace

int main(int argc, char** argv) {
  Settings settings;
  CLI::App app(
      "Trains a 784-256-128-10 network on Fashion-MNIST, on the ranks that mpirun starts. They "
      "share each batch.");
  settings.add_options(app);
  app.add_option("--checkpoint", settings.checkpoint, "A file to save the run to after each epoch");
  app.add_flag("--resume", settings.resume, "Go on from that file, with any number of ranks")
      ->needs("--checkpoint");
  return example::run(app, argc, argv, [&](spool::Device device) {
    // Each rank takes a GPU of its own, unless --device has a number.
    const bool numbered = app["--device"]->as<std::string>().find(':') != std::string::npos;
    train(settings,
          device.is_cuda() && !numbered && spool::cuda_available() ? dist::local_device() : device);
  });
}
