// What a training step and its layers cost, as the emulator counts it. Each test prints its counts.
#include "auto_fusion/setting.hpp"
#include "gpu/gpu.hpp"

#include <cstdlib>
#include <iostream>

using namespace testing;

namespace {

/// Checks a step with AdamW, and gives its launches.
std::int64_t check_step(const std::string& name, const nn::Module& model, bool clips,
                        const std::function<Tensor()>& loss, std::int64_t most) {
  const FusionSetting setting(FusionSetting::usual);
  model.to(device);
  optim::AdamW optimizer(model.parameters());
  const auto step = [&] {
    optimizer.zero_grad();
    loss().backward();
    if (clips) optim::clip_grad_norm_(model.parameters(), 1);
    optimizer.step();
  };
  const std::int64_t launches = launches_of(step);
  std::cout << name << ": " << launches << " launches\n";
  CHECK(launches <= most);
  const auto stalls = [] {
    return emulator_count("synchronisations") + emulator_count("allocations") +
           emulator_count("frees") + emulator_count("libraries loaded");
  };
  // The end of one step now shares a window with the start of the next, which may be a new kernel.
  for (int i = 0; i < 3; ++i) step();
  const std::int64_t before = stalls();
  for (int i = 0; i < 2; ++i) step();
  CHECK(stalls() == before);
  return launches;
}

struct Block : nn::Module {
  static constexpr std::int64_t width = 64, heads = 4;

  Tensor forward(const Tensor& x) const {
    const Tensor packed = qkv(first_norm(x)).reshape({x.size(0), x.size(1), 3, heads, -1});
    const Tensors parts = packed.chunk(3, 2);
    const auto part = [&](int k) { return parts[k].squeeze(2).transpose(1, 2); };
    const Tensor mixed = scaled_dot_product_attention(part(0), part(1), part(2),
                                                      {.dropout_p = 0.1, .is_causal = true});
    const Tensor y = x + dropout(projection(mixed.transpose(1, 2).reshape(x.shape())), 0.1, true);
    return y + dropout(down(gelu(up(second_norm(y)))), 0.1, true);
  }

  nn::LayerNorm first_norm = register_module("first_norm", nn::LayerNorm(width));
  nn::Linear qkv = register_module("qkv", nn::Linear(width, 3 * width));
  nn::Linear projection = register_module("projection", nn::Linear(width, width));
  nn::LayerNorm second_norm = register_module("second_norm", nn::LayerNorm(width));
  nn::Linear up = register_module("up", nn::Linear(width, 4 * width));
  nn::Linear down = register_module("down", nn::Linear(4 * width, width));
};

/// Has the emulator count bytes, and assemble each kernel that it has not yet.
class Measuring {
 public:
  Measuring() {
    synchronize(device);
    for (const char* name : switches) setenv(name, "1", 1);
  }
  Measuring(const Measuring&) = delete;
  Measuring& operator=(const Measuring&) = delete;
  ~Measuring() {
    for (const char* name : switches) unsetenv(name);
  }

 private:
  static constexpr std::array switches{"CUDA_EMULATOR_BYTES", "CUDA_EMULATOR_SPILLS"};
};

void check_traffic(const std::string& name, std::int64_t least, const std::function<void()>& action,
                   double most = 1.5) {
  const Measuring measuring;
  const auto moved = [] { return emulator_count("bytes read") + emulator_count("bytes written"); };
  const std::int64_t before = moved();
  action();
  synchronize(device);
  const double ratio = static_cast<double>(moved() - before) / static_cast<double>(least);
  std::cout << name << ": " << ratio << " of the least bytes\n";
  INFO(name);
  CHECK(ratio >= 1);
  CHECK(ratio <= most);
  CHECK(emulator_count("kernels assembled") > 0);
  CHECK(emulator_count("bytes spilled") == 0);
}

/// Forward and backward, which must read or write something of the size of x in so many `sweeps`.
void check_layer(const std::string& name, const Tensor& x, int sweeps,
                 const std::function<Tensor(const Tensor&)>& layer,
                 const Tensors& parameters = {}) {
  Tensors leaves = parameters;
  leaves.push_back(x.detach().requires_grad_());
  const Tensor seed = layer(x).detach();
  check_traffic(text(name, ' ', x.dtype(), ' ', x.shape()),
                sweeps * x.numel() * element_size(x.dtype()), [&] {
                  const Tensors kept =
                      grad({layer(leaves.back())}, leaves, {.grad_outputs = {seed}});
                  synchronize(device);
                });
}

}  // namespace

TEST_CASE("a step of a three-layer MLP takes 20 launches, and then no wait or allocation") {
  for (const std::int64_t batch : {32, 512}) {
    const nn::Sequential model(nn::Linear(96, 128), nn::ReLU(), nn::Linear(128, 64), nn::ReLU(),
                               nn::Linear(64, 10));
    const Tensor x = randn({batch, 96}, on(float32)), labels = randint(0, 10, {batch}, on(int64));
    check_step(
        text("MLP, batch ", batch), model, false, [&] { return cross_entropy(model(x), labels); },
        20);
  }
}

TEST_CASE("a step of a convolution, batch norm, pooling and a head takes 25 launches") {
  for (const std::int64_t batch : {2, 16}) {
    const nn::Sequential model(nn::Conv2d(1, 8, 3, {.padding = 1}), nn::BatchNorm2d(8), nn::ReLU(),
                               nn::MaxPool2d(2), nn::Flatten(), nn::Linear(8 * 14 * 14, 10));
    const Tensor x = randn({batch, 1, 28, 28}, on(float32)),
                 labels = randint(0, 10, {batch}, on(int64));
    check_step(
        text("CNN, batch ", batch), model, false, [&] { return cross_entropy(model(x), labels); },
        25);
  }
}

TEST_CASE(
    "a step of a transformer block with dropout and clipping takes 55 launches at any batch size") {
  for (const std::int64_t batch : {1, 8, 24}) {
    const Block model;
    const Tensor x = randn({batch, 16, Block::width}, on(float32, true)), target = randn_like(x);
    check_step(
        text("transformer block, batch ", batch), model, true,
        [&] {
          x.zero_grad();
          return mse_loss(model.forward(x), target);
        },
        55);
  }
}

TEST_CASE("layers move at most 1.5 times the bytes that they must, and spill nothing",
          "[traffic]") {
  for (const DType dtype : {float32, bfloat16}) {
    for (const Shape& shape : {Shape{512, 768}, Shape{128, 4096}}) {
      const Tensor x = randn(shape, on(dtype)),
                   labels = randint(0, shape[1], {shape[0]}, on(int64));
      const Tensor weight = randn({shape[1]}, on(dtype, true)),
                   bias = randn({shape[1]}, on(dtype, true));
      check_layer("layer_norm", x, 5,
                  [&](const Tensor& v) { return layer_norm(v, {shape[1]}, weight, bias); },
                  {weight, bias});
      check_layer("rms_norm", x, 5,
                  [&](const Tensor& v) { return rms_norm(v, {shape[1]}, weight); }, {weight});
      check_layer("softmax", x, 5, [](const Tensor& v) { return softmax(v, -1); });
      check_layer("log_softmax", x, 5, [](const Tensor& v) { return log_softmax(v, -1); });
      check_layer("dropout", x, 4, [](const Tensor& v) { return dropout(v, 0.1, true); });
      check_layer("cross_entropy", x, 3, [&](const Tensor& v) { return cross_entropy(v, labels); });
    }
    const Tensor words = randint(0, 50'257, {4}, on(int64));
    check_layer("cross_entropy", randn({4, 50'257}, on(dtype)), 3,
                [&](const Tensor& v) { return cross_entropy(v, words); });
    // A batch does not fit on the chip, so each way takes two passes.
    const Tensor scale = randn({32}, on(dtype, true)), offset = randn({32}, on(dtype, true));
    for (const Tensor& images : {randn({8, 32, 32, 32}, on(dtype)),
                                 randn({8, 32, 32, 32}, on(dtype)).permute({0, 3, 1, 2})}) {
      check_layer(
          "batch_norm", images, images.is_contiguous() ? 5 : 8,
          [&](const Tensor& v) { return batch_norm(v, {}, {}, scale, offset, {.training = true}); },
          {scale, offset});
    }
  }
}

TEST_CASE("an optimizer's step and a transpose move each byte once", "[traffic]") {
  const FusionSetting setting(FusionSetting::usual);
  Tensors parameters;
  std::int64_t bytes = 0;
  for (const std::int64_t size : {70'001, 300, 4096, 10, 20'000}) {
    parameters.push_back(randn({size}, on(float32, true)));
    parameters.back().set_grad(randn({size}, on(float32)));
    bytes += 4 * size;
  }
  optim::AdamW optimizer(parameters);
  optimizer.step();
  check_traffic(
      "AdamW", 7 * bytes, [&] { optimizer.step(); }, 1.05);
  for (const DType dtype : {float32, bfloat16}) {
    const Tensor x = randn({208, 400}, on(dtype));
    Tensor copy;
    check_traffic(
        text("transpose ", dtype), 2 * x.numel() * element_size(dtype),
        [&] { copy = x.t().contiguous(); }, 1.05);
  }
}
