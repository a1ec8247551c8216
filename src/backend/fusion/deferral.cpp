// Decides what is put off, and finds the windows that have to run.
#include "backend/fusion/deferral.hpp"

#include "backend/fusion/window.hpp"
#include "core/observer.hpp"

#include <unistd.h>

#include <cstdlib>

namespace spool {
namespace detail::fusion {
namespace {

constexpr std::int64_t never = INT64_MAX;

/// Windows are never freed, so that threads walk the list without a lock. A new thread takes over
/// that of one which has ended.
struct Registered : Window {
  std::atomic<bool> is_taken = true;
  Registered* next = nullptr;
};

constinit std::atomic<Registered*> windows = nullptr;
SPOOL_THREAD_LOCAL Registered* own = nullptr;
SPOOL_THREAD_LOCAL bool is_ending = false;

/// By GPU, how many threads are in a GraphScope.
constinit std::array<std::atomic<int>, 256> recorders{};
SPOOL_THREAD_LOCAL const Device* recorded_device = nullptr;

/// A thread does its own work before it ends, rather than leave it to whoever takes its results.
struct Owner : Pinned {
  ~Owner() {
    is_ending = true;
    try {
      const Window::Lock lock(*own);
      if (gettid() != getpid()) own->finish("the end of its thread");
    } catch (const std::exception&) {
      // The next use of a result tries again, and can be told.
    }
    std::exchange(own, nullptr)->is_taken = false;
  }
};

/// The threshold while fusion is on. The first call reads the setting.
std::int64_t threshold_when_on() {
  return made_once([] {
    const char* variable = std::getenv("SPOOL_AUTO_FUSION");
    const std::string_view setting = variable != nullptr && *variable != 0 ? variable : "1";
    if (setting != "0" && setting != "1" && setting != "always")
      fail("SPOOL_AUTO_FUSION", '"', setting, "\" is not one of 0, 1 and always");
    const std::int64_t when_on = setting == "always" ? 0 : usual_threshold;
    threshold = setting == "0" ? never : when_on;
    return when_on;
  });
}

bool follows_window(const auto& task) {
  const auto is_held = [](const View* view) { return view->storage->is_held(); };
  const auto is_awaited = [](const View* view) { return view->storage->is_awaited(); };
  return std::ranges::any_of(task.reads(), is_awaited) ||
         std::ranges::any_of(task.writes(), is_held);
}

bool can_wait(const task::Map& task) {
  const auto is_private = [](const View* view) { return view->storage->sees_all_writes(); };
  return threshold != never && task.numel != 0 && !task.kernel.program.may_fault &&
         std::ranges::all_of(task.operands, is_private) &&
         (observers == nullptr || !Observer::any_times_ops());
}

/// Finishes the windows on `device` for which `matters` holds, but for `spared`.
void finish_where(Device device, std::string_view cause, const Window* spared,
                  const auto& matters) {
  for (Registered* window = windows.load(); window != nullptr; window = window->next) {
    if (window == spared || !window->is_open_on(device)) continue;
    const Window::Lock lock(*window);
    if (window->is_open_on(device) && matters(*window)) window->finish(cause);
  }
}

void finish_blocking(std::span<const View* const> views, bool to_write, std::string_view cause,
                     const Window* spared) {
  for (const View* view : views) {
    if (view == nullptr) continue;
    const Storage& storage = *view->storage;
    const auto is_blocked = [&] { return to_write ? storage.is_held() : storage.is_awaited(); };
    // Mostly it is the thread's own, and then no other is kept waiting.
    if (is_blocked() && own != nullptr && own != spared) {
      const Window::Lock lock(*own);
      if (own->blocks(storage, to_write)) own->finish(cause);
    }
    if (is_blocked())
      finish_where(view->device, "another thread", spared,
                   [&](const Window& window) { return window.blocks(storage, to_write); });
  }
}

/// A thread may sit idle for long, with a dead tensor in its window that could serve this one.
void reclaim_from_others(Window& window, Device device, std::size_t bytes) {
  if (const Window::Lock lock(window); window.is_open_on(device) && window.has_spare(bytes, false))
    return;
  Allocator& allocator = backend_of(device).allocator();
  if (allocator.has_cached(bytes)) return;
  finish_where(device, "another thread", &window, [&](const Window& other) {
    return other.has_spare(bytes, true) && !allocator.has_cached(bytes);
  });
}

bool append(const task::Map& task, Deferral deferral) {
  Window* const window = deferral != Deferral::never ? own_window() : nullptr;
  if (window == nullptr) return false;
  const Device device = task.operands[0]->device;
  for (const bool has_waited : {false, true}) {
    if (has_waited) {
      finish_blocking(task.reads(), false, {}, window);
      finish_blocking(task.writes(), true, {}, window);
    }
    const Window::Lock lock(*window);
    if (device.is_cuda() && recorders[device.index()] != 0 &&
        (recorded_device == nullptr || *recorded_device != device))
      return false;
    if (!has_waited && window->waits_for_others(task)) continue;
    window->append(task, deferral);
    break;
  }
  return true;
}

}  // namespace

Window* own_window() {
  if (own != nullptr || is_ending) return own;
  Registered* window = windows.load();
  while (window != nullptr && window->is_taken.exchange(true)) window = window->next;
  if (window == nullptr) {
    window = new Registered;
    window->next = windows.load();
    while (!windows.compare_exchange_weak(window->next, window)) {
    }
  }
  own = window;
  thread_local const Owner owner;
  return own;
}

bool defer(const task::Map& task) {
  threshold_when_on();
  const Device device = task.operands[0]->device;
  const bool is_large = task.numel >= threshold;
  const bool opens_window = (is_large || device.is_cuda()) && !task.kernel.program.is_staged;
  if (!(opens_window || follows_window(task)) || !can_wait(task)) return false;
  const Deferral deferral = backend_of(device).deferral_of(task);
  // What a GPU would gain little by splicing goes in lists: small work, and updates that were fused
  // by hand.
  const bool is_update = task.owner != nullptr && task.operands[0]->storage->version() > 1;
  return append(task, device.is_cuda() && deferral == Deferral::spliced && (!is_large || is_update)
                          ? Deferral::listed
                          : deferral);
}

bool defer(const task::FoldLanes& task) {
  if (task.fold == Fold::prod || !task.in.device.is_cpu() || !follows_window(task)) return false;
  const auto [outer, length, inner] = task.lanes;
  const View in = task.in.repacked({outer, length, inner}),
             out = task.out.repacked({outer, 1, inner});
  const std::array operands{&out, &in};
  const task::Map map{fold_kernel(reduce_of(task.fold), in.dtype, out.dtype),
                      in.shape,
                      in.numel,
                      operands,
                      nullptr,
                      /*folded=*/bit(1)};
  return length > 1 && can_wait(map) && append(map, Deferral::lanes);
}

bool defer(const task::BiasedMatmul& task) {
  threshold_when_on();
  const std::int64_t rows = task.a.shape[0], depth = task.a.shape[1], columns = task.b.shape[1];
  if (std::min({rows, columns, depth}) < 2 || !backend_of(task.out.device).has_epilogues())
    return false;
  static const auto* const stand_in = new Kernel(
      "linear", Program{.code = {}, .outputs = {{.reduce = Reduce::sum}}, .inputs = {0, 1, 2}});
  const View out = task.out.repacked({rows, columns, 1}),
             a = task.a.restrided({rows, 1, depth}, {task.a.strides[0], 0, task.a.strides[1]}),
             b = task.b.restrided({columns, depth}, {task.b.strides[1], task.b.strides[0]}),
             bias = task.bias.repacked({columns, 1});
  const std::array operands{&out, &a, &b, &bias};
  const Shape shape{rows, columns, depth};
  const task::Map map{.kernel = *stand_in,
                      .shape = shape,
                      .numel = task.out.numel,
                      .operands = operands,
                      .scalars = nullptr,
                      .is_in_order = true};
  return can_wait(map) && append(map, Deferral::product);
}

void finish_before(std::span<const View* const> reads, std::span<const View* const> writes,
                   std::string_view cause) {
  finish_blocking(reads, false, cause, nullptr);
  finish_blocking(writes, true, cause, nullptr);
}

void finish_all(Device device, std::string_view cause) {
  finish_where(device, cause, nullptr, [](const Window& /*window*/) { return true; });
}

Ref<Storage> allocate(Device device, std::int64_t elements, std::size_t bytes) {
  Allocator& allocator = backend_of(device).allocator();
  threshold_when_on();
  try {
    Window* const window = elements >= threshold ? own_window() : nullptr;
    if (window == nullptr) return Storage::allocate(allocator, bytes);
    if (bytes >= 1 << 20 && open_windows > (window->is_open_on(device) ? 1 : 0))
      reclaim_from_others(*window, device, bytes);
    const Window::Lock lock(*window);
    // The CPU's memory is no burden until it is touched, so a first result need not count either.
    if (device.is_cpu()) window->open_if_closed(device);
    return window->is_open_on(device) ? window->allocate(bytes)
                                      : Storage::allocate(allocator, bytes);
  } catch (const Error&) {
    finish_all(device, "a lack of memory");  // That frees the dead tensors which windows hold.
  }
  return Storage::allocate(allocator, bytes);
}

GraphScope::GraphScope(Device device) : device_(device), window_(own_window()) {
  ++recorders[device.index()];
  try {
    // A window that looks closed may be about to open, under its lock.
    for (Registered* window = windows.load(); window != nullptr; window = window->next) {
      const Window::Lock lock(*window);
      if (window->is_open_on(device)) window->finish("capture");
    }
  } catch (...) {
    --recorders[device.index()];
    throw;
  }
  // Another thread that ran this window would wait for the device while it held the lock.
  if (window_ != nullptr) lock_ = std::unique_lock(window_->mutex);
  recorded_device = &device_;
}

GraphScope::~GraphScope() {
  if (window_ != nullptr && window_->is_open_on(device_)) window_->close();
  recorded_device = nullptr;
  --recorders[device_.index()];
}

}  // namespace detail::fusion

void set_auto_fusion(bool enabled) {
  using namespace detail::fusion;
  const std::int64_t when_on = threshold_when_on();
  threshold = enabled ? when_on : never;
}

}  // namespace spool
