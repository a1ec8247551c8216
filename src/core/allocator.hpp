#pragma once

#include <spool/device.hpp>

#include <atomic>
#include <cstddef>
#include <cstdint>

namespace spool::detail {

/// A device's memory: keeps freed blocks for reuse, and counts the bytes in use.
class Allocator {
 public:
  explicit Allocator(Device device) : device_(device) {}
  virtual ~Allocator() = default;

  virtual void* allocate(std::size_t bytes) = 0;
  virtual void release(void* block, std::size_t bytes) noexcept = 0;
  /// Whether a request would be served without asking the system.
  virtual bool has_cached(std::size_t bytes) = 0;
  /// Whether the block for one of two requests would serve the other.
  virtual bool share_blocks(std::size_t a, std::size_t b) const = 0;

  void empty_cache() {
    release_cache();
    most_needed_ = live_bytes();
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
  MemoryStats stats() { return {live_bytes_.load(), peak_bytes_.load(), cached_bytes()}; }
  void reset_peak() { peak_bytes_ = live_bytes_.load(); }

 protected:
  /// What to ask the system for: eight sizes per power of two.
  static std::size_t size_class(std::size_t bytes);
  /// How much may be kept beside a new block from the system. So when sizes keep changing, the
  /// footprint stays near the most that was ever in use at once.
  std::int64_t room_beside(std::size_t size) const;
  [[noreturn]] void throw_out_of_memory(std::size_t bytes) const;

 private:
  /// What `release_cache` would give back.
  virtual std::int64_t cached_bytes() = 0;
  virtual void release_cache() = 0;

  static void raise(std::atomic<std::int64_t>& most, std::int64_t value) noexcept {
    std::int64_t old = most.load(std::memory_order_relaxed);
    while (value > old && !most.compare_exchange_weak(old, value, std::memory_order_relaxed)) {
    }
  }

  Device device_;
  std::atomic<std::int64_t> live_bytes_{0};
  std::atomic<std::int64_t> peak_bytes_{0};
  std::atomic<std::int64_t> most_needed_{0};  ///< Since the cache was last emptied.
};

}  // namespace spool::detail
