// The programs that jobs.sh starts:
//   job train FILE STEPS [noise | FAULT RANK]    goes on from FILE, and saves it after each step
//   job verify FILE                              compares FILE with a run that has no wrapper
//   job differ                                   has another model on rank 1
//   job threads                                  prints each rank's number of threads
#include <spool/distributed.hpp>
#include <spool/spool.hpp>

#include <unistd.h>

#include <csignal>
#include <iostream>
#include <thread>

namespace {

using namespace spool;
namespace dist = distributed;

nn::Sequential network(std::int64_t hidden) {
  const nn::Sequential net(nn::Linear(4, hidden), nn::ReLU(), nn::Linear(hidden, 3));
  net.to(float64);
  return net;
}

/// The last batch of an epoch has one row.
data::Batches<2> shards(int rank, int world_size) {
  manual_seed(1);
  return data::Batches({randn({15, 4}, {.dtype = float64}), randint(0, 3, {15})},
                       {.batch_size = 7, .rank = rank, .world_size = world_size});
}

struct Run {
  data::Batch<2> batch() const {
    const std::int64_t step = schedule.last_epoch();
    return *batches.epoch(step / batches.size(), step % batches.size()).begin();
  }
  void update() {
    optimizer.step();
    schedule.step();
    optimizer.zero_grad();
  }

  data::Batches<2> batches;
  nn::Sequential net = network(8);
  optim::Adam optimizer{net.parameters(), {.lr = 0.01}};
  optim::StepLR schedule{optimizer, 5, {.gamma = 0.9}};
};

struct Uncaught : std::runtime_error {
  using std::runtime_error::runtime_error;
};
struct Return {};

void strike(const std::string& fault) {
  if (fault == "throw") throw Error("a planned fault");
  if (fault == "uncaught") throw Uncaught("a planned fault");
  if (fault == "return") throw Return();
  // Saving takes most of a step, so that is where this tends to land.
  std::thread([] {
    usleep(20'000);
    std::raise(SIGKILL);
  }).detach();
}

void train(const std::string& path, std::int64_t steps, const std::string& twist, int victim) {
  Run run{shards(dist::rank(), dist::world_size())};
  const dist::DistributedDataParallel parallel(run.net, {.bucket_cap_mb = 0});
  if (access(path.c_str(), F_OK) == 0) parallel.load_checkpoint(path, run.optimizer, run.schedule);
  while (run.schedule.last_epoch() < steps) {
    const auto batch = run.batch();
    const Tensor x =
        (twist == "noise" ? batch[0] + randn_like(batch[0]) : batch[0]).requires_grad_();
    // In the middle of backward, when buckets are on their way.
    if (dist::rank() == victim && run.schedule.last_epoch() == 3)
      x.register_hook([&](const Tensor& /*gradient*/) { strike(twist); });
    parallel.backward(cross_entropy(run.net(x), batch[1]), x.size(0), batch.global_size);
    run.update();
    parallel.save_checkpoint(path, run.optimizer, run.schedule);
  }
}

void verify(const std::string& path) {
  Run saved{shards(0, 1)};
  load_checkpoint(path, saved.net, saved.optimizer, saved.schedule);
  Run plain{shards(0, 1)};
  while (plain.schedule.last_epoch() < saved.schedule.last_epoch()) {
    const auto [x, labels] = plain.batch();
    cross_entropy(plain.net(x), labels).backward();
    plain.update();
  }
  for (const auto& [name, weights] : plain.net.state_dict()) {
    const auto error = abs(weights - saved.net.state_dict()[name]).max().item<double>();
    if (!(error < 1e-9)) throw Error(name + " is off by " + std::to_string(error));
  }
  std::cout << "step " << plain.schedule.last_epoch() << " matches one process\n";
}

void print_threads() {
  dist::barrier();
  const Tensor counts = dist::all_gather(tensor(get_num_threads()));
  if (dist::rank() != 0) return;
  std::cout << "threads:";
  for (const int count : counts.to_vector<int>()) std::cout << ' ' << count;
  std::cout << '\n';
}

}  // namespace

int main(int argc, char** argv) try {
  std::vector<std::string> words(argv, argv + argc);
  words.resize(6, "-1");
  if (words[1] == "train") train(words[2], std::stoi(words[3]), words[4], std::stoi(words[5]));
  if (words[1] == "verify") verify(words[2]);
  if (words[1] == "threads") print_threads();
  if (words[1] == "differ") const dist::DistributedDataParallel parallel(network(8 + dist::rank()));
} catch (const Return&) {
  return 0;
} catch (const Error& error) {
  std::cerr << std::string("error: ") + error.what() + '\n';
  return 1;
}
