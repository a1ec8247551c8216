#include "backend/cuda/passes.hpp"

#include <algorithm>

namespace spool::detail::gpu {
namespace {

/// Marks all values of elements that lead to those which are marked.
void complete(ProgramPass& pass, const Program& program) {
  for (std::size_t id = program.code.size(); id-- > 0;) {
    const Instruction& instruction = program.code[id];
    if (instruction.level != Level::element) pass.computed[id] = false;
    if (!pass.computed[id]) continue;
    if (instruction.prim == Prim::input)
      pass.reads |= bit(program.outputs.size() + instruction.payload);
    for (const ValueId arg : instruction.args) {
      if (arg != no_value) pass.computed[arg] = true;
    }
  }
}

}  // namespace

Passes::Passes(const Program& program) {
  const std::vector<Instruction>& code = program.code;
  const std::vector<int> depths = program.depths();
  int count = *std::ranges::max_element(depths);
  for (const ProgramOutput& output : program.outputs)
    count = std::max(count, output.is_row ? 0 : depths[output.value] + 1);
  each.resize(count, {.totals = {}, .stored = {}, .computed = std::vector<bool>(code.size())});
  for (std::size_t id = 0; id < code.size(); ++id) {
    if (code[id].prim == Prim::fold)
      each[depths[id] - 1].totals.push_back(
          {'v' + std::to_string(id), static_cast<Reduce>(code[id].payload), code[id].args[0]});
  }
  // An output may be an input too, so all are written in the last pass.
  for (std::size_t k = 0; k < program.outputs.size(); ++k) {
    const ProgramOutput& output = program.outputs[k];
    if (output.is_row) continue;
    each.back().computed[output.value] = true;
    if (output.reduce == Reduce::none) {
      each.back().stored.push_back(k);
    } else {
      each.back().totals.push_back({"total" + std::to_string(k), output.reduce, output.value});
    }
  }
  Mask read = 0;
  for (ProgramPass& pass : each) {
    for (const ProgramPass::Total& total : pass.totals) pass.computed[total.terms] = true;
    complete(pass, program);
    reread |= read & pass.reads;
    read |= pass.reads;
    total_count += pass.totals.size();
  }
}

}  // namespace spool::detail::gpu
