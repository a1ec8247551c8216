#pragma once

#include <spool/spool.hpp>

#include <algorithm>
#include <iostream>

namespace example {

/// A run's place, in epochs, and its rate, which falls along a cosine from step to step. A resumed
/// run may have another number of epochs, or of batches in each.
class Epochs {
 public:
  Epochs(spool::optim::Optimizer& optimizer, std::int64_t count, std::int64_t batches)
      : schedule(optimizer, count * batches), count_(count), batches_(batches) {}

  std::int64_t done() const { return schedule.last_epoch() / batches_; }

  /// For a checkpoint, at the end of an epoch.
  spool::TensorMap extra() const { return {{"epochs", spool::tensor(done())}}; }

  /// Call it with what `load_checkpoint` gave. The saved steps may be of another size, so it counts
  /// them anew.
  void resume(spool::optim::Optimizer& optimizer, const spool::TensorMap& extra) {
    // Older checkpoints have only the steps.
    if (!extra.contains("epochs") && schedule.last_epoch() % batches_ != 0)
      throw spool::Error("this checkpoint resumes only with the --batch that it was saved with");
    const auto epochs = extra.contains("epochs") ? extra.at("epochs").item<std::int64_t>() : done();
    if (epochs >= count_)
      std::cerr << "the checkpoint has " << epochs << " epochs; raise --epochs to train on\n";
    schedule = spool::optim::CosineAnnealingLR(optimizer, count_ * batches_);
    while (done() < std::min(epochs, count_)) schedule.step();
  }

  spool::optim::CosineAnnealingLR schedule;

 private:
  std::int64_t count_;
  std::int64_t batches_;
};

}  // namespace example
