#include "backend/batching/operands.hpp"

namespace spool::detail::batching {
namespace {

View packed_copy(const View& view) {
  View packed = new_view(view.shape, view.dtype, view.device);
  copy(view, packed);
  return packed;
}

}  // namespace

View new_view(const Shape& shape, DType dtype, Device device) {
  View view;
  view.dtype = dtype;
  view.device = device;
  view.set_packed(shape);
  view.storage = fusion::allocate(device, view.numel, view.bytes());
  view.data = view.storage->data();
  return view;
}

void copy(const View& from, const View& to) {
  start_task(task::Map{cast_kernel(to.dtype, to.dtype), to.shape, to.numel, std::array{&to, &from},
                       nullptr});
}

void spread(const View& view, const SampleAxes& axes, bool overwritten) {
  const std::string_view op = composite_name != nullptr ? *composite_name : "an in-place op";
  const SampleAxes added = without(axes, axes_of(view));
  if (added.empty()) return;
  Storage& memory = memory_behind(view);
  check_may_vary(op, memory.is_borrowed() ? 0 : memory.birth(), added);
  const std::int64_t width = element_size(view.dtype);
  const auto bytes = static_cast<std::int64_t>(memory.bytes());
  const View all = new_view({sample_count(added), ceil_div(bytes, width)}, view.dtype, view.device);
  all.storage->set_birth(memory.birth());
  const bool is_whole = !is_batched(view) && view.dense() && view.numel * width == bytes;
  if (!(overwritten && is_whole) && (memory.version() != 0 || !memory.sees_all_writes())) {
    View old = all.repacked({all.shape[1]});
    old.storage = Ref<Storage>::share(&memory);
    old.data = memory.data();
    copy(old, all);
  }
  Batching batching{all.storage, all.data, {}};
  std::int64_t step = all.shape[1] * width;
  for (auto axis = added.rbegin(); axis != added.rend(); step *= axis++->size)
    batching.steps.push_back({*axis, step});
  memory.set_batching(std::move(batching));
}

const View& Operands::stacked(const View& view, bool is_read, bool is_written) {
  const View all = all_samples(view, axes);
  const View packed = all.contiguous ? all
                      : is_read      ? packed_copy(all)
                                     : new_view(all.shape, all.dtype, all.device);
  if (is_written && !all.contiguous) copies_.emplace_back(packed, all);
  Shape shape = view.shape.empty() ? Shape{1} : view.shape;
  shape[0] *= count;
  return views_.emplace_back(packed.repacked(shape));
}

void Operands::finish() const {
  for (const auto& [from, to] : copies_) copy(from, to);
}

View Operands::strided(const View& view) const {
  const View all = all_samples(view, axes);
  const Shape shape = inserted(view.shape, 0, count);
  std::int64_t stride = 0, inner = 1;
  for (std::size_t d = axes.size(); d-- > 0; inner *= all.shape[d]) {
    if (inner == 1) stride = all.strides[d];
    if (all.shape[d] != 1 && all.strides[d] != stride * inner)
      return packed_copy(all).repacked(shape);
  }
  return all.restrided(shape, inserted(view.strides, 0, stride));
}

}  // namespace spool::detail::batching
