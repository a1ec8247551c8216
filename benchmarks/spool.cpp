// Spool's side of the benchmarks: bench_spool DEVICE
#include "../examples/fashion_models.hpp"
#include "../examples/gpt_model.hpp"
#include "layers.hpp"
#include "ops.hpp"
#include "porting.hpp"
#include "programs.hpp"
#include "science.hpp"
#include "serve.hpp"
#include "untuned_programs.hpp"

#include <spool/spool.hpp>

namespace {

using spool::Tensor;
namespace nn = spool::nn;

spool::Device device;

struct Spool {
  using Tensor = spool::Tensor;
  using DType = spool::DType;
  using enum spool::DType;
  using NoGrad = spool::NoGrad;
  using Autocast = spool::Autocast;

  static Tensor randn(const bench::Sizes& shape) { return spool::randn(shape, {.device = device}); }
  static Tensor randint(std::int64_t count, const bench::Sizes& shape) {
    return spool::randint(0, count, shape, {.device = device});
  }
  static Tensor arange(std::int64_t count) { return spool::arange(count, {.device = device}); }
  static constexpr auto segment_sum = spool::segment_sum;
  static constexpr auto segment_mean = spool::segment_mean;
  static constexpr auto segment_max = spool::segment_max;
  static Tensor conj(const Tensor& x) { return spool::conj(x); }
  static Tensor cholesky(const Tensor& a) { return spool::linalg::cholesky(a); }
  static Tensor cholesky_solve(const Tensor& b, const Tensor& factor) {
    return spool::linalg::cholesky_solve(b, factor);
  }
  static Tensor solve(const Tensor& a, const Tensor& b) { return spool::linalg::solve(a, b); }
  static Tensor inv(const Tensor& a) { return spool::linalg::inv(a); }
  static auto qr(const Tensor& a) { return spool::linalg::qr(a); }
  static auto eigh(const Tensor& a) { return spool::linalg::eigh(a); }
  static Tensor singular_vectors(const Tensor& a) { return spool::linalg::svd(a).U; }
  static Tensor log_ndtr(const Tensor& x) { return spool::log_ndtr(x); }
  static void drop_grad(const Tensor& x) { x.zero_grad(); }
  static Tensor derivative(const Tensor& y, const Tensor& x) {
    return spool::grad({y.sum()}, {x}, {.create_graph = true})[0];
  }

  static constexpr auto cross_entropy = spool::cross_entropy;
  static Tensor embedding(const Tensor& ids, const Tensor& table) {
    return spool::embedding(ids, table);
  }
  static Tensor conv2d(const Tensor& x, const Tensor& weight, std::int64_t groups) {
    return spool::conv2d(x, weight, {}, {.padding = 1, .groups = groups});
  }
  static Tensor batch_norm(const Tensor& x, const Tensor& mean, const Tensor& variance,
                           const Tensor& scale, const Tensor& shift) {
    return spool::batch_norm(x, mean, variance, scale, shift, {.training = true});
  }
  static Tensor attention(const Tensor& query, const Tensor& key, const Tensor& value,
                          const Tensor& mask, double dropout) {
    return scaled_dot_product_attention(query, key, value,
                                        {.attn_mask = mask, .dropout_p = dropout});
  }
  static Tensor attention_with_shared_heads(const Tensor& query, const Tensor& key,
                                            const Tensor& value) {
    return scaled_dot_product_attention(query, key, value, {.enable_gqa = true});
  }

  static constexpr auto einsum = spool::einsum<>;
  static Tensor normalize(const Tensor& x) { return spool::normalize(x); }
  static Tensor weighted_cross_entropy(const Tensor& logits, const Tensor& labels,
                                       const Tensor& weight) {
    return cross_entropy(logits, labels, {.weight = weight});
  }
  static Tensor doubling_convolution(const Tensor& x, const Tensor& weight, const Tensor& bias) {
    return conv_transpose2d(x, weight, bias, {.stride = 2, .padding = 1});
  }
  static constexpr auto adaptive_max_pool2d = spool::adaptive_max_pool2d<>;
  static Tensor doubled(const Tensor& x, const std::string& mode) {
    using enum spool::Interpolation;
    return interpolate(x, {.scale_factor = 2,
                           .mode = mode == "nearest"    ? nearest
                                   : mode == "bilinear" ? bilinear
                                                        : bicubic});
  }
  static Tensor instance_norm(const Tensor& x) { return spool::instance_norm(x); }
  static Tensor dropout2d(const Tensor& x) { return spool::dropout2d(x); }
  template <class Layer>
  static bench::Run recurrent_pass(const bench::Sizes& shape) {
    const Layer layer(shape[2], shape[2], {.device = device});
    return bench::layer_pass<Spool>(shape, layer.parameters(),
                                    [=](const Tensor& x) { return layer(x).output; });
  }
  static constexpr auto lstm_pass = recurrent_pass<nn::LSTM>, gru_pass = recurrent_pass<nn::GRU>;
  static bench::Run encoder_pass(const bench::Sizes& shape) {
    const nn::TransformerEncoderLayer layer(shape[2], 4,
                                            {.dim_feedforward = 4 * shape[2], .device = device});
    return bench::layer_pass<Spool>(shape, layer.parameters(), layer);
  }

  /// An Adam step of a model that gives a row of scores for each label.
  template <class Wrap, class Model>
  static bench::Run training(Wrap wrap, const Model& model, const Tensor& x, std::int64_t rows,
                             std::int64_t classes) {
    model.to(device);
    const auto step = [model, optimizer = spool::optim::Adam(model.parameters())](
                          const Tensor& inputs, const Tensor& labels) mutable {
      optimizer.zero_grad();
      Tensor loss = cross_entropy(model(inputs).flatten(0, -2), labels);
      loss.backward();
      optimizer.step();
      return loss;
    };
    return [run = wrap(step), x, labels = randint(classes, {rows}),
            parameters = model.parameters()]() mutable {
      bench::force(run(x, labels));
      for (const Tensor& parameter : parameters) bench::force_gradient(parameter);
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
    return training(Wrap(), example::Gpt({}), randint(256, {16, 128}), 16 * 128, 256);
  }
};

struct Captured {
  auto operator()(auto step) const { return spool::capture(step); }
};

}  // namespace

int main(int argc, char** argv) try {
  device = spool::Device::parse(argc > 1 ? argv[1] : "cpu");
  bench::Workloads<Spool> workloads(device.is_cuda());
  bench::add_programs(workloads);
  bench::add_untuned_programs(workloads);
  bench::add_layers(workloads);
  bench::add_ops(workloads);
  bench::add_porting(workloads);
  bench::add_science(workloads);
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
  bench::add_pairwise_losses(workloads, " | fused", fused_sum);
  if (device.is_cuda()) {
    workloads.list.push_back({"model/mlp_step | captured", Spool::mlp_step<Captured>});
    workloads.list.push_back({"model/cnn_step | captured", Spool::cnn_step<Captured>});
    workloads.list.push_back({"model/gpt_step | captured", Spool::gpt_step<Captured>});
  }
  const auto block = bench::Workloads<Spool>::normal({64 << 20});
  workloads.add(
      "bandwidth/copy 256 MiB", [](const Tensor& to, const Tensor& from) { return to.copy_(from); },
      block, block);
  bench::serve(
      workloads.list, [] { synchronize(device); }, [] { empty_cache(device); });
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
