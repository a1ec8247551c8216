#include "program/program.hpp"

#include "core/check.hpp"
#include "core/iteration.hpp"

#include <algorithm>
#include <cmath>

namespace spool::detail {
namespace {

/// Whether the rows have work of their own, which would be dear or wrong to do at each position.
bool needs_stages(const Program& program) {
  int cost = 0;
  for (const Instruction& instruction : program.code) {
    if (instruction.prim == Prim::fold) return true;
    if (instruction.level == Level::row) cost += traits_of(instruction.prim).cost;
  }
  return cost >= traits_of(Prim::div).cost ||
         std::ranges::any_of(program.outputs, &ProgramOutput::is_row);
}

}  // namespace

void Program::keep_live_code() {
  std::vector<bool> live(code.size());
  for (const ProgramOutput& output : outputs) live[output.value] = true;
  for (std::size_t id = code.size(); id-- > 0;) {
    for (const ValueId arg : code[id].args) {
      if (live[id] && arg != no_value) live[arg] = true;
    }
  }
  std::vector<ValueId> renamed(code.size(), no_value);
  std::vector<Instruction> kept;
  inputs.clear();
  for (std::size_t id = 0; id < code.size(); ++id) {
    if (!live[id]) continue;
    renamed[id] = static_cast<ValueId>(kept.size());
    Instruction& instruction = kept.emplace_back(code[id]);
    for (ValueId& arg : instruction.args) arg = arg == no_value ? no_value : renamed[arg];
    if (instruction.prim == Prim::input)
      inputs.push_back(std::exchange(instruction.payload, inputs.size()));
  }
  code = std::move(kept);
  for (ProgramOutput& output : outputs) output.value = renamed[output.value];

  is_staged = needs_stages(*this);
  may_fault = false;
  scalar_count = 0;
  for (Instruction& instruction : code) {
    if (instruction.prim == Prim::narrow ||
        (is(Category::division, instruction.prim) && instruction.dtype <= int64))
      may_fault = true;
    if (instruction.prim == Prim::scalar)
      scalar_count = std::max<std::size_t>(scalar_count, instruction.payload / 2 + 1);
    if (!is_staged && instruction.level == Level::row) instruction.level = Level::element;
  }
  // The rows count as an operand.
  if (inputs.size() + outputs.size() + (is_staged ? 1 : 0) > max_operands)
    fail("fuse", "a kernel takes at most ", max_operands, " tensors, results included");
}

std::vector<int> Program::depths() const {
  std::vector<int> result(code.size());
  for (std::size_t id = 0; id < code.size(); ++id) {
    for (const ValueId arg : code[id].args) {
      if (arg != no_value) result[id] = std::max(result[id], result[arg]);
    }
    if (code[id].prim == Prim::fold) ++result[id];
  }
  return result;
}

Program for_samples(Program program, Mask raised) {
  std::vector<Instruction>& code = program.code;
  const auto emit = [&](const Instruction& instruction) {
    code.push_back(instruction);
    return static_cast<ValueId>(code.size() - 1);
  };
  for (ProgramOutput& output : program.outputs) {
    if (output.reduce != Reduce::mean) continue;
    const auto step = [&](Prim prim, ValueId a, ValueId b = no_value) {
      return emit({prim, float64, {a, b, no_value, no_value}, 0, code[a].level});
    };
    const ValueId count = emit({.prim = Prim::scalar,
                                .dtype = float64,
                                .payload = 2 * (program.scalar_count + (output.is_row ? 1 : 0)),
                                .level = Level::uniform});
    const bool is_wide = code[output.value].dtype == float64;
    output.value = step(Prim::div, is_wide ? output.value : step(Prim::cast, output.value), count);
    output.reduce = Reduce::sum;
  }
  for (Instruction& each : code) {
    if (each.prim == Prim::input && has(raised, each.payload))
      each.level = program.is_staged ? Level::row : Level::element;
    for (const ValueId arg : each.args) {
      if (arg != no_value && each.prim != Prim::fold)
        each.level = std::max(each.level, code[arg].level);
    }
  }
  program.keep_live_code();
  return program;
}

std::uint64_t identity_of(Reduce reduce, DType dtype) {
  if (reduce != Reduce::max && reduce != Reduce::min) return 0;
  if (total_type(dtype) == int64) return reduce == Reduce::max ? INT64_MIN : INT64_MAX;
  return std::bit_cast<std::uint64_t>(reduce == Reduce::max ? -HUGE_VAL : HUGE_VAL);
}

}  // namespace spool::detail
