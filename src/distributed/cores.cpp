#include "distributed/transport.hpp"

#include <omp.h>
#include <sched.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <vector>

namespace spool::detail {

Cores allowed_cores() {
  Cores cores;
  // With places, OpenMP has already narrowed this thread's own mask to the first of them.
  for (int place = 0; place < omp_get_num_places(); ++place) {
    std::vector<int> ids(omp_get_place_num_procs(place));
    omp_get_place_proc_ids(place, ids.data());
    for (const int id : ids) cores.set(id % cores.size());
  }
  if (cores.any()) return cores;
  std::array<cpu_set_t, Cores().size() / CPU_SETSIZE> mask{};
  sched_getaffinity(0, sizeof mask, mask.data());
  for (std::size_t id = 0; id < cores.size(); ++id)
    cores[id] = CPU_ISSET_S(id, sizeof mask, mask.data());
  return cores;
}

int fair_threads(const Cores& own, std::span<const Cores> all) {
  double share = 1e-6;  // So that six thirds round down to two.
  for (std::size_t id = 0; id < own.size(); ++id) {
    const auto may_use = [&](const Cores& cores) { return cores[id]; };
    if (own[id]) share += 1.0 / static_cast<double>(std::ranges::count_if(all, may_use));
  }
  return std::max(1, static_cast<int>(share));
}

void limit_default_threads(int count) {
  const char* setting = std::getenv("OMP_NUM_THREADS");
  const bool chosen =
      (setting != nullptr && *setting != '\0') || get_num_threads() != omp_get_max_threads();
  if (!chosen && count < get_num_threads()) set_num_threads(count);
}

}  // namespace spool::detail
