#pragma once

#include "backend/backend.hpp"
#include "core/observer.hpp"

namespace spool::detail {

/// Whether `device` runs tasks of this kind on elements of `dtype`.
template <class Kind>
bool supports(Device device, DType dtype) {
  return backend_of(device).supports(static_cast<const Kind*>(nullptr), dtype);
}

/// Whether `device` queues its tasks. A launch is then dear, and the host does not see its result.
inline bool queues_tasks(Device device) { return device.is_cuda(); }

/// The only way to a tensor's elements. Runs the task or enqueues it, unless it is empty. It counts
/// the writes in their storages' versions, and tells the observers.
template <class Kind>
void launch(const Kind& task) {
  const auto reads = task.reads();
  const auto writes = task.writes();
  for (std::size_t i = 0; observers != nullptr && i < reads.size(); ++i) {
    if constexpr (std::is_same_v<Kind, task::Map>) {
      Observer::tell(&Observer::fed, *reads[i], task.kernel, task.kernel.program.inputs[i]);
    } else if (reads[i] != nullptr) {
      Observer::tell(&Observer::read, *reads[i]);
    }
  }
  bool is_empty = true;
  for (const View* view : writes) {
    if (view == nullptr) continue;
    view->storage->bump_version();
    is_empty = is_empty && view->numel == 0;
  }
  if constexpr (requires { task.is_empty(); }) is_empty = task.is_empty();
  if (!is_empty) backend_of((writes.empty() ? reads[0] : writes[0])->device).run(&task);
  for (std::size_t i = 0; observers != nullptr && i < writes.size(); ++i) {
    if (writes[i] != nullptr) Observer::tell(&Observer::wrote, *writes[i]);
  }
}

}  // namespace spool::detail
