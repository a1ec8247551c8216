#pragma once

#include "program/kernel.hpp"

#include <algorithm>
#include <list>
#include <unordered_map>

namespace spool::detail {

/// The kernels that were used last, up to a total size of their graphs. It has no lock of its own.
class RecentKernels {
 public:
  using Kernels = std::list<std::pair<std::uint64_t, Ref<SharedKernel>>>;

  /// Null if there is no kernel of `graph`, whose hash is `hash`.
  Ref<SharedKernel> find(const Graph& graph, std::uint64_t hash) {
    for (auto [entry, end] = by_hash_.equal_range(hash); entry != end; ++entry) {
      if (entry->second->second->kernel.graph != graph) continue;
      newest_first_.splice(newest_first_.begin(), newest_first_, entry->second);
      return entry->second->second;
    }
    return {};
  }

  /// Returns the kernels that made way.
  Kernels insert(const Ref<SharedKernel>& kernel, std::uint64_t hash) {
    Kernels moved{{hash, kernel}};
    by_hash_.emplace(hash, moved.begin());
    newest_first_.splice(newest_first_.begin(), moved);
    size_ += size_of(*kernel);
    while (size_ > capacity) {
      const auto oldest = std::prev(newest_first_.end());
      auto entry = by_hash_.equal_range(oldest->first).first;
      while (entry->second != oldest) ++entry;
      by_hash_.erase(entry);
      size_ -= size_of(*oldest->second);
      moved.splice(moved.end(), newest_first_, oldest);
    }
    return moved;
  }

 private:
  static constexpr std::size_t capacity = 1 << 16;

  /// In nodes of a graph. It is capped, so that a few huge kernels can take turns with small ones.
  static std::size_t size_of(const SharedKernel& shared) {
    constexpr std::size_t overhead = 16;
    return std::min(shared.kernel.graph.nodes.size() + overhead, capacity / 8);
  }

  Kernels newest_first_;
  std::unordered_multimap<std::uint64_t, Kernels::iterator> by_hash_;
  std::size_t size_ = 0;
};

/// From the process's cache. Functions that run the same ops share a kernel, whatever lambda they
/// are.
Ref<SharedKernel> kernel_of(const Graph& graph);

}  // namespace spool::detail
