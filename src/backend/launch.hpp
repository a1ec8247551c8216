#pragma once

#include "backend/batching/batching.hpp"
#include "backend/fusion/deferral.hpp"
#include "core/observer.hpp"

namespace spool::detail {

/// Whether `device` runs tasks of this kind on elements of `dtype`.
template <class Kind>
bool supports(Device device, DType dtype) {
  return backend_of(device).supports(static_cast<const Kind*>(nullptr), dtype);
}

/// Whether `device` queues its tasks. A launch is then dear, and the host does not see its result.
inline bool queues_tasks(Device device) { return device.is_cuda(); }

/// Puts the task off, or else runs the windows that it has to follow. True if it is put off.
template <class Kind>
[[gnu::noinline]] bool joins_window(const Kind& task) {
  std::string_view op =
      std::is_same_v<Kind, task::Download> ? "a read by the host"
      : std::is_same_v<Kind, task::Matmul> || std::is_same_v<Kind, task::BiasedMatmul>
          ? "matmul"
          : "an op that cannot be fused";
  if constexpr (std::is_same_v<Kind, task::Map> || std::is_same_v<Kind, task::FoldLanes> ||
                std::is_same_v<Kind, task::BiasedMatmul>) {
    if (fusion::defer(task)) return true;
  }
  if constexpr (std::is_same_v<Kind, task::Map>) op = task.kernel.name;
  fusion::finish_before(task.reads(), task.writes(),
                        composite_name != nullptr ? *composite_name : op);
  return false;
}

/// What `launch` does with a task on plain memory, but for the observers.
template <class Kind>
[[gnu::always_inline]] inline void start_task(const Kind& task) {
  const auto writes = task.writes();
  bool is_empty = true;
  for (const View* view : writes) {
    if (view == nullptr) continue;
    view->storage->bump_version();
    is_empty = is_empty && view->numel == 0;
  }
  if constexpr (requires { task.is_empty(); }) is_empty = task.is_empty();
  bool concerns_windows = fusion::open_windows.load(std::memory_order_acquire) != 0;
  if constexpr (std::is_same_v<Kind, task::Map>)
    concerns_windows = concerns_windows || queues_tasks(writes[0]->device) ||
                       task.numel >= fusion::threshold.load(std::memory_order_relaxed);
  concerns_windows = concerns_windows || std::is_same_v<Kind, task::BiasedMatmul>;
  if (!is_empty && !(concerns_windows && joins_window(task)))
    backend_of((writes.empty() ? task.reads()[0] : writes[0])->device).run(&task);
}

/// The only way to a tensor's elements. Runs the task, now or later, unless it is empty. It counts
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
  if (batched_storages.load(std::memory_order_relaxed) == 0 || !batching::run_if_batched(&task))
    start_task(task);
  for (std::size_t i = 0; observers != nullptr && i < writes.size(); ++i) {
    if (writes[i] != nullptr) Observer::tell(&Observer::wrote, *writes[i]);
  }
}

}  // namespace spool::detail
