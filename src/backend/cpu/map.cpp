// Picks the way to run a Program, and shares the tiles of a plain one out between threads.
#include "backend/cpu/blocks.hpp"
#include "backend/cpu/jit/jit.hpp"
#include "backend/cpu/kernels.hpp"
#include "backend/cpu/parallel.hpp"
#include "backend/cpu/tiles.hpp"
#include "backend/cpu/totals.hpp"
#include "backend/split.hpp"

#include <cstring>

namespace spool::detail::host {
namespace {

struct alignas(cache_line) Line {
  std::array<std::byte, cache_line> bytes;
};

/// `order` is null if no output is reduced.
unsigned run_tiles(const task::Map& launch, const Schedule& schedule, const SumOrder* order,
                   Mask streamed) {
  const Mask completed = order != nullptr ? order->completed : 0;
  const Mask shared = order != nullptr ? order->reduced & ~completed : 0;
  if (launch.numel == 0) {
    const Totals totals(launch, shared, 1);
    totals.clear(0);
    totals.store();
    return 0;
  }
  const std::int64_t cost = launch.numel * schedule.cost;
  const Tiling tiling(launch, schedule,
                      {order, completed, streamed, launch.numel / threads_for(cost)});
  // Machine code makes one pass where the interpreter makes many.
  const int threads =
      threads_for(tiling.function != nullptr ? std::max(cost / 2, launch.numel) : cost,
                  shared != 0 ? order->parts : tiling.count);
  const int parts = shared != 0 ? order->parts : threads;
  const Totals totals(launch, shared, parts);
  // Workers may not throw, so memory for a schedule too large for their stacks is got here.
  constexpr std::int64_t stack_lines = 1024;
  const std::int64_t lines = tiling.scratch_bytes / cache_line;
  // NOLINTNEXTLINE(modernize-avoid-c-arrays): a vector would clear it
  const std::unique_ptr<Line[]> owner(lines > stack_lines ? new Line[lines * threads] : nullptr);
  Line* const heap = owner.get();
  std::atomic<unsigned> fault = 0;
  parallel_parts(threads, parts, [&](int thread, std::int64_t first, std::int64_t last) {
    std::array<Line, stack_lines> stack;
    Worker worker(
        launch, schedule, tiling,
        reinterpret_cast<std::byte*>(heap != nullptr ? &heap[lines * thread] : stack.data()));
    for (auto part = static_cast<int>(first); part < last; ++part) {
      totals.clear(part);
      for (Mask rest = shared; rest != 0; rest &= rest - 1)
        worker.point(lowest(rest), totals.of(lowest(rest), part), totals.errors(lowest(rest)));
      if (const unsigned bits = worker.run(start_of_part(part, parts, tiling.count),
                                           start_of_part(part + 1, parts, tiling.count)))
        fault |= bits;
    }
  });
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

constexpr std::size_t tiny_registers = 16;
constexpr std::int64_t tiny_bytes = 256;

/// Whether planning tiles would take longer than the work.
bool is_tiny(const task::Map& launch, const Schedule& schedule) {
  return launch.numel * schedule.widest_element <= tiny_bytes &&
         schedule.registers <= tiny_registers;
}

[[gnu::noinline]] unsigned run_tiny(const task::Map& launch, const Schedule& schedule) {
  std::array<Line, tiny_registers * tiny_bytes / cache_line> scratch;
  std::array<std::byte*, tiny_registers> registers;
  const std::size_t outputs = launch.writes().size();
  for (std::size_t r = 0; r < schedule.registers; ++r) {
    const bool is_direct =
        r < outputs ? schedule.read_after_write[r] == 0 : r < launch.operands.size();
    registers[r] = is_direct ? launch.operands[r]->data
                             : reinterpret_cast<std::byte*>(scratch.data()) + r * tiny_bytes;
  }
  unsigned fault = schedule.prepare(registers.data(), launch.scalars, launch.numel);
  fault |= execute(schedule.body, registers.data(), launch.numel);
  for (std::size_t k = 0; k < outputs; ++k) {
    const View& out = *launch.operands[k];
    if (registers[k] != out.data) std::memcpy(out.data, registers[k], out.bytes());
  }
  return fault;
}

bool wants_blocks(const task::Map& launch, const SumOrder& order) {
  return launch.numel >= least_for_blocks && (order.large & ~order.completed) != 0;
}

// These two, and `run_tiny`, keep their large frames off the way of a tiny op.

[[gnu::noinline]] unsigned run_reducing(const task::Map& launch, const Schedule& schedule,
                                        Mask streamed) {
  const SumOrder order(launch);
  if (wants_blocks(launch, order) && run_in_blocks(launch, order)) return 0;
  return run_tiles(launch, schedule, &order, streamed);
}

[[gnu::noinline]] void run_staged(const task::Map& launch) {
  if (launch.numel < least_for_blocks || !run_in_blocks(launch, SumOrder(launch)))
    run_split(launch, cpu_backend());
}

}  // namespace

Deferral deferral_of(const task::Map& task) {
  // What would stop any kernel, such as a bad setting, is thrown now.
  jit::policy();
  get_num_threads();  // Its default is OpenMP's at the first large op.
  if (task.kernel.program.is_staged) return Deferral::alone;
  if (task.kernel.prepared<Schedule>().folds.empty()) return Deferral::spliced;
  const SumOrder order(task);
  return order.is_transposed || wants_blocks(task, order) ? Deferral::alone : Deferral::spliced;
}

void run(const task::Map& task) {
  if (task.kernel.program.is_staged) return run_staged(task);
  const auto& schedule = task.kernel.prepared<Schedule>();
  const Mask streamed = task.numel >= least_for_blocks ? streamed_outputs(task) : 0;
  const auto is_flat = [&](const View* view) {
    return view->contiguous && view->numel == task.numel;
  };
  const bool needs_no_tiles = streamed == 0 && std::ranges::all_of(task.operands, is_flat) &&
                              jit::policy().load(std::memory_order_relaxed) != jit::Policy::always;
  const unsigned fault = needs_no_tiles && schedule.single_loop ? run_single_loop(task, schedule)
                         : !schedule.folds.empty() ? run_reducing(task, schedule, streamed)
                         : needs_no_tiles && is_tiny(task, schedule)
                             ? run_tiny(task, schedule)
                             : run_tiles(task, schedule, nullptr, streamed);
  if (fault != 0) throw_fault(task.kernel.name, fault);
}

}  // namespace spool::detail::host
