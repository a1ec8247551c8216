#pragma once

#include "optim/state.hpp"

#include <spool/checkpoint.hpp>

namespace spool::detail {

/// A checkpoint that has been read and found to fit. Nothing changes until `restoration.commit()`.
struct CheckedCheckpoint {
  TensorMap weights;
  TensorMap extra;
  Restoration restoration;
};

/// `schedule` is null for a run that has none.
CheckedCheckpoint read_checkpoint(const std::string& path, const nn::Module& model,
                                  optim::Optimizer& optimizer, optim::LRScheduler* schedule);

}  // namespace spool::detail
