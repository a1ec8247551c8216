// Answers models.py: train mlp|cnn|gpt FOLDER RATE. It loads the folder's model, takes an Adam step
// on each batch of its batches.npz, and prints the losses.
#include "../../examples/fashion_models.hpp"
#include "../../examples/gpt2_files.hpp"

#include <iostream>

namespace {

using spool::Tensor;
namespace nn = spool::nn;

void train(const nn::Module& model, const std::string& folder, double rate,
           const std::function<Tensor(const Tensor&, const Tensor&)>& loss_of) {
  const spool::TensorMap batches = spool::load(folder + "/batches.npz");
  spool::optim::Adam optimizer(model.parameters(), {.lr = rate});
  for (std::int64_t i = 0; i < batches.at("x").size(0); ++i) {
    optimizer.zero_grad();
    const Tensor loss = loss_of(batches.at("x")[i], batches.at("y")[i]);
    loss.backward();
    optimizer.step();
    std::cout << loss.item<double>() << '\n';
  }
}

}  // namespace

int main(int argc, char** argv) {
  if (argc != 4) return 2;
  const std::string kind = argv[1], folder = argv[2];
  const double rate = std::stod(argv[3]);
  std::cout.precision(9);
  if (kind == "gpt") {
    const example::Gpt model = example::load_gpt2(folder);
    train(model, folder, rate, [&](const Tensor& x, const Tensor& y) {
      return cross_entropy(model(x).flatten(0, 1), y.flatten());
    });
    return 0;
  }
  const nn::Sequential net = kind == "cnn" ? example::make_cnn() : example::make_mlp();
  net.load_state_dict(spool::load(folder + "/model.safetensors"));
  train(net, folder, rate,
        [&](const Tensor& x, const Tensor& y) { return cross_entropy(net(x), y); });
}
