#pragma once

#include "backend/backend.hpp"
#include "core/fork.hpp"
#include "core/samples.hpp"

// Auto-fusion, as the rest of the library sees it. `launch` puts large Maps off into their thread's
// window, which runs them as few kernels once something needs their memory.

namespace spool::detail::fusion {

/// A Map of fewer positions is put off only if it has to follow one that is. Until the setting has
/// been read this is 0, and with fusion off the greatest number.
inline constinit std::atomic<std::int64_t> threshold = 0;

/// How many windows hold anything.
inline constinit std::atomic<int> open_windows = 0;

/// Adds the task to this thread's window, if it can wait.
bool defer(const task::Map& task);
/// The same, but only if it has to follow a window, which a small last sum should not end.
bool defer(const task::FoldLanes& task);
/// The same, to see whether a ReLU follows.
bool defer(const task::BiasedMatmul& task);

/// Runs the windows that a task with these operands has to wait for. `cause` is for a FusionLog.
void finish_before(std::span<const View* const> reads, std::span<const View* const> writes,
                   std::string_view cause);
/// Runs every thread's window on a device.
void finish_all(Device device, std::string_view cause);

/// A view's address, for the library to read or write before it launches anything else on that.
inline std::byte* settled(const View& view, std::string_view cause) {
  if (is_batched(view)) fail_batched(cause);
  if (view.storage->is_held()) finish_before({}, std::array{&view}, cause);
  return view.data;
}

/// The same for code that may keep the address. Nothing on that storage is put off again.
inline std::byte* exposed(const View& view, std::string_view cause) {
  view.storage->expose();
  return settled(view, cause);
}

/// Storage for a new tensor, if that is large or some window is open. It may be one that died in
/// this thread's.
Ref<Storage> allocate(Device device, std::int64_t elements, std::size_t bytes);

class Window;

/// For as long as this thread records a graph on a GPU. It runs what was put off there before, and
/// has other threads put nothing off, as that could end up in the graph.
class GraphScope : Pinned {
 public:
  explicit GraphScope(Device device);
  /// Drops what is still put off, which was meant for the graph.
  ~GraphScope();

 private:
  Device device_;
  Window* window_;
  ForkDelay delay_;
  std::unique_lock<std::recursive_mutex> lock_;
};

}  // namespace spool::detail::fusion
