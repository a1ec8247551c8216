#include "core/storage.hpp"

#include "core/pool.hpp"

namespace spool::detail {
namespace {

/// A few CPU elements sit right behind their Storage, which saves an allocation.
bool is_inline(const Allocator& allocator, std::size_t bytes) {
  return bytes == 0 || (bytes <= 512 && allocator.device().is_cpu());
}

}  // namespace

Ref<Storage> Storage::allocate(Allocator& allocator, std::size_t bytes) {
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
  allocator.count(static_cast<std::int64_t>(bytes));
  return Ref(new (header) Storage(&allocator, data, bytes));
}

Ref<Storage> Storage::borrow(void* data, Lender lender) {
  // The lender sits right behind the Storage, so that other storages do not pay for it.
  auto* storage = new (Pool::allocate(sizeof(Storage) + sizeof(Lender)))
      Storage(nullptr, static_cast<std::byte*>(data), 0);
  new (storage + 1) Lender(lender);
  return Ref(storage);
}

void Storage::destroy(Storage* storage) noexcept {
  std::size_t footprint = sizeof(Storage);
  if (Allocator* allocator = storage->allocator_) {
    allocator->count(-static_cast<std::int64_t>(storage->bytes_));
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
