// A Map for all samples is one over more dimensions.
#include "backend/batching/operands.hpp"

#include <algorithm>

namespace spool::detail::batching {
namespace {

/// All samples of an operand, such that they broadcast to the launch's shape with `axes` in front.
View aligned(const View& view, const SampleAxes& axes, std::size_t rank) {
  const View all = all_samples(view, axes);
  Shape shape = all.shape, strides = all.strides;
  while (shape.size() < axes.size() + rank) {
    shape = inserted(shape, axes.size(), 1);
    strides = inserted(strides, axes.size(), 0);
  }
  return all.restrided(shape, strides);
}

}  // namespace

bool run_together(const task::Map& task, const SampleAxes& axes) {
  const Program& program = task.kernel.program;
  const std::size_t outputs = program.outputs.size(), rank = task.shape.size();
  if (rank + axes.size() > Shape::max_rank || task.numel == 0) return false;
  Vector<View> views(task.operands.size());
  Mask varying = 0;
  // Before any result is spread, as one may be in the memory of an input that samples share.
  for (std::size_t i = outputs; i < views.size(); ++i) {
    const View& input = *task.operands[i];
    views[i] = is_batched(input) ? aligned(input, axes, rank) : input;
    if (is_batched(input)) varying |= bit(i - outputs);
  }
  Shape shape = task.shape;
  for (std::size_t k = 0; k < axes.size(); ++k) shape = inserted(shape, k, axes[k].size);
  for (std::size_t k = 0; k < outputs; ++k) {
    spread(*task.operands[k], axes, true);
    views[k] = aligned(*task.operands[k], axes, rank);
    if (views[k].repeats())
      fail("vmap", "several samples of the target share memory; clone() it first");
    for (View& input : std::span(views).subspan(outputs)) {
      if (input.storage != views[k].storage || !write_disturbs(views[k], input)) continue;
      const View saved = new_view(input.shape, input.dtype, input.device);
      copy(std::exchange(input, saved), saved);
    }
  }
  Vector<const View*> operands;
  for (const View& view : views) operands.push_back(&view);
  Vector<Scalar> scalars(task.scalars, task.scalars + program.scalar_count);
  scalars.insert(scalars.end(), {task.numel, count_elements(kept_shape(task.shape, task.folded))});
  start_task(task::Map{task.kernel.batched(varying), shape, count_elements(shape), operands,
                       scalars.data(), task.folded << axes.size(), task.owner, task.is_in_order});
  return true;
}

}  // namespace spool::detail::batching
