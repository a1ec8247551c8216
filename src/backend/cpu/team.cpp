#include "backend/cpu/team.hpp"

#include "backend/cpu/libraries.hpp"
#include "backend/cpu/quiet_floats.hpp"
#include "backend/fusion/deferral.hpp"
#include "core/check.hpp"
#include "core/fork.hpp"

#include <spool/device.hpp>

#include <omp.h>
#include <pthread.h>

#include <algorithm>
#include <cstdlib>

namespace spool {
namespace detail::host {
namespace {

constinit std::atomic<int> thread_count = 0;

/// What a Team depends on.
struct Request {
  int size = 0;
  QuietFloats::Flushing flushing{};
  bool host_is_quiet = true;

  bool operator==(const Request&) const = default;
};

SPOOL_THREAD_LOCAL Request last_request;
SPOOL_THREAD_LOCAL Team last_team;

/// Runtimes have limits that no call reports, so this counts who turns up.
Team start_team(const Request& request) {
  const ExactThreads exact(request.size);
  // New threads inherit the floating-point mode, and serve the host program's regions too.
  std::fenv_t own;
  std::fegetenv(&own);
  if (!request.host_is_quiet) std::fesetenv(QuietFloats::host_environment());
  std::atomic<int> size = 0;
  std::atomic<bool> is_quiet = true;
#pragma omp parallel
  {
    ++size;
    if (omp_get_thread_num() != 0 && !QuietFloats::is_quiet(request.flushing)) is_quiet = false;
  }
  std::fesetenv(&own);
  return {size, is_quiet};
}

}  // namespace

Team team() {
  if (omp_in_parallel() != 0 || omp_get_max_active_levels() == 0 || outlived_other_threads())
    return {};
  const Request request{std::min(get_num_threads(), omp_get_thread_limit()),
                        QuietFloats::current_flushing(),
                        QuietFloats::host_environment() == nullptr};
  if (request.size == 1) return {};
  if (request == last_request) return last_team;
  if (request.size > last_team.size && memory_is_capped() &&
      !make_room((request.size - last_team.size) * stack_bytes() + megabyte))
    return last_team;
  last_team = start_team(request);
  last_request = request;
  return last_team;
}

std::size_t stack_bytes() {
  std::size_t bytes = 0;
  pthread_attr_t defaults;
  pthread_attr_init(&defaults);
  pthread_attr_getstacksize(&defaults, &bytes);
  pthread_attr_destroy(&defaults);
  for (const char* name : {"OMP_STACKSIZE", "GOMP_STACKSIZE", "KMP_STACKSIZE"}) {
    const char* setting = std::getenv(name);
    if (setting == nullptr) continue;
    char* unit = nullptr;
    const std::size_t count = std::strtoull(setting, &unit, 10);
    while (*unit == ' ') ++unit;
    const std::size_t power = std::string_view("bkmg").find(static_cast<char>(*unit | ' '));
    bytes = std::max(bytes, count << 10 * (power == std::string_view::npos ? 1 : power));
  }
  return bytes + megabyte / 4;  // For its guard page and thread-local data.
}

ExactThreads::ExactThreads(int size)
    : previous_size_(omp_get_max_threads()), was_dynamic_(omp_get_dynamic()) {
  get_num_threads();  // Its default is the host program's count, and must be read before this.
  omp_set_num_threads(size);
  if (was_dynamic_ != 0) omp_set_dynamic(0);
}

ExactThreads::~ExactThreads() {
  omp_set_num_threads(previous_size_);
  if (was_dynamic_ != 0) omp_set_dynamic(was_dynamic_);
}

}  // namespace detail::host

void set_num_threads(int count) {
  if (count < 1 || count > 1024)
    detail::fail("set_num_threads", "the count must be from 1 to 1024, not ", count);
  // The number of threads is part of the order of a sum.
  detail::fusion::finish_all(cpu, "set_num_threads");
  detail::host::thread_count = count;
}

int get_num_threads() {
  using detail::host::thread_count;
  if (int unset = 0; thread_count.load(std::memory_order_relaxed) == unset)
    thread_count.compare_exchange_strong(unset, omp_get_max_threads());
  return thread_count.load(std::memory_order_relaxed);
}

}  // namespace spool
