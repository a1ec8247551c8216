#include "backend/cpu/libraries.hpp"

#include "backend/backend.hpp"
#include "core/fork.hpp"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

namespace spool::detail::host {
namespace {

bool is_limited(int resource) {
  rlimit limit{};
  return getrlimit(resource, &limit) == 0 && limit.rlim_cur != RLIM_INFINITY;
}

bool never_overcommits() {
  const int file = open("/proc/sys/vm/overcommit_memory", O_RDONLY | O_CLOEXEC);
  if (file < 0) return false;
  char mode = 0;
  const bool is_strict = read(file, &mode, 1) == 1 && mode == '2';
  close(file);
  return is_strict;
}

bool has_room(std::size_t bytes) {
  void* probe = mmap(nullptr, bytes, PROT_READ | PROT_WRITE,
                     MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (probe == MAP_FAILED) return false;  // NOLINT(performance-no-int-to-ptr): the macro's
  munmap(probe, bytes);
  return true;
}

}  // namespace

bool memory_is_capped() {
  return is_limited(RLIMIT_AS) || is_limited(RLIMIT_DATA) ||
         made_once([] { return never_overcommits(); });
}

bool make_room(std::size_t bytes) {
  if (has_room(bytes)) return true;
  cpu_backend().allocator().empty_cache();
  return has_room(bytes);
}

}  // namespace spool::detail::host
