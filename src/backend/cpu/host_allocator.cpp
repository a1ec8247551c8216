#include "backend/cpu/host_allocator.hpp"

#include "core/fork.hpp"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <cstring>

namespace spool::detail {
namespace {

constexpr std::size_t huge_page = std::size_t{2} << 20;
constexpr std::size_t mapped_from = std::size_t{256} << 10;
constexpr std::size_t colours = 16;
constexpr std::size_t colour_step = 4096;

/// Room to align to a huge page and shift by a colour, and to note the mapping before the block.
std::size_t mapping_size(std::size_t size) {
  return size + (size >= huge_page ? huge_page : 0) + (colours + 1) * colour_step;
}

void* system_allocate(std::size_t size, std::size_t& next_colour) {
  if (size < mapped_from) return std::aligned_alloc(64, size);
  void* mapping =
      mmap(nullptr, mapping_size(size), PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (mapping == MAP_FAILED) return nullptr;  // NOLINT(performance-no-int-to-ptr): the macro's
  auto* block = static_cast<std::byte*>(mapping);
  if (size >= huge_page) {
    block += -reinterpret_cast<std::uintptr_t>(block) % huge_page;
    madvise(block, size, MADV_HUGEPAGE);
  }
  // Operands that all started on a huge page would compete for the same cache sets. The shift is
  // whole pages, or loads would seem to depend on stores that share their low address bits.
  block += (1 + next_colour++ * 7 % colours) * colour_step;
  std::memcpy(block - sizeof mapping, &mapping, sizeof mapping);
  return block;
}

void system_release(void* block, std::size_t size) noexcept {
  if (size < mapped_from) return std::free(block);
  munmap(static_cast<void**>(block)[-1], mapping_size(size));
}

}  // namespace

HostAllocator::HostAllocator()
    : Allocator(cpu),
      cache_limit_(static_cast<std::size_t>(sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE) / 4)) {
  lock_across_forks(mutex_);
}

void* HostAllocator::allocate(std::size_t bytes) {
  const std::size_t size = size_class(bytes);
  const std::lock_guard lock(mutex_);
  Bin& bin = bins_[size];
  bin.last_use = ++clock_;
  void* block = nullptr;
  if (!bin.blocks.empty()) {
    block = bin.blocks.back();
    bin.blocks.pop_back();
    cached_ -= size;
  } else {
    shrink_cache(std::max<std::int64_t>(room_beside(size) - static_cast<std::int64_t>(lent_), 0));
    block = system_allocate(size, next_colour_);
    if (block == nullptr) {
      shrink_cache(0);
      block = system_allocate(size, next_colour_);
    }
    if (block == nullptr) throw_out_of_memory(bytes);
  }
  lent_ += size;
  return block;
}

void HostAllocator::release(void* block, std::size_t bytes) noexcept {
  const std::size_t size = size_class(bytes);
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

void HostAllocator::shrink_cache(std::size_t limit) noexcept {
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

bool HostAllocator::has_cached(std::size_t bytes) {
  const std::lock_guard lock(mutex_);
  const auto bin = bins_.find(size_class(bytes));
  return bin != bins_.end() && !bin->second.blocks.empty();
}

std::int64_t HostAllocator::cached_bytes() {
  const std::lock_guard lock(mutex_);
  return static_cast<std::int64_t>(cached_);
}

void HostAllocator::release_cache() {
  const std::lock_guard lock(mutex_);
  shrink_cache(0);
}

}  // namespace spool::detail
