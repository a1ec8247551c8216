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

/// Copies to a GPU on the default stream, which does not wait for Spool's.
inline void overwrite(void* target, const std::vector<float>& values) {
  REQUIRE_CUDA(
      cudaMemcpy(target, values.data(), values.size() * sizeof(float), cudaMemcpyHostToDevice));
  REQUIRE_CUDA(cudaStreamSynchronize(nullptr));
}

}  // namespace testing
