#include "backend/cuda/staging.hpp"

#include <algorithm>
#include <cstring>

namespace spool::detail::gpu {

StagingRing::StagingRing(cudaStream_t stream)
    : stream_(stream), memory_(page_locked_memory(buffer_count * buffer_bytes)) {
  emptied_.reserve(buffer_count);
  while (emptied_.size() < buffer_count) {
    cudaEvent_t event = nullptr;
    check(cudaEventCreateWithFlags(&event, cudaEventDisableTiming), "creating an event");
    emptied_.emplace_back(event, cudaEventDestroy);
  }
}

void StagingRing::upload(std::byte* target, const std::byte* source, std::size_t bytes) {
  for (std::size_t done = 0; done < bytes;) {
    if (filled_ == buffer_bytes) {
      const std::size_t next = (buffer_ + 1) % buffer_count;
      check(cudaEventRecord(emptied_[buffer_].get(), stream_), "recording an event");
      check(cudaEventSynchronize(emptied_[next].get()), "waiting for a copy");
      buffer_ = next;
      filled_ = 0;
    }
    std::byte* staged = static_cast<std::byte*>(memory_.get()) + buffer_ * buffer_bytes + filled_;
    const std::size_t size = std::min(bytes - done, buffer_bytes - filled_);
    std::memcpy(staged, source + done, size);
    check(cudaMemcpyAsync(target + done, staged, size, cudaMemcpyHostToDevice, stream_),
          "copying to the device");
    constexpr std::size_t alignment = 256;
    filled_ += (size + alignment - 1) / alignment * alignment;
    done += size;
  }
}

}  // namespace spool::detail::gpu
