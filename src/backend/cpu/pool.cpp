#include "backend/cpu/kernels.hpp"
#include "backend/cpu/loops.hpp"
#include "backend/cpu/parallel.hpp"

namespace spool::detail::host {

void run(const task::Pool& task) {
  const auto loop = loops().max_pool[task.in.dtype];
  const std::size_t rank = task.window.rank;
  const std::int64_t rows = product(task.out.shape, 0, rank);
  std::int64_t cost = task.out.numel / rows;
  for (std::size_t d = 0; d < rank; ++d)
    cost *= std::min(task.window.axes[d].size, task.in.shape[d + 1]);
  parallel_for(rows, cost, [&](std::int64_t begin, std::int64_t end) {
    for (std::int64_t row = begin; row < end; ++row) loop(task, row);
  });
}

}  // namespace spool::detail::host
