#include "program/stages.hpp"

#include <algorithm>

namespace spool::detail {
namespace {

/// Stage 2d computes the rows' values that follow d folds, and stage 2d + 1 the elements'.
class Staging {
 public:
  Staging(const Program& program, std::vector<Stages::Buffer>& buffers)
      : program_(program), buffers_(buffers), depths_(program.depths()), homes_(code_.size()) {
    results_.resize(2 * *std::ranges::max_element(depths_) + 2);
    // An output may be an input too, so all are written in the last pass over the elements.
    int last = 0;
    for (ValueId id = 0; id < std::ssize(code_); ++id) {
      if (code_[id].prim != Prim::fold) continue;
      store(id, 2 * depths_[id] - 1);
      last = std::max(last, depths_[id] - 1);
    }
    for (const ProgramOutput& output : program.outputs)
      last = std::max(last, output.is_row ? 0 : depths_[output.value]);
    for (std::size_t k = 0; k < program.outputs.size(); ++k) {
      ProgramOutput output = program.outputs[k];
      const int stage =
          std::exchange(output.is_row, false) ? 2 * depths_[output.value] : 2 * last + 1;
      results_[stage].push_back({output, k});
    }
  }

  int count() const { return static_cast<int>(results_.size()); }
  bool is_idle(int stage) const { return results_[stage].empty(); }

  /// Gives a buffer to each value that a pass over the elements should not compute.
  void choose_buffers(int carried_from) {
    constexpr int most_carried = 8;
    int carried = 0;
    std::vector<int> first_stage(code_.size(), no_stage);
    for (int stage = 1; stage < count(); stage += 2) {
      const std::vector<int> costs = costs_up_to(carried_from);
      std::vector<bool> needed(code_.size());
      for (const Result& result : results_[stage]) needed[result.output.value] = true;
      for (auto id = static_cast<ValueId>(code_.size()); id-- > 0;) {
        if (!needed[id] || homes_[id].stage < stage || code_[id].prim == Prim::input) continue;
        if (code_[id].level == Level::row) {
          store(id, 2 * depths_[id]);
        } else if (first_stage[id] < stage && costs[id] >= carried_from &&
                   carried++ < most_carried) {
          store(id, first_stage[id]);
        } else {
          first_stage[id] = std::min(first_stage[id], stage);
          for (const ValueId arg : code_[id].args) {
            if (arg != no_value) needed[arg] = true;
          }
        }
      }
    }
  }

  Stages::Stage build(std::string_view name, int stage) const {
    Program part{.code = code_, .outputs = {}, .inputs = {}};
    for (std::size_t id = 0; id < code_.size(); ++id) {
      Instruction& instruction = part.code[id];
      if (instruction.prim == Prim::input) instruction.payload += program_.outputs.size();
      if (homes_[id].stage < stage)
        instruction = {.dtype = instruction.dtype, .payload = homes_[id].operand};
      if (instruction.level == Level::row) instruction.level = Level::element;
    }
    std::vector<std::size_t> operands;
    for (const auto& [output, operand] : results_[stage]) {
      part.outputs.push_back(output);
      operands.push_back(operand);
    }
    part.keep_live_code();
    operands.insert(operands.end(), part.inputs.begin(), part.inputs.end());
    return {std::make_unique<const Kernel>(name, std::move(part)), stage % 2 == 0,
            std::move(operands)};
  }

 private:
  static constexpr int no_stage = INT32_MAX;

  struct Home {
    int stage = no_stage;  ///< That writes it.
    std::size_t operand = 0;
  };
  struct Result {
    ProgramOutput output;
    std::size_t operand;
  };

  void store(ValueId id, int stage) {
    const Instruction& instruction = code_[id];
    homes_[id] = {stage, program_.outputs.size() + program_.inputs.size() + buffers_.size()};
    buffers_.push_back({instruction.dtype, instruction.level == Level::row});
    ProgramOutput output{id, instruction.dtype};
    if (instruction.prim == Prim::fold)
      output = {instruction.args[0], instruction.dtype, static_cast<Reduce>(instruction.payload)};
    results_[stage].push_back({output, homes_[id].operand});
  }

  /// What each value costs at a position, given the buffers so far.
  std::vector<int> costs_up_to(int most) const {
    std::vector<int> costs(code_.size());
    for (std::size_t id = 0; id < code_.size(); ++id) {
      if (code_[id].level != Level::element || homes_[id].stage != no_stage) continue;
      int cost = traits_of(code_[id].prim).cost;
      const auto& args = code_[id].args;
      for (const auto* arg = args.begin(); arg != args.end() && *arg != no_value; ++arg)
        cost += std::find(args.begin(), arg, *arg) == arg ? costs[*arg] : 0;
      costs[id] = std::min(cost, most);
    }
    return costs;
  }

  const Program& program_;
  const std::vector<Instruction>& code_ = program_.code;
  std::vector<Stages::Buffer>& buffers_;
  std::vector<int> depths_;
  std::vector<Home> homes_;
  std::vector<std::vector<Result>> results_;  ///< By stage.
};

}  // namespace

Stages::Stages(std::string_view name, const Program& program, int carried_from) {
  Staging staging(program, buffers);
  staging.choose_buffers(carried_from);
  for (int stage = 0; stage < staging.count(); ++stage) {
    if (!staging.is_idle(stage)) stages.push_back(staging.build(name, stage));
  }
}

}  // namespace spool::detail
