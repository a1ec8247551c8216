#include "backend/cuda/folds.hpp"

#include "backend/split.hpp"

namespace spool::detail::gpu {
namespace {

void run_slice(const task::Map& launch, Mask outputs, Backend& backend) {
  const Kernel& kernel = launch.kernel.slice(outputs);
  Vector<const View*> operands;
  for (; outputs != 0; outputs &= outputs - 1) operands.push_back(launch.operands[lowest(outputs)]);
  if (std::ranges::none_of(operands, &View::numel)) return;
  for (const std::size_t input : kernel.program.inputs) operands.push_back(launch.reads()[input]);
  const task::Map slice{kernel,   launch.shape,   launch.numel,
                        operands, launch.scalars, launch.folded};
  backend.run(&slice);
}

/// How a launch has to be taken apart, if at all.
struct Division {
  explicit Division(const task::Map& launch) {
    const Program& program = launch.kernel.program;
    Mask reduced = 0, like_first = 0;
    const auto dims_of = [&](std::size_t k) {
      return broadcast_dims(launch.operands[k]->shape, launch.shape);
    };
    for (std::size_t k = 0; k < program.outputs.size(); ++k) {
      if (program.outputs[k].reduce == Reduce::none) continue;
      reduced |= bit(k);
      if (dims_of(k) == dims_of(lowest(reduced))) like_first |= bit(k);
    }
    by_stages =
        program.is_staged && (reduced == first(program.outputs.size()) || launch.numel == 0);
    if (!by_stages) apart = reduced & ~(program.is_staged ? 0 : like_first);
  }

  bool is_needed() const { return by_stages || apart != 0; }

  bool by_stages = false;
  Mask apart = 0;  ///< The outputs that take a launch of their own.
};

}  // namespace

bool needs_slices(const task::Map& launch) { return Division(launch).is_needed(); }

bool run_in_slices(const task::Map& launch, Backend& backend) {
  const Division division(launch);
  if (division.by_stages) {
    run_split(launch, backend);
  } else if (division.apart != 0) {
    run_slice(launch, division.apart, backend);
    run_slice(launch, first(launch.writes().size()) & ~division.apart, backend);
  }
  return division.is_needed();
}

}  // namespace spool::detail::gpu
