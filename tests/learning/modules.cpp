// The module base: buffers, modes, state and the summary.
#include "catch.hpp"
#include "support/testing.hpp"

#include <sstream>

using namespace testing;

namespace {

using Names = std::vector<std::string>;

struct Centre : nn::Module {
  Centre() : Module("Centre(2)") {}

  Tensor forward(const Tensor& x) {
    if (is_training()) {
      calls += 1;
      mean.copy_(x.detach().mean(0));
    }
    return (x - mean) * mask;
  }

  Tensor mean = register_buffer("mean", zeros({2}));
  Tensor calls = register_buffer("calls", tensor(0));
  Tensor mask = register_buffer("mask", ones({2}), {.persistent = false});
};

struct Tied : nn::Module {
  nn::Linear first = register_module("first", nn::Linear(2, 2, {.bias = false}));
  Tensor again = register_parameter("again", first.weight);

  Tensor operator()(const Tensor& x) const { return linear(first(x), again); }
};

Names keys_of(const auto& named) {
  Names keys;
  for (const auto& entry : named) keys.push_back(entry.first);
  return keys;
}

}  // namespace

TEST_CASE("buffers follow the module's device, and floating ones its dtype") {
  const Centre centre;
  const nn::Sequential net(nn::Linear(2, 2), centre);
  net.to(device);
  net.to(float64);
  CHECK(keys_of(net.named_buffers()) == Names{"1.mean", "1.calls", "1.mask"});
  CHECK(net.parameters().size() == 2);
  for (const Tensor& buffer : net.buffers()) CHECK(buffer.device() == device);
  CHECK(centre.mean.dtype() == float64);
  CHECK(centre.mask.dtype() == float64);
  CHECK(centre.calls.dtype() == int64);
  CHECK_FAILS(centre.to(int32), "int32");
  CHECK(centre.mean.dtype() == float64);
}

TEST_CASE("the mode reaches every module below, and their copies") {
  const Centre centre;
  const nn::Sequential net(nn::ReLU(), nn::Sequential(centre), [](const Tensor& x) { return -x; });
  net.to(device);
  CHECK_CLOSE(net(make({{1, 2}, {3, 6}}, float32)), {1, 2, -1, -2});
  net.eval();
  CHECK(!centre.is_training());
  CHECK_CLOSE(net(make({{0, 0}}, float32)), {2, 4});
  CHECK(centre.calls.item<int>() == 1);
  net.train();
  CHECK(centre.is_training());
  if (device.is_cuda())
    CHECK_FAILS(capture([&](const Tensor& /*x*/) { net.eval(); })(make(1)), "between steps");
}

TEST_CASE("a captured step follows a change of mode") {
  Centre centre;
  centre.to(device);
  const auto step = capture([&](const Tensor& x) { return centre.forward(x); });
  int training_calls = 0;
  for (const int run : {3, 3, 1, 1, 2, 3}) {
    for (int i = 0; i < run; ++i) step(ones({1, 2}, on(float32)));
    training_calls += centre.is_training() ? run : 0;
    CHECK(centre.calls.item<int>() == training_calls);
    centre.train(!centre.is_training());
  }
}

TEST_CASE("state_dict has PyTorch's keys, with a tied parameter under each name") {
  const Tied tied;
  const nn::Sequential net(tied, nn::ReLU(), Centre());
  const TensorMap state = net.state_dict();
  CHECK(keys_of(state) == Names{"0.again", "0.first.weight", "2.calls", "2.mean"});
  CHECK(keys_of(net.named_parameters()) == Names{"0.again"});
  CHECK(state.at("0.first.weight").data_ptr() == tied.again.data_ptr());
  CHECK(!state.at("0.again").requires_grad());
}

TEST_CASE("load_state_dict casts, moves and writes in place") {
  const nn::Linear layer(2, 1);
  layer.to(device);
  optim::SGD optimizer(layer.parameters(), {.lr = 1});
  const void* const address = layer.weight.data_ptr();
  const Tensor stale = (layer.weight * layer.weight).sum();
  layer.load_state_dict({{"weight", tensor({{1, 2}})}, {"bias", leaf({3})}});
  CHECK(layer.weight.data_ptr() == address);
  CHECK_FAILS(stale.backward(), "modified in place");
  layer(make({1, 1}, float32)).sum().backward();
  optimizer.step();
  CHECK_SAME_BITS(layer.weight, make({{0, 1}}, float32));
  CHECK_CLOSE(layer.bias, Values{2});
}

TEST_CASE("load_state_dict can swap a module's own tensors") {
  const nn::Linear a(2, 2, {.bias = false});
  const nn::Linear b(2, 2, {.bias = false});
  const Tensors before{a.weight.detach().clone(), b.weight.detach().clone()};
  nn::Sequential(a, b).load_state_dict({{"0.weight", b.weight}, {"1.weight", a.weight}});
  CHECK_SAME_BITS(a.weight, before[1]);
  CHECK_SAME_BITS(b.weight, before[0]);
}

TEST_CASE("load_state_dict lists every bad key, and changes nothing when it refuses") {
  const nn::Linear first(2, 3);
  const nn::Sequential net(first, nn::Linear(3, 1), Centre());
  const Tensor before = first.bias.detach().clone();
  TensorMap state{{"0.bias", ones({3})},
                  {"0.weight", ones({2, 3})},
                  {"1.bias", ones({1}, {.dtype = complex64})},
                  {"2.calls", Tensor()},
                  {"2.mask", ones({2})},
                  {"other", ones({})}};
  CHECK_FAILS(net.load_state_dict(state), "missing keys: 1.weight, 2.mean",
              "unexpected keys: 2.mask, other",
              "0.weight has shape (2, 3) and the module's has (3, 2)", "1.bias is complex64",
              "2.calls is undefined");
  CHECK_FAILS(net.load_state_dict(state, {.strict = false}), "misshapen");
  for (const char* key : {"0.weight", "1.bias", "2.calls"}) state.erase(key);
  CHECK_FAILS(net.load_state_dict(state), "missing");
  CHECK_SAME_BITS(first.bias, before);

  const auto [missing, unexpected] = net.load_state_dict(state, {.strict = false});
  CHECK(missing == Names{"0.weight", "1.bias", "1.weight", "2.calls", "2.mean"});
  CHECK(unexpected == Names{"2.mask", "other"});
  CHECK_CLOSE(first.bias, {1, 1, 1});
}

TEST_CASE("a module prints its tree and totals") {
  const nn::Linear first(784, 2);
  first.bias.requires_grad_(false);
  std::ostringstream out;
  out << nn::Sequential(first, nn::ReLU(), Tied(), Centre());
  CHECK(out.str() == R"(Sequential
  0: Linear(784, 2)
    weight (2, 784): 1,568
    bias (2): 2, frozen
  1: ReLU
  2: Module
    again (2, 2): 4
    first: Linear(2, 2, bias=false)
      weight (2, 2): tied to 2.again
  3: Centre(2)
    mean (2): 2, buffer
    calls (): 1, buffer
    mask (2): 2, buffer
parameters: 1,574 (1,572 trainable), buffers: 5)");
}

TEST_CASE("Sequential runs the forward of a class that derives from a layer") {
  struct Skip : nn::Sequential {
    Skip() : Sequential(nn::ReLU()) {}
    Tensor forward(const Tensor& x) const { return x + Sequential::forward(x); }
  };
  struct Doubled : nn::ReLU {
    Tensor forward(const Tensor& x) const { return 2 * ReLU::forward(x); }
  };
  struct OwnCall : nn::ReLU {
    Tensor operator()(const Tensor& x) const { return forward(x) + 1; }
  };
  CHECK_CLOSE(nn::Sequential(Skip(), Doubled(), OwnCall())(make({-1, 3})), {1, 13});
}

// NOLINTBEGIN(bugprone-use-after-move)
TEST_CASE("a module, optimizer, schedule or captured step that was moved from still works") {
  nn::Sequential net(nn::Linear(2, 2), nn::ReLU());
  optim::SGD optimizer(net.parameters(), {.lr = 2});
  optim::StepLR schedule(optimizer, 1, {.gamma = 0.5});
  auto step = capture([&](const Tensor& x) { return net(x); });
  const std::tuple owners(std::move(net), std::move(optimizer), std::move(schedule),
                          std::move(step));
  net.to(device);
  schedule.step();
  CHECK(net.parameters().size() == 2);
  CHECK(optimizer.lr() == 1);
  CHECK_SAME_BITS(step(ones({2}, on(float32))), std::get<0>(owners)(ones({2}, on(float32))));
}
// NOLINTEND(bugprone-use-after-move)

TEST_CASE("the loss and the optimizer's methods can be passed by name") {
  const Tensor logits = leaf({{0, 0}});
  const Tensor labels = make({1}, int64);
  const std::function<Tensor(Tensor, Tensor)> wrapped = cross_entropy;
  Tensor (*const pointer)(const Tensor&, const Tensor&) = cross_entropy;
  const auto address = &cross_entropy;
  CHECK_CLOSE(wrapped(logits, labels) + pointer(logits, labels) + address(logits, labels),
              Values{3 * std::log(2)}, 1e-15);

  optim::SGD optimizer({logits});
  std::invoke(&optim::SGD::set_lr, optimizer, 2);
  wrapped(logits, labels).backward();
  std::invoke(&optim::SGD::step, optimizer);
  CHECK(std::invoke(&optim::SGD::lr, optimizer) == 2);
  CHECK_CLOSE(logits, {-1, 1}, 1e-15);
}

TEST_CASE("Embedding names a padding_idx that is out of range") {
  CHECK_FAILS(nn::Embedding(10, 4, {.padding_idx = 10}), "padding_idx 10", "10 rows");
}
