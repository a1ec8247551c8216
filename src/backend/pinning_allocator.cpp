#include "backend/pinning_allocator.hpp"

#include <bit>
#include <utility>

namespace spool::detail {

void* PinningAllocator::allocate(std::size_t bytes) {
  const std::lock_guard lock(mutex_);
  if (!recording_) return Allocator::allocate(bytes);
  for (void* address : made_) {
    Block& block = blocks_.at(address);
    if (block.size == block_size(bytes) && std::exchange(block.freed, false)) return address;
  }
  void* address = Allocator::allocate(bytes);
  try {
    pin(address);
    made_.push_back(address);
  } catch (...) {
    release(address, bytes);
    throw;
  }
  return address;
}

void PinningAllocator::release(void* block, std::size_t bytes) noexcept {
  const std::lock_guard lock(mutex_);
  Block& entry = blocks_.find(block)->second;
  entry.freed = entry.pins != 0;
  if (!entry.freed) Allocator::release(block, bytes);
}

void PinningAllocator::empty_cache() {
  const std::lock_guard lock(mutex_);
  Allocator::empty_cache();
}

void PinningAllocator::pin(const void* address) {
  auto entry = blocks_.upper_bound(address);
  if (entry == blocks_.begin()) return;
  auto& [start, block] = *--entry;
  if (std::less<const void*>()(address, static_cast<const std::byte*>(start) + block.size) &&
      pinned_.insert(start).second)
    ++block.pins;
}

PinningAllocator::Pins PinningAllocator::end_recording() {
  recording_ = false;
  made_.clear();
  for (void* block : deferred_) device_release(block);
  deferred_.clear();
  return std::exchange(pinned_, {});
}

void PinningAllocator::unpin(const Pins& pins) noexcept {
  const std::lock_guard lock(mutex_);
  for (const void* address : pins) {
    Block& block = blocks_.find(address)->second;
    if (--block.pins == 0 && std::exchange(block.freed, false))
      Allocator::release(const_cast<void*>(address), block.size);
  }
}

void* PinningAllocator::system_allocate(std::size_t size) {
  // What can throw comes before the block exists, and includes the room that its release may need.
  deferred_.reserve(std::bit_ceil(deferred_.size() + blocks_.size() + 1));
  decltype(blocks_) entry{{nullptr, Block{size}}};
  void* block = device_allocate(size);
  if (block == nullptr) return nullptr;
  auto node = entry.extract(entry.begin());
  node.key() = block;
  blocks_.insert(std::move(node));
  return block;
}

void PinningAllocator::system_release(void* block, std::size_t /*size*/) noexcept {
  blocks_.erase(block);
  if (recording_) return deferred_.push_back(block);
  device_release(block);
}

}  // namespace spool::detail
