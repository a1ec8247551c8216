#include "backend/cpu/schedule.hpp"

#include "backend/cpu/jit/tile_function.hpp"
#include "core/check.hpp"

#include <algorithm>
#include <map>

namespace spool::detail::host {
namespace {

/// A value in the form that a loop makes of it.
struct Tile {
  Loop loop = nullptr;  ///< Null for an input, a scalar or a constant.
  std::vector<int> in;
  ValueId value = no_value;
  bool uniform = false;
};

/// Picks a loop for each instruction. A comparison may share that of its selection.
class Selection {
 public:
  explicit Selection(const Program& program)
      : code_(program.code), uses_(code_.size()), stored_(code_.size()) {
    for (const Instruction& instruction : code_) {
      for (const ValueId arg : instruction.args) {
        if (arg != no_value) ++uses_[arg];
      }
    }
    for (const ProgramOutput& output : program.outputs) stored_[output.value] = true;
    for (std::size_t id = 0; id < code_.size(); ++id) {
      const int tile = select(static_cast<ValueId>(id));
      natural_.push_back(tile);
      converted_[{id, forms_.back()}] = tile;
    }
  }

  /// The tile that holds a value as `form`, which differs from its dtype only for a mask.
  int tile_of(ValueId value, DType form) {
    const auto [entry, is_new] = converted_.try_emplace({value, form}, 0);
    if (is_new)
      entry->second = add(loops().convert_mask[forms_[value]][form], {natural_[value]}, value);
    return entry->second;
  }

  int add(Loop loop, std::vector<int> in, ValueId value) {
    if (loop == nullptr && !in.empty())
      fail(name_of(code_[value].prim), "the CPU has no loop for dtype ", code_[value].dtype);
    tiles.push_back({loop, std::move(in), value, code_[value].is_uniform()});
    return static_cast<int>(tiles.size() - 1);
  }

  /// With a tile in the place of its register.
  Schedule::FoldStep fold_of(std::size_t k, const ProgramOutput& output) {
    return {loops().fold_tile[output.reduce][code_[output.value].dtype], k, plain(output.value)};
  }

  std::vector<Tile> tiles;

 private:
  int plain(ValueId value) { return tile_of(value, code_[value].dtype); }
  DType operand_type(ValueId value) const { return code_[code_[value].args[0]].dtype; }

  int select(ValueId id) {
    const Instruction& instruction = code_[id];
    const auto [a, b, c, d] = instruction.args;
    const Prim prim = instruction.prim;
    const DType dtype = instruction.dtype;
    forms_.push_back(dtype);
    if (is(Category::leaf, prim)) return add(nullptr, {}, id);
    if (prim == Prim::cast) return add(loops().cast[operand_type(id)][dtype], {plain(a)}, id);
    if (prim == Prim::narrow) return add(loops().narrow[dtype], {plain(a)}, id);
    if (prim == Prim::select) return select_choice(id);
    if (is(Category::comparison, prim)) {
      const Loop to_bytes = loops().compare_to_bytes[prim][operand_type(id)];
      if (stored_[id] && to_bytes != nullptr) return add(to_bytes, {plain(a), plain(b)}, id);
      forms_.back() = mask_type(operand_type(id));
    }
    if (dtype == boolean && is(Category::logic, prim)) {
      const DType form = b == no_value ? forms_[a] : std::min(forms_[a], forms_[b]);
      forms_.back() = form;
      return add(loops().primitive[prim][form],
                 {tile_of(a, form), tile_of(b == no_value ? a : b, form)}, id);
    }
    std::vector<int> in;
    for (const ValueId arg : instruction.args) in.push_back(plain(arg == no_value ? a : arg));
    const auto [quicker, first_number] = loops().with_numbers[prim][dtype];
    const auto is_number = [&](ValueId arg) { return arg == no_value || code_[arg].is_uniform(); };
    if (quicker != nullptr &&
        std::all_of(instruction.args.begin() + first_number, instruction.args.end(), is_number))
      return add(quicker, std::move(in), id);
    return add(loops().primitive[prim][operand_type(id)], std::move(in), id);
  }

  int select_choice(ValueId id) {
    const auto [condition, a, b, unused] = code_[id].args;
    const Instruction& test = code_[condition];
    const DType dtype = code_[id].dtype;
    if (is(Category::comparison, test.prim) && operand_type(condition) == dtype &&
        is_floating_point(dtype) && uses_[condition] <= 2)
      return add(loops().compare_select[test.prim][dtype],
                 {plain(test.args[0]), plain(test.args[1]), plain(a), plain(b)}, id);
    return add(loops().primitive[Prim::select][dtype],
               {tile_of(condition, mask_type(dtype)), plain(a), plain(b)}, id);
  }

  const std::vector<Instruction>& code_;
  std::vector<int> uses_;
  std::vector<bool> stored_;
  std::vector<DType> forms_;
  std::vector<int> natural_;
  std::map<std::pair<ValueId, DType>, int> converted_;
};

constexpr Register unassigned = -1;

/// Gives each output that is not reduced a tile that a step of the body computes for it alone, in
/// the output's register. The terms of a fold go into some operand's.
std::vector<Register> place_outputs(const Program& program, Selection& selection,
                                    std::span<Schedule::FoldStep> folds) {
  std::vector<Register> registers(selection.tiles.size(), unassigned);
  for (std::size_t k = 0; k < program.outputs.size(); ++k) {
    if (program.outputs[k].reduce != Reduce::none) continue;
    const ValueId value = program.outputs[k].value;
    const DType dtype = program.code[value].dtype;
    int tile = selection.tile_of(value, dtype);
    registers.resize(selection.tiles.size() + 1, unassigned);
    if (selection.tiles[tile].loop == nullptr || selection.tiles[tile].uniform ||
        registers[tile] != unassigned) {
      tile = selection.add(loops().cast[dtype][dtype], {tile}, value);
      selection.tiles[tile].uniform = false;
    }
    registers[tile] = static_cast<Register>(k);
  }
  for (Schedule::FoldStep& fold : folds) {
    if (selection.tiles[fold.terms].uniform) {
      const ValueId value = selection.tiles[fold.terms].value;
      const DType dtype = program.code[value].dtype;
      fold.terms = selection.add(loops().cast[dtype][dtype], {fold.terms}, value);
      selection.tiles[fold.terms].uniform = false;
    }
    registers.resize(selection.tiles.size() + 1, unassigned);
    if (selection.tiles[fold.terms].loop != nullptr && registers[fold.terms] == unassigned)
      registers[fold.terms] = static_cast<Register>(fold.output);
  }
  return registers;
}

/// The last tile that reads each tile, itself for an output that nothing reads, and -1 if dead.
std::vector<int> last_readers(const std::vector<Tile>& tiles,
                              const std::vector<Register>& registers,
                              std::span<const Schedule::FoldStep> folds) {
  std::vector<int> last(tiles.size(), -1);
  for (const Schedule::FoldStep& fold : folds) last[fold.terms] = static_cast<int>(tiles.size());
  for (auto id = static_cast<int>(tiles.size()); id-- > 0;) {
    if (registers[id] != unassigned) last[id] = std::max(last[id], id);
    if (last[id] < 0) continue;
    for (const int operand : tiles[id].in) last[operand] = std::max(last[operand], id);
  }
  return last;
}

}  // namespace

Schedule::Schedule(const Program& program)
    : registers(program.outputs.size() + program.inputs.size()),
      read_after_write(program.outputs.size()) {
  for (const Instruction& instruction : program.code) {
    widest_element = std::max(widest_element, element_size(instruction.dtype));
    if (instruction.is_uniform()) continue;
    cost += traits_of(instruction.prim).cost;
    if (jit::calls_loop(instruction.prim, instruction.dtype)) passes_to_save -= 3;
  }

  Selection selection(program);
  for (std::size_t k = 0; k < program.outputs.size(); ++k) {
    if (program.outputs[k].reduce != Reduce::none)
      folds.push_back(selection.fold_of(k, program.outputs[k]));
  }
  std::vector<Register> assigned = place_outputs(program, selection, folds);
  const std::vector<Tile>& tiles = selection.tiles;
  const std::vector<int> last = last_readers(tiles, assigned, folds);
  const auto outputs = static_cast<Register>(program.outputs.size());
  const auto operands = static_cast<Register>(registers);
  std::vector<Register> free;
  Mask written = 0;
  const auto note_read = [&](Register source) {
    for (Mask rest = source >= outputs && source < operands ? written : 0; rest != 0;
         rest &= rest - 1)
      read_after_write[lowest(rest)] |= bit(source - outputs);
  };

  for (int id = 0; id < static_cast<int>(tiles.size()); ++id) {
    const Tile& tile = tiles[id];
    const Instruction& instruction = program.code[tile.value];
    Register& target = assigned[id];
    if (last[id] < 0) continue;
    if (tile.loop == nullptr && instruction.prim == Prim::input) {
      target = outputs + static_cast<Register>(instruction.payload);
      if (tile.uniform) uniform_inputs |= bit(instruction.payload);
      continue;
    }
    if (target == unassigned && (tile.uniform || free.empty()))
      target = static_cast<Register>(registers++);
    if (target == unassigned) {
      target = free.back();
      free.pop_back();
    }
    if (tile.loop == nullptr) {
      fills.push_back({target, instruction});
      continue;
    }

    Step step{tile.loop, target};
    for (std::size_t i = 0; i < tile.in.size(); ++i) {
      const int operand = tile.in[i];
      const Register source = step.in[i] = assigned[operand];
      const bool dies = last[operand] == id && source >= operands && !tiles[operand].uniform;
      if (dies && std::find(free.begin(), free.end(), source) == free.end()) free.push_back(source);
      note_read(source);
    }
    if (target < outputs) written |= bit(target);
    (tile.uniform ? prologue : body).push_back(step);
  }
  for (FoldStep& fold : folds) note_read(fold.terms = assigned[fold.terms]);
  cost = std::max<std::int64_t>(cost + 2 * std::ssize(folds), 1);
  passes_to_save += std::ssize(body) - 1;
  single_loop =
      body.size() == 1 && registers == static_cast<std::size_t>(operands) && folds.empty();
  const DType dtype = program.outputs[0].dtype;
  only_copies = single_loop && body[0].loop == loops().cast[dtype][dtype];
}

}  // namespace spool::detail::host
