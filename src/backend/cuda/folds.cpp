#include "backend/cuda/folds.hpp"

#include "backend/cuda/stream.hpp"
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

void run_with_partials(const task::Map& launch, Mask reduced, std::int64_t parts,
                       Backend& backend) {
  Vector<const View*> operands(launch.operands.begin(), launch.operands.end());
  Vector<View> partials(launch.writes().size());
  for (Mask rest = reduced; rest != 0; rest &= rest - 1) {
    const View& out = *operands[lowest(rest)];
    Shape shape = out.shape, strides = out.strides;
    while (shape.size() <= launch.shape.size()) {
      shape = inserted(shape, 0, shape.size() == launch.shape.size() ? parts : 1);
      strides = inserted(strides, 0, out.numel);
    }
    View& partial = partials[lowest(rest)] = out.restrided(shape, strides);
    partial.dtype = total_type(out.dtype);
    partial.storage = Storage::allocate(backend.allocator(), partial.bytes());
    partial.data = partial.storage->data();
    operands[lowest(rest)] = &partial;
  }
  const task::Map first{launch.kernel, launch.shape, launch.numel, operands, launch.scalars};
  backend.run(&first);
  for (; reduced != 0; reduced &= reduced - 1) {
    const std::size_t k = lowest(reduced);
    const View out = launch.operands[k]->repacked({launch.operands[k]->numel});
    const View in = partials[k].repacked({parts, out.numel});
    const std::array both{&out, &in};
    const task::Map second{
        fold_kernel(launch.kernel.program.outputs[k].reduce, in.dtype, out.dtype), in.shape,
        in.numel, both, nullptr};
    backend.run(&second);
  }
}

}  // namespace

std::optional<Rows> Rows::of(const task::Map& launch, const Iteration& loops) {
  const Program& program = launch.kernel.program;
  Rows rows;
  std::optional<std::size_t> model;
  for (std::size_t k = 0; k < program.outputs.size(); ++k) {
    const Reduce reduce = program.outputs[k].reduce;
    const View& out = *launch.operands[k];
    if (reduce == Reduce::none) continue;
    if (out.numel != 1 || reduce == Reduce::max || reduce == Reduce::min) model = k;
    if (out.rank() > launch.shape.size()) rows.parts = out.shape[0];
  }
  if (program.is_staged) model = launch.operands.size();
  if (!model) return {};
  for (std::size_t d = 0; d < loops.rank(); ++d) {
    if (loops.stride(*model, d) == 0) rows.folded |= bit(d);
    (has(rows.folded, d) ? rows.length : rows.count) *= loops.size(d);
  }
  // Neighbouring threads read neighbouring elements: of one row, or else of one each.
  if (has(rows.folded, 0) && rows.length > 8) rows.group = rows.length <= 1024 ? 32 : block_threads;
  return rows;
}

namespace {

/// How a launch has to be taken apart, if at all.
struct Division {
  Division(const task::Map& launch, int processors) {
    const Program& program = launch.kernel.program;
    Mask like_first = 0;
    const auto dims_of = [&](std::size_t k) {
      return broadcast_dims(launch.operands[k]->shape, launch.shape);
    };
    for (std::size_t k = 0; k < program.outputs.size(); ++k) {
      if (program.outputs[k].reduce == Reduce::none) continue;
      reduced |= bit(k);
      if (dims_of(k) == dims_of(lowest(reduced))) like_first |= bit(k);
    }
    if (reduced == 0 && !program.is_staged) return;
    by_stages =
        program.is_staged && (reduced == first(program.outputs.size()) || launch.numel == 0);
    if (by_stages) return;
    apart = reduced & ~(program.is_staged ? 0 : like_first);
    if (apart != 0) return;

    const std::optional<Rows> rows = Rows::of(launch, loops_with_rows(launch));
    if (!rows || rows->parts != 1 || launch.numel == 0) return;
    // Few long rows are cut up, until the device is full or each thread has little left to do.
    const std::int64_t filling = std::int64_t{processors} * 1024 / (rows->count * rows->group);
    const std::int64_t wanted = std::min(filling, rows->length / rows->group / 32);
    if (wanted < 4 || launch.shape.size() == Shape::max_rank) return;
    by_stages = program.is_staged;
    parts = wanted;
  }

  bool is_needed() const { return by_stages || apart != 0 || parts != 1; }

  Mask reduced = 0;
  bool by_stages = false;
  Mask apart = 0;          ///< The outputs that take a launch of their own.
  std::int64_t parts = 1;  ///< Of each row.
};

}  // namespace

bool needs_parts(const task::Map& launch, int processors) {
  return Division(launch, processors).is_needed();
}

bool run_in_parts(const task::Map& launch, Backend& backend, int processors) {
  const Division division(launch, processors);
  if (division.by_stages) {
    run_split(launch, backend);
  } else if (division.apart != 0) {
    run_slice(launch, division.apart, backend);
    run_slice(launch, first(launch.writes().size()) & ~division.apart, backend);
  } else if (division.parts != 1) {
    run_with_partials(launch, division.reduced, division.parts, backend);
  }
  return division.is_needed();
}

}  // namespace spool::detail::gpu
