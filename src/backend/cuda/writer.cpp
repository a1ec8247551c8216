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
  out_ << embedded_prelude << "\nnamespace p = spool::detail::prelude;\n"
       << "using Index = " << (variant_.wide_index ? "p::Word" : "unsigned") << ";\n"
       << "struct Arguments { p::Word word[" << first_size_ + variant_.rank * (1 + operands_)
       << "]; };\n";
}

std::string Writer::offset(std::size_t operand, Mask loops) const {
  std::string sum = "Index(0)";
  for (loops &= has(variant_.repeated, operand) ? ~bit(0) : ~Mask{0}; loops != 0;
       loops &= loops - 1) {
    const std::size_t d = lowest(loops);
    sum += " + i" + std::to_string(d);
    if (d != 0 || has(variant_.strided, operand))
      sum += " * Index(" + word(first_size_ + d * (1 + operands_) + 1 + operand) + ")";
  }
  return sum;
}

void Writer::write_indices(Mask loops) {
  for (; loops != 0; loops &= loops - 1) {
    const std::string size = "Index(" + word(first_size_ + lowest(loops) * (1 + operands_)) + ")";
    out_ << "  const Index i" << lowest(loops) << " = position";
    if (!std::has_single_bit(loops)) out_ << " % " << size << ";\n  position /= " << size;
    out_ << ";\n";
  }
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
  out_ << "extern \"C\" __global__ void __launch_bounds__(256) " << kernel_name;
  if (list == 0) {
    out_ << "(const Arguments args) {\n  const p::Grid grid{blockIdx.x, gridDim.x};\n";
  } else {
    out_ << "(const __grid_constant__ List list) {\n  p::Grid grid;\n"
         << "  const Arguments& args = list.each[p::find_launch(list.end, grid)];\n";
  }
  out_ << "  const Index count = Index(" << word(KernelCall::count) << ");\n"
       << "  State state;\n";
}

}  // namespace spool::detail::gpu
