#pragma once

#include "core/scoped.hpp"

#include <array>
#include <atomic>
#include <bit>
#include <cstdint>

namespace spool::detail {

/// A table that only grows, so that threads read it without a lock and keep what they found.
template <class Key, class Value, std::size_t Buckets>
class Memo : Pinned {
 public:
  ~Memo() {
    for (auto& bucket : buckets_) {
      for (const Entry* entry = bucket.load(); entry != nullptr;)
        delete std::exchange(entry, entry->next);
    }
  }

  /// The value of `key`, from `make()` if it is new. Threads that race may each make one.
  template <class Make>
  const Value& get(const Key& key, std::uint64_t hash, const Make& make) const {
    auto& bucket = buckets_[hash >> (64 - std::countr_zero(Buckets))];
    for (const Entry* entry = bucket.load(std::memory_order_acquire); entry != nullptr;
         entry = entry->next) {
      if (entry->key == key) return entry->value;
    }
    return insert(bucket, key, make);
  }

 private:
  struct Entry {
    Key key;
    Value value;
    const Entry* next;
  };

  template <class Make>
  [[gnu::noinline]] static const Value& insert(std::atomic<const Entry*>& bucket, const Key& key,
                                               const Make& make) {
    auto* entry = new Entry{key, make(), bucket.load()};
    while (!bucket.compare_exchange_weak(entry->next, entry)) {
    }
    return entry->value;
  }

  mutable std::array<std::atomic<const Entry*>, Buckets> buckets_{};
};

}  // namespace spool::detail
