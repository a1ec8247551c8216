#pragma once

#include "catch.hpp"
#include "support/setup.hpp"
#include "support/testing.hpp"

#include "backend/cuda/runtime.hpp"

// For tests that call CUDA themselves, as a host program would.

#define REQUIRE_CUDA(call) REQUIRE((call) == cudaSuccess)

namespace testing {

using detail::gpu::device_memory;
using detail::gpu::page_locked_memory;

inline constexpr std::int64_t mebibyte = 1 << 20;

/// Kernels, calls of libraries, copies and waits, in the third run. Only the emulator counts them.
inline std::int64_t launches_of(const std::function<void()>& action) {
  const auto so_far = [] {
    std::int64_t total = 0;
    for (const char* kind :
         {"kernel launches", "cuBLAS calls", "cuDNN calls", "memsets", "copies within the device",
          "copies to the device", "synchronisations"})
      total += is_emulated() ? emulator_count(kind) : 0;
    return total;
  };
  for (int run = 0; run < 2; ++run) action();
  synchronize(device);
  const std::int64_t before = so_far();
  action();
  synchronize(device);
  return is_emulated() ? so_far() - before - 1 : 0;
}

/// Copies to a GPU on the default stream, which does not wait for Spool's.
inline void overwrite(void* target, const std::vector<float>& values) {
  REQUIRE_CUDA(
      cudaMemcpy(target, values.data(), values.size() * sizeof(float), cudaMemcpyHostToDevice));
  REQUIRE_CUDA(cudaStreamSynchronize(nullptr));
}

}  // namespace testing
