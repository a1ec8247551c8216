#include "backend/cuda/allocator.hpp"

#include "backend/cuda/runtime.hpp"
#include "core/check.hpp"

#include <cstdlib>
#include <utility>

namespace spool::detail::gpu {

DeviceAllocator::DeviceAllocator(Device device, std::recursive_mutex& mutex)
    : Allocator(device, SIZE_MAX), mutex_(mutex) {
  const char* exact = std::getenv("SPOOL_EXACT_ALLOCATIONS");
  is_exact_ = exact != nullptr && std::string_view(exact) == "1";
}

void* DeviceAllocator::allocate(std::size_t bytes) {
  const std::lock_guard lock(mutex_);
  if (!recording_) return take(bytes);
  void* address = take_while_recording(bytes);
  Block& block = blocks_.at(address);
  block.is_new = block.freed = true;  // Should pinning throw, the recording's end gives it back.
  pin(address);
  block.freed = false;
  return address;
}

void* DeviceAllocator::take(std::size_t bytes) {
  if (!is_exact_) return Allocator::allocate(bytes);
  void* address = system_allocate(bytes);
  if (address == nullptr)
    fail("allocate", "out of memory on ", device(), ": asked for ", bytes, " bytes");
  return address;
}

void* DeviceAllocator::take_while_recording(std::size_t bytes) {
  if (void* spare = is_exact_ ? nullptr : spare_block(bytes, block_size(bytes))) return spare;
  try {
    return take(bytes);
  } catch (const Error&) {
    // A larger block cannot be freed now, but it can serve.
    if (void* spare = spare_block(bytes, SIZE_MAX)) return spare;
    throw;
  }
}

void* DeviceAllocator::spare_block(std::size_t least, std::size_t most) {
  void* best = nullptr;
  for (const auto& [address, block] : blocks_) {
    if (!block.freed || (!block.is_new && block.pins != 0)) continue;
    if (block.size < least || block.size > most) continue;
    best = address;
    most = block.size - 1;
  }
  return best;
}

void DeviceAllocator::release(void* block, std::size_t /*bytes*/) noexcept {
  const std::lock_guard lock(mutex_);
  Block& entry = blocks_.find(block)->second;
  entry.freed = true;
  retire(block, entry);
}

void DeviceAllocator::retire(void* address, Block& block) noexcept {
  if (!block.freed || block.pins != 0 || recording_) return;
  block.freed = false;
  is_exact_ ? system_release(address, block.size) : Allocator::release(address, block.size);
}

void DeviceAllocator::empty_cache() {
  const std::lock_guard lock(mutex_);
  Allocator::empty_cache();
}

void DeviceAllocator::pin(const void* address) {
  auto entry = blocks_.upper_bound(address);
  if (entry == blocks_.begin()) return;
  auto& [start, block] = *--entry;
  if (std::less<>()(address, static_cast<const std::byte*>(start) + block.size) &&
      pinned_.insert(start).second)
    ++block.pins;
}

void DeviceAllocator::begin_recording() {
  empty_cache();
  recording_ = true;
}

DeviceAllocator::Pins DeviceAllocator::end_recording() noexcept {
  recording_ = false;
  for (auto next = blocks_.begin(); next != blocks_.end();) {
    auto& [address, block] = *next++;
    block.is_new = false;
    retire(address, block);
  }
  return std::exchange(pinned_, {});
}

void DeviceAllocator::unpin(const Pins& pins) noexcept {
  const std::lock_guard lock(mutex_);
  for (const void* pinned : pins) {
    auto& [address, block] = *blocks_.find(pinned);
    --block.pins;
    retire(address, block);
  }
}

void* DeviceAllocator::system_allocate(std::size_t size) {
  // What can throw comes before the block exists.
  decltype(blocks_) entry{{nullptr, Block{size}}};
  const OnDevice guard(device());
  void* block = nullptr;
  const cudaError_t status = cudaMalloc(&block, size);
  if (status != cudaErrorMemoryAllocation) check(status, "allocating");
  cudaGetLastError();
  if (status != cudaSuccess) return nullptr;
  auto node = entry.extract(entry.begin());
  node.key() = block;
  blocks_.insert(std::move(node));
  return block;
}

void DeviceAllocator::system_release(void* block, std::size_t /*size*/) noexcept {
  blocks_.erase(block);
  const OnDevice guard(device(), std::nothrow);
  cudaFree(block);  // It waits for kernels that may still use the block.
}

}  // namespace spool::detail::gpu
