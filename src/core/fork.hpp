#pragma once

#include "core/scoped.hpp"

#include <pthread.h>

#include <array>
#include <atomic>
#include <chrono>
#include <cstddef>
#include <mutex>
#include <new>

// The child of a fork has one thread. Whatever another thread had locked, or was initialising,
// would stay so for ever.

namespace spool::detail {

/// Makes a fork by another thread wait, for a scope. Scopes nest. Start one before taking a lock.
class ForkDelay : Pinned {
 public:
  ForkDelay() noexcept;
  ~ForkDelay();

  /// Waits until no other thread is in such a scope, but for no longer than `patience`.
  static void wait_for_others(std::chrono::seconds patience) noexcept;
};

/// For the mutex of host memory, which is too busy for a ForkDelay, and under which no other is
/// taken: a fork locks it, last of all.
void lock_across_forks(std::mutex& innermost);

/// Has `fork` take `mutex`, so that no child finds it locked. Whoever holds it must not take
/// another of Spool's locks, as freeing a tensor does.
template <std::mutex& mutex>
bool hold_across_fork() {
  constexpr auto unlock = [] { mutex.unlock(); };
  return pthread_atfork([] { mutex.lock(); }, unlock, unlock) == 0;
}

/// Call this after loading a library with fork handlers, so that they wait for a ForkDelay too.
void delay_fork_handlers();

/// Whether this thread came through the fork of a process that may have had other threads.
bool outlived_other_threads();

/// What the lambda `make` gave at its first call. Unlike a plain static, no fork finds it half
/// made, and it is never destroyed, so that a user's static destructors can rely on it.
template <class Make>
auto& made_once(const Make& make) {
  using T = decltype(make());
  static constinit std::atomic<T*> made = nullptr;
  if (T* object = made.load(std::memory_order_acquire)) [[likely]]
    return *object;
  const ForkDelay delay;
  alignas(T) static std::array<std::byte, sizeof(T)> room;
  static T* const object = new (room.data()) T(make());
  made.store(object, std::memory_order_release);
  return *object;
}

}  // namespace spool::detail
