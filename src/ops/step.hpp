#pragma once

#include "core/view.hpp"

#include <spool/tensor.hpp>

#include <functional>
#include <memory>

// What ops must do differently inside a step that `capture` runs for a GPU.

namespace spool::detail {

/// Whether this thread is inside such a step, be it the first, eager run or the recording.
bool in_captured_step();

/// A vector on `device` that the host fills through `produce`: now, or if the step is being
/// recorded, before each replay. So `produce` must own what it uses.
Tensor feed(Device device, DType dtype, std::int64_t count, std::function<void(void*)> produce);

/// Throws inside a captured step, for a call that only changes state on the host.
void check_between_steps(std::string_view op);

/// Throws inside a captured step, whose replays would skip the transfer.
void check_host_transfer(std::string_view op, Device device);

/// Notes that the step's C++ code read a flag, so that it is recorded anew when the flag differs.
void note_step_flag(const std::shared_ptr<const bool>& flag);

/// Has each replay bump the version of this storage, as the eager write does.
void note_step_write(const View& target);

}  // namespace spool::detail
