#pragma once

#include "core/allocator.hpp"

#include <map>
#include <mutex>
#include <vector>

namespace spool::detail {

/// The host's memory. Freed blocks wait in a bin for each size class.
class HostAllocator final : public Allocator {
 public:
  HostAllocator();

  void* allocate(std::size_t bytes) override;
  void release(void* block, std::size_t bytes) noexcept override;
  bool has_cached(std::size_t bytes) override;
  bool share_blocks(std::size_t a, std::size_t b) const override {
    return size_class(a) == size_class(b);
  }

 private:
  struct Bin {
    std::vector<void*> blocks;
    std::uint64_t last_use = 0;
  };

  std::int64_t cached_bytes() override;
  void release_cache() override;
  void shrink_cache(std::size_t limit) noexcept;

  std::size_t cache_limit_;
  std::mutex mutex_;
  std::map<std::size_t, Bin> bins_;
  std::uint64_t clock_ = 0;
  std::size_t cached_ = 0;
  std::size_t lent_ = 0;
  std::size_t next_colour_ = 0;
};

}  // namespace spool::detail
