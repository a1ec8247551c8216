#pragma once

#include "backend/cuda/segments.hpp"
#include "core/allocator.hpp"

#include <mutex>

namespace spool::detail::gpu {

/// A GPU's memory. A graph's kernels hold raw addresses, so each block that a recording allocates
/// or touches is pinned: freed or not, nothing else gets it until the graph is dropped.
///
/// With SPOOL_EXACT_ALLOCATIONS=1 each request is a cudaMalloc of its own size and nothing is
/// reused, so that a memory checker sees every overrun and stale read.
class DeviceAllocator final : public Allocator {
 public:
  using Pins = std::set<const void*>;

  /// `mutex` is the one that a recording holds from start to end.
  DeviceAllocator(Device device, std::recursive_mutex& mutex);

  void* allocate(std::size_t bytes) override;
  void release(void* block, std::size_t bytes) noexcept override;
  bool has_cached(std::size_t bytes) override;
  bool share_blocks(std::size_t a, std::size_t b) const override {
    return block_size(a) == block_size(b);
  }

  /// @name With the mutex held
  /// @{
  /// Empties the cache, since freeing waits for the device and would end the recording.
  void begin_recording();
  bool recording() const { return recording_; }
  /// While recording: pins the block that holds `address`, if it is one of ours.
  void pin(const void* address);
  Pins end_recording() noexcept;
  /// @}
  void unpin(const Pins& pins) noexcept;

 private:
  struct Block {
    std::size_t size;
    int pins = 0;
    bool freed = false;  ///< Its tensor is gone, and only pins or the recording keep it.
    bool is_new =
        false;  ///< The present recording allocated it, so it holds no input of the graph.
  };

  std::int64_t cached_bytes() override;
  void release_cache() override;
  std::size_t block_size(std::size_t bytes) const;
  /// Null if the device has no room.
  std::byte* take_piece(std::size_t size);
  void* take(std::size_t bytes);
  void* take_while_recording(std::size_t bytes);
  /// The smallest block of `least` to `most` bytes that the recording may overwrite, or null.
  void* spare_block(std::size_t least, std::size_t most);
  /// Gives a block back, unless something still keeps it.
  void retire(void* address, const Block& block) noexcept;

  std::recursive_mutex& mutex_;
  bool is_exact_;
  Segments segments_;
  std::map<void*, Block, std::less<>> blocks_;  ///< The pieces that are lent.
  bool recording_ = false;
  Pins pinned_;
};

}  // namespace spool::detail::gpu
