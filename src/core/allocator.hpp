#pragma once

#include <spool/device.hpp>

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <map>
#include <mutex>
#include <vector>

namespace spool::detail {

/// A device's memory: keeps freed blocks for reuse, and counts the bytes in use.
class Allocator {
 public:
  /// At most `cache_limit` free bytes are kept.
  Allocator(Device device, std::size_t cache_limit) : device_(device), cache_limit_(cache_limit) {}
  virtual ~Allocator() = default;

  virtual void* allocate(std::size_t bytes);
  virtual void release(void* block, std::size_t bytes) noexcept;
  virtual void empty_cache();

  /// Whether a request would be served without asking the system.
  bool has_cached(std::size_t bytes);
  /// Whether the block for one of two requests would serve the other.
  virtual bool share_blocks(std::size_t a, std::size_t b) const {
    return block_size(a) == block_size(b);
  }
  /// How much memory is kept, in use or cached, by a program that has used `most` bytes at once.
  static std::int64_t footprint_for(std::int64_t most) { return most + most / 2 + (64 << 20); }

  Device device() const { return device_; }
  /// Notes that tensors now hold `bytes` more, or fewer if negative.
  void count(std::int64_t bytes) noexcept {
    raise_peak(live_bytes_.fetch_add(bytes, std::memory_order_relaxed) + bytes);
  }
  std::int64_t live_bytes() const { return live_bytes_.load(std::memory_order_relaxed); }
  void raise_peak(std::int64_t live) noexcept {
    raise(peak_bytes_, live);
    expect(live);
  }
  /// Notes that the program has a use for so many bytes at once, which the cache is sized by.
  void expect(std::int64_t bytes) noexcept { raise(most_needed_, bytes); }
  MemoryStats stats();
  void reset_peak() { peak_bytes_ = live_bytes_.load(); }

 protected:
  /// The size of block that serves a request: eight sizes per power of two.
  static std::size_t block_size(std::size_t bytes);
  std::mutex& cache_mutex() { return mutex_; }
  /// Null if the device has no room.
  virtual void* system_allocate(std::size_t size) = 0;
  virtual void system_release(void* block, std::size_t size) noexcept = 0;

 private:
  struct Bin {
    std::vector<void*> blocks;
    std::uint64_t last_use = 0;
  };

  static void raise(std::atomic<std::int64_t>& most, std::int64_t value) noexcept {
    std::int64_t old = most.load(std::memory_order_relaxed);
    while (value > old && !most.compare_exchange_weak(old, value, std::memory_order_relaxed)) {
    }
  }
  void shrink_cache(std::size_t limit) noexcept;

  Device device_;
  std::size_t cache_limit_;
  std::atomic<std::int64_t> live_bytes_{0};
  std::atomic<std::int64_t> peak_bytes_{0};
  std::atomic<std::int64_t> most_needed_{0};  ///< Since the cache was last emptied.

  std::mutex mutex_;
  std::map<std::size_t, Bin> bins_;
  std::uint64_t clock_ = 0;
  std::size_t cached_ = 0;
  std::size_t lent_ = 0;
};

}  // namespace spool::detail
