// Gives timm's pretrained ResNet-18 a new head, and trains it on Fashion-MNIST.
#include "command_line.hpp"
#include "fashion_mnist.hpp"
#include "progress.hpp"
#include "resnet.hpp"

#include <cstdio>

namespace {

using spool::Tensor;

void finetune(const std::string& path, std::int64_t side, const example::Settings& settings,
              spool::Device device) {
  spool::manual_seed(settings.seed);
  const spool::TensorMap weights = spool::load(path);
  example::ResNet18 model(look_up(weights, "conv1.weight").size(0),
                          look_up(weights, "fc.weight").size(0));
  model.load_state_dict(weights);
  model.requires_grad_(false);
  model.fc = spool::nn::Linear(model.fc.weight.size(1), 10);
  model.to(device);

  const example::Dataset training(settings.data, "train", device),
      test(settings.data, "t10k", device);
  const spool::data::Batches batches(
      {spool::arange(training.size(), {.device = device}), training.labels},
      {.batch_size = settings.batch, .seed = settings.seed});
  const auto classify = [&](const Tensor& images) {
    const Tensor large =
        interpolate(images.unsqueeze(1), {.size = side, .mode = spool::Interpolation::bilinear});
    return model(large.expand({-1, 3, -1, -1}));
  };
  const auto train = [&](const std::string& phase, double lr, bool is_whole) {
    model.train(is_whole);  // A frozen body keeps its running statistics too.
    spool::optim::Adam optimizer(model.parameters(), {.lr = lr});
    spool::optim::CosineAnnealingLR schedule(optimizer, settings.epochs * batches.size());
    example::Progress progress(phase, settings.epochs * batches.size());
    for (int epoch = 0; epoch < settings.epochs; ++epoch) {
      for (const auto& batch : batches.epoch(epoch)) {
        optimizer.zero_grad();
        cross_entropy(classify(training.pixels(batch[0])), batch[1]).backward();
        optimizer.step();
        schedule.step();
        progress.show(schedule.last_epoch());
      }
    }
    progress.erase();
    model.eval();
    std::printf("%s: test accuracy %.4f\n", phase.c_str(), example::accuracy(test, classify));
    std::fflush(stdout);
  };
  train("frozen", 10 * settings.lr, false);
  model.requires_grad_(true);
  train("whole", settings.lr, true);
}

}  // namespace

int main(int argc, char** argv) {
  std::string path;
  std::int64_t side = 56;
  example::Settings settings{.epochs = 1, .batch = 64};
  CLI::App app(
      "Trains a new head on ResNet-18, at ten times the rate, and then the whole network.");
  app.add_option("--model", path, "The folder of timm/resnet18.a1_in1k, or its model.safetensors")
      ->required();
  settings.add_options(app);
  app.add_option("--size", side, "The side that images are scaled to")->check(CLI::Range(33, 1024));
  return example::run(app, argc, argv,
                      [&](spool::Device device) { finetune(path, side, settings, device); });
}
