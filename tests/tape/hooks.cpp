#include "catch.hpp"
#include "support/testing.hpp"
#include "transforms/listeners.hpp"

#include <spool/derivatives.hpp>

using namespace testing;
using detail::listen_for_gradient;
using detail::Reports;

namespace {

using Log = std::vector<std::string>;

/// Its gradient starts at 100.
Tensor large_leaf() {
  const Tensor w = ones({64, 64}, on(float64, true));
  w.set_grad(full_like(w, 100));
  return w;
}

/// Its gradient is 3 + 1 + 1 + 64, through each op that can add in place.
Tensor uses(const Tensor& w) {
  return (w * 3).sum() + w.slice(0).sum() + w.index_select(0, arange(64, on(int64))).sum() +
         matmul(ones_like(w), w).sum();
}

}  // namespace

TEST_CASE("a hook sees this pass's whole gradient, once") {
  const Tensor w = large_leaf();
  const bool on_leaf = GENERATE(true, false);
  const Tensor target = on_leaf ? w : w * 1;
  Tensors seen;
  target.register_hook([&](const Tensor& g) {
    seen.push_back(g);
    CHECK_CLOSE(w.grad(), full_like(w, 100));
  });
  uses(target).backward();
  REQUIRE(seen.size() == 1);
  CHECK_CLOSE(seen[0], full_like(w, 69));
  CHECK_CLOSE(w.grad(), full_like(w, 169));
}

TEST_CASE("hooks replace the gradient in order, until removed") {
  const Tensor x = leaf({1.0, 2.0});
  const std::size_t doubles = x.register_hook([](const Tensor& g) { return g * 2; });
  const std::size_t adds = x.register_hook([](const Tensor& g) { return g + 1; });
  CHECK_CLOSE(grad({x.sum()}, {x})[0], Values{3, 3});
  x.remove_hook(doubles);
  x.sum().backward();
  CHECK_CLOSE(x.grad(), Values{2, 2});
  CHECK_FAILS(x.remove_hook(doubles), "remove_hook", "no hook");
  CHECK_FAILS(leaf(1.0).remove_hook(adds), "no hook");
  x.remove_hook(adds);

  int calls = 0;
  std::size_t once = 0;
  once = x.register_hook([&](const Tensor&) { ++calls, x.remove_hook(once); });
  x.sum().backward();
  x.sum().backward();
  CHECK(calls == 1);
}

TEST_CASE("a hook belongs to one output, at the value it had") {
  const Tensor x = leaf({1.0, 2.0});
  const auto [a, b] = fuse([](Expr v) { return std::tuple(v * 2, v * 3); })(x);
  b.register_hook([](const Tensor& g) { g.mul_(10); });
  const std::size_t zeroes = b.register_hook([](const Tensor& g) { return g * 0; });
  b.mul_(5);
  b.remove_hook(zeroes);
  (a + b).sum().backward();
  CHECK_CLOSE(x.grad(), Values{152, 152});
}

TEST_CASE("a hook that writes to its gradient changes no other") {
  const Tensor x = leaf({1.0, 2.0});
  const Tensor y = leaf({1.0, 2.0});
  x.register_hook([](const Tensor& g) { g.mul_(5); });
  const Tensor seed = make({1.0, 1.0});
  (x + y).backward(seed);
  CHECK_CLOSE(x.grad(), Values{5, 5});
  CHECK_CLOSE(y.grad(), Values{1, 1});
  CHECK_CLOSE(seed, Values{1, 1});
}

TEST_CASE("a hook is differentiated with create_graph") {
  const Tensor x = leaf(3.0);
  const std::size_t hook = x.register_hook([](const Tensor& g) { return g * g; });
  const Tensor slope = grad({x * x}, {x}, {.create_graph = true})[0];
  x.remove_hook(hook);
  CHECK_CLOSE(slope, Values{36});
  CHECK_CLOSE(grad({slope}, {x})[0], Values{24});
}

TEST_CASE("a failing hook changes no gradient") {
  const std::array leaves{large_leaf(), large_leaf()};
  for (const Tensor& hooked : leaves) {
    const std::size_t hook = hooked.register_hook([](const Tensor& g) { return g[0]; });
    CHECK_FAILS((uses(leaves[0]) + uses(leaves[1])).backward(), "hook", "shape (64)");
    for (const Tensor& w : leaves) CHECK_CLOSE(w.grad(), full_like(w, 100));
    hooked.remove_hook(hook);
  }
  CHECK_FAILS(make(1.0).register_hook([](const Tensor&) {}), "register_hook", "does not require");
}

TEST_CASE("retain_grad collects a result's gradient") {
  const Tensor x = leaf({1.0, 2.0});
  const Tensor y = x * 2;
  y.retain_grad();
  y.retain_grad();
  y.register_hook([](const Tensor& g) { return g + 1; });
  const Tensor loss = (y * y).sum();
  grad({loss}, {x}, {.retain_graph = true});
  CHECK_FALSE(y.grad().defined());
  loss.backward({.retain_graph = true});
  CHECK_CLOSE(y.grad(), Values{5, 9});
  loss.backward();
  CHECK_CLOSE(y.grad(), Values{10, 18});
  CHECK_CLOSE(x.grad(), Values{20, 36});
  CHECK_FALSE(y.is_leaf());
  CHECK_FAILS(make(1.0).retain_grad(), "retain_grad", "does not require");
}

TEST_CASE("retain_grad follows writes in place, and makes no cycle") {
  const Tensor x = leaf({1.0, 2.0});
  const std::int64_t before = memory_stats(device).live_bytes;
  {
    const Tensor y = x * 1;
    const Tensor head = y.slice(0, 0, 1);
    y.retain_grad();
    head.retain_grad();
    y.mul_(2);
    head.mul_(3);
    ((y * y).sum() + head.sum() * 5).backward({.create_graph = true});
    CHECK_CLOSE(y.grad(), Values{17, 8});
    CHECK_CLOSE(head.grad(), Values{5});
  }
  x.zero_grad();
  CHECK(memory_stats(device).live_bytes == before);
}

TEST_CASE("set_grad copies a gradient that fits") {
  const Tensor x = leaf({1.0, 2.0});
  const Tensor given = make(5.0).expand({2});
  x.set_grad(given);
  x.grad().mul_(2);
  x.sum().backward();
  CHECK_CLOSE(x.grad(), Values{11, 11});
  CHECK_CLOSE(given, Values{5, 5});
  CHECK_FAILS(x.set_grad(make(1.0)), "set_grad", "shape ()");
  CHECK_FAILS(x.set_grad(given.to(float32)), "set_grad", "float32");
  CHECK_FAILS((x * 2).set_grad(given), "not a leaf");
  x.set_grad({});
  CHECK_FALSE(x.grad().defined());
}

TEST_CASE("a listener hears of a complete gradient while backward runs") {
  const Tensor first = large_leaf();
  const Tensor shared = large_leaf();
  const Tensor last = large_leaf();
  Log log;
  const auto listen = [&](const Tensor& w, const std::string& name) {
    listen_for_gradient(w, [&log, &w, &first, name](Reports& reports) {
      log.push_back(name + " " + std::to_string(w.grad().amax().item<int>()));
      if (name == "last") CHECK_CLOSE(first.grad(), full_like(first, 100));
      if (name == "last") reports.at_end([&log] { log.emplace_back("end"); });
    });
  };
  listen(first, "first");
  listen(shared, "shared");
  listen(last, "last");
  const bool checkpointed = GENERATE(false, true);
  const auto layer = [&](const Tensor& h, const Tensor& w) {
    const auto times = [&w](const Tensor& v) { return v * w; };
    return checkpointed ? checkpoint(times, h) : times(h);
  };
  const Tensor loss = layer(layer(layer(first * 3, shared), last), shared).sum();
  grad({loss}, {first, last}, {.retain_graph = true});
  CHECK(log.empty());
  loss.backward();
  CHECK(log == Log{"last 103", "shared 106", "first 103", "end"});
}

TEST_CASE("a listener comes before earlier nodes, and after the leaf's hooks") {
  const Tensor x = leaf(1.0);
  const Tensor w = leaf(2.0);
  Log log;
  w.register_hook([](const Tensor& g) { return g * 2; });
  listen_for_gradient(w, [&](Reports&) { log.push_back(std::to_string(w.grad().item<int>())); });
  const auto run = [&] {
    const Tensor h = x * 3;
    h.register_hook([&](const Tensor&) { log.emplace_back("h"); });
    (h * w).backward();
  };
  run();
  w.backward();
  listen_for_gradient(w, {});
  run();
  CHECK(log == Log{"6", "h", "8", "h"});
}

TEST_CASE("a nested pass does not report a leaf too early") {
  const Tensor x = leaf(1.0);
  const Tensor w = leaf(2.0);
  Values heard;
  listen_for_gradient(w, [&](Reports&) { heard.push_back(w.grad().item<double>()); });
  const Tensor inner = w * 10;
  const auto nest = [&](const Tensor& g) { return (inner.backward({.retain_graph = true}), g); };
  const auto nesting = custom_function(
      "nesting", [](FunctionContext&, const Tensor& v) { return v; },
      [&](FunctionContext&, const Tensor& g) { return nest(g); });
  for (const Tensor& loss : {nesting(x) * w, nesting(x * w), nesting(nesting(x))}) {
    w.zero_grad();
    loss.backward();
  }
  CHECK(heard == Values{11, 11, 20});

  const Tensor h = x * 1;
  h.register_hook(nest);
  CHECK_FAILS((h * w).backward(), "reported as complete");
}
