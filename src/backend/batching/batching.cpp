// Most tasks work on a stack of like things, which the samples make taller.
#include "backend/batching/batching.hpp"

#include "backend/batching/operands.hpp"

#include <algorithm>

namespace spool::detail::batching {
namespace {

using batching::run_together;

template <class Kind>
bool start(const Kind& task) {
  start_task(task);
  return true;
}

/// The others run sample by sample.
template <class Kind>
bool run_together(const Kind& /*task*/, Operands& /*all*/) {
  return false;
}

bool run_together(const task::Download& /*task*/, Operands& /*all*/) {
  fail_batched("a read by the host, as in item, to_vector or nonzero,");
}

bool run_together(const task::FindOutlier& task, Operands& all) {
  const View samples = all_samples(task.in, all.axes);
  return start(task::FindOutlier{samples.dense() ? samples : all.read(task.in), task.least,
                                 task.most, task.outlier});
}

template <std::derived_from<task::FoldLanes> Kind>
bool run_together(const Kind& task, Operands& all) {
  return start(Kind{task::FoldLanes{task.fold, all.read(task.in), all.widened(task.lanes),
                                    all.written(task.out)}});
}

bool run_together(const task::Scan& task, Operands& all) {
  return start(
      task::Scan{all.read(task.in), all.widened(task.lanes), all.written(task.out), task.fold});
}

bool run_together(const task::Resample& task, Operands& all) {
  return start(task::Resample{task.resampling, task.transposed, all.read(task.in),
                              all.widened(task.lanes), all.written(task.out)});
}

bool run_together(const task::Sort& task, Operands& all) {
  return start(task::Sort{all.read(task.in), task.descending, all.written(task.out)});
}

bool run_together(const task::Search& task, Operands& all) {
  const bool has_one_row = task.sorted.shape[0] == 1 && !is_batched(task.sorted);
  return (has_one_row || task.sorted.shape[0] == task.values.shape[0]) &&
         start(task::Search{has_one_row ? task.sorted : all.read(task.sorted),
                            all.read(task.values), task.counts_equals, all.written(task.out)});
}

/// The picks of a gather or scatter whose lanes are those of all samples.
Picks all_picks(const task::Gather& task, Operands& all) {
  const auto& [op, index, count, shared, labels] = task.picks;
  if (shared && !is_batched(index)) return task.picks;
  const View each =
      shared ? index.restrided({task.lanes.outer, count, task.lanes.inner}, {0, 1, 0}) : index;
  return {op, all.read(each), count, false, labels};
}

bool run_together(const task::Gather& task, Operands& all) {
  if (is_batched(task.in))
    return start(task::Gather{all.read(task.in), all.widened(task.lanes), all_picks(task, all),
                              all.written(task.out)});
  // A table that the samples share is not copied for each: they only take more from it.
  const auto& [op, index, count, shared, labels] = task.picks;
  const auto [outer, length, inner] = task.lanes;
  const View picks =
      all.read(index).repacked({all.count, shared ? 1 : outer, count * (shared ? 1 : inner)});
  const View out = all.written(task.out).repacked({all.count, outer, count * inner});
  const auto lanes_first = [](const View& view) {
    return view.restrided(permuted(view.shape, {1, 0, 2}), permuted(view.strides, {1, 0, 2}));
  };
  const auto staged = [](const View& view) {
    return view.contiguous ? view : new_view(view.shape, view.dtype, view.device);
  };
  const View listed = staged(lanes_first(picks)), taken = staged(lanes_first(out));
  if (listed.data != picks.data) copy(lanes_first(picks), listed);
  start(task::Gather{task.in, task.lanes, {op, listed, all.count * count, shared, labels}, taken});
  if (taken.data != out.data) copy(taken, lanes_first(out));
  return true;
}

bool run_together(const task::Scatter& task, Operands& all) {
  return start(task::Scatter{
      {all.read(task.in), all.widened(task.lanes), all_picks(task, all), all.updated(task.out)},
      task.fold});
}

/// With a weight for each sample, the samples are further groups of channels.
bool run_as_groups(const task::Convolve& task, Operands& all) {
  std::array<View, 3> parts, beside;
  for (const auto part : {Convolution::input, Convolution::output}) {
    const View& own = *task.parts[part];
    const std::int64_t channels = own.shape.back(), pixels = own.numel / channels;
    const View& stacked = part == task.missing ? all.written(own) : all.read(own);
    beside[part] = stacked.restrided({pixels, all.count, channels}, {channels, own.numel, 1});
    Shape shape = own.shape;
    shape[shape.size() - 1] *= all.count;
    parts[part] = new_view(shape, own.dtype, own.device);
    if (part != task.missing) copy(beside[part], parts[part].repacked(beside[part].shape));
  }
  const View& weight = *task.parts[Convolution::weight];
  const bool writes_weight = task.missing == Convolution::weight;
  start(task::Convolve{
      {task.convolution.window, task.convolution.groups * all.count},
      task.missing,
      {&parts[0], writes_weight ? &all.written(weight) : &all.read(weight), &parts[2]},
      task.declined});
  if (!writes_weight)
    copy(parts[task.missing].repacked(beside[task.missing].shape), beside[task.missing]);
  return true;
}

bool run_together(const task::Convolve& task, Operands& all) {
  const auto& [input, weight, output] = task.parts;
  if (std::max({input->numel, weight->numel, output->numel}) > INT32_MAX / all.count) return false;
  if (is_batched(*weight)) return run_as_groups(task, all);
  const bool is_forward = task.missing == Convolution::output;
  return start(task::Convolve{task.convolution,
                              task.missing,
                              {is_forward ? all.read(input) : all.written(input), weight,
                               is_forward ? all.written(output) : all.read(output)},
                              task.declined});
}

bool run_together(const task::Pool& task, Operands& all) {
  return start(
      task::Pool{task.window, all.read(task.in), all.written(task.out), all.written(task.pixels)});
}

bool run_together(const task::Unpool& task, Operands& all) {
  return start(
      task::Unpool{{task.window, all.read(task.in), all.written(task.out), all.read(task.pixels)}});
}

bool run_together(const task::ScoreLogits& task, Operands& all) {
  return start(task::ScoreLogits{{all.read(task.logits), all.read(task.labels), task.ignored,
                                  all.written(task.peaks), all.written(task.sums)},
                                 all.written(task.picked),
                                 all.written(task.half_means)});
}

bool run_together(const task::LogitSlopes& task, Operands& all) {
  return (task.share == nullptr || !is_batched(*task.share)) &&
         start(task::LogitSlopes{{all.read(task.logits), all.read(task.labels), task.ignored,
                                  all.read(task.peaks), all.read(task.sums)},
                                 task.smoothing,
                                 all.read(task.grad),
                                 task.share,
                                 all.written(task.out)});
}

bool run_together(const task::Attend& task, Operands& all) {
  // A mask would have to be expanded in memory, and dropout follows the position in the batch.
  if (task.mask != nullptr || task.weighting.dropout_p != 0) return false;
  const auto result = [&](const View& view) -> const View& {
    return task.is_backward() ? all.read(view) : all.written(view);
  };
  return start(task::Attend{
      all.read(task.query),
      all.read(task.key),
      all.read(task.value),
      nullptr,
      result(task.out),
      result(task.norms),
      task.weighting,
      {all.written(task.grads[0]), all.written(task.grads[1]), all.written(task.grads[2])}});
}

bool run_together(const task::Factorize& task, Operands& all) {
  return start(task::Factorize{task.method, all.updated(task.matrices), all.written(task.status),
                               task.sides != nullptr ? &all.updated(*task.sides) : nullptr,
                               all.written(task.values), all.written(task.left),
                               all.written(task.right)});
}

bool run_together(const task::Substitute& task, Operands& all) {
  return start(task::Substitute{all.read(task.triangles), task.form, all.updated(task.sides)});
}

/// Points batched views at one sample after another, and in the end back.
class Pointing : Pinned {
 public:
  ~Pointing() {
    for (auto& [view, original] : views_) *view = std::move(original);
  }
  void add(const View* view) {
    // Only the thread that maps has a batched view, so no other can see it change.
    if (view != nullptr && is_batched(*view)) views_.emplace_back(const_cast<View*>(view), *view);
  }
  void point_at(const SampleAxes& axes, std::int64_t position) {
    for (auto& [view, original] : views_) *view = sample_of(original, axes, position);
  }

 private:
  Vector<std::pair<View*, View>> views_;
};

template <class Kind>
bool run_for_samples(const Kind& task) {
  const auto reads = task.reads();
  const auto writes = task.writes();
  SampleAxes axes;
  const auto note = [&](const View* view) {
    if (view != nullptr && is_batched(*view)) axes = united(axes, axes_of(*view));
  };
  std::ranges::for_each(reads, note);
  std::ranges::for_each(writes, note);
  if (axes.empty()) return false;
  Operands all(axes);
  if constexpr (std::is_same_v<Kind, task::Map>) {
    if (all.count != 0 && run_together(task, axes)) return true;
  }
  bool is_empty = !writes.empty();
  for (const View* view : writes) {
    if (view == nullptr) continue;
    spread(*view, axes, std::ranges::none_of(reads, [&](const View* read) {
      return read != nullptr && read->storage == view->storage;
    }));
    is_empty = is_empty && view->numel == 0;
  }
  if ((all.count == 0 && !std::is_same_v<Kind, task::Download>) || is_empty) return true;
  const bool has_room =
      axes.size() < Shape::max_rank - 4 && std::ranges::all_of(reads, [&](const View* view) {
        return view == nullptr || view->rank() + axes.size() <= Shape::max_rank;
      });
  if constexpr (!std::is_same_v<Kind, task::Map>) {
    if ((has_room || std::is_same_v<Kind, task::Download>)&&run_together(task, all)) {
      all.finish();
      return true;
    }
  }
  Pointing pointing;
  for (const View* view : reads) pointing.add(view);
  for (const View* view : writes) pointing.add(view);
  for (std::int64_t position = 0; position < all.count; ++position) {
    pointing.point_at(axes, position);
    start_task(task);
  }
  return true;
}

}  // namespace

bool run_if_batched(Task task) {
  return std::visit([](const auto* each) { return run_for_samples(*each); }, task);
}

}  // namespace spool::detail::batching
