#include "distributed/transport.hpp"
#include "ranks.hpp"

#include <set>
#include <thread>

using namespace testing;

namespace {

nn::Sequential network(std::uint64_t seed, std::int64_t hidden = 8) {
  manual_seed(seed);
  const nn::Sequential net(nn::Linear(4, hidden), nn::ReLU(), nn::Linear(hidden, 3));
  net.to(float64);
  net.to(device);
  return net;
}

/// Parameters "0", "1" and so on, and a buffer.
struct Bag : nn::Module {
  explicit Bag(const Tensors& tensors) {
    for (const Tensor& each : tensors)
      p.push_back(register_parameter(std::to_string(p.size()), each));
  }

  Tensors p;
  Tensor count = register_buffer("count", make(rank(), int64), {.persistent = false});
};

void check_same_weights(const nn::Module& actual, const nn::Module& expected, double tolerance) {
  for (const auto& [name, weights] : actual.state_dict()) {
    CAPTURE(name);
    CHECK_CLOSE(weights, expected.state_dict()[name], tolerance);
    CHECK_SAME_BITS(weights, all_gather(weights)[0]);
  }
}

/// The mean of 1, 2... over the ranks.
double mean_number() { return (world_size() + 1) / 2.0; }

}  // namespace

TEST_CASE_METHOD(OnRanks, "ranks train as one process does, with uneven and empty shards") {
  const double bucket_cap_mb = GENERATE(0.0, 25.0);
  const int accumulated = GENERATE(1, 2);
  manual_seed(0);
  // Batches of 7, 7, 7 and 1.
  const Tensor inputs = randn({22, 4}, on(float64));
  const Tensor labels = randint(0, 3, {22}, on(int64));
  const auto train = [&](const nn::Sequential& net, const data::BatchOptions& options,
                         const auto& backward) {
    optim::SGD optimizer(net.parameters(), {.lr = 0.1, .momentum = 0.9});
    for (int epoch = 0; epoch < 3; ++epoch) {
      for (const auto& batch : data::Batches({inputs, labels}, options).epoch(epoch)) {
        const bool steps = (batch.index + 1) % accumulated == 0;
        backward(cross_entropy(net(batch[0]), batch[1]), batch, steps);
        if (!steps) continue;
        optimizer.step();
        optimizer.zero_grad();
      }
    }
  };
  const nn::Sequential expected = network(0);
  train(expected, {.batch_size = 7}, [](const Tensor& loss, auto&, bool) { loss.backward(); });

  const nn::Sequential net = network(me);
  const DistributedDataParallel parallel(net, {.bucket_cap_mb = bucket_cap_mb});
  train(net, {.batch_size = 7, .rank = me, .world_size = ranks},
        [&](const Tensor& loss, const auto& batch, bool steps) {
          if (steps) return parallel.backward(loss, batch[0].size(0), batch.global_size);
          const auto guard = parallel.no_sync();
          parallel.backward(loss, batch[0].size(0), batch.global_size);
        });
  check_same_weights(net, expected, 1e-12);
}

TEST_CASE_METHOD(OnRanks, "an empty shard leaves a convolutional network's statistics finite") {
  const nn::Sequential net(nn::Conv2d(1, 2, 3), nn::BatchNorm2d(2), nn::MaxPool2d(2), nn::Flatten(),
                           nn::Linear(8, 3));
  net.to(device);
  const DistributedDataParallel parallel(net);
  const std::int64_t rows = me == 0 ? 2 : 0;
  const Tensor images = randn({rows, 1, 6, 6}, on(float32));
  parallel.backward(cross_entropy(net(images), zeros({rows}, on(int64))), rows, 2);
  for (const Tensor& each : net.parameters()) CHECK(isfinite(each.grad()).all().item<bool>());
  for (const Tensor& each : net.buffers()) CHECK(isfinite(each).all().item<bool>());
}

TEST_CASE_METHOD(OnRanks, "a plain backward averages, unless held back or the wrapper is gone") {
  const Bag bag({make(me + 5)});
  const auto backward = [&] {
    (bag.p[0] * (me + 1)).backward();
    return bag.p[0].grad().item<double>();
  };
  {
    const DistributedDataParallel parallel(bag);
    CHECK(bag.p[0].item<int>() == 5);
    CHECK(bag.count.item<int>() == 0);
    {
      const auto guard = parallel.no_sync();
      CHECK(backward() == me + 1);
    }
    CHECK(backward() == 2 * mean_number());
    CHECK(backward() == 3 * mean_number());
    CHECK_CLOSE(grad({bag.p[0] * me}, {bag.p[0]})[0], make(me));
  }
  bag.zero_grad();
  CHECK(backward() == me + 1);
}

TEST_CASE_METHOD(OnRanks, "gradients may come in any order, on some ranks, or on none") {
  const Bag bag({make(1), make(1), make(1), make(1), make(1), make(1)});
  const DistributedDataParallel parallel(bag, {.bucket_cap_mb = GENERATE(0.0, 25.0)});
  Tensor loss = me == ranks - 1 ? bag.p[3] * (6 * ranks) : make(0);
  for (int i = 0; i < 3; ++i) loss = loss + bag.p[(me + i) % 3] * ((me + i) % 3 + 10 * (me + 1));
  loss.backward();
  for (int i = 0; i < 3; ++i) CHECK_CLOSE(bag.p[i].grad(), Values{i + 10 * mean_number()});
  CHECK_CLOSE(bag.p[3].grad(), Values{6});
  CHECK_FALSE(bag.p[4].grad().defined());
  CHECK_FALSE(bag.p[5].grad().defined());

  bag.zero_grad();
  parallel.backward(me == 0 ? bag.p[4] * ranks : leaf(1), 1, ranks);
  CHECK_CLOSE(bag.p[4].grad(), Values{1});
  CHECK_FALSE(bag.p[0].grad().defined());
}

TEST_CASE_METHOD(OnRanks, "parameters may have any dtype and layout, and thaw later") {
  const Bag bag({ones({2, 3}, on(float32)).t(), ones({2}, on(bfloat16)), ones({}, on(float16)),
                 ones({0}, on(float64)), ones({3}, on(complex64)), ones({2})});
  bag.p[0].requires_grad_(false);
  const DistributedDataParallel parallel(bag);
  for (const bool frozen : {true, false}) {
    bag.p[0].requires_grad_(!frozen);
    bag.zero_grad();
    Tensor loss = make(0);
    for (const Tensor& each : bag.p) loss = loss + abs(each).sum().to(device) * (me + 1);
    loss.backward();
    for (const Tensor& each : bag.p) {
      REQUIRE(each.grad().defined() == each.requires_grad());
      if (each.requires_grad()) CHECK_SAME_BITS(each.grad(), full_like(each, mean_number()));
    }
  }
}

TEST_CASE_METHOD(OnRanks, "a bucket arrives while backward runs, with no help from it") {
  if (ranks == 1) return;
  const Bag bag({ones({2}), ones({1 << 20})});
  const DistributedDataParallel parallel(bag);
  const detail::HostTransport& host = *detail::world().host;
  const std::int64_t goal = host.reduced_bytes() + (4 << 20);
  const Tensor early = bag.p[0].sum();
  bool arrived = false;
  early.register_hook([&](const Tensor& /*gradient*/) {
    for (int tries = 0; tries < 60'000 && host.reduced_bytes() < goal; ++tries)
      std::this_thread::sleep_for(std::chrono::milliseconds(1));
    arrived = host.reduced_bytes() == goal;
  });
  (bag.p[1] * early).sum().backward();
  CHECK(arrived);
}

TEST_CASE_METHOD(OnRanks, "backward goes past a bucket that the other ranks have yet to reach") {
  if (ranks == 1) return;
  const Bag bag({make(1), make(1)});
  const DistributedDataParallel parallel(bag, {.bucket_cap_mb = 0});
  const TemporaryFolder folder;
  const std::string sign = detail::gather_text("test", folder / "passed")[0];
  const Tensor early = bag.p[0] * 2;
  early.register_hook([&](const Tensor& /*gradient*/) {
    if (me == 0) folder.write("passed", "");
  });
  for (int tries = 0; me != 0 && tries < 30'000 && !std::filesystem::exists(sign); ++tries)
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  CHECK((me == 0 || std::filesystem::exists(sign)));
  (early * bag.p[1] * (me + 1)).backward();
  for (const Tensor& each : bag.p) CHECK_CLOSE(each.grad(), Values{2 * mean_number()});
}

TEST_CASE_METHOD(OnRanks, "training goes on after a backward that threw on every rank") {
  const Bag bag({make(1), make(1)});
  const DistributedDataParallel parallel(bag, {.bucket_cap_mb = 0});
  const Tensor early = bag.p[0] * 2;
  early.register_hook([](const Tensor& /*gradient*/) { throw Error("planned"); });
  CHECK_FAILS((early * bag.p[1]).backward(), "planned");
  bag.zero_grad();
  (bag.p[0] * bag.p[1] * (me + 1)).backward();
  for (const Tensor& each : bag.p) CHECK_CLOSE(each.grad(), Values{mean_number()});
}

TEST_CASE_METHOD(OnRanks, "a captured step may not average, but its gradients can be averaged") {
  const Bag bag({make(1)});
  const DistributedDataParallel parallel(bag);
  const auto step = capture([&](const Tensor& x) {
    bag.zero_grad();
    (bag.p[0] * x).backward();
  });
  if (ranks > 1 && device.is_cuda()) CHECK_FAILS(step(make(1)), "captured step", "no_sync");
  for (int i = 1; i <= 4; ++i) {
    {
      const auto guard = parallel.no_sync();
      step(make(i * (me + 1)));
    }
    parallel.sync_gradients();
    CHECK_CLOSE(bag.p[0].grad(), Values{i * mean_number()});
  }
}

TEST_CASE_METHOD(OnRanks, "the wrapper refuses models that differ, and bad arguments") {
  const auto wrap = [](const nn::Module& model, const DataParallelOptions& options = {}) {
    return DistributedDataParallel(model, options);
  };
  const Bag bag({make(1)});
  CHECK_FAILS(wrap(bag, {.bucket_cap_mb = -1}), "bucket_cap_mb");
  const auto parallel = wrap(bag);
  CHECK_FAILS(parallel.backward(bag.p[0], 3, 2), "3 rows", "batch of 2");
  CHECK_FAILS(parallel.backward(bag.p[0].expand({2}), 1, 2), "not one real number");
  if (ranks == 1) return;
  CHECK_FAILS(wrap(bag), "another wrapper");
  CHECK_FAILS((bag.p[0] * bag.p[0]).backward({.create_graph = true}), "create_graph");
  CHECK_FAILS(wrap(network(0, me == 1 ? 9 : 8)), "differ", "0.weight", "(8, 4)", "rank 1",
              "(9, 4)");
  CHECK_FAILS(wrap(Bag({make(1, me == 1 ? float32 : float64)})), "float32", "float64");
  CHECK_FAILS(wrap(Bag(me == 1 ? Tensors{make(1)} : Tensors{})), "buffer count", "parameter 0");
  CHECK_FAILS(wrap(network(0), {.bucket_cap_mb = 1.0 + me}), "bucket_cap_mb = 2");
  const Bag frozen({make(1)});
  frozen.p[0].requires_grad_(me == 0);
  CHECK_FAILS(wrap(frozen), "frozen");
}

TEST_CASE_METHOD(OnRanks, "ranks draw different numbers, and a checkpoint restores each stream") {
  const TemporaryFolder own;
  const std::string path = detail::gather_text("test", own / "run.safetensors").front();
  const auto differs_by_rank = [&](const Tensor& draw) {
    const Values all = values(all_gather(draw));
    return std::set(all.begin(), all.end()).size() == all.size();
  };
  const auto draw = [] { return rand({4}, on(float64)); };
  const nn::Sequential net = network(0);
  optim::Adam optimizer(net.parameters());
  const DistributedDataParallel parallel(net);
  CHECK(differs_by_rank(draw()));

  rand({100 * me});
  parallel.save_checkpoint(path, optimizer, {{"epoch", tensor(3)}});
  const Tensor next = draw();
  const TensorMap extra = parallel.load_checkpoint(path, optimizer);
  CHECK(extra.size() == 1);
  CHECK(extra.at("epoch").item<int>() == 3);
  CHECK_SAME_BITS(draw(), next);

  barrier();
  if (me == 0) save_checkpoint(path, net, optimizer);
  barrier();
  parallel.load_checkpoint(path, optimizer);
  CHECK(differs_by_rank(draw()));

  CHECK_FAILS(parallel.save_checkpoint(own / "absent/run", optimizer), "absent/run");
  if (ranks == 1) return;
  for (const Tensor& weights : net.parameters()) weights.detach().fill_(7);
  CHECK_FAILS(parallel.load_checkpoint(me == 1 ? own / "none" : path, optimizer), "rank 1", "none");
  const nn::Sequential other = network(me);
  save_checkpoint(own / "local", other, optim::Adam(other.parameters()));
  CHECK_FAILS(parallel.load_checkpoint(own / "local", optimizer), "different weights");
  for (const Tensor& weights : net.parameters()) CHECK((weights == 7).all().item<bool>());
}

TEST_CASE_METHOD(OnRanks, "a write to one averaged gradient does not count against another") {
  const Bag bag({leaf({1}), leaf({2})});
  const DistributedDataParallel parallel(bag);
  (bag.p[0] * bag.p[1]).sum().backward();
  const Tensor scale = leaf({1});
  const Tensor later = (scale * bag.p[0].grad()).sum();
  bag.p[1].grad().mul_(2);
  later.backward();
  CHECK_CLOSE(scale.grad(), Values{2}, 1e-15);
}
