#include "backend/cpu/libraries.hpp"

#include "backend/cpu/quiet_floats.hpp"
#include "backend/cpu/team.hpp"
#include "core/fork.hpp"
#include "core/log.hpp"

#include <omp.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <exception>
#include <optional>
#include <vector>

namespace spool::detail::host {
namespace {

constinit std::atomic<bool> exiting = false;

void note_exit() {
  if (!exiting.exchange(true)) ForkDelay::wait_for_others(std::chrono::seconds(5));
}

// oneDNN makes its statics on demand, so they die before any of the user's that are older. But
// `exit` destroys its caller's thread-local objects before every static.
struct ExitWatch {
  ~ExitWatch() {
    if (gettid() == getpid()) note_exit();
  }
};

[[gnu::constructor]] void watch_main_thread() { static thread_local const ExitWatch watch; }

/// Starts any thread of the team that is not running, and has malloc give each its arena now.
void settle_team() {
#pragma omp parallel
  {
    void* volatile block = std::malloc(1);
    std::free(block);
  }
}

/// The most threads that have run a library for this one.
SPOOL_THREAD_LOCAL int served_threads = 1;

bool make_room_for_team(int threads, std::size_t bytes) {
  constexpr std::size_t arena_bytes = 64 * megabyte;
  // A region with fewer threads ends the others, and the next must start new ones.
  bytes += (threads - 1) * stack_bytes();
  if (!make_room(bytes + std::max(threads - served_threads, 0) * arena_bytes)) return false;
  if (threads == 1) return true;
  settle_team();
  return make_room(bytes);
}

/// QuietFloats for the workers, which lasts through the library's own regions.
class QuietWorkers : Pinned {
 public:
  explicit QuietWorkers(int threads) : scopes_(threads) {
    const auto flushing = QuietFloats::current_flushing();
#pragma omp parallel
    scopes_[omp_get_thread_num()].emplace(flushing);
  }
  ~QuietWorkers() {
#pragma omp parallel
    scopes_[omp_get_thread_num()].reset();
  }

 private:
  std::vector<std::optional<QuietFloats>> scopes_;
};

/// oneDNN has barriers outside its regions, which would wait for the user's team.
template <class Call>
void in_own_region(const Call& call) {
  std::exception_ptr thrown;
#pragma omp parallel num_threads(1)
  try {
    omp_set_num_threads(1);
    call();
  } catch (...) {
    thrown = std::current_exception();
  }
  if (thrown) std::rethrow_exception(thrown);
}

}  // namespace

int library_threads(std::int64_t multiplications) {
  return multiplications <= 32 << 10 ? 1 : team().size;
}

bool call_library(int threads, std::size_t bytes, const std::function<void(bool)>& call) {
  if (exiting) return false;
  const ForkDelay delay;
  if (exiting) return false;
  const ExactThreads exact(threads);
  const bool is_capped = memory_is_capped();
  if (is_capped && !make_room_for_team(threads, bytes)) {
    log_event(LogLevel::warning,
              "cpu: a product runs slowly, as memory is too short for oneDNN or OpenBLAS");
    return false;
  }
  served_threads = std::max(served_threads, threads);
  std::optional<QuietWorkers> quiet;
  if (threads > 1 && !team().is_quiet) quiet.emplace(threads);
  if (omp_in_parallel() != 0) {
    in_own_region([&] { call(is_capped); });
  } else {
    call(is_capped);
  }
  if (is_capped) settle_team();
  made_once([] { return watch_for_exit(); });
  return true;
}

bool watch_for_exit() { return std::atexit(note_exit) == 0; }

bool is_exiting() { return exiting; }

}  // namespace spool::detail::host
