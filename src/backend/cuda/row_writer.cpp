#include "backend/cuda/writer.hpp"

namespace spool::detail::gpu {
namespace {

/// A block takes a tile of rows at a time. All its threads reach every barrier, so those beyond the
/// last row go through the motions on an empty one.
class RowWriter : Writer {
 public:
  RowWriter(const Program& program, const Variant& variant) : Writer(program, variant) {}

  std::string write() {
    out_ << "struct State {\n  unsigned fault = 0;\n};\nconstexpr int W = " << +variant_.width
         << ";\n";
    if (variant_.held != 0) out_ << "extern __shared__ __align__(16) unsigned char holding[];\n";
    open_kernel();
    out_ << "  const p::Team team(" << word(KernelCall::teams) << ");\n"
         << "  const Index rows = Index(" << word(KernelCall::rows)
         << "), parts = " << (variant_.has_parts ? "team.parts" : "1") << ";\n";
    write_holding();
    out_ << "  for (Index item = grid.block; item / parts < (rows + team.per_block - 1) / "
            "team.per_block; item += grid.blocks) {\n"
         << "  const Index tile = item / parts, part = item % parts, row = tile * team.per_block + "
            "team.number;\n"
         << "  const bool is_live = row < rows;\n"
         << "  const Index length = is_live ? count : 0;\n"
         << "  Index position = is_live ? row : 0;\n  state.fault = 0;\n";
    write_indices(kept_);
    for (std::size_t depth = 0; depth <= passes_.each.size(); ++depth) {
      for (ValueId id = 0; id < std::ssize(code_); ++id) {
        if (code_[id].level != Level::element && code_[id].prim != Prim::fold &&
            std::cmp_equal(depths_[id], depth))
          write_value(id, code_[id].prim == Prim::input ? of_row(operand_of(id)) : "");
      }
      if (depth < passes_.each.size())
        variant_.has_parts ? write_in_parts(depth) : write_pass(depth);
    }
    write_row_outputs();
    out_ << "  }\n}\n";
    return out_.str();
  }

 private:
  std::string of_row(std::size_t operand) const {
    TextStream text;
    text << "p::global<" << type_name(dtypes_[operand]) << ">(" << address(operand) << ")["
         << offset(operand, kept_) << ']';
    return text.str();
  }

  /// A thread alone touches its slots, so they need no barrier.
  void write_holding() {
    std::size_t bytes = 0;
    for (Mask rest = variant_.held; rest != 0; rest &= rest - 1) {
      const std::size_t i = lowest(rest), width = has(variant_.repeated, i) ? 1 : variant_.width;
      out_ << "  auto* const held" << i << " = reinterpret_cast<p::Pack<" << type_name(dtypes_[i])
           << ", " << width << ">*>(holding + team.slots * " << bytes * block_threads
           << ") + threadIdx.x;\n";
      bytes += width * element_size(dtypes_[i]);
    }
  }

  void write_loads(const ProgramPass& pass) {
    for (Mask rest = pass.reads; rest != 0; rest &= rest - 1) {
      const std::size_t i = lowest(rest);
      const std::string slot = "held" + std::to_string(i) + "[turn * 256]";
      if (has(variant_.held & read_, i)) {
        out_ << "  const auto in" << i << " = turn < team.slots ? p::copy_of(" << slot
             << ") : " << loaded(i) << ";\n";
        continue;
      }
      out_ << "  const auto in" << i << " = " << loaded(i) << ";\n";
      if (has(variant_.held, i))
        out_ << "  if (turn < team.slots) " << slot << " = in" << i << ";\n";
    }
    read_ |= pass.reads;
  }

  std::string identity(const ProgramPass::Total& total) const {
    TextStream text;
    text << "p::from_word<" << type_of(total) << ">("
         << identity_of(total.reduce, code_[total.terms].dtype) << "ULL)";
    return text.str();
  }

  void declare_totals(const ProgramPass& pass) {
    for (const ProgramPass::Total& total : pass.totals)
      out_ << "  auto " << total.name << " = " << identity(total) << ";\n";
  }

  void write_loop(const ProgramPass& pass) {
    out_ << "#pragma unroll " << (variant_.width == 1 ? 4 : 2) << "\n"
         << "  for (Index j = (part * team.members + team.member) * W, turn = 0; j < length; j += "
            "parts * team.members * W, ++turn) {\n"
         << "  Index position = j;\n";
    write_indices(variant_.folded);
    write_loads(pass);
    write_lanes(pass);
    out_ << "  }\n";
    for (const ProgramPass::Total& total : pass.totals)
      out_ << "  " << total.name << " = team.fold<" << function_of(total) << ">(" << total.name
           << ");\n";
  }

  void write_pass(std::size_t depth) {
    declare_totals(passes_.each[depth]);
    write_loop(passes_.each[depth]);
  }

  /// The last block of a tile to finish folds the parts' totals. It leaves each result where the
  /// first part's total was, for the launches of later passes.
  void write_in_parts(std::size_t depth) {
    const ProgramPass& pass = passes_.each[depth];
    const bool is_last = depth + 1 == passes_.each.size();
    const auto for_totals = [&](const auto& write_one) {
      for (const ProgramPass::Total& total : pass.totals) write_one(total, total.name + "_parts");
    };
    declare_totals(pass);
    for_totals([&](const ProgramPass::Total& total, const std::string& parts) {
      out_ << "  volatile auto* const " << parts << " = p::global<" << type_of(total) << ">("
           << word(KernelCall::partials) << ") + " << next_total_++
           << " * parts * rows + (is_live ? row : 0);\n";
    });
    out_ << "  if (team.pass == " << depth << ") {\n";
    write_loop(pass);
    write_report();
    for_totals([&](const ProgramPass::Total& total, const std::string& parts) {
      out_ << "  if (is_live && team.member == 0) " << parts << "[part * rows] = " << total.name
           << ";\n";
    });
    out_ << (pass.totals.empty() ? "  if (part != 0) continue;\n"
                                 : "  if (!p::is_last_block(parts, " + word(KernelCall::tickets) +
                                       ", tile)) continue;\n");
    for_totals([&](const ProgramPass::Total& total, const std::string& parts) {
      out_ << "  " << total.name << " = team.gather<" << function_of(total) << ">(" << parts
           << ", rows, " << identity(total) << ");\n";
    });
    if (is_last) return void(out_ << "  }\n");
    out_ << "  __syncthreads();\n";
    for_totals([&](const ProgramPass::Total& total, const std::string& parts) {
      out_ << "  if (is_live && team.member == 0) *" << parts << " = " << total.name << ";\n";
    });
    out_ << "  continue;\n  }\n";
    for_totals([&](const ProgramPass::Total& total, const std::string& parts) {
      out_ << "  " << total.name << " = *" << parts << ";\n";
    });
  }

  void write_report() {
    out_ << "  if (is_live) p::report(" << word(KernelCall::fault) << ", state.fault);\n";
  }

  void write_row_outputs() {
    write_report();
    out_ << "  if (!is_live || team.member != 0) continue;\n";
    for (std::size_t k = 0; k < program_.outputs.size(); ++k) {
      const ProgramOutput& output = program_.outputs[k];
      if (output.is_row) out_ << "  " << of_row(k) << " = v" << output.value << ";\n";
      if (output.reduce != Reduce::none)
        out_ << "  " << of_row(k) << " = p::cast<" << type_name(output.dtype) << ">(total" << k
             << ");\n";
    }
  }

  const std::vector<Instruction>& code_ = program_.code;
  std::vector<int> depths_ = program_.depths();
  Passes passes_{program_};
  Mask kept_ = all_ & ~variant_.folded;
  Mask read_ = 0;  ///< By the passes so far.
  int next_total_ = 0;
};

}  // namespace

std::string write_by_rows(const Program& program, const Variant& variant) {
  return RowWriter(program, variant).write();
}

}  // namespace spool::detail::gpu
