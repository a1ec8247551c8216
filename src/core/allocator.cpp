#include "core/allocator.hpp"

#include "core/check.hpp"

#include <algorithm>
#include <bit>

namespace spool::detail {

std::size_t Allocator::block_size(std::size_t bytes) {
  const std::size_t step = std::max<std::size_t>(std::bit_floor(bytes) / 8, 256);
  return (bytes + step - 1) / step * step;
}

void* Allocator::allocate(std::size_t bytes) {
  const std::size_t size = block_size(bytes);
  const std::lock_guard lock(mutex_);
  Bin& bin = bins_[size];
  bin.last_use = ++clock_;
  void* block = nullptr;
  if (!bin.blocks.empty()) {
    block = bin.blocks.back();
    bin.blocks.pop_back();
    cached_ -= size;
  } else {
    // When sizes keep changing, the footprint stays near the most that was ever in use at once.
    const auto request = static_cast<std::int64_t>(std::min<std::size_t>(size, INT64_MAX / 4));
    const std::int64_t most = std::max(most_needed_.load(), live_bytes() + request);
    shrink_cache(std::max<std::int64_t>(
        footprint_for(most) - request - static_cast<std::int64_t>(lent_), 0));
    block = system_allocate(size);
    if (block == nullptr) {
      shrink_cache(0);
      block = system_allocate(size);
    }
    if (block == nullptr)
      fail("allocate", "out of memory on ", device_, ": asked for ", bytes, " bytes, with ",
           live_bytes_.load(), " in use");
  }
  lent_ += size;
  return block;
}

void Allocator::release(void* block, std::size_t bytes) noexcept {
  const std::size_t size = block_size(bytes);
  const std::lock_guard lock(mutex_);
  lent_ -= size;
  try {
    bins_[size].blocks.push_back(block);
  } catch (const std::bad_alloc&) {
    return system_release(block, size);
  }
  cached_ += size;
  shrink_cache(cache_limit_);
}

void Allocator::shrink_cache(std::size_t limit) noexcept {
  const auto age = [](const auto& entry) {
    return std::pair(entry.second.blocks.empty(), entry.second.last_use);
  };
  while (cached_ > limit) {
    auto& [size, bin] = *std::min_element(
        bins_.begin(), bins_.end(), [&](const auto& a, const auto& b) { return age(a) < age(b); });
    for (; cached_ > limit && !bin.blocks.empty(); cached_ -= size) {
      system_release(bin.blocks.back(), size);
      bin.blocks.pop_back();
    }
  }
}

bool Allocator::has_cached(std::size_t bytes) {
  const std::lock_guard lock(mutex_);
  const auto bin = bins_.find(block_size(bytes));
  return bin != bins_.end() && !bin->second.blocks.empty();
}

void Allocator::empty_cache() {
  const std::lock_guard lock(mutex_);
  shrink_cache(0);
  most_needed_ = live_bytes();
}

MemoryStats Allocator::stats() {
  const std::lock_guard lock(mutex_);
  return {live_bytes_.load(), peak_bytes_.load(), static_cast<std::int64_t>(cached_)};
}

}  // namespace spool::detail
