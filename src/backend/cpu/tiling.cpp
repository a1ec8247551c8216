#include "backend/cpu/tiling.hpp"

#include "backend/cpu/jit/jit.hpp"

#include <algorithm>

namespace spool::detail::host {
namespace {

using jit::Form;

/// For all registers together: most of the smallest first-level cache in use.
constexpr std::int64_t tile_budget = 20 << 10;
/// A call of machine code on a smaller plane costs as much as the work.
constexpr std::int64_t least_plane = 128;

Iteration loops_of(const task::Map& launch, const SumOrder* order) {
  if (order == nullptr) return {launch.shape, launch.operands, launch.loop_order()};
  return {launch.shape, launch.operands, order->dims,
          order->is_transposed ? order->dims.size() : order->tile.cut + 1};
}

/// Whether writing output `k` in place would destroy an input that is still to be read.
bool clobbers(const task::Map& launch, const Schedule& schedule, std::size_t k) {
  if (launch.operands[k]->data == nullptr) return false;  // A block's buffer.
  for (Mask rest = schedule.read_after_write[k]; rest != 0; rest &= rest - 1) {
    if (launch.reads()[lowest(rest)]->data == launch.operands[k]->data) return true;
  }
  return false;
}

}  // namespace

Mask streamed_outputs(const task::Map& launch) {
  Mask streamed = 0;
  for (std::size_t k = 0; k < launch.kernel.program.outputs.size(); ++k) {
    const View& output = *launch.operands[k];
    const auto is_read = [&](const View* operand) { return operand->data == output.data; };
    if (output.bytes() >= beyond_cache && output.numel == launch.numel &&
        std::ranges::none_of(launch.reads(), is_read))
      streamed |= bit(k);
  }
  return streamed;
}

// Members start uninitialised: only the operands in use are set.
Tiling::Tiling(const task::Map& launch, const Schedule& schedule, const Request& request)
    : loops(loops_of(launch, request.order)), completed(request.completed) {
  run = std::clamp<std::int64_t>(
      tile_budget / static_cast<std::int64_t>(schedule.registers * schedule.widest_element) / 64 *
          64,
      128, max_tile);
  if (request.streamed != 0) {
    // Short tiles let reading and streaming overlap.
    const std::int64_t usual =
        std::exchange(run, std::min<std::int64_t>(run, 2048 / schedule.widest_element));
    cut_into_tiles(launch, request);
    for (Mask rest = request.streamed; rest != 0; rest &= rest - 1) {
      if (can_stream(lowest(rest), *launch.operands[lowest(rest)])) streamed_ |= bit(lowest(rest));
    }
    if (streamed_ == 0) run = usual;
  }
  if (streamed_ == 0) cut_into_tiles(launch, request);
  run = std::min(run, tile.positions());
  if (only_folds_rows(schedule)) {
    joins = max_tile / tile.rows();
  } else {
    find_machine_code(launch, schedule, request.positions);
  }
  lay_out_scratch(launch, schedule);
}

void Tiling::cut_into_tiles(const task::Map& launch, const Request& request) {
  if (bring_transposed_loop_in(launch.operands.size())) {
    // Both directions then read whole cache lines.
    const std::int64_t capacity = std::max<std::int64_t>(run, 1024);
    const std::int64_t columns =
        std::min(loops.size(0), capacity / std::min<std::int64_t>(loops.size(1), 32) / 4 * 4);
    const std::int64_t rows = std::min(loops.size(1), capacity / columns);
    tile.depth = 2;
    tile.sizes[0] = columns;
    tile.sizes[1] = rows > 4 ? rows - rows % 4 : rows;
    across = ceil_div(loops.size(0), columns);
  } else if (const SumOrder* order = request.order) {
    // The loops have been merged within the order's tile, and beyond it.
    std::int64_t rest = order->tile.step, whole = 1;
    for (std::size_t d = 0; d < order->tile.cut; ++d) rest *= launch.shape[order->dims[d]];
    for (std::size_t d = 0; d <= order->tile.cut && d < order->dims.size(); ++d)
      whole *= launch.shape[order->dims[d]];
    std::size_t d = 0;
    for (; loops.size(d) != whole; whole /= loops.size(d++)) rest /= tile.sizes[d] = loops.size(d);
    tile.depth = d + 1;
    tile.sizes[d] = rest;
  } else if (loops.rank() == 1) {
    tile.sizes[0] = std::min(loops.size(0), run);
  } else {
    Shape sizes;
    for (std::size_t d = 0; d < loops.rank(); ++d) sizes.push_back(loops.size(d));
    // Operands that are broadcast over short rows are copied, which a larger tile does better.
    const Box box(sizes, sizes[0] < least_wide_row ? std::max<std::int64_t>(run, 1024) : run);
    std::copy_n(sizes.begin(), box.cut, tile.sizes.begin());
    tile.depth = box.cut + 1;
    tile.sizes[box.cut] = box.step;
  }
  down = ceil_div(loops.size(tile.depth - 1), tile.sizes[tile.depth - 1]);
  count = across * down;
  for (std::size_t d = tile.depth; d < loops.rank(); ++d) count *= loops.size(d);
}

/// If an operand runs through memory along an outer loop, makes that loop the second.
bool Tiling::bring_transposed_loop_in(std::size_t operand_count) {
  for (std::size_t i = 0; i < operand_count; ++i) {
    for (std::size_t d = 1; d < loops.rank() && loops.stride(i, 0) > 1; ++d) {
      if (loops.stride(i, d) != 1) continue;
      loops.swap(1, d);
      return true;
    }
  }
  return false;
}

bool Tiling::is_packed(std::size_t operand) const {
  std::int64_t packed = 1;
  for (std::size_t d = 0; d < tile.depth; packed *= tile.sizes[d++]) {
    if (loops.stride(operand, d) != packed && (d == 0 || tile.sizes[d] != 1)) return false;
  }
  return across == 1 || tile.rows() == 1;
}

bool Tiling::can_stream(std::size_t output, const View& view) const {
  // Every row of a tile, or all of a packed one, has to start a cache line.
  const bool is_one_run = is_packed(output);
  std::int64_t steps = tile.sizes[tile.depth - 1] * loops.stride(output, tile.depth - 1);
  for (std::size_t d = is_one_run ? tile.depth : 1; d < loops.rank(); ++d)
    steps |= loops.stride(output, d);
  if (!is_one_run) steps |= tile.columns();
  return (is_one_run || (tile.depth == 2 && loops.stride(output, 0) == 1)) &&
         (steps * element_size(view.dtype) | reinterpret_cast<std::intptr_t>(view.data)) %
                 cache_line ==
             0;
}

/// Machine code folds only where it can keep the order that `fold_tile` has.
Form Tiling::form_of_totals(std::size_t output, const Program& program) const {
  if (program.outputs[output].reduce == Reduce::quick_sum) return Form::tile;
  const DType terms = program.code[program.outputs[output].value].dtype;
  const Planes planes = planes_of(output, tile);
  const Planes::Loop &columns = planes.columns(), &rows = planes.rows();
  const std::int64_t own_columns = is_one_row ? tile.positions() : tile.columns();
  if (columns.to == 0) return columns.size == own_columns ? Form::row_totals : Form::tile;
  const bool is_in_order =
      rows.size == 1 || rows.to != 0 || (across == 1 && columns.size >= least_wide_row);
  return columns.to == 1 && terms != float64 && columns.size >= own_columns && is_in_order
             ? Form::column_totals
             : Form::tile;
}

Form Tiling::form_of(std::size_t operand, DType dtype, bool is_output) const {
  const std::int64_t stride = loops.stride(operand, 0);
  if (has(streamed_, operand)) return Form::tile;
  if (is_one_row && planes_of(operand, tile).columns().size != tile.positions()) return Form::tile;
  if (stride == 1) return Form::adjacent;
  if (stride == 0 && !is_output) return Form::repeated;
  // A tile is transposed in registers, which beats fetching its elements one by one.
  if (is_complex(dtype) || (loops.stride(operand, 1) == 1 && tile.rows() > 1)) return Form::tile;
  if (is_output || stride < 2 || stride > 4) return Form::strided;
  return static_cast<Form>(static_cast<int>(Form::adjacent) + stride - 1);
}

/// Sets `function`, if the kernel is hot.
void Tiling::find_machine_code(const task::Map& launch, const Schedule& schedule,
                               std::int64_t positions) {
  // Looking for code would cost a smaller launch more than it could gain.
  constexpr std::int64_t least_work = 512, per_call = 32;
  const std::int64_t work = (positions + per_call) * std::ssize(schedule.body);
  const jit::Policy policy = jit::policy().load(std::memory_order_relaxed);
  if (policy == jit::Policy::never || schedule.only_copies ||
      (policy == jit::Policy::when_hot &&
       work + positions * std::ssize(schedule.folds) < least_work))
    return;

  const Program& program = launch.kernel.program;
  const std::size_t outputs = program.outputs.size();
  const std::int64_t columns = tile.columns();
  is_one_row = tile.depth > 1 && across == 1 && columns != tile.positions() &&
               ((columns < least_wide_row && columns % host::loops().machine_code->lanes != 0) ||
                (tile.depth > 2 && columns * tile.rows() < least_plane));
  forms = {};
  std::int64_t passes = schedule.passes_to_save;
  bool has_buffers = completed != 0;
  for (std::size_t i = 0; i < launch.operands.size(); ++i) {
    const bool is_reduced = i < outputs && program.outputs[i].reduce != Reduce::none;
    const Form form = forms[i] = is_reduced ? form_of_totals(i, program)
                                 : i >= outputs && has(schedule.uniform_inputs, i - outputs)
                                     ? Form::uniform
                                     : form_of(i, launch.operands[i]->dtype, i < outputs);
    has_buffers = has_buffers || form == Form::tile;
    if (form != Form::tile && form != Form::uniform && (is_reduced || !is_packed(i))) ++passes;
  }
  if (passes <= 0 && policy == jit::Policy::when_hot) return;
  function =
      launch.kernel.prepared<jit::MachineCode>().find(forms, passes * (positions + per_call));
  if (function != nullptr && !has_buffers && !is_one_row && across == 1 && tile.depth <= 2)
    joins = INT64_MAX;
}

bool Tiling::only_folds_rows(const Schedule& schedule) const {
  return schedule.body.empty() && schedule.registers == 2 && across == 1 && tile.depth <= 2 &&
         loops.stride(0, 0) == 0 && loops.stride(1, 0) == 1 &&
         (tile.depth == 1 || (loops.stride(1, 1) == tile.columns() && loops.stride(0, 1) != 0));
}

Tiling::Access Tiling::access_to(std::size_t operand, const task::Map& launch,
                                 const Schedule& schedule) const {
  const auto& outputs = launch.kernel.program.outputs;
  const bool is_output = operand < outputs.size();
  if (function != nullptr && forms[operand] != Form::tile) return Access::direct;
  if (is_output && outputs[operand].reduce != Reduce::none) return Access::folded;
  if (has(streamed_, operand)) return Access::streamed;
  if (!is_output && has(schedule.uniform_inputs, operand - outputs.size())) return Access::uniform;
  return function == nullptr && is_packed(operand) &&
                 !(is_output && clobbers(launch, schedule, operand))
             ? Access::direct
             : Access::buffered;
}

/// It starts with a pointer to each register.
void Tiling::lay_out_scratch(const task::Map& launch, const Schedule& schedule) {
  const auto reserve = [&](std::int64_t bytes) {
    return std::exchange(scratch_bytes, scratch_bytes + ceil_div(bytes, cache_line) * cache_line);
  };
  constexpr std::int64_t word = 8;
  const Program& program = launch.kernel.program;
  const auto registers = static_cast<std::int64_t>(schedule.registers);
  const std::int64_t positions = tile.positions();
  reserve(registers * word);
  for (std::size_t i = 0; i < launch.operands.size(); ++i) {
    Operand& operand = operands[i];
    operand.access = access_to(i, launch, schedule);
    operand.size = operand.in_tile = element_size(launch.operands[i]->dtype);
    if (i < program.outputs.size() && program.outputs[i].reduce != Reduce::none) {
      operand.in_tile = element_size(program.code[program.outputs[i].value].dtype);
      if (has(completed, i))
        operand.totals = reserve(std::min(max_tile, launch.operands[i]->numel) * word);
      if (!has(completed, i)) operand.size = word;
    }
    // One more line, so that buffers of a power of two do not share the cache's sets.
    operand.buffer = operand.access == Access::direct    ? 0
                     : operand.access == Access::uniform ? reserve(run * operand.in_tile)
                                                         : reserve(positions * operand.in_tile + 1);
    if (operand.access == Access::uniform) operand.in_tile = 0;
  }
  register_bytes = ceil_div(run * schedule.widest_element, cache_line) * cache_line;
  workspace =
      reserve(function != nullptr ? std::ssize(schedule.fills) * word
                                  : (registers - std::ssize(launch.operands)) * register_bytes);
}

}  // namespace spool::detail::host
