#pragma once

#include <pthread.h>

#include <mutex>

namespace spool::detail {

/// Has `fork` take `mutex`, so that no child finds it locked. Whoever holds it must not take
/// another of Spool's locks, as freeing a tensor does.
template <std::mutex& mutex>
bool hold_across_fork() {
  constexpr auto unlock = [] { mutex.unlock(); };
  return pthread_atfork([] { mutex.lock(); }, unlock, unlock) == 0;
}

}  // namespace spool::detail
