#pragma once

#include <spool/nn/module.hpp>
#include <spool/optim/schedules.hpp>
#include <spool/tensor_map.hpp>

#include <string>

namespace spool {

/// Writes all that a run needs to go on, as one safetensors file: the model, the optimizer, the
/// random state, and `extra` tensors such as the epoch. It is as atomic as `save`.
SPOOL_API void save_checkpoint(const std::string& path, const nn::Module& model,
                               const optim::Optimizer& optimizer, const TensorMap& extra = {});
/// As above, with the optimizer's schedule.
SPOOL_API void save_checkpoint(const std::string& path, const nn::Module& model,
                               const optim::Optimizer& optimizer,
                               const optim::LRScheduler& schedule, const TensorMap& extra = {});

/// Restores a checkpoint in place, and gives its extra tensors on the CPU. If the file is of a
/// newer version, or does not match the model or the optimizer, it throws and changes nothing.
SPOOL_API TensorMap load_checkpoint(const std::string& path, const nn::Module& model,
                                    optim::Optimizer& optimizer);
/// As above, for a checkpoint that was saved with a schedule.
SPOOL_API TensorMap load_checkpoint(const std::string& path, const nn::Module& model,
                                    optim::Optimizer& optimizer, optim::LRScheduler& schedule);

}  // namespace spool
