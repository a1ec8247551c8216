#pragma once

#include "core/allocator.hpp"
#include "core/ref.hpp"

#include <atomic>
#include <cstddef>

namespace spool::detail {

/// Whom to tell that borrowed memory is no longer in use, if anyone.
struct Lender {
  void (*give_back)(void* context) noexcept = nullptr;
  void* context = nullptr;
};

/// A block of device memory that views share.
class alignas(16) Storage : public Counted {
 public:
  static Ref<Storage> allocate(Allocator& allocator, std::size_t bytes);
  /// Wraps memory that the caller owns.
  static Ref<Storage> borrow(void* data, Lender lender = {});
  static void destroy(Storage* storage) noexcept;

  std::byte* data() const { return data_; }
  bool is_borrowed() const { return allocator_ == nullptr; }
  /// Whether nothing but the one view that holds it can see this memory.
  bool exclusive() const { return allocator_ != nullptr && unique(); }

  /// Counts writes, so that the tape notices a change to what it saved.
  std::uint64_t version() const { return version_.load(std::memory_order_relaxed); }
  /// A sole owner races with nobody, so it skips the atomic.
  void bump_version() {
    if (unique()) return version_.store(version() + 1, std::memory_order_relaxed);
    version_.fetch_add(1, std::memory_order_relaxed);
  }
  /// Notes that the caller has a pointer to this memory.
  void expose() { is_exposed_.store(true, std::memory_order_relaxed); }
  /// Whether the version counts every write.
  bool sees_all_writes() const {
    return !is_borrowed() && !is_exposed_.load(std::memory_order_relaxed);
  }
  /// Counts the writes that the tape recorded.
  std::uint32_t rewrites() const { return rewrites_.load(std::memory_order_relaxed); }
  void bump_rewrites() { rewrites_.fetch_add(1, std::memory_order_relaxed); }

 private:
  Storage(Allocator* allocator, std::byte* data, std::size_t bytes)
      : allocator_(allocator), data_(data), bytes_(bytes) {}

  std::atomic<std::uint32_t> rewrites_{0};
  Allocator* allocator_;
  std::byte* data_;
  std::size_t bytes_;
  std::atomic<std::uint64_t> version_{0};
  std::atomic<bool> is_exposed_{false};
};

}  // namespace spool::detail
