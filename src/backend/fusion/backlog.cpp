#include "backend/fusion/backlog.hpp"

#include <algorithm>

namespace spool::detail::fusion {

Index Backlog::find(const Storage& storage) const {
  Index block = buckets_[bucket_of(storage)];
  while (block != none && storages[block] != &storage) block = blocks[block].next_in_bucket;
  return block;
}

Index Backlog::add_block(Storage& storage) {
  const auto block = static_cast<Index>(storages.size());
  blocks.resize(block + 1);
  storages.push_back(&storage);
  storage.hold();
  blocks[block].next_in_bucket = std::exchange(buckets_[bucket_of(storage)], block);
  return block;
}

Index Backlog::find_space(const Shape& shape, std::int64_t numel) {
  for (auto space = static_cast<Index>(spaces.size()); space-- > 0;) {
    if (spaces[space].numel == numel && spaces[space].shape == shape) return space;
  }
  spaces.push_back({shape, numel});
  return static_cast<Index>(spaces.size() - 1);
}

Index Backlog::find_place(Index block, Index space, const View& view, const Shape& strides) {
  for (Index p = blocks[block].last_place; p != none; p = places[p].previous) {
    const View& known = views[p];
    if (places[p].space == space && known.data == view.data && known.dtype == view.dtype &&
        known.strides == strides)
      return p;
  }
  views.resize(places.size());  // An append that threw may have left one more.
  View& own = views.emplace_back();
  own.data = view.data;
  own.dtype = view.dtype;
  own.device = device;
  own.shape = spaces[space].shape;
  own.strides = strides;
  std::int64_t below = 0, above = 1;
  for (std::size_t d = strides.size(); d-- > 0; own.numel *= own.shape[d]) {
    if (strides[d] == 0) own.shape[d] = 1;
    if (strides[d] != 0 && strides[d] != own.numel) own.contiguous = false;
    (strides[d] < 0 ? below : above) += (own.shape[d] - 1) * strides[d];
  }
  const int size = element_size(view.dtype);
  places.push_back(
      {block, space, blocks[block].last_place, view.data + below * size, view.data + above * size});
  return blocks[block].last_place = static_cast<Index>(places.size() - 1);
}

void Backlog::append(const task::Map& task, Deferral deferral, std::string_view op) {
  const Program& program = task.kernel.program;
  Shape order = task.loop_order();
  const bool is_transposed = has_transposed_operand(task.shape, order, task.operands);
  std::reverse(order.begin(), order.end());
  const Index space = find_space(permuted(task.shape, order), task.numel);

  Mask folded = 0;
  for (std::size_t d = 0; d < order.size(); ++d) folded |= has(task.folded, order[d]) ? bit(d) : 0;

  const auto first = static_cast<Index>(operands.size());
  Shape strides = order;
  for (std::size_t i = 0; i < task.operands.size(); ++i) {
    const View& view = *task.operands[i];
    Index block = find(*view.storage);
    if (block == none) block = add_block(*view.storage);
    if (i < program.outputs.size() && !std::exchange(blocks[block].is_written, true))
      view.storage->await();
    for (std::size_t d = 0; d < order.size(); ++d)
      strides[d] = broadcast_stride(view, order[d], task.shape.size());
    operands.push_back({find_place(block, space, view, strides), blocks[block].life});
  }
  const auto first_scalar = static_cast<Index>(scalars.size());
  scalars.insert(scalars.end(), task.scalars, task.scalars + program.scalar_count);
  launches.push_back(
      {.kernel = &task.kernel,
       .owner = Ref<SharedKernel>::share(task.owner),
       .op = op,
       .space = space,
       .first_output = first,
       .first_input = first + static_cast<Index>(program.outputs.size()),
       .end = static_cast<Index>(operands.size()),
       .first_scalar = first_scalar,
       .folded = folded,
       .deferral = deferral,
       .is_reduced = std::ranges::count(program.outputs, Reduce::none, &ProgramOutput::reduce) !=
                     std::ssize(program.outputs),
       .is_transposed = is_transposed});
}

void Backlog::clear() noexcept {
  for (std::size_t block = 0; block < storages.size(); ++block) {
    buckets_[bucket_of(*storages[block])] = none;
    Storage::let_go(storages[block], blocks[block].is_written);
  }
  storages.clear();
  blocks.clear();
  spaces.clear();
  places.clear();
  views.clear();
  operands.clear();
  scalars.clear();
  launches.clear();
}

bool Backlog::interleave(Index a, Index b) const {
  const View &p = views[a], &q = views[b];
  const std::int64_t bytes = std::abs(p.data - q.data), size = element_size(p.dtype);
  if (places[a].space != places[b].space || p.dtype != q.dtype || p.strides != q.strides ||
      bytes % size != 0)
    return false;
  std::int64_t run = 1;
  for (std::size_t d = p.rank(); d-- > 0 && p.strides[d] >= 0;) {
    const std::int64_t period = p.strides[d];
    const std::int64_t shift = period >= 2 * run ? bytes / size % period : 0;
    const auto repeats = [&](std::int64_t stride) { return stride % period == 0; };
    if (shift >= run && shift <= period - run &&
        std::all_of(p.strides.begin(), p.strides.begin() + d, repeats))
      return true;
    run += (p.shape[d] - 1) * period;
  }
  return false;
}

}  // namespace spool::detail::fusion
