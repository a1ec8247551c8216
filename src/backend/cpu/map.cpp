// Picks the way to run a Program, and shares the tiles of a plain one out between threads.
#include "backend/cpu/blocks.hpp"
#include "backend/cpu/jit/jit.hpp"
#include "backend/cpu/kernels.hpp"
#include "backend/cpu/parallel.hpp"
#include "backend/cpu/tiles.hpp"
#include "backend/cpu/totals.hpp"
#include "backend/split.hpp"

namespace spool::detail::host {
namespace {

struct alignas(cache_line) Line {
  std::array<std::byte, cache_line> bytes;
};

unsigned run_tiles(const task::Map& launch, const Schedule& schedule, Mask streamed) {
  Mask reduced = 0;
  for (const Schedule::FoldStep& fold : schedule.folds) reduced |= bit(fold.output);
  const int threads = threads_for(launch.numel * schedule.cost);
  const Totals totals(launch, reduced, threads);
  std::atomic<unsigned> fault = 0;
  if (launch.numel == 0) {
    totals.clear(0);
  } else {
    Tiling tiling(launch, schedule, streamed);
    tiling.find_machine_code(launch, schedule, launch.numel / threads);
    // Workers may not throw, so memory for a schedule too large for their stacks is got here.
    constexpr std::size_t stack_lines = 1024;
    const std::size_t lines = tiling.scratch_bytes / cache_line;
    std::vector<Line> heap(lines > stack_lines ? lines * threads : 0);
    parallel_parts(threads, tiling.count, [&](int part, std::int64_t begin, std::int64_t end) {
      std::array<Line, stack_lines> stack;
      Worker worker(
          launch, schedule, tiling,
          reinterpret_cast<std::byte*>(heap.empty() ? stack.data() : &heap[lines * part]));
      totals.clear(part);
      for (const auto& fold : schedule.folds)
        worker.point(fold.output, totals.of(fold.output, part), totals.errors(fold.output));
      if (const unsigned bits = worker.run(begin, end)) fault |= bits;
    });
  }
  totals.store();
  return fault;
}

unsigned run_single_loop(const task::Map& launch, const Schedule& schedule) {
  const Step& step = schedule.body[0];
  const auto run = [&](std::int64_t begin, std::int64_t end) {
    const auto at = [&](Register r) {
      return launch.operands[r]->data +
             (begin == 0 ? 0 : begin * element_size(launch.operands[r]->dtype));
    };
    return step.loop(at(step.out), at(step.in[0]), at(step.in[1]), at(step.in[2]), at(step.in[3]),
                     end - begin);
  };
  const int threads = threads_for(launch.numel * schedule.cost);
  if (threads == 1) return run(0, launch.numel);
  std::atomic<unsigned> fault = 0;
  parallel_parts(threads, ceil_div(launch.numel, cache_line),
                 [&](int /*part*/, std::int64_t begin, std::int64_t end) {
                   fault |= run(begin * cache_line, std::min(end * cache_line, launch.numel));
                 });
  return fault;
}

}  // namespace

void run(const task::Map& task) {
  if (task.numel >= least_for_blocks && run_in_blocks(task)) return;
  if (task.kernel.program.is_staged) return run_split(task, cpu_backend());
  const auto& schedule = task.kernel.prepared<Schedule>();
  const auto is_flat = [&](const View* view) {
    return view->contiguous && view->numel == task.numel;
  };
  const Mask streamed = task.numel >= least_for_blocks ? streamed_outputs(task) : 0;
  const bool untiled = schedule.single_loop && std::ranges::all_of(task.operands, is_flat) &&
                       streamed == 0 &&
                       jit::policy().load(std::memory_order_relaxed) != jit::Policy::always;
  const unsigned fault =
      untiled ? run_single_loop(task, schedule) : run_tiles(task, schedule, streamed);
  if (fault != 0) throw_fault(task.kernel.name, fault);
}

}  // namespace spool::detail::host
