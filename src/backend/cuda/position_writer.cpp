#include "backend/cuda/writer.hpp"

namespace spool::detail::gpu {
namespace {

class PositionWriter : Writer {
 public:
  PositionWriter(const Program& program, const Variant& variant)
      : Writer(program, variant), pass_(Passes(program).each.at(0)) {
    // There are no rows to compute the uniform values beforehand.
    pass_.computed.assign(program.code.size(), true);
    pass_.reads = first(dtypes_.size()) & ~first(program.outputs.size());
  }

  std::string write() {
    out_ << "struct State {\n  unsigned fault = 0;\n";
    for (const ProgramPass::Total& sum : pass_.totals)
      out_ << "  " << type_of(sum) << ' ' << sum.name << " = 0;\n";
    out_ << "};\n\n";
    write_visit();
    write_kernel();
    return out_.str();
  }

 private:
  /// The function that computes W neighbouring positions.
  void write_visit() {
    out_ << "template <int W>\nSPOOL_PRIM void visit(const Arguments& args, Index position, State& "
            "state) {\n";
    const int length = variant_.tile_length(), height = Variant::tile_height;
    const std::string across = 'i' + std::to_string(variant_.across);
    if (variant_.across != 0)
      out_ << "  const Index along = position % " << length << ", across = position / " << length
           << " % " << height << ";\n  position /= " << length * height << ";\n";
    write_indices(all_);
    if (variant_.across != 0)
      out_ << "  i0 = i0 * " << length << " + along;\n  " << across << " = " << across << " * "
           << height << " + across;\n"
           << "  if (i0 >= " << word(KernelCall::rows) << " || " << across
           << " >= " << word(KernelCall::teams) << ") return;\n";
    for (const ProgramPass::Total& sum : pass_.totals)
      out_ << "  auto& " << sum.name << " = state." << sum.name << ";\n";
    for (Mask rest = pass_.reads; rest != 0; rest &= rest - 1)
      out_ << "  const auto in" << lowest(rest) << " = " << loaded(lowest(rest)) << ";\n";
    write_lanes(pass_);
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
    if (!pass_.totals.empty()) write_sums();
    out_ << "}\n";
  }

  void write_sums() {
    const std::string partials = word(KernelCall::partials);
    for (std::size_t i = 0; i < pass_.totals.size(); ++i)
      out_ << "  p::publish(grid, " << partials << ", " << i << ", state." << pass_.totals[i].name
           << ");\n";
    out_ << "  if (!p::is_last_block(grid.blocks, " << word(KernelCall::tickets)
         << ", 0)) return;\n";
    for (std::size_t k = 0, i = 0; k < program_.outputs.size(); ++k) {
      const ProgramOutput& output = program_.outputs[k];
      if (output.reduce == Reduce::none) continue;
      const std::string_view type = type_name(output.dtype);
      out_ << "  const auto total" << k << " = p::collect<" << type_of(pass_.totals[i])
           << ">(grid, " << partials << ", " << i << ")"
           << (output.reduce == Reduce::mean ? " / double(count)" : "") << ";\n"
           << "  if (threadIdx.x == 0) *p::global<" << type << ">(" << address(k) << ") = p::cast<"
           << type << ">(total" << k << ");\n";
      ++i;
    }
  }

  ProgramPass pass_;
};

}  // namespace

std::string write_by_positions(const Program& program, const Variant& variant) {
  return PositionWriter(program, variant).write();
}

}  // namespace spool::detail::gpu
