#pragma once

#include "backend/cpu/quiet_floats.hpp"
#include "backend/fusion/splice.hpp"
#include "core/fork.hpp"

#include <spool/debug.hpp>

namespace spool::detail::fusion {

/// Putting a smaller launch off costs more than splicing it saves.
inline constexpr std::int64_t usual_threshold = 8192;

/// One thread's launches that are put off, with the memory that they use. Any thread may run them.
class Window : Pinned {
 public:
  /// Every call but `is_open_on` needs this. A thread that has one takes no other window's.
  class Lock : ForkDelay {
   public:
    explicit Lock(Window& window) : guard_(window.mutex) {}

   private:
    std::lock_guard<std::recursive_mutex> guard_;
  };

  bool is_open_on(Device device) const {
    return is_open_.load(std::memory_order_acquire) && device_.load() == number_of(device);
  }
  /// Whether this window has to run before another reads the storage, or if `to_write` writes it.
  bool blocks(const Storage& storage, bool to_write) const;
  /// Whether some other window has to run before this task.
  bool waits_for_others(const task::Map& task) const;

  void open_if_closed(Device device);
  /// Runs what it holds first if that is too much, or for another device or floating-point mode.
  void append(const task::Map& task, Deferral deferral);
  /// Takes the place of a tensor that died here, as it would have without fusion. Its bytes count
  /// only if it outlives the window, or a kernel uses them.
  Ref<Storage> allocate(std::size_t bytes);
  /// Whether it holds a dead tensor's block that would serve; with `was_filled`, one from before
  /// it.
  bool has_spare(std::size_t bytes, bool was_filled) const;
  /// If it throws, the next call goes on from where this one stopped.
  void finish(std::string_view cause);
  /// Forgets the launches.
  void close() noexcept;

  std::recursive_mutex mutex;
  /// Each is told of what `finish` has run.
  std::vector<std::function<void(const FusedWindow&)>*> listeners;

 private:
  static int number_of(Device device) { return device.is_cpu() ? -1 : device.index(); }
  void run_next_kernel();
  bool run_spliced(Index count);
  void run_alone(const Backlog::Launch& launch);
  const View* use(Index place);
  /// Over the space of the launch `first`.
  task::Map task_of(const Kernel& kernel, const Backlog::Launch& first,
                    std::span<const View* const> operands, const Scalar* scalars) const;
  void run(const task::Map& task) const;
  void run_list(Index begin, Index end);
  void run_product(Index turn);
  void note_kernel(std::span<const Index> launches, std::size_t stored);

  std::atomic<bool> is_open_ = false;
  std::atomic<int> device_ = 0;  ///< Clang would need a library for an atomic Device.
  host::QuietFloats::Flushing flushing_{};
  bool splices_all_ = false;  ///< However little it gains, as a test wants.
  /// The most bytes that tensors would have held by now without fusion.
  std::int64_t most_live_ = 0;
  Backlog backlog_;
  Plan plan_{backlog_};
  Splice splice_{backlog_, plan_};
  /// Once there is a plan, how many launches of its order have run.
  std::optional<Index> done_;
  FusedWindow record_;
};

/// The calling thread's; null once that is ending.
Window* own_window();

}  // namespace spool::detail::fusion
