#include "core/fork.hpp"

#include "core/pool.hpp"

#include <pthread.h>

#include <thread>

#if __has_include(<sys/single_threaded.h>)
#include <sys/single_threaded.h>
#define SPOOL_HAS_HAD_THREADS (__libc_single_threaded == 0)
#else
#define SPOOL_HAS_HAD_THREADS true
#endif

namespace spool::detail {
namespace {

using namespace std::chrono_literals;

constexpr int forking = -1;
/// How many threads are in a ForkDelay, or `forking`.
constinit std::atomic<int> delayers = 0;
constinit std::atomic<int> waiting_forks = 0;
constinit std::atomic<std::mutex*> innermost_mutex = nullptr;

SPOOL_THREAD_LOCAL int depth = 0;
SPOOL_THREAD_LOCAL bool had_company = false;
SPOOL_THREAD_LOCAL bool is_survivor = false;

int own_delays() { return depth != 0 ? 1 : 0; }

void nap() { std::this_thread::sleep_for(100us); }

template <class Condition>
void wait_until(const Condition& holds, std::chrono::milliseconds patience) {
  const auto deadline = std::chrono::steady_clock::now() + patience;
  while (!holds() && std::chrono::steady_clock::now() < deadline) nap();
}

/// Busy threads must not keep a fork out. But the fork may itself be waiting for a lock that this
/// thread holds, so neither wait is for ever.
[[gnu::cold]] void yield_to_fork() {
  wait_until([] { return waiting_forks == 0 || delayers <= 0; }, 10s);
  wait_until([] { return waiting_forks == 0; }, 20ms);
}

void before_fork() {
  had_company = SPOOL_HAS_HAD_THREADS;
  ++waiting_forks;
  for (int alone = own_delays(); !delayers.compare_exchange_strong(alone, forking); nap())
    alone = own_delays();
  --waiting_forks;
  if (std::mutex* mutex = innermost_mutex) mutex->lock();
}

void after_fork() {
  if (std::mutex* mutex = innermost_mutex) mutex->unlock();
  delayers = own_delays();
}

void in_child() {
  is_survivor = is_survivor || had_company;
  waiting_forks = 0;
  after_fork();
}

// Handlers prepare in reverse order, so all later ones, which may wait for a thread that is calling
// Spool, have all returned before this one stops such threads.
[[gnu::constructor(101)]] void watch_forks() { pthread_atfork(before_fork, after_fork, in_child); }

}  // namespace

ForkDelay::ForkDelay() noexcept {
  if (depth++ != 0) return;
  if (waiting_forks.load(std::memory_order_relaxed) != 0) yield_to_fork();
  for (int count = delayers.load(std::memory_order_relaxed);;) {
    if (count == forking) {
      nap();
      count = delayers.load(std::memory_order_relaxed);
    } else if (delayers.compare_exchange_weak(count, count + 1)) {
      return;
    }
  }
}

ForkDelay::~ForkDelay() {
  if (--depth == 0) delayers.fetch_sub(1, std::memory_order_release);
}

void ForkDelay::wait_for_others(std::chrono::seconds patience) noexcept {
  wait_until([] { return delayers == own_delays(); }, patience);
}

void lock_across_forks(std::mutex& innermost) {
  const ForkDelay delay;
  innermost_mutex = &innermost;
}

void delay_fork_handlers() {
  const auto prepare = [] {
    ++waiting_forks;
    ForkDelay::wait_for_others(1h);
  };
  const auto in_parent = [] { --waiting_forks; };
  pthread_atfork(prepare, in_parent, nullptr);
}

bool outlived_other_threads() { return is_survivor; }

}  // namespace spool::detail
