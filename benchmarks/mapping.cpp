// What vmap costs, against the plain calls that it stands for: bench_mapping
#include <spool/spool.hpp>

#include <chrono>
#include <cstdio>

namespace {

using spool::Tensor;
using Tensors = std::vector<Tensor>;
using Work = std::function<Tensors()>;
namespace nn = spool::nn;

double milliseconds_of(const Work& work) {
  const auto start = std::chrono::steady_clock::now();
  for (const Tensor& result : work()) result.data_ptr();
  return std::chrono::duration<double, std::milli>(std::chrono::steady_clock::now() - start)
      .count();
}

/// The two take turns, and each keeps its best time.
void compare(const char* name, const Work& mapped, const Work& plain) {
  double best = 1e9, usual = 1e9;
  for (int round = 0; round < 200; ++round) {
    best = std::min(best, milliseconds_of(mapped));
    usual = std::min(usual, milliseconds_of(plain));
  }
  std::printf("| %s | %.3f ms | %.3f ms | %.1f× |\n", name, best, usual, best / usual);
}

void tall_jacobian() {
  const Tensor t = spool::linspace(0, 10, 30'000, spool::float64);
  const Tensor p = spool::rand({7}, spool::float64) + 0.5, units = spool::eye(7, spool::float64);
  const auto model = [&](const Tensor& q) {
    return q[0] * exp(-q[1] * t) + q[2] * exp(-square((t - q[3]) / q[4])) + q[5] * t + q[6];
  };
  const auto by_products = [&] {
    Tensors columns;
    for (int k = 0; k < 7; ++k) columns.push_back(spool::jvp(model, p, units[k]).second);
    return columns;
  };
  compare(
      "A 30,000 × 7 Jacobian, against seven `jvp`",
      [&] { return Tensors{spool::jacobian(model, p)}; }, by_products);
}

void per_sample_gradients(const char* name, const nn::Sequential& model,
                          const spool::Shape& shape) {
  const Tensor xs = spool::randn(shape), ys = spool::randint(0, 10, {shape[0]});
  const auto gradients = [&](const Tensor& x, const Tensor& y) {
    return spool::grad({cross_entropy(model(x), y)}, model.parameters());
  };
  const auto of_one = [&](const Tensor& x, const Tensor& y) {
    return gradients(x.unsqueeze(0), y.unsqueeze(0));
  };
  compare(
      name, [&] { return spool::vmap(of_one)(xs, ys); }, [&] { return gradients(xs, ys); });
}

nn::Sequential mlp(std::int64_t inputs, std::int64_t hidden) {
  return nn::Sequential(nn::Linear(inputs, hidden), nn::ReLU(), nn::Linear(hidden, 10));
}

}  // namespace

int main() try {
  std::puts("| Workload | Mapped | Plain | Cost |\n| --- | ---: | ---: | ---: |");
  tall_jacobian();
  per_sample_gradients("Per-sample gradients, against the batch's: 256 through a 20-32-10 MLP",
                       mlp(20, 32), {256, 20});
  per_sample_gradients("The same, 128 through a 784-128-10 MLP", mlp(784, 128), {128, 784});
  per_sample_gradients(
      "The same, 64 images of 28 × 28 through a CNN",
      nn::Sequential(nn::Conv2d(1, 16, 3), nn::ReLU(), nn::MaxPool2d(2), nn::Conv2d(16, 32, 3),
                     nn::ReLU(), nn::MaxPool2d(2), nn::Flatten(), nn::Linear(800, 10)),
      {64, 1, 28, 28});
} catch (const std::exception& error) {
  std::fprintf(stderr, "error: %s\n", error.what());
  return 1;
}
