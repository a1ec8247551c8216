#pragma once

#include "backend/cuda/runtime.hpp"

#include <vector>

namespace spool::detail::gpu {

/// A ring of page-locked buffers, through which the host's bytes go to a device. Handed pageable
/// memory, cudaMemcpyAsync may wait for the stream; handed the caller's page-locked memory, it
/// would read that after the caller has changed it.
class StagingRing {
 public:
  explicit StagingRing(cudaStream_t stream);
  /// Has read `source` when it returns. It waits only if a whole ring's copies are still queued.
  void upload(std::byte* target, const std::byte* source, std::size_t bytes);

 private:
  static constexpr std::size_t buffer_bytes = 1 << 20;
  static constexpr std::size_t buffer_count = 8;

  cudaStream_t stream_;
  Owned<void> memory_;
  std::vector<Owned<CUevent_st>> emptied_;  ///< For each buffer, after its last copy.
  std::size_t buffer_ = 0;
  std::size_t filled_ = 0;
};

}  // namespace spool::detail::gpu
