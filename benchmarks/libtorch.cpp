// libtorch's side of the benchmarks: bench_libtorch DEVICE
#include "layers.hpp"
#include "ops.hpp"
#include "porting.hpp"
#include "programs.hpp"
#include "science.hpp"
#include "serve.hpp"
#include "untuned_programs.hpp"

#include <ATen/autocast_mode.h>
#include <torch/torch.h>

#include <memory>

namespace {

namespace nn = torch::nn;

torch::Device device = torch::kCPU;

/// The model of examples/gpt_model.hpp at its default size.
struct Gpt : nn::Module {
  static constexpr std::int64_t width = 128, heads = 4;

  struct Block : nn::Module {
    torch::Tensor forward(torch::Tensor x) {
      const auto parts = c_attn(ln_1(x)).reshape({x.size(0), x.size(1), 3, heads, -1}).unbind(2);
      const auto part = [&](int i) { return parts[i].transpose(1, 2); };
      const auto mixed = scaled_dot_product_attention(part(0), part(1), part(2), {}, 0, true);
      x = x + attn_proj(mixed.transpose(1, 2).flatten(2));
      return x + mlp_proj(gelu(c_fc(ln_2(x)), "tanh"));
    }
    nn::LayerNorm ln_1 = register_module("ln_1", nn::LayerNorm(std::vector{width}));
    nn::LayerNorm ln_2 = register_module("ln_2", nn::LayerNorm(std::vector{width}));
    nn::Linear c_attn = register_module("c_attn", nn::Linear(width, 3 * width));
    nn::Linear attn_proj = register_module("attn_proj", nn::Linear(width, width));
    nn::Linear c_fc = register_module("c_fc", nn::Linear(width, 4 * width));
    nn::Linear mlp_proj = register_module("mlp_proj", nn::Linear(4 * width, width));
  };

  Gpt() {
    for (const auto& parameter : parameters()) {
      if (parameter.dim() == 2) nn::init::normal_(parameter, 0, 0.02);
    }
  }
  torch::Tensor forward(const torch::Tensor& tokens) {
    return linear(ln_f(h->forward(wte(tokens) + wpe->weight.slice(0, 0, tokens.size(1)))),
                  wte->weight);
  }

  nn::Embedding wte = register_module("wte", nn::Embedding(256, width));
  nn::Embedding wpe = register_module("wpe", nn::Embedding(128, width));
  nn::Sequential h =
      register_module("h", nn::Sequential(std::make_shared<Block>(), std::make_shared<Block>(),
                                          std::make_shared<Block>(), std::make_shared<Block>()));
  nn::LayerNorm ln_f = register_module("ln_f", nn::LayerNorm(std::vector{width}));
};

struct Libtorch {
  using Tensor = torch::Tensor;
  using DType = torch::ScalarType;
  static constexpr DType int64 = torch::kInt64;
  static constexpr DType bfloat16 = torch::kBFloat16;
  static constexpr DType float32 = torch::kFloat32;
  static constexpr DType float64 = torch::kFloat64;
  static constexpr DType complex64 = torch::kComplexFloat;
  using NoGrad = torch::NoGradGuard;

  /// What Python's `torch.autocast` does.
  struct Autocast {
    Autocast() {
      at::autocast::set_autocast_dtype(device.type(), bfloat16);
      at::autocast::set_autocast_enabled(device.type(), true);
    }
    ~Autocast() {
      at::autocast::set_autocast_enabled(device.type(), false);
      at::autocast::clear_cache();
    }
  };

  static Tensor randn(const bench::Sizes& shape) { return torch::randn(shape, device); }
  static Tensor randint(std::int64_t count, const bench::Sizes& shape) {
    return torch::randint(0, count, shape, int64).to(device);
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
  static Tensor conj(const Tensor& x) { return torch::conj_physical(x); }
  static Tensor cholesky(const Tensor& a) { return torch::linalg_cholesky(a); }
  static Tensor cholesky_solve(const Tensor& b, const Tensor& factor) {
    return torch::cholesky_solve(b, factor);
  }
  static Tensor solve(const Tensor& a, const Tensor& b) { return torch::linalg_solve(a, b); }
  static Tensor inv(const Tensor& a) { return torch::linalg_inv(a); }
  static auto qr(const Tensor& a) { return torch::linalg_qr(a); }
  static auto eigh(const Tensor& a) { return torch::linalg_eigh(a); }
  static Tensor singular_vectors(const Tensor& a) { return std::get<0>(torch::linalg_svd(a)); }
  static Tensor log_ndtr(const Tensor& x) { return torch::special_log_ndtr(x); }
  static void drop_grad(const Tensor& x) { x.mutable_grad().reset(); }
  static Tensor derivative(const Tensor& y, const Tensor& x) {
    return torch::autograd::grad({y.sum()}, {x}, {}, {}, /*create_graph=*/true)[0];
  }

  static Tensor cross_entropy(const Tensor& logits, const Tensor& labels) {
    return nn::functional::cross_entropy(logits, labels);
  }
  static Tensor embedding(const Tensor& ids, const Tensor& table) {
    return torch::embedding(table, ids);
  }
  static Tensor conv2d(const Tensor& x, const Tensor& weight, std::int64_t groups) {
    return nn::functional::conv2d(x, weight,
                                  nn::functional::Conv2dFuncOptions().padding(1).groups(groups));
  }
  static Tensor batch_norm(const Tensor& x, const Tensor& mean, const Tensor& variance,
                           const Tensor& scale, const Tensor& shift) {
    return nn::functional::batch_norm(
        x, mean, variance,
        nn::functional::BatchNormFuncOptions().weight(scale).bias(shift).training(true));
  }
  static Tensor attention(const Tensor& query, const Tensor& key, const Tensor& value,
                          const Tensor& mask, double dropout) {
    return scaled_dot_product_attention(query, key, value, mask, dropout);
  }
  static Tensor attention_with_shared_heads(const Tensor& query, const Tensor& key,
                                            const Tensor& value) {
    return scaled_dot_product_attention(query, key, value, {}, 0, false, {}, /*enable_gqa=*/true);
  }

  static Tensor einsum(const char* equation, const std::vector<Tensor>& operands) {
    return torch::einsum(equation, operands);
  }
  static Tensor normalize(const Tensor& x) { return nn::functional::normalize(x); }
  static Tensor weighted_cross_entropy(const Tensor& logits, const Tensor& labels,
                                       const Tensor& weight) {
    return cross_entropy_loss(logits, labels, weight);
  }
  static Tensor doubling_convolution(const Tensor& x, const Tensor& weight, const Tensor& bias) {
    return conv_transpose2d(x, weight, bias, 2, 1);
  }
  static Tensor adaptive_max_pool2d(const Tensor& x, std::int64_t size) {
    return std::get<0>(torch::adaptive_max_pool2d(x, {size, size}));
  }
  static Tensor doubled(const Tensor& x, const std::string& mode) {
    const bench::Sizes size{2 * x.size(2), 2 * x.size(3)};
    return mode == "nearest"    ? upsample_nearest2d(x, size)
           : mode == "bilinear" ? upsample_bilinear2d(x, size, false)
                                : upsample_bicubic2d(x, size, false);
  }
  static Tensor instance_norm(const Tensor& x) { return nn::functional::instance_norm(x); }
  static Tensor dropout2d(const Tensor& x) { return feature_dropout(x, 0.5, true); }
  template <class Layer>
  static bench::Run recurrent_pass(const bench::Sizes& shape) {
    Layer layer(shape[2], shape[2]);
    layer->to(device);
    return bench::layer_pass<Libtorch>(
        shape, layer->parameters(), [=](const Tensor& x) mutable { return std::get<0>(layer(x)); });
  }
  static constexpr auto lstm_pass = recurrent_pass<nn::LSTM>, gru_pass = recurrent_pass<nn::GRU>;
  static bench::Run encoder_pass(const bench::Sizes& shape) {
    nn::TransformerEncoderLayer layer(
        nn::TransformerEncoderLayerOptions(shape[2], 4).dim_feedforward(4 * shape[2]));
    layer->to(device);
    return bench::layer_pass<Libtorch>(shape, layer->parameters(),
                                       [=](const Tensor& x) mutable { return layer(x); });
  }

  template <class Model>
  static bench::Run training(Model model, const Tensor& x, std::int64_t rows,
                             std::int64_t classes) {
    model->to(device);
    const auto optimizer = std::make_shared<torch::optim::Adam>(model->parameters());
    return [=, labels = randint(classes, {rows}), parameters = model->parameters()]() mutable {
      optimizer->zero_grad();
      const Tensor loss = cross_entropy(model->forward(x).flatten(0, -2), labels);
      loss.backward();
      optimizer->step();
      bench::force(loss);
      for (const Tensor& parameter : parameters) bench::force_gradient(parameter);
    };
  }

  static bench::Run mlp_step() {
    const nn::Sequential net(nn::Linear(784, 256), nn::ReLU(), nn::Linear(256, 128), nn::ReLU(),
                             nn::Linear(128, 10));
    return training(net, randn({128, 784}), 128, 10);
  }
  static bench::Run cnn_step() {
    const auto conv = [](int in, int out) {
      return nn::Conv2d(nn::Conv2dOptions(in, out, 3).padding(1));
    };
    const nn::Sequential net(conv(1, 16), nn::BatchNorm2d(16), nn::ReLU(true), nn::MaxPool2d(2),
                             conv(16, 32), nn::BatchNorm2d(32), nn::ReLU(true), nn::MaxPool2d(2),
                             nn::Flatten(), nn::Linear(32 * 7 * 7, 128), nn::ReLU(true),
                             nn::Linear(128, 10));
    return training(net, randn({128, 1, 28, 28}), 128, 10);
  }
  static bench::Run gpt_step() {
    return training(std::make_shared<Gpt>(), randint(256, {16, 128}), 16 * 128, 256);
  }
};

}  // namespace

int main(int argc, char** argv) {
  device = torch::Device(argc > 1 ? argv[1] : "cpu");
  bench::Workloads<Libtorch> workloads(device.is_cuda());
  bench::add_programs(workloads);
  bench::add_untuned_programs(workloads);
  bench::add_layers(workloads);
  bench::add_ops(workloads);
  bench::add_porting(workloads);
  bench::add_science(workloads);
  bench::add_pairwise_losses(workloads, "", bench::eager_sum);
  const auto synchronize = [] {
    if (device.is_cuda()) torch::cuda::synchronize();
  };
  bench::serve(workloads.list, synchronize, [] {});
}
