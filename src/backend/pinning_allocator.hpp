#pragma once

#include "core/allocator.hpp"

#include <map>
#include <set>

namespace spool::detail {

/// The allocator of a device that records graphs. A graph's kernels hold raw addresses, so each
/// block that a recording allocates or touches is pinned: freed or not, nothing else gets it until
/// the graph is dropped.
class PinningAllocator : public Allocator {
 public:
  using Pins = std::set<const void*>;

  /// `mutex` is the one that a recording holds from start to end.
  PinningAllocator(Device device, std::recursive_mutex& mutex)
      : Allocator(device, SIZE_MAX), mutex_(mutex) {}

  void* allocate(std::size_t bytes) override;
  void release(void* block, std::size_t bytes) noexcept override;
  void empty_cache() override;

  /// @name With the mutex held
  /// @{
  void begin_recording() { recording_ = true; }
  bool recording() const { return recording_; }
  /// Pins the block that holds `address`, if it is one of ours.
  void touch(const void* address) {
    if (recording_) pin(address);
  }
  Pins end_recording();
  /// @}
  void unpin(const Pins& pins) noexcept;

 protected:
  /// Null if the device has no room.
  virtual void* device_allocate(std::size_t size) = 0;
  virtual void device_release(void* block) noexcept = 0;

 private:
  struct Block {
    std::size_t size;
    int pins = 0;
    bool freed = false;  ///< Its tensor is gone, and only pins keep it.
  };

  void* system_allocate(std::size_t size) final;
  void system_release(void* block, std::size_t size) noexcept final;
  void pin(const void* address);

  std::recursive_mutex& mutex_;
  std::map<const void*, Block> blocks_;
  bool recording_ = false;
  Pins pinned_;
  std::vector<void*> made_;      ///< By this recording, which may reuse them once they are freed.
  std::vector<void*> deferred_;  ///< Freeing device memory would end a recording.
};

}  // namespace spool::detail
