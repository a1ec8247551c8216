// Schedules whose rate is set by hand, or that are resumed with other options.
#include "catch.hpp"
#include "support/testing.hpp"

#include <spool/checkpoint.hpp>

using namespace testing;
using namespace spool::optim;

namespace {

using MakeSchedule = std::function<LRScheduler(Optimizer&)>;

struct Run {
  explicit Run(const MakeSchedule& make) : schedule(make(optimizer)) {}

  double rate_after(int steps) {
    for (int i = 0; i < steps; ++i) schedule.step();
    return optimizer.lr();
  }

  nn::Linear model{1, 1};
  SGD optimizer{model.parameters(), {.lr = 1}};
  LRScheduler schedule;
};

MakeSchedule cosine(std::int64_t length, double floor = 0) {
  return [=](Optimizer& optimizer) { return CosineAnnealingLR(optimizer, length, {floor}); };
}
MakeSchedule stairs(std::int64_t width, double gamma = 0.1) {
  return [=](Optimizer& optimizer) { return StepLR(optimizer, width, {gamma}); };
}
MakeSchedule line(std::int64_t length) {
  return [=](Optimizer& optimizer) { return LinearLR(optimizer, {.total_iters = length}); };
}
MakeSchedule warm_cosine(std::int64_t length) {
  return [=](Optimizer& optimizer) {
    return SequentialLR(optimizer, {line(4)(optimizer), cosine(length)(optimizer)}, {4});
  };
}

}  // namespace

TEST_CASE("every schedule goes on from a rate that was set") {
  Run run(stairs(10));
  run.optimizer.set_lr(run.rate_after(22) / 2);
  CHECK(run.rate_after(1) == Approx(0.005));

  for (const MakeSchedule& kind : {stairs(3), cosine(20), line(8), warm_cosine(20)}) {
    for (const int steps : {0, 2, 7}) {
      Run plain(kind), halved(kind);
      plain.rate_after(steps);
      halved.optimizer.set_group_lr(0, halved.rate_after(steps) / 2);
      for (int i = 0; i < 6; ++i) CHECK(halved.rate_after(1) == Approx(plain.rate_after(1) / 2));
    }
  }

  Run floored(cosine(3, 0.2));
  floored.rate_after(1);
  floored.optimizer.set_lr(0.5);
  CHECK(floored.rate_after(1) == Approx(0.3));
  Run ended(stairs(1, 0));
  ended.rate_after(1);
  ended.optimizer.set_lr(0.5);
  CHECK(ended.rate_after(2) == 0.5);
}

TEST_CASE("a resumed schedule takes its rate from its own options") {
  const TemporaryFolder folder;
  for (const auto& kind : {+[](std::int64_t n) { return cosine(n); },
                           +[](std::int64_t n) { return stairs(n); }, line, warm_cosine}) {
    Run saved(kind(10)), resumed(kind(20)), longer(kind(20));
    saved.rate_after(10);
    save_checkpoint(folder / "run", saved.model, saved.optimizer, saved.schedule);
    load_checkpoint(folder / "run", resumed.model, resumed.optimizer, resumed.schedule);
    CHECK(resumed.rate_after(0) == longer.rate_after(10));
    CHECK(resumed.rate_after(1) == longer.rate_after(1));
  }
}

TEST_CASE("a rate that was set survives a checkpoint, also one that does not say so") {
  const TemporaryFolder folder;
  for (const int steps_since : {0, 1}) {
    for (const bool is_older : {false, true}) {
      Run whole(cosine(10)), resumed(cosine(10));
      whole.rate_after(5);
      whole.optimizer.set_lr(0.125);
      whole.rate_after(steps_since);
      save_checkpoint(folder / "run", whole.model, whole.optimizer, whole.schedule);
      std::string bytes = read_file(folder / "run");
      if (const auto key = bytes.find("spool.rate_sources"); is_older && key != std::string::npos)
        bytes[key] = 'x';
      load_checkpoint(folder.write("run", bytes), resumed.model, resumed.optimizer,
                      resumed.schedule);
      for (const int steps : {0, 1}) CHECK(resumed.rate_after(steps) == whole.rate_after(steps));
    }
  }
}
