#include "backend/cuda/codegen.hpp"

#include "backend/cuda/embedded.hpp"
#include "core/check.hpp"
#include "core/dtype.hpp"

#include <algorithm>

namespace spool::detail::gpu {
namespace {

std::string_view type_name(DType dtype) {
  static constexpr std::array<std::string_view, dtype_count> names{
      "bool",  "unsigned char", "signed char",       "short",
      "int",   "long long",     "p::Half",           "p::Bfloat",
      "float", "double",        "p::Complex<float>", "p::Complex<double>"};
  return names.at(static_cast<std::size_t>(dtype));
}

/// The widest pack whose accesses are all aligned and within one row.
std::uint8_t pack_width(const task::Map& launch, const Iteration& loops, const Variant& variant) {
  int smallest = 16;
  int largest = 1;
  for (std::size_t i = 0; i < launch.operands.size(); ++i) {
    if (has(variant.repeated, i)) continue;
    smallest = std::min(smallest, element_size(launch.operands[i]->dtype));
    largest = std::max(largest, element_size(launch.operands[i]->dtype));
  }
  const int width = std::min(16 / smallest, 32 / largest);
  bool fits = variant.strided == 0 && (loops.rank() == 1 || loops.size(0) % width == 0);
  for (std::size_t i = 0; i < launch.operands.size(); ++i) {
    if (has(variant.repeated, i)) continue;
    const View& view = *launch.operands[i];
    fits = fits && reinterpret_cast<std::uintptr_t>(view.data) %
                           std::min(16, width * element_size(view.dtype)) ==
                       0;
    for (std::size_t d = 1; d < loops.rank(); ++d) fits = fits && loops.stride(i, d) % width == 0;
  }
  return static_cast<std::uint8_t>(fits ? width : 1);
}

class Writer {
 public:
  Writer(const Program& program, const Variant& variant)
      : program_(program),
        variant_(variant),
        operands_(program.outputs.size() + program.inputs.size()),
        next_scalar_(KernelCall::header_size + operands_),
        first_size_(next_scalar_ +
                    std::ranges::count(program.code, Prim::scalar, &Instruction::prim)) {
    for (std::size_t k = 0; k < program.outputs.size(); ++k) {
      if (program.outputs[k].reduce != Reduce::none) sums_.push_back(k);
    }
  }

  std::string write() {
    out_ << embedded_prelude << "\nnamespace p = spool::detail::prelude;\n"
         << "using Index = " << (variant_.wide_index ? "p::Word" : "unsigned") << ";\n"
         << "struct Arguments { p::Word word[" << first_size_ + variant_.rank * (1 + operands_)
         << "]; };\n"
         << "struct State {\n  unsigned fault = 0;\n";
    for (const std::size_t k : sums_) out_ << "  " << accumulator(k) << " sum" << k << " = 0;\n";
    out_ << "};\n\n";
    write_visit();
    write_kernel();
    return out_.str();
  }

 private:
  static std::string word(std::size_t i) { return "args.word[" + std::to_string(i) + "]"; }
  static std::string address(std::size_t operand) {
    return word(KernelCall::header_size + operand);
  }
  std::string size(std::size_t dim) const {
    return "Index(" + word(first_size_ + dim * (1 + operands_)) + ")";
  }

  std::string offset(std::size_t operand) const {
    std::string sum = "Index(0)";
    for (std::size_t d = has(variant_.repeated, operand) ? 1 : 0; d < variant_.rank; ++d) {
      sum += " + i" + std::to_string(d);
      if (d != 0 || has(variant_.strided, operand))
        sum += " * Index(" + word(first_size_ + d * (1 + operands_) + 1 + operand) + ")";
    }
    return sum;
  }

  std::string_view accumulator(std::size_t k) const {
    return program_.outputs[k].dtype == int64 ? "long long" : "double";
  }

  void write_value(const Instruction& instruction) {
    const std::string_view type = type_name(instruction.dtype);
    const Prim prim = instruction.prim;
    if (prim == Prim::input) {
      const std::size_t operand = program_.outputs.size() + instruction.payload;
      out_ << "in" << operand << (has(variant_.repeated, operand) ? ".at[0]" : ".at[lane]");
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
  }

  /// The function that computes W neighbouring positions. All loads come before any store, so an
  /// output may be an input.
  void write_visit() {
    out_ << "template <int W>\nSPOOL_PRIM void visit(const Arguments& args, Index position, State& "
            "state) {\n";
    for (std::size_t d = 0; d + 1 < variant_.rank; ++d)
      out_ << "  const Index i" << d << " = position % " << size(d)
           << ";\n  position /= " << size(d) << ";\n";
    out_ << "  const Index i" << variant_.rank - 1 << " = position;\n";
    for (const Instruction& instruction : program_.code) {
      if (instruction.prim != Prim::input) continue;
      const std::size_t operand = program_.outputs.size() + instruction.payload;
      out_ << "  const auto in" << operand << " = p::pack_at<" << type_name(instruction.dtype)
           << (has(variant_.repeated, operand) ? ", 1>(" : ", W>(") << address(operand) << ", "
           << offset(operand) << ");\n";
    }
    for (std::size_t k = 0; k < program_.outputs.size(); ++k)
      out_ << "  p::Pack<" << type_name(program_.code[program_.outputs[k].value].dtype)
           << ", W> out" << k << ";\n";

    out_ << "#pragma unroll\n  for (int lane = 0; lane < W; ++lane) {\n";
    for (std::size_t id = 0; id < program_.code.size(); ++id) {
      out_ << "    const " << type_name(program_.code[id].dtype) << " v" << id << " = ";
      write_value(program_.code[id]);
      out_ << ";\n";
    }
    for (std::size_t k = 0; k < program_.outputs.size(); ++k)
      out_ << "    out" << k << ".at[lane] = v" << program_.outputs[k].value << ";\n";
    for (const std::size_t k : sums_) {
      out_ << "    if (lane != 0) out" << k << ".at[0] = p::add(out" << k << ".at[0], out" << k
           << ".at[lane]);\n";
    }
    out_ << "  }\n";

    for (std::size_t k = 0; k < program_.outputs.size(); ++k) {
      if (program_.outputs[k].reduce != Reduce::none) {
        out_ << "  state.sum" << k << " = p::add<" << accumulator(k) << ">(state.sum" << k
             << ", out" << k << ".at[0]);\n";
      } else {
        out_ << "  p::pack_at<" << type_name(program_.outputs[k].dtype) << ", W>(" << address(k)
             << ", " << offset(k) << ") = out" << k << ";\n";
      }
    }
    out_ << "}\n\n";
  }

  void write_kernel() {
    const int width = variant_.width;
    out_ << "extern \"C\" __global__ void __launch_bounds__(256) " << kernel_name
         << "(const Arguments args) {\n"
         << "  const Index count = Index(" << word(KernelCall::count) << ");\n"
         << "  const Index thread = Index(blockIdx.x) * blockDim.x + threadIdx.x;\n"
         << "  const Index threads = Index(gridDim.x) * blockDim.x;\n"
         << "  State state;\n"
         << "  for (Index i = thread; i < count / " << width << "; i += threads) visit<" << width
         << ">(args, i * " << width << ", state);\n";
    if (width > 1 && variant_.rank == 1)
      out_ << "  for (Index i = count - count % " << width
           << " + thread; i < count; i += threads) visit<1>(args, i, state);\n";
    out_ << "  p::report(" << word(KernelCall::fault) << ", state.fault);\n";

    for (std::size_t i = 0; i < sums_.size(); ++i) {
      out_ << "  p::publish(" << word(KernelCall::partials) << ", " << i << ", state.sum"
           << sums_[i] << ");\n";
    }
    if (!sums_.empty())
      out_ << "  if (!p::is_last_block(" << word(KernelCall::ticket) << ")) return;\n";
    for (std::size_t i = 0; i < sums_.size(); ++i) {
      const std::size_t k = sums_[i];
      const std::string_view type = type_name(program_.outputs[k].dtype);
      out_ << "  const auto total" << k << " = p::collect<" << accumulator(k) << ">("
           << word(KernelCall::partials) << ", " << i << ")"
           << (program_.outputs[k].reduce == Reduce::mean ? " / double(count)" : "") << ";\n"
           << "  if (threadIdx.x == 0) *reinterpret_cast<" << type << "*>(" << address(k)
           << ") = p::cast<" << type << ">(total" << k << ");\n";
    }
    out_ << "}\n";
  }

  const Program& program_;
  Variant variant_;
  std::size_t operands_;
  std::size_t next_scalar_;
  std::size_t first_size_;
  std::vector<std::size_t> sums_;  ///< The outputs that are reduced.
  TextStream out_;
};

}  // namespace

KernelCall::KernelCall(const task::Map& launch) {
  const Program& program = launch.kernel.program;
  const Iteration loops(launch.shape, launch.operands);
  variant.rank = static_cast<std::uint8_t>(loops.rank());
  variant.wide_index = loops.needs_wide_index();
  words.reserve(64);
  words.resize(header_size);
  words[count] = launch.numel;
  for (std::size_t i = 0; i < launch.operands.size(); ++i) {
    const bool is_sum = i < program.outputs.size() && program.outputs[i].reduce != Reduce::none;
    sums += is_sum ? 1 : 0;
    if (is_sum || loops.stride(i, 0) == 0) variant.repeated |= bit(i);
    if (loops.stride(i, 0) > 1 || loops.stride(i, 0) < 0) variant.strided |= bit(i);
    words.push_back(reinterpret_cast<std::uintptr_t>(launch.operands[i]->data));
  }
  variant.width = pack_width(launch, loops, variant);
  for (const Instruction& instruction : program.code) {
    if (instruction.prim == Prim::scalar)
      store_scalar(instruction, launch.scalars, &words.emplace_back(0));
  }
  for (std::size_t d = 0; d < loops.rank(); ++d) {
    words.push_back(loops.size(d));
    for (std::size_t i = 0; i < launch.operands.size(); ++i) words.push_back(loops.stride(i, d));
  }
}

std::string generate_source(const Program& program, const Variant& variant) {
  return Writer(program, variant).write();
}

}  // namespace spool::detail::gpu
