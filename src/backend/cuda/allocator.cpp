#include "backend/cuda/allocator.hpp"

#include "core/check.hpp"

#include <cstdlib>
#include <utility>

namespace spool::detail::gpu {
namespace {

/// What cudaMalloc promises, and the libraries like.
constexpr std::size_t alignment = 256;
/// The driver maps pages of this size. Requests of less than half share such a segment.
constexpr std::size_t page = 2 << 20;

std::size_t rounded_up(std::size_t bytes, std::size_t step) {
  return (bytes + step - 1) / step * step;
}

bool is_small(std::size_t size) { return size < page / 2; }

/// A tensor that lives long would keep a much larger segment from being freed.
bool has_snug_piece(const Segments& segments, std::size_t size) {
  const std::size_t piece = segments.best_fit(size, is_small(size));
  return piece != 0 && (is_small(size) || piece / 16 <= size);
}

}  // namespace

DeviceAllocator::DeviceAllocator(Device device, std::recursive_mutex& mutex)
    : Allocator(device), mutex_(mutex), segments_(device) {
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

std::size_t DeviceAllocator::block_size(std::size_t bytes) const {
  return is_exact_ ? bytes : rounded_up(bytes, alignment);
}

std::byte* DeviceAllocator::take_piece(std::size_t size) {
  if (is_exact_) return segments_.add(size, false) ? segments_.take(size, false) : nullptr;
  const bool small = is_small(size);
  if (has_snug_piece(segments_, size)) return segments_.take(size, small);
  const std::size_t roomy = rounded_up(size_class(size), page);
  if (std::cmp_greater(segments_.all_bytes(), room_beside(roomy))) segments_.release_idle();
  if (segments_.add(roomy, small)) return segments_.take(size, small);
  segments_.release_idle();
  if (segments_.add(roomy, small) || segments_.add(size, small)) return segments_.take(size, small);
  return segments_.take(size, segments_.best_fit(size, small) != 0 ? small : !small);
}

void* DeviceAllocator::take(std::size_t bytes) {
  // What can throw comes before the piece is lent.
  decltype(blocks_) entry{{nullptr, Block{block_size(bytes)}}};
  auto node = entry.extract(entry.begin());
  node.key() = take_piece(block_size(bytes));
  if (node.key() == nullptr) throw_out_of_memory(bytes);
  return blocks_.insert(std::move(node)).position->first;
}

void* DeviceAllocator::take_while_recording(std::size_t bytes) {
  if (void* spare = is_exact_ ? nullptr : spare_block(bytes, size_class(bytes))) return spare;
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

void DeviceAllocator::retire(void* address, const Block& block) noexcept {
  if (!block.freed || block.pins != 0 || recording_) return;
  blocks_.erase(address);
  segments_.give_back(static_cast<std::byte*>(address));
  if (is_exact_) segments_.release_idle();
}

bool DeviceAllocator::has_cached(std::size_t bytes) {
  const std::lock_guard lock(mutex_);
  return has_snug_piece(segments_, block_size(bytes));
}

std::int64_t DeviceAllocator::cached_bytes() {
  const std::lock_guard lock(mutex_);
  return static_cast<std::int64_t>(segments_.idle_bytes());
}

void DeviceAllocator::release_cache() {
  const std::lock_guard lock(mutex_);
  segments_.release_idle();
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

}  // namespace spool::detail::gpu
