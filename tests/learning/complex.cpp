// Complex parameters in modules, initialisers, optimizers and checkpoints.
#include "catch.hpp"
#include "support/testing.hpp"

#include <spool/checkpoint.hpp>

using namespace testing;
using namespace spool::optim;

namespace {

using MakeOptimizer = std::function<Optimizer(const Tensors&)>;

const std::vector<MakeOptimizer> every_optimizer{
    [](const Tensors& all) { return SGD(all, {.lr = 0.01, .momentum = 0.5, .weight_decay = 0.1}); },
    [](const Tensors& all) { return Adam(all, {.lr = 0.1, .weight_decay = 0.1}); },
    [](const Tensors& all) { return AdamW(all, {.lr = 0.1}); },
    [](const Tensors& all) { return RMSprop(all, {.momentum = 0.5, .centered = true}); },
    [](const Tensors& all) {
      return LBFGS(all, {.max_iter = 2, .line_search_fn = LineSearch::strong_wolfe});
    }};

void descend(Optimizer optimizer, int steps, const std::function<Tensor()>& loss_of) {
  for (int i = 0; i < steps; ++i) {
    optimizer.step_with([&] {
      optimizer.zero_grad();
      const Tensor loss = loss_of();
      loss.backward();
      return loss;
    });
  }
}

}  // namespace

TEST_CASE("Adam moves each part of a complex parameter by itself") {
  const Tensor z = leaf({Complex(1, 1)}, complex64);
  Adam optimizer({z}, {.lr = 0.1});
  z.set_grad(make({Complex(3, -4)}, complex64));
  const auto step = capture([&](const Tensor& /*any*/) { optimizer.step(); });
  step(make(0));
  CHECK_CLOSE(z, make({Complex(0.9, 1.1)}, complex64), 1e-6);
  for (int i = 0; i < 2; ++i) step(make(0));
  CHECK_CLOSE(z, make({Complex(0.7, 1.3)}, complex64), 1e-6);
}

TEST_CASE("every optimizer treats a complex parameter as two real ones") {
  const auto loss = [](const Tensor& re, const Tensor& im, const Tensor& other) {
    return (pow(re * other - 1, 2) + 3 * pow(im - re * re, 2)).sum();
  };
  for (const MakeOptimizer& kind : every_optimizer) {
    const Tensor z = leaf({{Complex(0.5, -1), Complex(2, 0.25)}}, complex128);
    const Tensor re = leaf({{0.5, 2}}), im = leaf({{-1, 0.25}}), a = leaf(1.5), b = leaf(1.5);
    descend(kind({z, a, leaf(Complex(), complex64)}), 3, [&] { return loss(real(z), imag(z), a); });
    descend(kind({re, im, b}), 3, [&] { return loss(re, im, b); });
    CHECK_CLOSE(real(z), re, 1e-11);
    CHECK_CLOSE(imag(z), im, 1e-11);
    CHECK_CLOSE(a, b, 1e-11);
  }
}

TEST_CASE("a complex run resumes to the bit") {
  const TemporaryFolder folder;
  for (const DType dtype : {complex64, complex128}) {
    for (const MakeOptimizer& kind : every_optimizer) {
      const Tensor x = randn({3, 2}, on(dtype));
      const auto train = [&](const nn::Linear& layer, const Optimizer& optimizer) {
        descend(optimizer, 2, [&] { return pow(abs(layer(x) - 1), 2).sum(); });
      };
      const nn::Linear whole(2, 2), resumed(2, 2);
      nn::Sequential(whole, resumed).to(device);
      nn::Sequential(whole, resumed).to(dtype);
      Optimizer first = kind(whole.parameters()), second = kind(resumed.parameters());
      train(whole, first);
      save_checkpoint(folder / "run", whole, first, {{"x", x}});
      CHECK_SAME_BITS(load_checkpoint(folder / "run", resumed, second).at("x"), x.to(cpu));
      train(whole, first);
      train(resumed, second);
      CHECK_SAME_BITS(resumed.weight, whole.weight);
    }
  }
}

TEST_CASE("casting a module keeps the imaginary parts") {
  struct Mixed : nn::Module {
    Tensor phase = register_parameter("phase", tensor(Complex(1, 2)));
    Tensor gain = register_parameter("gain", tensor(3.0));
    Tensor table = register_buffer("table", tensor(Complex(0, 1)));
  } const mixed;
  mixed.to(float64);
  CHECK_SAME_BITS(mixed.phase, tensor(Complex(1, 2), {complex128}));
  CHECK(mixed.gain.dtype() == float64);
  CHECK(mixed.table.dtype() == complex128);
  mixed.to(complex64);
  CHECK((mixed.gain.dtype() == complex64 && mixed.table.dtype() == complex64));
}

TEST_CASE("clipping by value clamps both parts") {
  const Tensor z = leaf({Complex()}, complex64);
  z.set_grad(make({Complex(3, -0.5)}, complex64));
  clip_grad_value_({z}, 1);
  CHECK_CLOSE(z.grad(), make({Complex(1, -0.5)}, complex64));
}

TEST_CASE("uniform initialisers centre both parts") {
  manual_seed(0);
  const Tensor z = nn::init::uniform_(empty({200}, on(complex64)), -3, -1);
  for (const Tensor& part : {real(z), imag(z)}) {
    CHECK((part >= -3 && part <= -1).all().item<bool>());
    CHECK_CLOSE(part.mean(), Values{-2}, 0.1);
  }
}

TEST_CASE("convolution and dropout take complex numbers") {
  const Tensor x = randn({1, 2, 3, 3}, on(complex128)), w = randn({4, 2, 3, 3}, on(complex128));
  const Tensor bias = randn({4}, on(complex128));
  CHECK_CLOSE(conv2d(x, w, bias).flatten(), (x * w).sum({1, 2, 3}) + bias, 1e-12);
  CHECK_GRADIENTS([](const Tensors& in) { return conv2d(in[0], in[1], in[2], {.padding = 1}); },
                  {x, w, bias});
  const Tensor thinned = dropout(w, 0.5);
  CHECK_CLOSE(thinned, where(thinned == 0, 0, w * 2));
  CHECK((thinned == 0).sum().item<int>() % w.numel() != 0);
}
