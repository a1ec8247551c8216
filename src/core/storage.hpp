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

struct Batching;

/// How many calls of mapped functions have begun, in all threads.
inline constinit std::atomic<std::uint64_t> mapped_calls = 0;
/// How many storages are batched. With none, `launch` looks at no operand.
inline constinit std::atomic<std::int64_t> batched_storages = 0;

/// A block of device memory that views share.
class alignas(16) Storage : public Counted {
 public:
  static Ref<Storage> allocate(Allocator& allocator, std::size_t bytes);
  /// The same for a window to hold. Its bytes count as live from when that lets go of it.
  static Ref<Storage> reserve(Allocator& allocator, std::size_t bytes);
  /// Wraps memory that the caller owns.
  static Ref<Storage> borrow(void* data, Lender lender = {});
  static void destroy(Storage* storage) noexcept;

  std::byte* data() const { return data_; }
  std::size_t bytes() const { return bytes_; }
  bool is_borrowed() const { return allocator_ == nullptr; }
  /// Whether nothing but the one view that holds it can see this memory.
  bool exclusive() const {
    return allocator_ != nullptr && unique() && (!is_batched() || samples().exclusive());
  }
  /// Has in-place ops refuse this memory.
  void protect() { state_ |= read_only; }
  bool is_read_only() const { return is(read_only) || (is_batched() && samples().is_read_only()); }

  /// Counts writes, so that the tape notices a change to what it saved.
  std::uint64_t version() const {
    return version_.load(std::memory_order_relaxed) + (is_batched() ? samples().version() : 0);
  }
  /// A sole owner races with nobody, so it skips the atomic.
  void bump_version() {
    constexpr auto relaxed = std::memory_order_relaxed;
    if (unique()) return version_.store(version_.load(relaxed) + 1, relaxed);
    version_.fetch_add(1, relaxed);
  }
  /// Notes that the caller has a pointer to this memory.
  void expose() {
    if (!is(exposed)) state_ |= exposed;
  }
  /// Whether the version counts every write.
  bool sees_all_writes() const {
    return is_batched() ? samples().sees_all_writes() : !is_borrowed() && !is(exposed);
  }
  /// Counts the writes that the tape recorded.
  std::uint32_t rewrites() const { return rewrites_.load(std::memory_order_relaxed); }
  void bump_rewrites() { rewrites_.fetch_add(1, std::memory_order_relaxed); }

  /// @name For `vmap`: see core/samples.hpp
  /// @{
  bool is_batched() const { return batching_ != nullptr; }
  const Batching* batching() const { return batching_; }
  /// Once, and for good. Its own memory is then only the addresses of one sample.
  void set_batching(Batching batching);
  /// The count of `mapped_calls` at its making.
  std::uint64_t birth() const { return birth_; }
  /// For memory that takes the place of older memory, or that a new tensor takes over.
  void set_birth(std::uint64_t birth = mapped_calls.load(std::memory_order_relaxed)) {
    birth_ = birth;
    if (is_batched()) samples().set_birth(birth);
  }
  /// @}

  /// @name For the windows of auto-fusion
  /// A window that holds a storage keeps its memory, but is no owner.
  /// @{
  void hold() { state_ += holder; }
  /// Notes that a window which holds it has a write to make.
  void await() { state_ += writer; }
  static void let_go(Storage* storage, bool was_awaited) noexcept;
  std::uint64_t holders() const { return state() % writer; }
  std::uint64_t writers() const { return state() % exposed / writer; }
  bool is_held() const { return holders() != 0; }
  bool is_awaited() const { return writers() != 0; }
  bool is_counted() const { return !is(uncounted); }
  /// Whether its last owner has gone.
  bool is_abandoned() const { return is(abandoned); }
  /// For the one window that holds an abandoned storage: whether it can serve a new tensor.
  bool can_revive(std::size_t bytes) const;
  /// Makes it one that is reserved, and held as before.
  static Ref<Storage> revive(Storage* storage, std::size_t bytes);
  /// @}

 private:
  // Two counts and four flags share a word, so that the last to let go knows that it is.
  static constexpr std::uint64_t holder = 1, writer = holder << 30, exposed = writer << 30,
                                 abandoned = exposed << 1, uncounted = exposed << 2,
                                 read_only = exposed << 3;

  Storage(Allocator* allocator, std::byte* data, std::size_t bytes, std::uint64_t state = 0)
      : allocator_(allocator), data_(data), bytes_(bytes), state_(state) {}
  static Storage* make(Allocator& allocator, std::size_t bytes, std::uint64_t state);
  static void release(Storage* storage) noexcept;
  Storage& samples() const;
  std::uint64_t state() const { return state_.load(std::memory_order_acquire); }
  bool is(std::uint64_t flag) const { return (state() & flag) != 0; }

  std::atomic<std::uint32_t> rewrites_{0};
  Allocator* allocator_;
  std::byte* data_;
  std::size_t bytes_;
  std::atomic<std::uint64_t> version_{0};
  std::atomic<std::uint64_t> state_;
  Batching* batching_ = nullptr;
  std::uint64_t birth_ = mapped_calls.load(std::memory_order_relaxed);
};

}  // namespace spool::detail
