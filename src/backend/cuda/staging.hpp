#pragma once

#include "backend/cuda/runtime.hpp"

#include <optional>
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

  static constexpr std::size_t buffer_bytes = 1 << 20;

 private:
  static constexpr std::size_t buffer_count = 8;

  cudaStream_t stream_;
  Owned<void> memory_;
  std::vector<Owned<CUevent_st>> emptied_;  ///< For each buffer, after its last copy.
  std::size_t buffer_ = 0;
  std::size_t filled_ = 0;
};

/// Takes the host's bytes to a device. Queued kernels may still be using the target's memory, so
/// large uploads travel on a stream of their own to a landing area, and `stream` copies them on.
class Uploader {
 public:
  Uploader(cudaStream_t stream, std::size_t device_bytes);
  /// As `StagingRing::upload`. It is done before whatever `stream` gets next.
  void upload(std::byte* target, const std::byte* source, std::size_t bytes, bool may_overlap);

 private:
  struct Landing {
    Landing(Owned<void> memory, std::size_t slots);

    Owned<void> memory;
    Owned<CUstream_st> stream;
    StagingRing ring;
    Owned<CUevent_st> arrived = new_event();
    std::vector<Owned<CUevent_st>> cleared;  ///< For each slot, after its last copy onward.
    std::size_t next = 0;
  };

  bool has_landing();

  cudaStream_t stream_;
  StagingRing direct_;
  std::size_t slots_;  ///< Of the landing area; 0 if there was no room for one.
  std::optional<Landing> landing_;
};

}  // namespace spool::detail::gpu
