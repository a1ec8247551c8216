// A checkpoint gives what the plain function gives, and keeps little.
#include "catch.hpp"
#include "support/testing.hpp"

#include <random>
#include <thread>

using namespace testing;

namespace {

using Step = std::function<Tensors(const Tensors&)>;

Tensors run(bool checkpointed, const Step& f, const Tensors& x) {
  return checkpointed ? checkpoint(f, x) : f(x);
}

std::size_t nodes_behind(const Tensors& outputs) {
  std::istringstream dot(to_dot(outputs));
  std::size_t count = 0;
  for (std::string line; std::getline(dot, line);) {
    const auto has = [&](const char* part) { return line.find(part) != std::string::npos; };
    if (has("label") && !has("->") && !has("shape=")) ++count;
  }
  return count;
}

/// A function of three vectors that gives three, drawn from a seed. It may nest `depth` deep.
Step random_step(unsigned seed, int depth, bool checkpointed, const Tensor& captured) {
  return [=](const Tensors& inputs) {
    std::mt19937 random(seed);
    Tensors all = inputs;
    const auto pick = [&] {
      return all[all.size() - 1 - random() % std::min<std::size_t>(all.size(), 4)];
    };
    for (int i = 0; i < 8; ++i) {
      const Tensor a = pick(), b = pick(), c = pick();
      switch (random() % 9) {
        case 0: all.push_back(tanh(a)); break;
        case 1: all.push_back(a * b); break;
        case 2: all.push_back(a + captured); break;
        case 3: all.push_back(softmax(a, 0)); break;
        case 4: all.push_back(cat({a, b}).slice(0, 1, 3)); break;
        case 5: all.push_back(sin(a * captured * rand_like(a))); break;
        case 6: all.push_back(a * 0.5), all.back()[0] *= b[1]; break;
        default:
          if (depth == 0) break;
          const Step inner = random_step(random(), depth - 1, checkpointed, captured);
          std::ranges::copy(run(checkpointed, inner, {a, b, c}), std::back_inserter(all));
      }
    }
    return Tensors{pick(), pick(), pick()};
  };
}

}  // namespace

TEST_CASE("a checkpoint is one node, however long its function") {
  const Tensor w = leaf({0.5, 0.25});
  const std::vector<std::function<Tensor(const Tensor&)>> steps{
      [&](const Tensor& h) { return tanh(h * w + 1); }, [](const Tensor& h) { return h * 0.5 + 1; },
      [&](const Tensor& h) { return checkpoint([&](const Tensor& v) { return sin(v * w); }, h); }};
  for (const auto& step : steps) {
    const Step segment = [&](Tensors x) {
      for (int i = 0; i < 20; ++i) x[0] = step(x[0]);
      return x;
    };
    Tensors plain{w};
    Tensors folded{w};
    for (int i = 0; i < 3; ++i) plain = segment(plain), folded = checkpoint(segment, folded);
    CHECK(nodes_behind(folded) == 3);
    CHECK_CLOSE(grad({folded[0].sum()}, {w})[0], grad({plain[0].sum()}, {w})[0], 1e-14);
  }

  const Step leapfrog = [&](Tensors x) {
    for (int i = 0; i < 20; ++i) x[0] = x[0] + x[1] * 0.1, x[1] = x[1] - sin(x[0]);
    return x;
  };
  CHECK(nodes_behind(checkpoint(leapfrog, Tensors{w, w})) <= 4);
}

TEST_CASE("random checkpointed programs have the plain ones' derivatives") {
  for (unsigned seed = 0; seed < (device.is_cpu() ? 150 : 4); ++seed) {
    CAPTURE(seed);
    const auto derivatives = [&](bool checkpointed) {
      manual_seed(seed);
      const Tensors leaves{leaf({0.3, -0.6}), leaf({0.8, 0.1})};
      const Tensor captured = leaves[1] * 1;
      const auto step = [&](unsigned k, const Tensors& x) {
        return run(checkpointed, random_step(2 * seed + k, 2, checkpointed, captured), x);
      };
      const Tensors last = step(1, step(0, {leaves[0], leaves[1], leaves[0]}));
      const Tensor loss = (last[0] * last[1] + leaves[0] * captured).sum();
      Tensors found = grad({loss}, leaves, {.create_graph = true});
      const Tensor penalty = (found[0] * found[1]).sum();
      found.push_back(grad({penalty}, {captured}, {.retain_graph = true})[0]);
      (penalty + loss + last[2].sum()).backward();
      found.insert(found.end(), {leaves[0].grad(), leaves[1].grad(), rand({2}, on(float64))});
      return cat(found).detach();
    };
    const std::int64_t before = memory_stats(device).live_bytes;
    CHECK_CLOSE(derivatives(true), derivatives(false), 1e-11);
    CHECK(memory_stats(device).live_bytes == before);
  }
}

TEST_CASE("what a checkpoint gives out has its whole gradient") {
  const auto gradients = [](bool checkpointed) {
    const Tensor x = leaf({0.5, 1.0});
    Tensors inner;
    const Step chain = [](const Tensors& in) {
      const Tensor h = exp(in[0] * 2);
      return Tensors{h, sin(h) * in[0]};
    };
    const Step leaky = [&](const Tensors& in) {
      inner.push_back(tanh(in[0] * 2));
      return Tensors{exp(inner.back())};
    };
    const Tensors pair = run(checkpointed, chain, {x});
    const Tensor leaked = run(checkpointed, leaky, {x})[0];
    const Tensor y = run(checkpointed, [](auto& in) { return Tensors{exp(in[0] * 3)}; }, {x})[0];
    const Tensor slope = grad({y.sum()}, {x}, {.create_graph = true})[0];
    return cat({grad({pair[1].sum()}, {pair[0]})[0], grad({slope.sum()}, {y})[0],
                grad({(leaked * inner[0]).sum()}, {x})[0]});
  };
  CHECK_CLOSE(gradients(true), gradients(false), 1e-14);
}

TEST_CASE("each result of a checkpoint may start a pass, and a leaf may be frozen before it") {
  const Tensor x = leaf({0.0});
  const Tensor bias = leaf({0.0});
  const Step f = [&](const Tensors& in) { return Tensors{exp(in[0] + bias), sin(in[0] * 2)}; };
  const Tensors results = checkpoint(f, Tensors{x});
  bias.requires_grad_(false);
  for (const Tensor& result : results) result.backward();
  CHECK_CLOSE(x.grad(), Values{3});
  CHECK_FALSE(bias.grad().defined());
  CHECK_FAILS(results[0].backward(), "second backward");
}

TEST_CASE("a checkpoint notices a captured number or index that has changed") {
  double rate = 1;
  const Tensor y = checkpoint([&](const Tensor& x) { return exp(x * rate); }, leaf(1.0));
  rate = 2;
  CHECK_FAILS(y.backward(), "checkpoint", "other numbers");

  const Tensor rows = make({1.0, 2.0});
  int t = 0;
  const Tensor z = checkpoint([&](const Tensor& x) { return exp(x + rows[t]); }, leaf(1.0));
  t = 1;
  CHECK_FAILS(z.backward(), "checkpoint", "another part");
}

TEST_CASE("a function whose tensors cannot be had again keeps them") {
  const auto gradient = [](bool checkpointed, int kind) {
    manual_seed(0);
    const Tensor x = leaf({0.5, 1.0});
    Tensor state = make({1.0, 2.0});
    const Step f = [&](const Tensors& in) {
      Tensor factor;
      if (kind == 0) factor = state = state * 2;
      if (kind == 1) std::thread([&] { factor = rand_like(in[0]); }).join();
      if (kind == 2) std::thread([&, h = in[0] * 1] { factor = exp(h * rand_like(h)); }).join();
      return Tensors{sin(in[0] * factor)};
    };
    run(checkpointed, f, {x})[0].sum().backward();
    return cat({x.grad(), state});
  };
  for (const int kind : {0, 1, 2}) CHECK_CLOSE(gradient(true, kind), gradient(false, kind));
}

TEST_CASE("batch norm inside a checkpoint counts each batch once") {
  nn::BatchNorm norm(1);
  norm.to(device);
  const Tensor x = leaf({{9.0}, {11.0}}, float32);
  const Tensor y = checkpoint([&](const Tensor& v) { return checkpoint(norm, v) * v; }, x).sum();
  for (int pass = 0; pass < 2; ++pass) {
    y.backward({.retain_graph = true});
    CHECK_CLOSE(norm.running_mean, Values{1}, 1e-6);
    CHECK_CLOSE(norm.num_batches_tracked, Values{1});
  }
}

TEST_CASE("a checkpoint finds its state as it first did, and changes it once") {
  const auto outcome = [](bool checkpointed) {
    const Tensor x = leaf({0.5, 1.0});
    const Tensor side = leaf({1.0, 1.0});
    const Tensor state = make({1.0, 2.0, 3.0});
    const Tensor count = make({1.0, 1.0});
    const Tensor hooked = x * 1;
    const Tensor total = x * 0;
    const Step f = [&](const Tensors& in) {
      const Tensor old = state.slice(0, 0, 2).clone();
      state[1] += state.sum();
      state.mul_(0.25);
      count.set_data(count + 1);
      hooked.register_hook([](const Tensor& g) { return g * 2; });
      side.sum().backward();
      total.add_(in[0]);
      return Tensors{sin(in[0] * old * count) * state.slice(0, 1).flip({0}) * hooked};
    };
    const Tensor y = run(checkpointed, f, run(checkpointed, f, {x}))[0];
    y.sum().backward({.retain_graph = true});
    return cat({x.grad(), side.grad(), state, count, total.detach(), grad({total.sum()}, {x})[0]});
  };
  CHECK_CLOSE(outcome(true), outcome(false), 1e-14);

  const Tensor scale = make(1.0);
  const Tensor x = leaf(3.0);
  checkpoint([&](const Tensor& v) { return v * v * scale.mul_(2); }, x).backward();
  CHECK_CLOSE(stack({x.grad(), scale}), Values{12, 2});
}

TEST_CASE("replayed draws and another thread's do not disturb each other") {
  Values drawn;
  const auto noisy = [&](const Tensor& v) {
    const Tensor thinned = dropout(v, 0.5);
    std::thread([&] { drawn.push_back(rand({}, on(float64)).item<double>()); }).join();
    return dropout(thinned, 0.5);
  };
  const Tensor x = ones({16}, on(float64, true));
  const Tensor y = checkpoint(
      [&](const Tensor& v) {
        if (drawn.empty()) std::thread([] { rand({}, on(float64)); }).join();
        return noisy(v);
      },
      x);
  y.sum().backward();
  CHECK_CLOSE(x.grad(), y);
  CHECK(gradcheck(noisy, leaf({1.0, 2.0})));
  std::ranges::sort(drawn);
  CHECK(std::ranges::adjacent_find(drawn) == drawn.end());
}

TEST_CASE("a seed that a checkpoint's function sets is set once") {
  const auto outcome = [](bool checkpointed) {
    const Tensor x = leaf({1.0, 2.0});
    const Step f = [](const Tensors& in) {
      return manual_seed(7), Tensors{in[0] * rand_like(in[0])};
    };
    const Tensor y = run(checkpointed, f, {x})[0];
    (y * rand_like(x)).sum().backward();
    return cat({x.grad(), rand_like(x)});
  };
  CHECK_SAME_BITS(outcome(true), outcome(false));
}
