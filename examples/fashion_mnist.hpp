#pragma once

#include <spool/spool.hpp>

#include <CLI/CLI.hpp>

#include <filesystem>
#include <string>

namespace example {

/// Where Debian's dataset-fashion-mnist puts its files.
inline constexpr const char* default_data_folder = "/usr/share/datasets/fashion-mnist";

/// Which images to read.
struct Source {
  std::string folder = default_data_folder;
  std::int64_t limit = 1000000000;
};

/// The flags of the examples that train on it.
struct Settings {
  Source data = {};
  int epochs = 10;
  std::int64_t batch = 128;
  double lr = 1e-3;
  std::uint64_t seed = 0;

  void add_options(CLI::App& app) {
    app.option_defaults()->always_capture_default();
    app.add_option("--data", data.folder, "The folder of the four IDX files, gzipped or not");
    app.add_option("--images", data.limit, "Use only this many, to train and to test")
        ->check(CLI::Range(1, 1000000000))
        ->default_str("all");
    app.add_option("--epochs", epochs, "Passes over the training set")
        ->check(CLI::Range(1, 100000));
    app.add_option("--batch", batch, "Images per step")->check(CLI::Range(1, 1000000));
    app.add_option("--lr", lr, "Adam's first learning rate, which decays along a cosine");
    app.add_option("--seed", seed, "For the weights and the order of the images");
  }
};

/// One half of Fashion-MNIST. Pixels stay bytes until a batch needs them.
struct Dataset {
  /// `part` is "train" or "t10k".
  Dataset(const Source& source, const std::string& part, spool::Device device)
      : images(load(source, part + "-images-idx3-ubyte")),
        labels(load(source, part + "-labels-idx1-ubyte")) {
    if (images.dim() != 3 || labels.dim() != 1 || images.size(0) != size() || size() == 0) {
      throw spool::Error("the " + part + " files in " + source.folder +
                         " do not hold one label for each image");
    }
    images = images.slice(0, 0, source.limit).to(device);
    labels = labels.slice(0, 0, source.limit).to(spool::int64).to(device);
  }

  std::int64_t size() const { return labels.size(0); }

  /// The images at `indices`, scaled to mean 0 and variance 1.
  spool::Tensor pixels(const spool::Tensor& indices) const {
    static const auto standardise =
        spool::fuse([](auto byte) { return (byte / 255.0 - 0.286) / 0.353; });
    return standardise(images.index_select(0, indices));
  }

  spool::Tensor images;
  spool::Tensor labels;

 private:
  static spool::Tensor load(const Source& source, const std::string& name) {
    const std::string path = std::filesystem::path(source.folder) / name;
    return spool::load_tensor(std::filesystem::exists(path) ? path : path + ".gz");
  }
};

/// The share of `data` for which `classify` gives its highest score to the right label.
template <class Classify>
double accuracy(const Dataset& data, const Classify& classify) {
  const spool::NoGrad guard;
  const spool::Tensor all = spool::arange(data.size(), {.device = data.labels.device()});
  std::int64_t correct = 0;
  for (std::int64_t start = 0, batch = 500; start < data.size(); start += batch) {
    const spool::Tensor indices = all.slice(0, start, start + batch);
    const spool::Tensor scores = classify(data.pixels(indices));
    correct +=
        (scores.argmax(1) == data.labels.index_select(0, indices)).sum().item<std::int64_t>();
  }
  return static_cast<double>(correct) / static_cast<double>(data.size());
}

}  // namespace example
