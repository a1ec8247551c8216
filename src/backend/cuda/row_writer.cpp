#include "backend/cuda/writer.hpp"

#include <algorithm>

namespace spool::detail::gpu {
namespace {

class RowWriter : Writer {
 public:
  RowWriter(const Program& program, const Variant& variant) : Writer(program, variant) {}

  std::string write() {
    const int group = variant_.group;
    out_ << "struct State {\n  unsigned fault = 0;\n};\n\n";
    open_kernel();
    out_ << "  const p::Word rows = " << word(KernelCall::rows) << ";\n"
         << "  const Index parts = "
         << (variant_.has_parts ? "Index(" + word(KernelCall::parts) + ")" : "1") << ";\n"
         << "  const Index member = threadIdx.x % " << group << ";\n"
         << "  for (p::Word item = (p::Word(grid.block) * 256 + threadIdx.x) / " << group
         << "; item < rows * parts; item += p::Word(grid.blocks) * " << 256 / group << ") {\n"
         << "  const Index part = " << (variant_.has_parts ? "Index(item / rows)" : "0") << ";\n"
         << "  Index position = Index(item - part * rows);\n";
    write_indices(kept_);
    // An output may be an input too, so all are written in the last pass.
    int last = -1;
    for (ValueId id = 0; id < std::ssize(code_); ++id)
      last = std::max(last, code_[id].prim == Prim::fold ? depths_[id] - 1 : -1);
    for (const ProgramOutput& output : program_.outputs)
      last = std::max(last, output.is_row ? -1 : depths_[output.value]);
    for (int depth = 0; depth <= last + 1; ++depth) {
      for (ValueId id = 0; id < std::ssize(code_); ++id) {
        if (code_[id].level != Level::element && code_[id].prim != Prim::fold &&
            depths_[id] == depth)
          write_value(id, input(id, kept_));
      }
      if (depth <= last) write_pass(depth, depth == last);
    }
    write_row_outputs();
    out_ << "  }\n  p::report(" << word(KernelCall::fault) << ", state.fault);\n}\n";
    return out_.str();
  }

 private:
  struct Total {
    std::string name;
    Reduce reduce;
    ValueId terms;
  };

  std::string element(std::size_t operand, DType dtype, Mask loops,
                      std::string_view further = "") const {
    TextStream text;
    text << "reinterpret_cast<" << type_name(dtype) << "*>(" << address(operand) << ")["
         << offset(operand, loops) << further << ']';
    return text.str();
  }

  /// Empty unless the value is an input.
  std::string input(ValueId id, Mask loops) const {
    if (code_[id].prim != Prim::input) return {};
    return element(program_.outputs.size() + code_[id].payload, code_[id].dtype, loops);
  }

  static std::string_view function_of(Reduce reduce) {
    return reduce == Reduce::sum ? "p::add" : reduce == Reduce::max ? "p::max" : "p::min";
  }
  std::string_view type_of(const Total& total) const {
    return type_name(total_type(code_[total.terms].dtype));
  }

  /// Defines the elements' values that those marked as `needed` take.
  void write_elements(std::vector<bool> needed) {
    for (auto id = static_cast<ValueId>(code_.size()); id-- > 0;) {
      needed[id] = needed[id] && code_[id].level == Level::element;
      for (const ValueId arg : code_[id].args) {
        if (needed[id] && arg != no_value) needed[arg] = true;
      }
    }
    for (ValueId id = 0; id < std::ssize(code_); ++id) {
      if (needed[id]) write_value(id, input(id, all_));
    }
  }

  void write_pass(int depth, bool is_last) {
    std::vector<Total> totals;
    std::vector<std::size_t> stored;
    std::vector<bool> needed(code_.size());
    for (ValueId id = 0; id < std::ssize(code_); ++id) {
      if (code_[id].prim == Prim::fold && depths_[id] == depth + 1)
        totals.push_back(
            {'v' + std::to_string(id), static_cast<Reduce>(code_[id].payload), code_[id].args[0]});
    }
    for (std::size_t k = 0; is_last && k < program_.outputs.size(); ++k) {
      const ProgramOutput& output = program_.outputs[k];
      if (output.is_row) continue;
      needed[output.value] = true;
      if (output.reduce == Reduce::none) stored.push_back(k);
      if (output.reduce != Reduce::none)
        totals.push_back({"total" + std::to_string(k), output.reduce, output.value});
    }
    for (const Total& total : totals) {
      needed[total.terms] = true;
      out_ << "  auto " << total.name << " = p::from_word<" << type_of(total) << ">("
           << identity_of(total.reduce, code_[total.terms].dtype) << "ULL);\n";
    }
    out_ << "  for (Index j = part * " << variant_.group << " + member; j < count; j += parts * "
         << variant_.group << ") {\n  Index position = j;\n";
    write_indices(variant_.folded);
    write_elements(std::move(needed));
    for (const Total& total : totals)
      out_ << "    " << total.name << " = " << function_of(total.reduce) << '<' << type_of(total)
           << ">(" << total.name << ", v" << total.terms << ");\n";
    for (const std::size_t k : stored)
      out_ << "    " << element(k, program_.outputs[k].dtype, all_) << " = v"
           << program_.outputs[k].value << ";\n";
    out_ << "  }\n";
    for (const Total& total : totals)
      out_ << "  " << total.name << " = p::fold_group<" << variant_.group << ", "
           << function_of(total.reduce) << '<' << type_of(total) << ">>(" << total.name << ");\n";
  }

  void write_row_outputs() {
    out_ << "  if (member != 0) continue;\n";
    for (std::size_t k = 0; k < program_.outputs.size(); ++k) {
      const ProgramOutput& output = program_.outputs[k];
      if (output.is_row)
        out_ << "  " << element(k, output.dtype, kept_) << " = v" << output.value << ";\n";
      if (output.reduce == Reduce::none) continue;
      const DType dtype = variant_.has_parts ? total_type(output.dtype) : output.dtype;
      out_ << "  " << element(k, dtype, kept_, " + part * rows") << " = p::cast<"
           << type_name(dtype) << ">(total" << k << ");\n";
    }
  }

  const std::vector<Instruction>& code_ = program_.code;
  std::vector<int> depths_ = program_.depths();
  Mask all_ = first(variant_.rank);
  Mask kept_ = all_ & ~variant_.folded;
};

}  // namespace

std::string write_by_rows(const Program& program, const Variant& variant) {
  return RowWriter(program, variant).write();
}

}  // namespace spool::detail::gpu
