#include "support/allocations.hpp"

#if SPOOL_HAS_CUDA
#include <driver_types.h>
#endif
#include <omp.h>
#include <sys/mman.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <new>

namespace testing {
namespace {

using Mode = FailingAllocations::Mode;

std::atomic<bool> armed = false;
Mode mode = Mode::once;
std::size_t first_failure = 0;
std::atomic<std::size_t> call_count = 0;
std::atomic<std::size_t> parallel_count = 0;
std::array<std::uintptr_t, 1 << 16> call_hashes;

bool fails(const void* caller, std::size_t bytes, bool is_new) {
  if (!armed || (is_new && mode == Mode::tensor_memory)) return false;
  if (omp_get_level() > 0) ++parallel_count;
  const std::size_t call = call_count++;
  if (call < call_hashes.size())
    call_hashes[call] = reinterpret_cast<std::uintptr_t>(caller) ^ bytes << 48;
  return mode == Mode::once ? call == first_failure : call >= first_failure;
}

}  // namespace

FailingAllocations::FailingAllocations(std::size_t successes, Mode how) {
  mode = how;
  first_failure = successes;
  call_count = parallel_count = 0;
  armed = true;
}

FailingAllocations::~FailingAllocations() { armed = false; }

bool FailingAllocations::any_failed() { return call_count > first_failure; }

std::size_t FailingAllocations::in_parallel_regions() { return parallel_count; }

std::span<const std::uintptr_t> FailingAllocations::calls() {
  return {call_hashes.data(), std::min({call_count.load(), first_failure + 1, call_hashes.size()})};
}

}  // namespace testing

// Each of these is named in a --wrap flag, in meson.build.
#define WRAP(symbol, ...) WRAP_AS(void*, symbol, __VA_ARGS__)
#define WRAP_AS(Result, symbol, is_new, on_failure, parameters, arguments)      \
  extern "C" Result __real_##symbol parameters;                                 \
  extern "C" Result __wrap_##symbol parameters {                                \
    if (testing::fails(__builtin_return_address(0), bytes, is_new)) on_failure; \
    return __real_##symbol arguments;                                           \
  }

// NOLINTBEGIN(bugprone-reserved-identifier, performance-no-int-to-ptr): the linker's and libc's
WRAP(_Znwm, true, throw std::bad_alloc(), (std::size_t bytes), (bytes))
WRAP(_Znam, true, throw std::bad_alloc(), (std::size_t bytes), (bytes))
WRAP(_ZnwmSt11align_val_t, true, throw std::bad_alloc(), (std::size_t bytes, std::align_val_t to),
     (bytes, to))
WRAP(malloc, false, return nullptr, (std::size_t bytes), (bytes))
WRAP(aligned_alloc, false, return nullptr, (std::size_t to, std::size_t bytes), (to, bytes))
WRAP(mmap64, false, return MAP_FAILED,
     (void* at, std::size_t bytes, int access, int flags, int file, off_t offset),
     (at, bytes, access, flags, file, offset))
#if SPOOL_HAS_CUDA
WRAP_AS(cudaError_t, cudaMalloc, false, return cudaErrorMemoryAllocation,
        (void** block, std::size_t bytes), (block, bytes))
#endif
// NOLINTEND(bugprone-reserved-identifier, performance-no-int-to-ptr)
