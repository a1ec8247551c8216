#include "backend/cuda/staging.hpp"

#include <algorithm>
#include <cstring>

namespace spool::detail::gpu {

StagingRing::StagingRing(cudaStream_t stream)
    : stream_(stream), memory_(page_locked_memory(buffer_count * buffer_bytes)) {
  while (emptied_.size() < buffer_count) emptied_.push_back(new_event());
}

void StagingRing::upload(std::byte* target, const std::byte* source, std::size_t bytes) {
  for (std::size_t done = 0; done < bytes;) {
    if (filled_ == buffer_bytes) {
      const std::size_t next = (buffer_ + 1) % buffer_count;
      record(emptied_[buffer_].get(), stream_);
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

Uploader::Landing::Landing(Owned<void> memory, std::size_t slots)
    : memory(std::move(memory)), stream(new_stream()), ring(stream.get()) {
  while (cleared.size() < slots) cleared.push_back(new_event());
}

Uploader::Uploader(cudaStream_t stream, std::size_t device_bytes)
    : stream_(stream),
      direct_(stream),
      slots_(std::min<std::size_t>(device_bytes / 128 / StagingRing::buffer_bytes, 256)) {}

bool Uploader::has_landing() {
  if (landing_ || slots_ == 0) return landing_.has_value();
  Owned<void> memory = device_memory_if_any(slots_ * StagingRing::buffer_bytes);
  if (memory) landing_.emplace(std::move(memory), slots_);
  return landing_.has_value();
}

void Uploader::upload(std::byte* target, const std::byte* source, std::size_t bytes,
                      bool may_overlap) {
  // The further calls would cost a smaller upload more than it hides.
  constexpr std::size_t least_overlapped = 256 << 10, slot_bytes = StagingRing::buffer_bytes;
  if (!may_overlap || bytes < least_overlapped || !has_landing())
    return direct_.upload(target, source, bytes);
  auto& [memory, side, ring, arrived, cleared, next] = *landing_;
  for (std::size_t done = 0; done < bytes; done += slot_bytes, next = (next + 1) % slots_) {
    const std::size_t size = std::min(bytes - done, slot_bytes);
    std::byte* slot = static_cast<std::byte*>(memory.get()) + next * slot_bytes;
    follow(side.get(), cleared[next].get());
    ring.upload(slot, source + done, size);
    record(arrived.get(), side.get());
    follow(stream_, arrived.get());
    check(cudaMemcpyAsync(target + done, slot, size, cudaMemcpyDeviceToDevice, stream_), "copying");
    record(cleared[next].get(), stream_);
  }
}

}  // namespace spool::detail::gpu
