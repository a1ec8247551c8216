#include "catch.hpp"
#include "support/testing.hpp"

#include <thread>

using namespace testing;

TEST_CASE("gradients accumulate until they are dropped") {
  const Tensor x = leaf({1, 2}, float32);
  CHECK(!x.grad().defined());
  (x * make({3, 4})).sum().backward();
  const Tensor held = x.grad();
  (x * x).backward(make({1, 10}));
  CHECK_SAME_BITS(x.grad(), make({5, 44}, float32));
  CHECK_CLOSE(held, {3, 4});
  x.zero_grad();
  CHECK(!x.grad().defined());
}

TEST_CASE("backward adds to an existing gradient with one buffer more") {
  const Tensor x = full({100'000}, 2, on(float32, true));
  const Tensor y = full({100'000}, 3, on(float32));
  (x * y).sum().backward();
  const Tensor loss = (x * y + x * x).sum();
  const std::int64_t before = memory_stats(device).live_bytes;
  reset_peak_memory_stats(device);
  loss.backward();
  CHECK(memory_stats(device).peak_bytes < before + 410'000);
  CHECK(memory_stats(device).live_bytes == before);
  CHECK_CLOSE(x.grad(), full_like(x, 10));
}

TEST_CASE("a backward that throws leaves gradients as they were") {
  const Tensor x = ones({5000}, on(float32, true));
  (x * 2).sum().backward();
  const Tensor saved = ones_like(x);
  const Tensor early = x * saved;
  const Tensor loss = (early + x * 3).sum();
  saved += 1;
  CHECK_FAILS(loss.backward(), "mul", "modified in place", "(5000)");
  CHECK_CLOSE(x.grad(), full_like(x, 2));
}

TEST_CASE("a second backward needs retain_graph") {
  const Tensor x = leaf({1, 2});
  const Tensor loss = exp(x * 0).sum();
  loss.backward({.retain_graph = true});
  loss.backward();
  CHECK_FAILS(loss.backward(), "second backward", "retain_graph");
  const Tensor nothing_saved = (x + 1).sum();
  nothing_saved.backward();
  CHECK_FAILS(nothing_saved.backward(), "second backward");
  const Tensor shared = x * x;
  shared.sum().backward();
  CHECK_FAILS(shared.mean().backward(), "second backward", "mul");
  CHECK_CLOSE(x.grad(), {3, 5});
}

TEST_CASE("backward frees what was saved, and only what is read is saved") {
  const Tensor x = ones({1000}, on(float32, true));
  const std::int64_t before = memory_stats(device).live_bytes;
  const Tensor linear_chain = ((x + 1) * 2 - x).sum();
  CHECK(memory_stats(device).live_bytes == before + 4);
  const Tensor loss = tanh(x * 2).sum();
  CHECK(memory_stats(device).live_bytes == before + 4008);
  loss.backward();
  x.zero_grad();
  CHECK(memory_stats(device).live_bytes == before + 8);
}

TEST_CASE("NoGrad and detach cut the tape") {
  const Tensor x = leaf({1, 2});
  {
    const NoGrad guard;
    CHECK(!(x * 2).requires_grad());
    CHECK(!x[0].requires_grad());
    std::thread([&] { x.detach().copy_(make({is_grad_enabled() ? 3 : 0, 4})); }).join();
    x -= 1;
  }
  (x * x.detach()).sum().backward();
  CHECK_CLOSE(x.grad(), {2, 3});
  CHECK_FAILS(x.detach().sum().backward(), "does not require");
  CHECK_FAILS((x * 2).backward(), "(2)", "one element");
  CHECK_FAILS((x * 2).backward(make({1, 2, 3})), "(3)", "(2)");
  CHECK_FAILS((x * 2).requires_grad_(false), "leaf");
  CHECK_FAILS(make({1}, int32).requires_grad_(), "int32");
}

TEST_CASE("a leaf keeps its gradient while it is frozen") {
  const Tensor w = leaf({1, 1});
  (w * 3).sum().backward();
  const Tensor earlier = (w * 4).sum();
  w.requires_grad_(false);
  CHECK(!(w * 2).requires_grad());
  CHECK_CLOSE(w.grad(), {3, 3});
  w.requires_grad_(true);
  earlier.backward();
  CHECK_CLOSE(w.grad(), {7, 7});
}

TEST_CASE("results that the library made through views can be written while recording") {
  const Tensor w = leaf({1, 1});
  const Tensor g = grad({(ones({3, 2}, on(float64)) * w).sum()}, {w})[0];
  g[0] += w[1];
  const Tensor product = [&] {
    const NoGrad guard;
    return matmul(eye(2, on(float64)), w);
  }();
  product += w;
  CHECK_CLOSE(grad({(g + product).sum()}, {w})[0], {1, 2});
}

TEST_CASE("grad reaches inner tensors and changes no leaf") {
  const Tensor x = leaf(2.0);
  const Tensor unused = leaf(1.0);
  const Tensor h = x * 3;
  const Tensor y = h * h;
  const Tensors g = grad({y, h}, {h, x, unused, x}, {.retain_graph = true, .allow_unused = true});
  CHECK_CLOSE(g[0], Values{13});
  CHECK_CLOSE(g[1], Values{39});
  CHECK(!g[2].defined());
  CHECK(g[1].data_ptr() != g[3].data_ptr());
  CHECK(!x.grad().defined());
  CHECK_FAILS(grad({y}, {unused}), "input 0", "allow_unused");
}

TEST_CASE("create_graph gives derivatives of any order") {
  const Tensor x = leaf(2.0);
  Tensor y = x.pow(3) * x;
  for (const double expected : {32, 48, 48, 24}) {
    y = grad({y}, {x}, {.create_graph = true})[0];
    CHECK_CLOSE(y, {expected});
  }
  x.pow(3).backward({.create_graph = true});
  CHECK_CLOSE(grad({x.grad()}, {x})[0], Values{12});
}

TEST_CASE("views have gradients") {
  manual_seed(0);
  const std::vector<std::function<Tensor(const Tensor&)>> views{
      [](const Tensor& x) {
        return x.reshape({6, 4});
      },
      [](const Tensor& x) {
        return x.permute({2, 0, 1}).flatten();
      },
      [](const Tensor& x) {
        return x.slice(1, 0, 1).expand({5, 2, 3, 4});
      },
      [](const Tensor& x) { return x.select(2, -1).unsqueeze(1).squeeze().contiguous(); },
      [](const Tensor& x) { return x.slice(2, 1, 4, 2) * x.slice(2, 0, 2) + x[0][1][2]; },
  };
  for (const auto& view : views)
    CHECK_GRADIENTS([&](const Tensors& x) { return tanh(view(x[0])); },
                    {randn({2, 3, 4}, on(float64))});
}

TEST_CASE("in-place ops have gradients, also through views") {
  manual_seed(0);
  const std::vector<std::function<void(const Tensor&, const Tensor&)>> edits{
      [](const Tensor& t, const Tensor& y) { t *= y; },
      [](const Tensor& t, const Tensor& y) { t.mul_(t).div_(y * y + 1).sigmoid_(); },
      [](const Tensor& t, const Tensor& y) { t.copy_(y); },
      [](const Tensor& t, const Tensor& y) { t[1] = y * y; },
      [](const Tensor& t, const Tensor& y) { t.transpose(0, 1).slice(0, 1, 3)[0] *= y; },
      [](const Tensor& t, const Tensor& /*y*/) { t[0] *= t[2]; },
      [](const Tensor& t, const Tensor& /*y*/) { t += t.transpose(0, 1); },
      [](const Tensor& t, const Tensor& /*y*/) { t.select(1, 1).zero_(); },
      [](const Tensor& t, const Tensor& /*y*/) { t.fill_(2); },
  };
  for (std::size_t i = 0; i < edits.size(); ++i) {
    for (const int start : {0, 1, 2}) {
      CAPTURE(i, start);
      const Function function = [&](const Tensors& x) {
        const Tensor t =
            start == 0 ? ones({3, 3}, on(float64)) : (start == 1 ? x[0] : x[0].transpose(0, 1)) * 2;
        const Tensor earlier_view = t[1].expand({3, 3});
        edits[i](t, x[1]);
        return t * earlier_view;
      };
      CHECK_GRADIENTS(function, {randn({3, 3}, on(float64)), randn({3}, on(float64))});
    }
  }
}

TEST_CASE("in-place ops that would corrupt the tape throw") {
  const Tensor x = leaf({1, 2});
  CHECK_FAILS(x += 1, "leaf", "NoGrad");
  CHECK_FAILS(x[0].zero_(), "leaf");
  CHECK_CLOSE(x, {1, 2});
  const Tensor y = exp(x);
  y[0] += 1;
  CHECK_FAILS(y.sum().backward(), "exp", "modified in place");
  const Tensor hidden = [&] {
    const NoGrad guard;
    return y[0];
  }();
  CHECK_FAILS(hidden.copy_(x[0]), "NoGrad");
  CHECK_FAILS(hidden.mul_(3), "NoGrad");
  const Tensor late = make({1, 2});
  const Tensor early_view = late[0];
  late.requires_grad_();
  CHECK_FAILS(early_view.mul_(3), "leaf");
}

TEST_CASE("threads run separate graphs over a shared leaf", "[threads]") {
  const Tensor shared = ones({2000}, on(float64, true));
  std::vector<std::thread> threads;
  for (int id = 1; id <= 4; ++id) {
    threads.emplace_back([&, id] {
      const auto scaled = fuse([id](auto x) { return x * x * id; });
      for (int i = 0; i < 200; ++i) (scaled(shared) + shared).sum().backward();
    });
  }
  for (std::thread& thread : threads) thread.join();
  CHECK_CLOSE(shared.grad(), full_like(shared, 200 * (2 * 10 + 4)));
}

TEST_CASE("a view made under NoGrad cannot be written once its base has joined the tape") {
  const Tensor base = make({1, 2});
  const Tensor hidden = [&] {
    const NoGrad guard;
    return base[0];
  }();
  hidden.mul_(2);
  base.add_(leaf({1, 1}));
  CHECK_FAILS(hidden.zero_(), "NoGrad");
  CHECK_FAILS(hidden.unsqueeze(0).zero_(), "NoGrad");
  CHECK_CLOSE(base, {3, 3});
}

TEST_CASE("an op's result is no view, even where the op ends by taking one") {
  const Tensor x = randn({2, 4, 4}, on(float32, true));
  const Tensor labels = make({{0, 1, 2, 3}, {3, 2, 1, 0}}, int64);
  const auto total = value_and_grad([](auto a, auto b) { return sum(a * b); });
  const std::vector<std::function<Tensor()>> ops{
      [&] { return matmul(x, x[0][0]); },
      [&] { return matmul(x[0][0], x); },
      [&] { return matmul(x, x[0]); },
      [&] { return linear(x, x[0]); },
      [&] { return conv2d(x, x.unsqueeze(0)); },
      [&] { return conv2d(x.unsqueeze(0), x.unsqueeze(0)); },
      [&] { return max_pool2d(x, 2); },
      [&] { return avg_pool2d(x, 2); },
      [&] { return avg_pool2d(x, 2, {.stride = 1}); },
      [&] { return embedding(labels, x[0]); },
      [&] { return scaled_dot_product_attention(x, x, x); },
      [&] { return layer_norm(x, {4}); },
      [&] { return cross_entropy(x, labels, {.reduction = "none"}); },
      [&] { return x.transpose(0, 2).flatten(); },
      [&] {
        return x.repeat({2, 1, 1});
      },
      [&] { return x.max(1).values; },
      [&] { return x.sort(1).values; },
      [&] { return x.softmax(0); },
      [&] { return x.log_softmax(0); },
      [&] { return x.prod(1); },
      [&] { return x.var(1); },
      [&] { return x.norm(3, 1); },
      [&] { return x.logsumexp(1); },
      [&] { return x.masked_select(isfinite(x)); },
      [&] {
        return pad(x, {1, 1}, {.mode = "reflect"});
      },
      [&] { return jacobian([](const Tensor& v) { return v * v; }, x[0]); },
      [&] { return total(x, x[0][0]).grads[1]; }};
  for (std::size_t i = 0; i < ops.size(); ++i) {
    for (const bool recording : {true, false}) {
      CAPTURE(i, recording);
      std::optional<NoGrad> guard;
      if (!recording) guard.emplace();
      const Tensor result = ops[i]();
      guard.reset();
      const Tensor view = result.unsqueeze(0);
      view.add_(leaf(1, float32));
      CHECK_CLOSE(grad({view.sum()}, {result})[0], ones_like(result));
    }
  }
}

TEST_CASE("a view is written through only while its base has the same elements") {
  const Tensor x = zeros({8}, on(float64));
  const Tensor original = x.detach();
  const Tensor view = x.slice(0, 0, 4);
  const Tensor w = leaf({1, 2, 3, 4});
  x.set_data(original.slice(0, 0, 8, 2));
  CHECK_FAILS(view += w, "set_data");
  x.set_data(ones({3}, on(float64)));
  x.set_data(original.reshape({2, 4}));
  view += w;
  x[0].sum().backward();
  CHECK_CLOSE(w.grad(), {1, 1, 1, 1});
}

TEST_CASE("the results of one node may each start a pass") {
  const Tensor x = leaf({1, 2});
  for (const Tensor& part : x.chunk(2)) part.backward();
  CHECK_CLOSE(x.grad(), {1, 1});

  const Tensor a = zeros({2000}, on(float64, true));
  const Tensor b = zeros({2000}, on(float64, true));
  for (int round = 0; round < 2; ++round) {
    const auto pair = fuse([](Expr u, Expr v) { return std::array{u + 1, v + 1}; });
    for (const Tensor& result : pair(a.exp(), b.exp())) result.sum().backward();
  }
  CHECK_CLOSE(a.grad() + b.grad(), Values(2000, 4));
}

TEST_CASE("a leaf that is frozen after forward gets no more gradient") {
  const Tensor w = ones({2000}, on(float64, true));
  (w * 2).sum().backward();
  const Tensor loss = (w * 3).sum();
  w.requires_grad_(false);
  loss.backward();
  CHECK_CLOSE(w.grad(), Values(2000, 2));

  w.zero_grad();
  w.mul_(leaf(1)).retain_grad();
  w.sum().backward();
  CHECK_CLOSE(w.grad(), Values(2000, 1));
}

TEST_CASE("a pass that one leaf refuses changes no other, and an unused input frees nothing") {
  const Tensors leaves{leaf({1, 2}), leaf({3, 4}), leaf({5, 6})};
  const Tensor total = (leaves[0] + leaves[1] + leaves[2]).sum();
  leaves[1].set_data(ones({3}, on(float64)));
  CHECK_FAILS(total.backward(), "shape changed");
  for (const Tensor& each : leaves) CHECK(!each.grad().defined());

  const Tensor squares = square(leaves[0]).sum();
  CHECK_FAILS(grad({squares}, leaves), "input 1", "allow_unused");
  CHECK_CLOSE(grad({squares}, leaves, {.allow_unused = true})[0], {2, 4});
  const Tensors parts = square(leaves[0]).chunk(2);
  CHECK_FAILS(grad({parts[0]}, {leaves[0], parts[1]}), "input 1", "allow_unused");
  CHECK_CLOSE(grad({parts[0]}, {leaves[0], parts[1]}, {.allow_unused = true})[0], {2, 0});

  const Tensor weight = ones({64, 64}, on(float64, true));
  const Tensor bias = ones({64}, on(float64, true));
  weight.sum().backward();
  const Tensor loss = linear(ones({1, 64}, on(float64)), weight, bias).sum();
  bias.set_data(ones({3}, on(float64)));
  CHECK_FAILS(loss.backward(), "shape changed");
  CHECK_CLOSE(weight.grad(), ones_like(weight));
}

TEST_CASE("an empty vector that cat passes over stays on the tape") {
  const Tensor nothing = zeros({0}, on(float64, true));
  cat({nothing, ones({2, 3}, on(float64))}, 1).sum().backward();
  CHECK(nothing.grad().shape() == Shape{0});
}

TEST_CASE("errors name the op that was called, not those that it is made of") {
  const Tensor x = leaf({1, 2});
  const Tensor target = make({0, 1});
  const Tensor loss = mse_loss(x, target);
  target += 1;
  CHECK_FAILS(loss.backward(), "that mse_loss saved");
  CHECK_FAILS(x.masked_fill_(x > 1, 0), "masked_fill_:");
  CHECK_FAILS(x.scatter_add_(0, make({0, 0}, int64), target), "scatter_add_:");
}
