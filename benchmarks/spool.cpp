// Spool's side of the benchmarks: bench_spool DEVICE
#include "../examples/fashion_models.hpp"
#include "../examples/gpt_model.hpp"
#include "ops.hpp"
#include "serve.hpp"

#include <spool/spool.hpp>

namespace {

using spool::Tensor;
namespace nn = spool::nn;

spool::Device device;

struct Spool {
  using Tensor = spool::Tensor;
  using DType = spool::DType;
  using enum spool::DType;

  static Tensor randn(const std::vector<std::int64_t>& shape) {
    return spool::randn(shape, {.device = device});
  }
  static Tensor arange(std::int64_t count) { return spool::arange(count, {.device = device}); }
  static constexpr auto segment_sum = spool::segment_sum;
  static constexpr auto segment_mean = spool::segment_mean;
  static constexpr auto segment_max = spool::segment_max;
  static Tensor conj(const Tensor& x) { return spool::conj(x); }
  static void drop_grad(const Tensor& x) { x.zero_grad(); }

  /// An Adam step of a model that gives a row of scores for each label.
  template <class Wrap, class Model>
  static bench::Run training(Wrap wrap, const Model& model, const Tensor& x, std::int64_t rows,
                             std::int64_t classes) {
    model.to(device);
    const auto step = [model, optimizer = spool::optim::Adam(model.parameters())](
                          const Tensor& inputs, const Tensor& labels) mutable {
      optimizer.zero_grad();
      cross_entropy(model(inputs).flatten(0, -2), labels).backward();
      optimizer.step();
    };
    return [run = wrap(step), x,
            labels = spool::randint(0, classes, {rows}, {.device = device})]() mutable {
      run(x, labels);
    };
  }

  template <class Wrap = std::identity>
  static bench::Run mlp_step() {
    const nn::Sequential net(nn::Linear(784, 256), nn::ReLU(), nn::Linear(256, 128), nn::ReLU(),
                             nn::Linear(128, 10));
    return training(Wrap(), net, randn({128, 784}), 128, 10);
  }
  template <class Wrap = std::identity>
  static bench::Run cnn_step() {
    return training(Wrap(), example::make_cnn(), randn({128, 1, 28, 28}), 128, 10);
  }
  template <class Wrap = std::identity>
  static bench::Run gpt_step() {
    return training(Wrap(), example::Gpt({}), spool::randint(0, 256, {16, 128}, {.device = device}),
                    16 * 128, 256);
  }
};

struct Captured {
  auto operator()(auto step) const { return spool::capture(step); }
};

}  // namespace

int main(int argc, char** argv) try {
  device = spool::Device::parse(argc > 1 ? argv[1] : "cpu");
  bench::Workloads<Spool> workloads(device.is_cuda());
  bench::add_ops(workloads);
  const auto fused_sum = [](auto function) {
    return spool::fuse([=](auto... x) { return sum(function(x...)); });
  };
  for (const std::int64_t n : workloads.sizes) {
    workloads.add_chains("chain/", " | fused", fused_sum, n);
    const auto x = bench::Workloads<Spool>::normal({n});
    workloads.add("chain/gate " + bench::label(n) + " | value_and_grad",
                  value_and_grad(fused_sum(bench::gate)), x, x, x);
    if (n == workloads.sizes[0]) continue;
    workloads.add_chains("beside/", " float64 | fused", fused_sum, n, spool::float64);
    workloads.add_chains("beside/", " bfloat16 | fused", fused_sum, n, spool::bfloat16);
  }
  if (device.is_cuda()) {
    workloads.list.push_back({"model/mlp_step | captured", Spool::mlp_step<Captured>});
    workloads.list.push_back({"model/cnn_step | captured", Spool::cnn_step<Captured>});
    workloads.list.push_back({"model/gpt_step | captured", Spool::gpt_step<Captured>});
  }
  const auto block = bench::Workloads<Spool>::normal({64 << 20});
  workloads.add(
      "bandwidth/copy 256 MiB", [](const Tensor& to, const Tensor& from) { to.copy_(from); }, block,
      block);
  bench::serve(workloads.list, [] { synchronize(device); });
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
