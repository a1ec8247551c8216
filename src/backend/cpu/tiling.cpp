#include "backend/cpu/tiling.hpp"

#include "backend/cpu/jit/jit.hpp"

#include <algorithm>

namespace spool::detail::host {
namespace {

using jit::Form;

/// For all registers together: most of the smallest first-level cache in use.
constexpr std::int64_t tile_budget = 20 << 10;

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

Tiling::Tiling(const task::Map& launch, const Schedule& schedule, Mask streamed)
    : loops(launch.shape, launch.operands) {
  capacity = std::clamp<std::int64_t>(
      tile_budget / static_cast<std::int64_t>(schedule.registers * schedule.widest_element) / 64 *
          64,
      128, max_tile);
  // Short tiles let reading and streaming overlap.
  if (streamed != 0 && schedule.folds.empty())
    capacity = std::min<std::int64_t>(capacity, 2048 / schedule.widest_element);
  columns = std::min(loops.size(0), capacity);
  if (bring_transposed_loop_in(launch.operands.size())) {
    // Both directions then read whole cache lines.
    capacity = std::max<std::int64_t>(capacity, 1024);
    columns = std::min(loops.size(0), capacity / std::min<std::int64_t>(loops.size(1), 32) / 4 * 4);
  }
  rows = std::min(loops.size(1), capacity / columns);
  if (rows > 4) rows -= rows % 4;
  across = ceil_div(loops.size(0), columns);
  down = ceil_div(loops.size(1), rows);
  count = across * down;
  for (std::size_t d = 2; d < loops.rank(); ++d) count *= loops.size(d);
  capacity = rows * columns;
  register_bytes = ceil_div(capacity * schedule.widest_element, cache_line) * cache_line;
  // The registers, and then a pointer to each.
  scratch_bytes =
      ceil_div(schedule.registers * (register_bytes + sizeof(void*)), cache_line) * cache_line;
  for (; streamed != 0; streamed &= streamed - 1) {
    const std::size_t k = lowest(streamed);
    const std::int64_t size = element_size(launch.operands[k]->dtype);
    if (is_packed(k) ||
        (loops.stride(k, 0) == 1 && (loops.stride(k, 1) | columns) * size % cache_line == 0))
      this->streamed |= bit(k);
  }
}

/// If an operand runs through memory along an outer loop, makes that loop the second.
bool Tiling::bring_transposed_loop_in(std::size_t operands) {
  for (std::size_t i = 0; i < operands; ++i) {
    for (std::size_t d = 1; d < loops.rank() && loops.stride(i, 0) > 1; ++d) {
      if (loops.stride(i, d) != 1) continue;
      loops.swap(1, d);
      return true;
    }
  }
  return false;
}

/// Machine code folds only where it can keep the order that `fold_tile` has.
Form Tiling::form_of_totals(std::size_t output, DType terms) const {
  const std::int64_t row_stride = loops.stride(output, 1), column_stride = loops.stride(output, 0);
  if (column_stride == 0)
    return rows == 1 || is_one_row == (row_stride == 0) ? Form::row_totals : Form::tile;
  const bool is_in_order =
      rows == 1 || row_stride != 0 || (across == 1 && columns >= least_wide_row);
  return column_stride == 1 && terms != float64 && !is_one_row && is_in_order ? Form::column_totals
                                                                              : Form::tile;
}

Form Tiling::form_of(std::size_t operand, DType dtype, bool is_output) const {
  const std::int64_t stride = loops.stride(operand, 0);
  if (has(streamed, operand)) return Form::tile;
  if (is_one_row) return is_packed(operand) ? Form::adjacent : Form::tile;
  if (stride == 1) return Form::adjacent;
  if (stride == 0 && !is_output) return Form::repeated;
  // A tile is transposed in registers, which beats fetching its elements one by one.
  if (is_complex(dtype) || (loops.stride(operand, 1) == 1 && rows > 1)) return Form::tile;
  if (is_output || stride < 2 || stride > 4) return Form::strided;
  return static_cast<Form>(static_cast<int>(Form::adjacent) + stride - 1);
}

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
  is_one_row = rows > 1 && across == 1 && columns < least_wide_row &&
               columns % host::loops().machine_code->lanes != 0;
  forms = {};
  std::int64_t passes = schedule.passes_to_save;
  bool has_buffers = false, has_row_totals = false;
  for (std::size_t i = 0; i < launch.operands.size(); ++i) {
    const bool is_reduced = i < outputs && program.outputs[i].reduce != Reduce::none;
    const Form form = forms[i] =
        is_reduced ? form_of_totals(i, program.code[program.outputs[i].value].dtype)
        : i >= outputs && has(schedule.uniform_inputs, i - outputs)
            ? Form::uniform
            : form_of(i, launch.operands[i]->dtype, i < outputs);
    has_buffers = has_buffers || form == Form::tile;
    has_row_totals = has_row_totals || form == Form::row_totals;
    if (form != Form::tile && form != Form::uniform && (is_reduced || !is_packed(i))) ++passes;
  }
  if (passes <= 0 && policy == jit::Policy::when_hot) return;
  function =
      launch.kernel.prepared<jit::MachineCode>().find(forms, passes * (positions + per_call));
  if (function == nullptr || has_buffers || is_one_row) return;
  joins_rows = across == 1;
  joins_across = across > 1 && !has_row_totals;
}

}  // namespace spool::detail::host
