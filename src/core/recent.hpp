#pragma once

#include <algorithm>
#include <cstdint>
#include <list>
#include <unordered_map>

namespace spool::detail {

/// The values that were used last, up to a total size. It has no lock of its own.
template <class Value>
class Recent {
 public:
  struct Entry {
    std::uint64_t hash;
    std::size_t size;
    Value value;
  };
  using Entries = std::list<Entry>;

  /// Null if no value with that hash `matches`.
  Value* find(std::uint64_t hash, const auto& matches) {
    for (auto [entry, end] = by_hash_.equal_range(hash); entry != end; ++entry) {
      if (!matches(entry->second->value)) continue;
      newest_first_.splice(newest_first_.begin(), newest_first_, entry->second);
      return &entry->second->value;
    }
    return nullptr;
  }

  /// `size` counts about one for each instruction of a kernel. What makes way goes to `evicted`.
  Value& insert(std::uint64_t hash, Value value, std::size_t size, Entries& evicted) {
    // The size is capped, so that a few huge values can take turns with small ones.
    constexpr std::size_t overhead = 16;
    Entries added;
    added.push_back({hash, std::min(size + overhead, capacity / 8), std::move(value)});
    by_hash_.emplace(hash, added.begin());
    newest_first_.splice(newest_first_.begin(), added);
    size_ += newest_first_.front().size;
    while (size_ > capacity) {
      const auto oldest = std::prev(newest_first_.end());
      auto entry = by_hash_.equal_range(oldest->hash).first;
      while (entry->second != oldest) ++entry;
      by_hash_.erase(entry);
      size_ -= oldest->size;
      evicted.splice(evicted.end(), newest_first_, oldest);
    }
    return newest_first_.front().value;
  }

 private:
  static constexpr std::size_t capacity = 1 << 16;

  Entries newest_first_;
  std::unordered_multimap<std::uint64_t, typename Entries::iterator> by_hash_;
  std::size_t size_ = 0;
};

}  // namespace spool::detail
