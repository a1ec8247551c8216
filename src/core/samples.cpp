#include "core/samples.hpp"

#include "core/check.hpp"

#include <algorithm>

namespace spool::detail {
namespace {

/// The first sample of a view in plain memory, and the steps to the others.
Batching resolved(const View& view) {
  Batching found{view.storage, view.data, {}};
  while (const Batching* batching = found.target->batching()) {
    found.origin = batching->origin + (found.origin - found.target->data());
    found.steps.insert(found.steps.end(), batching->steps.begin(), batching->steps.end());
    found.target = batching->target;
  }
  return found;
}

std::int64_t stride_along(const Batching& batching, SampleAxis axis, DType dtype) {
  std::int64_t bytes = 0;
  for (const Batching::Step& step : batching.steps) bytes += step.axis == axis ? step.bytes : 0;
  return bytes / element_size(dtype);
}

/// `view`, with its elements where `batching` says.
View relocated(View view, Batching batching) {
  view.data = batching.origin;
  if (batching.steps.empty()) {
    view.storage = std::move(batching.target);
  } else {
    view.storage = Storage::borrow(view.data);
    view.storage->set_batching(std::move(batching));
  }
  return view;
}

}  // namespace

SampleAxes united(const SampleAxes& a, const SampleAxes& b) {
  SampleAxes both;
  std::ranges::set_union(a, b, std::back_inserter(both));
  return both;
}

SampleAxes without(const SampleAxes& all, const SampleAxes& dropped) {
  SampleAxes rest;
  std::ranges::set_difference(all, dropped, std::back_inserter(rest));
  return rest;
}

std::int64_t sample_count(const SampleAxes& axes) {
  Shape sizes;
  for (const SampleAxis axis : axes) sizes.push_back(axis.size);
  return count_elements(sizes);
}

SampleAxes MappedCall::ended(SampleAxes axes) {
  for (const MappedCall* call = innermost; call != nullptr; call = call->outer)
    std::erase(axes, call->axis);
  return axes;
}

SampleAxes MappedCall::drawing_axes() {
  SampleAxes axes;
  for (const MappedCall* call = innermost; call != nullptr; call = call->outer) {
    if (!call->draws_apart)
      fail("vmap",
           "the function draws random numbers; say whether the samples share them, with "
           "{.randomness = Randomness::same} or Randomness::different");
    if (*call->draws_apart) axes.insert(axes.begin(), call->axis);
  }
  return axes;
}

SampleAxes axes_of(const View& view) {
  if (!is_batched(view)) return {};
  SampleAxes axes;
  for (const Batching::Step& step : resolved(view).steps) axes.push_back(step.axis);
  std::ranges::sort(axes);
  axes.erase(std::unique(axes.begin(), axes.end()), axes.end());
  return axes;
}

View all_samples(const View& view, const SampleAxes& axes) {
  const Batching batching = resolved(view);
  Shape shape = view.shape, strides = view.strides;
  for (std::size_t k = 0; k < axes.size(); ++k) {
    shape = inserted(shape, k, axes[k].size);
    strides = inserted(strides, k, stride_along(batching, axes[k], view.dtype));
  }
  return relocated(view.restrided(shape, strides), {batching.target, batching.origin, {}});
}

View as_samples(const View& view, const SampleAxes& axes, bool is_argument) {
  Batching batching{view.storage, view.data, {}, is_argument};
  Shape shape = view.shape, strides = view.strides;
  for (const SampleAxis axis : axes) {
    batching.steps.push_back({axis, strides[0] * element_size(view.dtype)});
    shape = erased(shape, 0);
    strides = erased(strides, 0);
  }
  return relocated(view.restrided(shape, strides), std::move(batching));
}

View unbatched(const View& view, SampleAxis axis) {
  Batching batching = resolved(view);
  const std::int64_t stride = stride_along(batching, axis, view.dtype);
  std::erase_if(batching.steps, [&](const Batching::Step& step) { return step.axis == axis; });
  return relocated(
      view.restrided(inserted(view.shape, 0, axis.size), inserted(view.strides, 0, stride)),
      std::move(batching));
}

View sample_of(const View& view, const SampleAxes& axes, std::int64_t position) {
  Batching batching = resolved(view);
  for (auto axis = axes.rbegin(); axis != axes.rend(); position /= axis++->size)
    batching.origin += position % axis->size * stride_along(batching, *axis, uint8);
  batching.steps.clear();
  return relocated(view, std::move(batching));
}

Storage& memory_behind(const View& view) { return *resolved(view).target; }

void check_may_vary(std::string_view op, std::uint64_t birth, const SampleAxes& axes) {
  if (!axes.empty() && birth < axes.back().id)
    fail(op,
         "vmap cannot write each sample's own values into a tensor that all samples share; return "
         "them, or make the tensor inside the function");
}

void fail_batched(std::string_view cause) {
  fail("vmap", cause,
       " needs the elements of one tensor, and this one has others for each sample; return it from "
       "the function, and choose between values with where");
}

}  // namespace spool::detail
