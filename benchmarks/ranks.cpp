// Prints the images per second of the CNN on one rank, on all, and on all if they exchange nothing.
// Each has one thread: mpirun -n 2 bench_ranks [TURNS]
#include "../examples/fashion_models.hpp"

#include <spool/distributed.hpp>

#include <algorithm>
#include <chrono>
#include <cstdio>

namespace {

namespace dist = spool::distributed;

constexpr int images_per_rank = 128;

struct Trainer {
  void step() {
    optimizer.zero_grad();
    cross_entropy(net(images), labels).backward();
    optimizer.step();
  }

  spool::nn::Sequential net = example::make_cnn();
  spool::optim::Adam optimizer{net.parameters()};
  spool::Tensor images = spool::randn({images_per_rank, 1, 28, 28});
  spool::Tensor labels = spool::randint(0, 10, {images_per_rank});
};

/// The throughput of the first `ranks` ranks, until the slowest has finished. The others sleep.
double images_per_second(Trainer& trainer, int ranks) {
  constexpr int steps = 10;
  dist::barrier();
  const auto start = std::chrono::steady_clock::now();
  for (int step = 0; step < steps && dist::rank() < ranks; ++step) trainer.step();
  spool::synchronize(spool::cpu);
  dist::barrier();
  const std::chrono::duration<double> elapsed = std::chrono::steady_clock::now() - start;
  return ranks * steps * images_per_rank / elapsed.count();
}

double median(std::vector<double> values) {
  std::ranges::sort(values);
  return (values[values.size() / 2] + values[(values.size() - 1) / 2]) / 2;
}

}  // namespace

int main(int argc, char** argv) try {
  const int turns = std::max(1, argc > 1 ? std::stoi(argv[1]) : 7);
  spool::set_num_threads(1);
  Trainer alone;
  Trainer together;
  const dist::DistributedDataParallel parallel(together.net);
  std::vector<double> rates;
  std::vector<double> ratios;
  std::vector<double> ceilings;
  // In turns, so that a change in the machine's speed meets all three. The first warms up.
  for (int turn = 0; turn <= turns; ++turn) {
    const double one = images_per_second(alone, 1);
    const double joint = images_per_second(together, dist::world_size());
    const double apart = images_per_second(alone, dist::world_size());
    if (turn == 0) continue;
    rates.push_back(one);
    ratios.push_back(joint / one);
    ceilings.push_back(apart / one);
  }
  const double rate = median(rates);
  if (dist::rank() == 0)
    std::printf("%.0f %.0f %.0f\n", rate, rate * median(ratios), rate * median(ceilings));
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
