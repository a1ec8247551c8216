// Looking into a model, copying it, hooking it, and making it for a file.
#include "catch.hpp"
#include "support/testing.hpp"

using namespace testing;

namespace {

struct Net : nn::CallableModule<Net> {
  Net() {
    for (const char* name : {"a", "b"}) blocks.push_back(register_module(name, nn::Linear(2, 2)));
    blocks[1].weight = blocks[0].weight;
  }
  Tensor forward(const Tensor& x) const { return head(blocks[1](blocks[0](x))) * scale; }

  Tensor scale = register_parameter("scale", ones({1}));
  std::vector<nn::Linear> blocks;
  nn::Sequential head =
      register_module("head", nn::Sequential(spool::tanh, nn::BatchNorm(2), nn::Linear(2, 1)));
};

}  // namespace

TEST_CASE("containers give their layers by position, name and type") {
  const nn::Sequential net(nn::Linear(2, 3), spool::relu, nn::Linear(3, 1));
  const Tensor x = randn({4, 2});
  CHECK_SAME_BITS(net[-1](net[1](net[0](x))), net(x));
  net.at<nn::Linear>(2) = nn::Linear(3, 5);
  CHECK(net(x).size(1) == 5);
  CHECK(net.get_parameter("2.weight").size(0) == 5);
  CHECK_FAILS(net[3], "index 3", "3 layers");
  CHECK_FAILS(net.at<nn::Dropout>(0), "Linear, not a", "Dropout");
  CHECK_FAILS(net.get_parameter("2.wieght"), "\"2.wieght\"", "nearest is \"2.weight\"");
  CHECK_FAILS(look_up(net.state_dict(), "0.bais"), "nearest is \"0.bias\"");

  nn::ModuleDict parts;
  parts.insert("list", nn::ModuleList(nn::Linear(2, 2), nn::GRU(2, 2)));
  parts.insert("norm", nn::LayerNorm(2));
  CHECK(parts.keys() == std::vector<std::string>{"list", "norm"});
  CHECK(parts.state_dict().contains("list.1.weight_hh_l0"));
  CHECK(parts["norm"](x).shape() == x.shape());
  CHECK_FAILS(parts["nrom"], "nearest is \"norm\"");
  CHECK_FAILS(parts.at<nn::ModuleList>("list")[1](x), "GRU", "at<T>");
}

TEST_CASE("modules, apply and requires_grad_ reach every layer once") {
  const Net net;
  std::string names;
  for (const auto& [name, module] : net.named_modules()) names += name + ' ';
  CHECK(names == " head head.1 head.2 a b ");
  int linears = 0;
  net.apply([&](nn::Module& module) {
    if (const auto* layer = module.as<nn::Linear>()) layer->bias.fill_(++linears);
  });
  CHECK_CLOSE(net.blocks[1].bias, {3, 3});
  net.get_submodule("head")->requires_grad_(false);
  CHECK(!net.get_parameter("head.2.weight").requires_grad());
  CHECK(net.scale.requires_grad());
  const NoGrad outer;
  const EnableGrad inner;
  CHECK(net(randn({3, 2})).requires_grad());
}

TEST_CASE("a frozen weight stays frozen when it is tied") {
  struct Tied : nn::Module {
    explicit Tied(const Tensor& weight) { register_parameter("weight", weight); }
  };
  const nn::Embedding table(3, 2);
  table.requires_grad_(false);
  CHECK(!Tied(table.weight).parameters()[0].requires_grad());
  CHECK(!table.weight.requires_grad());
  CHECK(Tied(ones({2})).parameters()[0].requires_grad());
}

TEST_CASE("a clone computes the same, keeps its ties and shares nothing") {
  const Net net;
  net.scale.requires_grad_(false);
  Net copy = net.clone();
  const Tensor x = randn({4, 2}), before = net(x);
  CHECK_SAME_BITS(copy(x), before);
  CHECK(copy.parameters().size() == net.parameters().size());
  CHECK(!copy.scale.requires_grad());
  copy(x).sum().backward();
  CHECK(copy.get_parameter("b.weight").grad().defined());
  for (const Tensor& parameter : net.parameters()) CHECK(!parameter.grad().defined());
  for (const auto& [name, tensor] : copy.state_dict()) tensor.zero_();
  copy.eval();
  CHECK_CLOSE(copy(x), zeros_like(before));
  CHECK_SAME_BITS(net(x), before);
  copy.head.at<nn::Linear>(2) = nn::Linear(2, 7);
  CHECK(copy.get_parameter("head.2.bias").numel() == 7);
  CHECK(net.get_parameter("head.2.bias").numel() == 1);

  struct Pointing : nn::Module {
    std::shared_ptr<nn::Linear> child =
        std::make_shared<nn::Linear>(register_module("child", nn::Linear(1, 1)));
  };
  CHECK_FAILS(nn::clone(Pointing()), "\"child\"", "pointer");
}

TEST_CASE("forward hooks see and replace inputs and results, once a call") {
  const Net net;
  const Tensor x = randn({4, 2}), plain = net(x);
  Tensors seen;
  net.head[2].register_forward_hook(
      [&](const Tensor& input, const Tensor&) { seen.push_back(input); });
  const auto doubling =
      net.register_forward_hook([](const Tensor&, const Tensor& output) { return output * 2; });
  CHECK_CLOSE(nn::Sequential(net)(x), plain * 2);
  CHECK(seen.size() == 1);
  net.remove_hook(doubling);
  net.get_submodule("a")->register_forward_pre_hook([](const Tensor& input) { return input - 1; });
  CHECK_CLOSE(net(x + 1), plain, 1e-3);
  CHECK_FAILS(net.remove_hook(doubling), "no hook");
  struct Silent : nn::Module {};
  CHECK_FAILS(Silent().register_forward_pre_hook([](const Tensor&) {}), "CallableModule");
}

TEST_CASE("an unallocated model takes over the memory of its file") {
  const TemporaryFolder folder;
  const auto make_model = [] {
    return nn::Sequential(nn::Embedding(500, 64),
                          nn::TransformerEncoderLayer(64, 2, {.dropout = 0}));
  };
  const nn::LayerDefaults narrow({.dtype = bfloat16});
  const nn::Sequential original = make_model();
  save(folder / "model.safetensors", original.state_dict());
  const nn::LayerDefaults lazily({.unallocated = true});
  const Tensor ids = tensor({1, 2});
  const auto peak = peak_bytes_of([&] {
    const nn::Sequential model = make_model();
    CHECK_FAILS(model(ids), "Embedding", "unallocated");
    CHECK_FAILS(model.state_dict(), "0.weight", "unallocated");
    model.load_state_dict(load(folder / "model.safetensors"));
    CHECK_SAME_BITS(model(ids), original(ids));
  });
  CHECK(peak < 1.2 * std::filesystem::file_size(folder / "model.safetensors"));

  // What the caller still holds is copied.
  const nn::Linear layer(1, 1, {.bias = false, .dtype = float64});
  const TensorMap kept{{"weight", ones({1, 1}, float64)}};
  layer.load_state_dict(kept);
  kept.at("weight").zero_();
  CHECK_SAME_BITS(layer.weight.detach(), ones({1, 1}, float64));
}

TEST_CASE("LambdaLR follows its function, and a plateau lowers the rate across a checkpoint") {
  const nn::Linear model(1, 1);
  optim::SGD optimizer(model.parameters(), {.lr = 1});
  optim::LambdaLR warm_up(optimizer,
                          [](std::int64_t step) { return step < 2 ? 0.25 * (step + 1) : -1; });
  warm_up.step();
  CHECK(optimizer.lr() == 0.5);
  CHECK_FAILS(warm_up.step(), "LambdaLR", "-1");

  const optim::ReduceLROnPlateauOptions options{
      .factor = 0.5, .patience = 1, .cooldown = 1, .min_lr = 0.1};
  optim::ReduceLROnPlateau plateau(optimizer, options);
  const TemporaryFolder folder;
  Values rates;
  for (const double metric : {3.0, 2.0, 2.0, not_a_number, 2.0, 2.0, 2.0, 1.0, 1.0, 1.0}) {
    plateau.step(metric);
    save_checkpoint(folder / "run", model, optimizer, plateau);
    optimizer = optim::SGD(model.parameters(), {.lr = 1});
    plateau = optim::ReduceLROnPlateau(optimizer, options);
    load_checkpoint(folder / "run", model, optimizer, plateau);
    rates.push_back(optimizer.lr());
  }
  CHECK(rates == Values{0.5, 0.5, 0.5, 0.25, 0.25, 0.25, 0.125, 0.125, 0.125, 0.1});
}

TEST_CASE("a clone of a container's entry has weights of its own, and runs its hooks once") {
  const nn::Sequential original(nn::Linear(2, 2));
  nn::Sequential borrowing;
  borrowing.append(original[0]);
  borrowing.append(spool::gelu);
  const nn::AnyModule entry = nn::clone(original[0]);
  const nn::Sequential whole = borrowing.clone();
  (entry(ones({2})) + whole(ones({2}))).sum().backward();
  CHECK(!original.parameters()[0].grad().defined());
  CHECK(entry.parameters()[0].grad().defined());
  CHECK(whole.parameters()[0].grad().defined());
  int calls = 0;
  borrowing[0].register_forward_hook([&](const Tensor&, const Tensor&) { ++calls; });
  borrowing(ones({2}));
  CHECK(calls == 1);
  CHECK_FAILS(*original.get_submodule("0") = nn::Linear(2, 7), "only a handle");
  static_assert(!std::is_assignable_v<nn::AnyModule, nn::AnyModule>);
}

TEST_CASE("initialisers finish a load that left weights out") {
  const nn::LayerDefaults defaults({.unallocated = true});
  const nn::Linear head(2, 1);
  CHECK(isnan(nn::init::ones_(head.weight)).all().item<bool>());
  const NoGrad guard;
  CHECK_FAILS(head.weight.fill_(1), "unallocated");
  head.load_state_dict({{"bias", ones({1})}}, {.strict = false});
  nn::init::ones_(head.weight);
  CHECK_CLOSE(head(ones({2})), {3});
}
