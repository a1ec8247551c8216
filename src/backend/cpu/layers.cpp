// Shares pooling and attention out between threads.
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

void run(const task::Attend& task) {
  const std::int64_t heads = task.query.shape[0] * task.query.shape[1];
  const std::int64_t keys = task.key.shape[2];
  const std::int64_t width =
      ceil_div(std::max(task.key.shape[3], task.value.shape[3]), panel_width) * panel_width;
  // Keys, values and their gradients; scores and theirs; and a block of queries each way round.
  const std::int64_t floats = 4 * keys * width + panel_width * (2 * keys + 2 * width + 2);
  const int parts = threads_for(task.query.numel * keys / 4, heads);
  const Ref<Storage> scratch =
      Storage::allocate(cpu_backend().allocator(), parts * floats * sizeof(float));
  parallel_parts(parts, heads, [&](int part, std::int64_t begin, std::int64_t end) {
    for (std::int64_t head = begin; head < end; ++head)
      loops().attend(task, head, reinterpret_cast<float*>(scratch->data()) + part * floats);
  });
}

}  // namespace spool::detail::host
