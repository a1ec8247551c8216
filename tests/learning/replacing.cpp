// A module lists, trains and saves the layers that its variables hold now.
#include "catch.hpp"
#include "support/testing.hpp"

#include <algorithm>
#include <random>
#include <thread>

using namespace testing;

namespace {

using Named = std::vector<std::pair<std::string, Tensor>>;

nn::Linear layer(std::int64_t outputs = 4) { return {4, outputs, {.bias = false}}; }

/// Each parameter's name and address.
std::string listing(const Named& named) {
  std::string lines;
  for (const auto& [name, tensor] : named) lines += text(name, ' ', tensor.data_ptr(), '\n');
  return lines;
}

#define CHECK_LISTS(module, ...) \
  CHECK(listing((module).named_parameters()) == listing(Named{__VA_ARGS__}))

struct Net : nn::Module {
  nn::Linear body = register_module("body", layer());
  nn::Linear fc = register_module("fc", layer());

  Tensor operator()(const Tensor& x) const { return fc(body(x)); }
};

/// Every way to come by a registered variable.
struct Styles : nn::Module {
  Styles() {
    assigned = register_module("assigned", layer());
    register_module("named", named);
    moved_in.push_back(register_module("moved_in", layer()));
    const nn::Linear local = register_module("copied_in", layer());
    copied_in.push_back(local);
  }

  std::array<nn::Linear*, 7> variables() {
    return {&direct, &inner.body,       &inner.fc,         &assigned,
            &named,  &moved_in.front(), &copied_in.front()};
  }

  Named held() {
    const std::array names{"direct", "inner.body", "inner.fc", "assigned",
                           "named",  "moved_in",   "copied_in"};
    Named all;
    for (std::size_t i = 0; i < names.size(); ++i)
      all.emplace_back(names[i] + std::string(".weight"), variables()[i]->weight);
    return all;
  }

  nn::Linear direct = register_module("direct", layer());
  Net inner = register_module("inner", Net());
  nn::Linear assigned = layer();
  nn::Linear named = layer();
  std::vector<nn::Linear> moved_in, copied_in;
};

struct Open : nn::Module {
  using Module::register_module;
  using Module::register_parameter;
  std::vector<nn::Linear> layers;
};

}  // namespace

TEST_CASE("a new head replaces the registered one in training and in files") {
  Net net;
  net.fc = nn::Linear(4, 3);
  net.to(device);
  CHECK_LISTS(net, {"body.weight", net.body.weight}, {"fc.weight", net.fc.weight},
              {"fc.bias", net.fc.bias});
  const Tensor bias = net.fc.bias.detach().clone();
  optim::SGD optimizer(net.parameters(), {.lr = 1});
  net(ones({4}, on(float32))).sum().backward();
  optimizer.step();
  CHECK_CLOSE(net.fc.bias, bias - 1);
  CHECK(net.state_dict().at("fc.weight").shape() == Shape{3, 4});
  CHECK_THAT(text(net), Catch::Contains("fc: Linear(4, 3)"));
  net.eval();
  CHECK(!net.fc.is_training());
}

TEST_CASE("a replaced layer's memory is freed") {
  Net net;
  net.fc = layer(1000);
  const std::int64_t with_large_head = memory_stats().live_bytes;
  net.fc = layer(1);
  CHECK(memory_stats().live_bytes <= with_large_head - 15000);
}

TEST_CASE("through any copies, moves and assignments, each object lists what it holds") {
  std::mt19937 random(1);
  std::vector<Styles> nets(2);
  for (int step = 0; step < 500; ++step) {
    Styles& a = nets[random() % nets.size()];
    Styles& b = nets[random() % nets.size()];
    nn::Linear& variable = *a.variables()[random() % 7];
    const auto action = random() % 12;
    CAPTURE(step, action);
    const nn::Linear fresh = layer();
    nn::Linear local = variable;
    switch (action) {
      case 0: variable = layer(); break;
      case 1: variable = fresh; break;
      case 2: variable.weight = ones({4, 4}).requires_grad_(); break;
      case 3: a.inner = Net(); break;
      case 4: a.inner = b.inner; break;
      case 5: a = b; break;
      case 6: a = Styles(); break;
      case 7: nets.push_back(Styles(a)); break;
      case 8: std::swap(a.inner.body, a.inner.fc); break;
      case 9: std::ignore = std::exchange(variable, layer()); break;
      case 10:
        if (&a != &b) std::swap(a, b);
        break;
      default:
        if (nets.size() > 2) nets.erase(nets.begin());
    }
    local = layer();
    for (Styles& net : nets) REQUIRE(listing(net.named_parameters()) == listing(net.held()));
  }
}

TEST_CASE("a Sequential, and a handle to the base, list what they run") {
  struct Model : nn::Module {
    nn::Sequential head = register_module("head", nn::Sequential(layer()));
  } model;
  const nn::Module base = model;
  const nn::Linear first = layer();
  const nn::Linear second = layer();
  model.head = nn::Sequential(first);
  model.head = nn::Sequential(model.head, second);
  CHECK_LISTS(base, {"head.0.0.weight", first.weight}, {"head.1.weight", second.weight});

  Net net;
  net.fc = first;
  const nn::Sequential outer(net);
  net.fc = second;
  CHECK_LISTS(outer, {"0.body.weight", net.body.weight}, {"0.fc.weight", first.weight});
  CHECK_SAME_BITS(outer(ones({4})), first(net.body(ones({4}))));
}

TEST_CASE("a variable that only makes layers, or a container that shifts them, loses none") {
  Open net;
  Named expected;
  nn::Linear scratch = layer();
  for (int i = 0; i < 12; ++i) {
    const std::string name = std::to_string(i);
    if (i % 3 == 0) {
      scratch = layer();
      net.register_module(name, scratch);
    } else {
      scratch = net.register_module(name, layer());
    }
    net.layers.insert(net.layers.begin(), scratch);
    expected.emplace_back(name + ".weight", scratch.weight);
  }
  const auto arrival = net.layers.insert(net.layers.begin(), net.register_module("last", layer()));
  expected.emplace_back("last.weight", arrival->weight);
  std::reverse(net.layers.begin(), net.layers.end());
  CHECK(listing(net.named_parameters()) == listing(expected));
}

TEST_CASE("a built-in layer lists the tensors that it is given") {
  struct Model : nn::Module {
    nn::Embedding table = register_module("table", nn::Embedding(4, 4));
    nn::Linear head = register_module("head", nn::Linear(4, 4));
  } model;
  model.head.weight = model.table.weight;
  model.head.bias = Tensor();
  CHECK_LISTS(model, {"table.weight", model.table.weight});
  CHECK(model.state_dict().at("head.weight").data_ptr() == model.table.weight.data_ptr());

  nn::Linear plain = layer();
  plain.bias = zeros({4}).requires_grad_();
  const Tensor raw = plain.weight;
  plain.weight = raw / raw.norm();
  CHECK_LISTS(nn::Sequential(plain), {"0.weight", raw}, {"0.bias", plain.bias});

  nn::BatchNorm norm(2);
  norm.running_mean = full({2}, 7.0);
  norm.to(device);
  CHECK(norm.running_mean.device() == device);
  CHECK_CLOSE(norm.state_dict().at("running_mean"), {7, 7});
  CHECK(norm.parameters().size() == 2);
}

TEST_CASE("assignment cannot make a module part of itself") {
  struct Holder : nn::Module {
    nn::Module part = register_module("part", nn::Module(nn::ReLU()));
  } holder;
  CHECK_FAILS(holder.part = holder, "part of itself");
  CHECK(holder.parameters().empty());
  Open open;
  CHECK_FAILS(open.register_module("self", open), "part of itself");
}

TEST_CASE("threads may copy one module, and change their copies") {
  const Net shared;
  std::array<bool, 3> agreed{};
  std::vector<std::thread> threads;
  threads.reserve(agreed.size());
  for (bool& all : agreed) {
    threads.emplace_back([&] {
      all = true;
      for (int i = 0; i < 50; ++i) {
        Net own = shared;
        own.fc = shared.body;
        all &= own.parameters().size() == 1 && shared.parameters().size() == 2;
      }
    });
  }
  for (std::thread& thread : threads) thread.join();
  CHECK(agreed == std::array{true, true, true});
}
