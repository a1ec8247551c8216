#include "backend/cuda/codegen.hpp"

#include "backend/cuda/folds.hpp"
#include "backend/cuda/writer.hpp"
#include "backend/split.hpp"

#include <algorithm>

namespace spool::detail::gpu {
namespace {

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
  // It has no whole pack, and can share the kernel of those that do.
  if (loops.rank() == 1 && variant.strided == 0 && launch.numel < width)
    return static_cast<std::uint8_t>(width);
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

/// A kernel in which each thread takes some positions, and whose sums are of everything.
class PositionWriter : Writer {
 public:
  PositionWriter(const Program& program, const Variant& variant) : Writer(program, variant) {
    for (std::size_t k = 0; k < program.outputs.size(); ++k) {
      if (program.outputs[k].reduce != Reduce::none) sums_.push_back(k);
    }
  }

  std::string write() {
    out_ << "struct State {\n  unsigned fault = 0;\n";
    for (const std::size_t k : sums_) out_ << "  " << accumulator(k) << " sum" << k << " = 0;\n";
    out_ << "};\n\n";
    write_visit();
    write_kernel();
    return out_.str();
  }

 private:
  std::string_view accumulator(std::size_t k) const {
    return type_name(total_type(program_.outputs[k].dtype));
  }

  /// The function that computes W neighbouring positions. All loads come before any store, so an
  /// output may be an input.
  void write_visit() {
    out_ << "template <int W>\nSPOOL_PRIM void visit(const Arguments& args, Index position, State& "
            "state) {\n";
    const Mask all = first(variant_.rank);
    write_indices(all);
    for (const Instruction& instruction : program_.code) {
      if (instruction.prim != Prim::input) continue;
      const std::size_t operand = program_.outputs.size() + instruction.payload;
      out_ << "  const auto in" << operand << " = p::pack_at<" << type_name(instruction.dtype)
           << (has(variant_.repeated, operand) ? ", 1>(" : ", W>(") << address(operand) << ", "
           << offset(operand, all) << ");\n";
    }
    std::vector<std::size_t> stored;
    for (std::size_t k = 0; k < program_.outputs.size(); ++k) {
      if (program_.outputs[k].reduce != Reduce::none) continue;
      stored.push_back(k);
      out_ << "  p::Pack<" << type_name(program_.outputs[k].dtype) << ", W> out" << k << ";\n";
    }

    out_ << "#pragma unroll\n  for (int lane = 0; lane < W; ++lane) {\n";
    for (ValueId id = 0; id < std::ssize(program_.code); ++id) {
      const Instruction& instruction = program_.code[id];
      const std::size_t operand =
          instruction.prim == Prim::input ? program_.outputs.size() + instruction.payload : 0;
      write_value(id, "in" + std::to_string(operand) +
                          (has(variant_.repeated, operand) ? ".at[0]" : ".at[lane]"));
    }
    for (const std::size_t k : stored)
      out_ << "    out" << k << ".at[lane] = v" << program_.outputs[k].value << ";\n";
    for (const std::size_t k : sums_)
      out_ << "    state.sum" << k << " = p::add<" << accumulator(k) << ">(state.sum" << k << ", v"
           << program_.outputs[k].value << ");\n";
    out_ << "  }\n";
    for (const std::size_t k : stored)
      out_ << "  p::pack_at<" << type_name(program_.outputs[k].dtype) << ", W>(" << address(k)
           << ", " << offset(k, all) << ") = out" << k << ";\n";
    out_ << "}\n\n";
  }

  void write_kernel() {
    const int width = variant_.width;
    open_kernel();
    out_ << "  const Index thread = Index(grid.block) * blockDim.x + threadIdx.x;\n"
         << "  const Index threads = Index(grid.blocks) * blockDim.x;\n"
         << "  for (Index i = thread; i < count / " << width << "; i += threads) visit<" << width
         << ">(args, i * " << width << ", state);\n";
    if (width > 1 && variant_.rank == 1)
      out_ << "  for (Index i = count - count % " << width
           << " + thread; i < count; i += threads) visit<1>(args, i, state);\n";
    out_ << "  p::report(" << word(KernelCall::fault) << ", state.fault);\n";

    for (std::size_t i = 0; i < sums_.size(); ++i) {
      out_ << "  p::publish(grid, " << word(KernelCall::partials) << ", " << i << ", state.sum"
           << sums_[i] << ");\n";
    }
    if (!sums_.empty())
      out_ << "  if (!p::is_last_block(grid, " << word(KernelCall::ticket) << ")) return;\n";
    for (std::size_t i = 0; i < sums_.size(); ++i) {
      const std::size_t k = sums_[i];
      const std::string_view type = type_name(program_.outputs[k].dtype);
      out_ << "  const auto total" << k << " = p::collect<" << accumulator(k) << ">(grid, "
           << word(KernelCall::partials) << ", " << i << ")"
           << (program_.outputs[k].reduce == Reduce::mean ? " / double(count)" : "") << ";\n"
           << "  if (threadIdx.x == 0) *reinterpret_cast<" << type << "*>(" << address(k)
           << ") = p::cast<" << type << ">(total" << k << ");\n";
    }
    out_ << "}\n";
  }

  std::vector<std::size_t> sums_;  ///< The outputs that are reduced.
};

}  // namespace

KernelCall::KernelCall(const task::Map& launch) {
  const Program& program = launch.kernel.program;
  const Iteration loops = loops_with_rows(launch);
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
  threads = ceil_div(launch.numel, variant.width);
  if (const std::optional<Rows> by_rows = Rows::of(launch, loops)) {
    variant = {.rank = variant.rank,
               .wide_index = variant.wide_index,
               .strided = ~Mask{0},
               .group = by_rows->group,
               .folded = by_rows->folded,
               .has_parts = by_rows->parts != 1};
    words[count] = by_rows->length;
    words[rows] = by_rows->count;
    words[parts] = by_rows->parts;
    threads = by_rows->count * by_rows->parts * by_rows->group;
    sums = 0;
  }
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
  return variant.group != 0 ? write_by_rows(program, variant)
                            : PositionWriter(program, variant).write();
}

}  // namespace spool::detail::gpu
