#include "dispatch/recent_kernels.hpp"

#include "core/fork.hpp"

namespace spool::detail {
namespace {

constinit std::mutex cache_mutex;
constinit RecentKernels* cache = nullptr;  // Never freed, as a static's destructor may fuse.
const bool survives_fork = hold_across_fork<cache_mutex>();

}  // namespace

Ref<SharedKernel> kernel_of(const Graph& graph) {
  const std::uint64_t hash = graph.hash();
  {
    const std::lock_guard lock(cache_mutex);
    if (cache == nullptr) cache = new RecentKernels;
    if (Ref<SharedKernel> found = cache->find(graph, hash)) return found;
  }
  // Kernels are made and freed outside the lock. Threads that race may each make one.
  Ref kernel(new SharedKernel("fuse", graph));
  RecentKernels::Kernels evicted;
  const std::lock_guard lock(cache_mutex);
  evicted = cache->insert(kernel, hash);
  return kernel;
}

}  // namespace spool::detail
