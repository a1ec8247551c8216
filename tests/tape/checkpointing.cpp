#include "catch.hpp"
#include "support/testing.hpp"

#include <spool/derivatives.hpp>

using namespace testing;

namespace {

template <class F>
Tensor run(bool checkpointed, F f, const Tensor& x) {
  return checkpointed ? checkpoint(f, x) : f(x);
}

}  // namespace

TEST_CASE("a checkpoint has the derivatives of its inputs and of what it captures") {
  const Tensors inputs{randn({2, 3}, on(float64)), randn({3, 3}, on(float64))};
  CHECK_GRADIENTS(
      [](const Tensors& in) {
        const auto layer = [w = in[1], x = in[0]](const Tensor& h) {
          return softmax(matmul(h, w).tanh_(), 1) * h * x;
        };
        const auto block = [=](const Tensor& h) {
          return checkpoint(layer, exp(checkpoint(layer, h)));
        };
        return checkpoint(block, checkpoint(block, in[0]));
      },
      inputs);
  CHECK_GRADIENTS(
      [](const Tensors& in) {
        const Tensor h = in[0] * 1;
        const auto [a, unused, c] = checkpoint(
            [](const Tensor& p, const Tensor& q) { return std::tuple(p * q, exp(q), tanh(p)); }, h,
            h);
        return a * c.mul_(2);
      },
      {inputs[0]});
}

TEST_CASE("a checkpoint runs again once for each pass, and only if needed") {
  const Tensor w = leaf({1.0, 2.0});
  int calls = 0;
  int hooked = 0;
  const auto f = [&](const Tensors& in) {
    ++calls;
    const Tensor h = in[0] * w;
    if (h.requires_grad()) h.register_hook([&](const Tensor&) { ++hooked; });
    return Tensors{h * h * w};
  };
  const Tensor y = checkpoint(f, Tensors{make({3.0, 1.0}), {}})[0];
  const Tensor loss = y.sum();
  grad({loss}, {y}, {.retain_graph = true});
  CHECK(calls == 1);
  CHECK_CLOSE(grad({loss}, {w}, {.retain_graph = true})[0], Values{27, 12});
  loss.backward();
  CHECK_CLOSE(w.grad(), Values{27, 12});
  CHECK(calls == 3);
  CHECK(hooked == 2);
  CHECK_FAILS(y.sum().backward(), "second backward");
  const NoGrad guard;
  CHECK_CLOSE(checkpoint(f, Tensors{w})[0], Values{1, 32});
}

TEST_CASE("a checkpoint may take gradients itself") {
  const auto slope = [](const Tensor& x) {
    return grad({exp(x * x).sum()}, {x}, {.create_graph = true})[0];
  };
  CHECK_GRADIENTS([&](const Tensors& in) { return checkpoint(slope, in[0]); }, {make({0.5, 1.0})});
}

TEST_CASE("a checkpoint draws the same numbers again, and leaves the stream as without it") {
  const auto results = [](bool checkpointed) {
    manual_seed(3);
    const Tensor x = randn({50}, on(float32, true));
    const auto noisy = [](const Tensor& v) { return tanh(v * rand_like(v)); };
    const auto twice = [=](const Tensor& v) { return noisy(run(checkpointed, noisy, v)); };
    const Tensor y = run(checkpointed, twice, x) * randn_like(x);
    y.sum().backward();
    return Tensors{y, x.grad(), rand({4})};
  };
  const Tensors plain = results(false);
  const Tensors checkpointed = results(true);
  for (std::size_t i = 0; i < plain.size(); ++i) CHECK_SAME_BITS(checkpointed[i], plain[i]);
}

TEST_CASE("a checkpoint lowers live and peak bytes") {
  constexpr std::int64_t size = 4096 * 4;
  const Tensor x = randn({4096}, on(float32, true));
  const auto block = [](Tensor h) {
    for (int i = 0; i < 8; ++i) h = tanh(h);
    return h;
  };
  const auto tensors_held = [&](bool checkpointed) {
    x.zero_grad();
    const std::int64_t before = memory_stats(device).live_bytes;
    reset_peak_memory_stats(device);
    Tensor h = x;
    for (int i = 0; i < 8; ++i) h = run(checkpointed, block, h);
    const std::int64_t live = memory_stats(device).live_bytes - before;
    h.sum().backward();
    CHECK((memory_stats(device).live_bytes - before) / size == 2);
    return std::pair(live / size, (memory_stats(device).peak_bytes - before) / size);
  };
  const auto [plain_live, plain_peak] = tensors_held(false);
  const auto [live, peak] = tensors_held(true);
  CHECK(plain_live == 64);
  CHECK(plain_peak >= 64);
  CHECK(live == 8);
  CHECK(peak <= 18);

  const std::int64_t before = memory_stats(device).live_bytes;
  {
    const auto blocks = [&](const Tensor& h) { return checkpoint(block, checkpoint(block, h)); };
    const Tensor y = checkpoint(blocks, x);
    CHECK(memory_stats(device).live_bytes - before == size);
  }
  CHECK(memory_stats(device).live_bytes == before);
}

TEST_CASE("a checkpoint refuses to compute something else the second time") {
  const Tensor x = leaf({1.0, 2.0});
  Tensor offset = make({1.0, 1.0});
  bool detour = false;
  const auto f = [&](const Tensor& v) { return detour ? tanh(v) : exp(v + offset); };

  const Tensor input = x * 1;
  Tensor y = checkpoint(f, input).sum();
  input.add_(1);
  CHECK_FAILS(y.backward(), "checkpoint", "modified in place");
  y = checkpoint(f, x).sum();
  offset.sub_(1);
  CHECK_FAILS(y.backward(), "checkpoint", "modified in place");
  y = checkpoint(f, x).sum();
  offset = make({0.0, 0.0});
  CHECK_FAILS(y.backward(), "checkpoint", "another tensor of shape (2)");
  y = checkpoint(f, x).sum();
  detour = true;
  CHECK_FAILS(y.backward(), "checkpoint", "other ops");
  detour = false;
  y.backward();
  CHECK_CLOSE(x.grad(), exp(x));
  CHECK_FAILS(checkpoint([](const Tensor& v) { return v.exp_(); }, x * 1), "modified input 0");
}

TEST_CASE("inside capture a checkpoint is right, or throws") {
  const Tensor w = leaf({0.5, 0.25});
  const auto step = capture([&](const Tensor& x) {
    w.zero_grad();
    checkpoint([&](const Tensor& v) { return exp(v * w); }, x).sum().backward();
  });
  for (int i = 0; i < 4; ++i) {
    const Tensor x = make({1.0, 2.0}) * i;
    step(x);
    CHECK_CLOSE(w.grad(), x * exp(x * w), 1e-15);
  }
  if (device.is_cpu()) return;
  const auto noisy = capture([&](const Tensor& x) {
    checkpoint([&](const Tensor& v) { return v * rand_like(v) * w; }, x).sum().backward();
  });
  for (int i = 0; i < 3; ++i) CHECK_FAILS(noisy(make({1.0, 2.0})), "checkpoint", "random");
}

TEST_CASE("a checkpoint notices a change to what only decided a position or a number") {
  const Tensor scores = make({0, 1, 0});
  const Tensor flags = make({0, 0, 0}, boolean);
  const std::vector<std::function<Tensor()>> choices{
      [&] { return scores.argmax(); }, [&] { return argsort(scores)[0]; },
      [&] { return flags.any().to(int64); }, [&] { return make(scores[2].item<double>(), int64); }};
  for (const auto& choice : choices) {
    const Tensor y = checkpoint(
        [&](const Tensor& x) { return square(x.index_select(0, choice().reshape({1}))); },
        leaf({1, 2, 3}));
    scores[2] = scores[2] + 1;
    flags[0] = true;
    CHECK_FAILS(y.backward(), "modified in place");
    scores[2] = 0;
  }
}

TEST_CASE("a checkpoint keeps the numbers that it was given") {
  const Tensor x = leaf({1, 2});
  const auto step = [](int power, const Tensor& a, double scale) { return pow(a, power) * scale; };
  Tensor y = x;
  for (int power = 2; power < 4; ++power) y = checkpoint(step, power, y, 0.5);
  y.sum().backward();
  CHECK_CLOSE(x.grad(), {0.375, 12}, 1e-15);
}
