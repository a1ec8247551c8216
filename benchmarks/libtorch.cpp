// libtorch's side of the benchmarks: bench_libtorch DEVICE
#include "ops.hpp"
#include "serve.hpp"

#include <torch/torch.h>

#include <memory>

namespace {

namespace nn = torch::nn;

torch::Device device = torch::kCPU;

struct Libtorch {
  using Tensor = torch::Tensor;
  using DType = torch::ScalarType;
  static constexpr DType int64 = torch::kInt64;
  static constexpr DType bfloat16 = torch::kBFloat16;
  static constexpr DType float32 = torch::kFloat32;
  static constexpr DType float64 = torch::kFloat64;

  static Tensor randn(const std::vector<std::int64_t>& shape) {
    return torch::randn(shape, device);
  }
  static Tensor arange(std::int64_t count) { return torch::arange(count, device); }
  static Tensor segment_sum(const Tensor& x, const Tensor& offsets) {
    return segment_reduce(x, "sum", {}, {}, offsets);
  }
  static Tensor segment_mean(const Tensor& x, const Tensor& offsets) {
    return segment_reduce(x, "mean", {}, {}, offsets);
  }
  static Tensor segment_max(const Tensor& x, const Tensor& offsets) {
    return segment_reduce(x, "max", {}, {}, offsets);
  }
  static void drop_grad(const Tensor& x) { x.mutable_grad().reset(); }

  static bench::Run mlp_step() {
    nn::Sequential net(nn::Linear(784, 256), nn::ReLU(), nn::Linear(256, 128), nn::ReLU(),
                       nn::Linear(128, 10));
    net->to(device);
    const auto optimizer = std::make_shared<torch::optim::Adam>(net->parameters());
    return [=, x = randn({128, 784}),
            labels = torch::randint(0, 10, {128}, torch::kInt64).to(device)]() mutable {
      optimizer->zero_grad();
      nn::functional::cross_entropy(net->forward(x), labels).backward();
      optimizer->step();
    };
  }
};

}  // namespace

int main(int argc, char** argv) {
  device = torch::Device(argc > 1 ? argv[1] : "cpu");
  bench::Workloads<Libtorch> workloads(device.is_cuda());
  bench::add_ops(workloads);
  bench::serve(workloads.list, [] {
    if (device.is_cuda()) torch::cuda::synchronize();
  });
}
