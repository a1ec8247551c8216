#include "backend/cuda/writer.hpp"

#include "backend/cuda/embedded.hpp"

#include <algorithm>

namespace spool::detail::gpu {

std::string_view type_name(DType dtype) {
  static constexpr std::array<std::string_view, dtype_count> names{
      "bool",  "unsigned char", "signed char",       "short",
      "int",   "long long",     "p::Half",           "p::Bfloat",
      "float", "double",        "p::Complex<float>", "p::Complex<double>"};
  return names.at(static_cast<std::size_t>(dtype));
}

Writer::Writer(const Program& program, const Variant& variant)
    : program_(program),
      variant_(variant),
      operands_(program.outputs.size() + program.inputs.size()),
      next_scalar_(KernelCall::header_size + operands_),
      first_size_(next_scalar_ +
                  std::ranges::count(program.code, Prim::scalar, &Instruction::prim)) {
  for (const ProgramOutput& output : program.outputs) dtypes_.push_back(output.dtype);
  for (const Instruction& instruction : program.code) {
    if (instruction.prim == Prim::input) dtypes_.push_back(instruction.dtype);
  }
  out_ << embedded_prelude << "\nnamespace p = spool::detail::prelude;\n"
       << "using Index = " << (variant_.wide_index ? "p::Word" : "unsigned") << ";\n"
       << "struct Arguments { p::Word word[" << first_size_ + variant_.rank * (1 + operands_)
       << "]; };\n";
}

std::string Writer::stride(std::size_t operand, std::size_t loop) const {
  return "Index(" + word(first_size_ + loop * (1 + operands_) + 1 + operand) + ")";
}

std::string Writer::offset(std::size_t operand, Mask loops) const {
  std::string sum = "Index(0)";
  for (loops &= has(variant_.repeated, operand) ? ~bit(0) : ~Mask{0}; loops != 0;
       loops &= loops - 1) {
    const std::size_t d = lowest(loops);
    sum += " + i" + std::to_string(d);
    if (d != 0 || has(variant_.strided, operand)) sum += " * " + stride(operand, d);
  }
  return sum;
}

void Writer::write_indices(Mask loops) {
  for (; loops != 0; loops &= loops - 1) {
    out_ << "  Index i" << lowest(loops) << " = ";
    if (std::has_single_bit(loops)) {
      out_ << "position;\n";
    } else {
      out_ << "p::divide(position, " << word(first_size_ + lowest(loops) * (1 + operands_))
           << ");\n";
    }
  }
}

std::string Writer::place(std::size_t operand) const {
  return "p::global<" + std::string(type_name(dtypes_[operand])) + ">(" + address(operand) +
         ") + (" + offset(operand, all_) + ")" +
         (has(variant_.strided, operand) ? ", " + stride(operand, 0) : "");
}

std::string Writer::loaded(std::size_t operand) const {
  return (has(variant_.repeated, operand) ? "p::load<1>(" : "p::load<W>(") + place(operand) + ")";
}

std::string Writer::function_of(const ProgramPass::Total& total) const {
  const char* name = total.reduce == Reduce::max   ? "p::max<"
                     : total.reduce == Reduce::min ? "p::min<"
                                                   : "p::add<";
  return name + std::string(type_of(total)) + '>';
}

void Writer::write_lanes(const ProgramPass& pass) {
  const std::vector<Instruction>& code = program_.code;
  // A pack of bfloat16 is rounded two at a time.
  const auto unrounded = [&](std::size_t k) {
    const ValueId id = program_.outputs[k].value;
    const bool rounds = code[id].prim == Prim::cast && code[id].dtype == bfloat16 &&
                        code[code[id].args[0]].dtype == float32;
    return rounds ? code[id].args[0] : id;
  };
  for (const std::size_t k : pass.stored)
    out_ << "  p::Pack<" << type_name(code[unrounded(k)].dtype) << ", W> out" << k << ";\n";
  out_ << "#pragma unroll\n  for (int lane = 0; lane < W; ++lane) {\n";
  for (ValueId id = 0; id < std::ssize(code); ++id) {
    if (!pass.computed[id]) continue;
    const std::size_t operand = code[id].prim == Prim::input ? operand_of(id) : 0;
    write_value(id, "in" + std::to_string(operand) +
                        (has(variant_.repeated, operand) ? ".at[0]" : ".at[lane]"));
  }
  for (const std::size_t k : pass.stored)
    out_ << "    out" << k << ".at[lane] = v" << unrounded(k) << ";\n";
  for (const ProgramPass::Total& total : pass.totals)
    out_ << "    " << total.name << " = " << function_of(total) << '(' << total.name << ", v"
         << total.terms << ");\n";
  out_ << "  }\n";
  for (const std::size_t k : pass.stored)
    out_ << "  p::store(p::cast_pack<" << type_name(dtypes_[k]) << ">(out" << k << "), " << place(k)
         << ");\n";
}

void Writer::write_value(ValueId id, const std::string& input) {
  const Instruction& instruction = program_.code[id];
  const std::string_view type = type_name(instruction.dtype);
  const Prim prim = instruction.prim;
  out_ << "    const " << type << " v" << id << " = ";
  if (prim == Prim::input) {
    out_ << input;
  } else if (prim == Prim::scalar) {
    out_ << "p::from_word<" << type << ">(" << word(next_scalar_++) << ")";
  } else if (prim == Prim::constant) {
    out_ << "p::from_word<" << type << ">(" << instruction.payload << "ULL)";
  } else {
    out_ << "p::" << name_of(prim);
    if (prim == Prim::cast || prim == Prim::narrow) out_ << '<' << type << '>';
    const char* separator = "(v";
    for (const ValueId arg : instruction.args) {
      if (arg != no_value) out_ << std::exchange(separator, ", v") << arg;
    }
    out_ << (prim == Prim::narrow || is(Category::division, prim) ? ", state.fault)" : ")");
  }
  out_ << ";\n";
}

void Writer::open_kernel() {
  const int list = variant_.list;
  if (list != 0)
    out_ << "struct List { Arguments each[" << list << "]; p::Word end[" << list << "]; };\n";
  // Left to itself, ptxas spills a few registers of a long kernel to fit in more blocks.
  out_ << "extern \"C\" __global__ void __launch_bounds__(256"
       << (variant_.by_rows ? ", 2) " : ") ") << kernel_name;
  if (list == 0) {
    out_ << "(const Arguments args) {\n  const p::Grid grid{blockIdx.x, gridDim.x};\n";
  } else {
    out_ << "(const __grid_constant__ List list) {\n  p::Grid grid;\n"
         << "  const Arguments& args = list.each[p::find_launch(list.end, grid)];\n";
  }
  out_ << "  const Index count = Index(" << word(KernelCall::count) << ");\n"
       << "  State state;\n";
}

std::string generate_source(const Program& program, const Variant& variant) {
  return (variant.by_rows ? write_by_rows : write_by_positions)(program, variant);
}

}  // namespace spool::detail::gpu
