#include "backend/split.hpp"

#include "program/stages.hpp"

#include <algorithm>

namespace spool::detail {
namespace {

/// With no memory yet. It is dense, in the order of the operand that leads the loops.
View layout_for(const task::Map& task, const Shape& shape, DType dtype) {
  View view;
  view.dtype = dtype;
  view.device = task.operands[0]->device;
  const auto leader = std::ranges::find_if(task.operands, [&](const View* each) {
    return each->shape == task.shape && !each->repeats();
  });
  if (leader == task.operands.end() || (*leader)->contiguous) return view.repacked(shape);
  const Shape order = memory_order(**leader);
  return view.restrided(shape,
                        permuted(view.repacked(permuted(shape, order)).strides, inverse_of(order)));
}

}  // namespace

void run_split(const task::Map& task, Backend& backend) {
  const Stages& stages = task.kernel.stages(/*in_cache=*/task.numel <= 1 << 18);
  const Shape rows = kept_shape(task.shape, task.folded);
  Vector<View> buffers;
  buffers.reserve(stages.buffers.size());
  for (const Stages::Buffer& buffer : stages.buffers) {
    View& view =
        buffers.emplace_back(layout_for(task, buffer.is_row ? rows : task.shape, buffer.dtype));
    view.storage = Storage::allocate(backend.allocator(), view.bytes());
    view.data = view.storage->data();
  }
  for (const Stages::Stage& stage : stages.stages) {
    std::array<const View*, max_operands> operands;
    std::ranges::transform(stage.operands, operands.begin(), [&](std::size_t i) {
      return i < task.operands.size() ? task.operands[i] : &buffers[i - task.operands.size()];
    });
    const Shape& shape = stage.is_row ? rows : task.shape;
    const task::Map part{*stage.kernel,
                         shape,
                         count_elements(shape),
                         {operands.data(), stage.operands.size()},
                         task.scalars};
    if (std::ranges::any_of(part.writes(), &View::numel)) backend.run(&part);
  }
}

Iteration loops_with_rows(const task::Map& task) {
  if (!task.kernel.program.is_staged) return {task.shape, task.operands};
  const View rows = layout_for(task, kept_shape(task.shape, task.folded), uint8);
  std::array<const View*, max_operands> operands;
  *std::ranges::copy(task.operands, operands.begin()).out = &rows;
  return {task.shape, {operands.data(), task.operands.size() + 1}};
}

}  // namespace spool::detail
