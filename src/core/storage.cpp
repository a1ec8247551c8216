#include "core/storage.hpp"

#include "core/pool.hpp"
#include "core/samples.hpp"

#include <algorithm>

namespace spool::detail {
namespace {

/// A few CPU elements sit right behind their Storage, which saves an allocation.
bool is_inline(const Allocator& allocator, std::size_t bytes) {
  return bytes == 0 || (bytes <= 512 && allocator.device().is_cpu());
}

}  // namespace

inline Storage* Storage::make(Allocator& allocator, std::size_t bytes, std::uint64_t state) {
  std::byte* header = nullptr;
  std::byte* data = nullptr;
  if (is_inline(allocator, bytes)) {
    header = static_cast<std::byte*>(Pool::allocate(sizeof(Storage) + bytes));
    data = header + sizeof(Storage);
  } else {
    header = static_cast<std::byte*>(Pool::allocate(sizeof(Storage)));
    try {
      data = static_cast<std::byte*>(allocator.allocate(bytes));
    } catch (...) {
      Pool::release(header, sizeof(Storage));
      throw;
    }
  }
  return new (header) Storage(&allocator, data, bytes, state);
}

Ref<Storage> Storage::allocate(Allocator& allocator, std::size_t bytes) {
  Ref storage(make(allocator, bytes, 0));
  allocator.count(static_cast<std::int64_t>(bytes));
  return storage;
}

Ref<Storage> Storage::reserve(Allocator& allocator, std::size_t bytes) {
  return Ref(make(allocator, bytes, uncounted));
}

bool Storage::can_revive(std::size_t bytes) const {
  return holders() == 1 && (bytes == bytes_ || (!is_inline(*allocator_, std::min(bytes, bytes_)) &&
                                                allocator_->share_blocks(bytes, bytes_)));
}

Ref<Storage> Storage::revive(Storage* storage, std::size_t bytes) {
  return Ref(new (storage) Storage(storage->allocator_, storage->data_, bytes,
                                   storage->state() % exposed | uncounted));
}

void Storage::let_go(Storage* storage, bool was_awaited) noexcept {
  if (!storage->is_counted() && (storage->state_.fetch_and(~uncounted) & abandoned) == 0)
    storage->allocator_->count(static_cast<std::int64_t>(storage->bytes_));
  const std::uint64_t left = storage->state_ -= holder + (was_awaited ? writer : 0);
  if (left % writer == 0 && (left & abandoned) != 0) release(storage);
}

Ref<Storage> Storage::borrow(void* data, Lender lender) {
  // The lender sits right behind the Storage, so that other storages do not pay for it.
  auto* storage = new (Pool::allocate(sizeof(Storage) + sizeof(Lender)))
      Storage(nullptr, static_cast<std::byte*>(data), 0);
  new (storage + 1) Lender(lender);
  return Ref(storage);
}

Storage& Storage::samples() const { return *batching_->target; }

void Storage::set_batching(Batching batching) {
  batching_ = new Batching(std::move(batching));
  ++batched_storages;
}

void Storage::destroy(Storage* storage) noexcept {
  if (storage->is_batched()) [[unlikely]] {
    delete std::exchange(storage->batching_, nullptr);
    --batched_storages;
  }
  // Once it is marked, a window may free it.
  Allocator* const allocator = storage->allocator_;
  const auto bytes = static_cast<std::int64_t>(storage->bytes_);
  std::uint64_t state = storage->state();
  if (state % writer != 0) state = storage->state_.fetch_or(abandoned);
  if (allocator != nullptr && (state & uncounted) == 0) allocator->count(-bytes);
  if (state % writer == 0) release(storage);
}

inline void Storage::release(Storage* storage) noexcept {
  std::size_t footprint = sizeof(Storage);
  if (Allocator* allocator = storage->allocator_) {
    if (is_inline(*allocator, storage->bytes_)) {
      footprint += storage->bytes_;
    } else {
      allocator->release(storage->data_, storage->bytes_);
    }
  } else {
    const Lender& lender = *reinterpret_cast<Lender*>(storage + 1);
    if (lender.give_back != nullptr) lender.give_back(lender.context);
    footprint += sizeof(Lender);
  }
  Pool::release(storage, footprint);
}

}  // namespace spool::detail
