#include "dispatch/recent_kernels.hpp"

#include "core/fork.hpp"
#include "core/recent.hpp"

namespace spool::detail {
namespace {

using RecentKernels = Recent<Ref<SharedKernel>>;

constinit std::mutex cache_mutex;
constinit RecentKernels* cache = nullptr;  // Never freed, as a static's destructor may fuse.
const bool survives_fork = hold_across_fork<cache_mutex>();

}  // namespace

Ref<SharedKernel> kernel_of(const Graph& graph) {
  const std::uint64_t hash = graph.hash();
  {
    const std::lock_guard lock(cache_mutex);
    if (cache == nullptr) cache = new RecentKernels;
    const auto matches = [&](const Ref<SharedKernel>& each) { return each->kernel.graph == graph; };
    if (const Ref<SharedKernel>* found = cache->find(hash, matches)) return *found;
  }
  // Kernels are made and freed outside the lock. Threads that race may each make one.
  Ref kernel(new SharedKernel("fuse", graph));
  RecentKernels::Entries evicted;
  const std::lock_guard lock(cache_mutex);
  cache->insert(hash, kernel, graph.nodes.size(), evicted);
  return kernel;
}

}  // namespace spool::detail
