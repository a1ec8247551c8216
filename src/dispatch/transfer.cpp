// Moves elements between devices, and to and from the caller's memory.
#include "dispatch/apply.hpp"

#include <spool/factories.hpp>

namespace spool {

using namespace detail;

namespace {

struct Transfer {
  static constexpr Info info{"to"};
  Device device;

  Tensor forward(const Tensor& x) const {
    if (is_batched(impl(x)))
      return make_tensor(as_samples(impl(forward(with_all_samples(x))), axes_of(impl(x))));
    for (const Device end : {x.device(), device}) {
      if (end.is_cuda()) Observer::tell(&Observer::will_transfer, info.name, end);
    }
    const Tensor packed = x.contiguous();
    Tensor moved = allocate(x.shape(), x.dtype(), device);
    if (device.is_cpu()) {
      launch(task::Download{impl(packed), fusion::settled(impl(moved), info.name)});
    } else if (x.device().is_cpu()) {
      launch(task::Upload{impl(packed).data, impl(moved), &impl(packed)});
    } else {
      launch(task::PeerCopy{impl(packed), impl(moved)});
    }
    return moved;
  }
  static void backward(const Tensor& g, Input x) { x.send(g.to(x.device())); }
};

/// Whether positions may share an element, other than along a stride of 0.
bool overlaps_itself(const View& view) {
  std::vector<std::pair<std::int64_t, std::int64_t>> steps;
  for (std::size_t d = 0; d < view.rank() && view.numel != 0; ++d) {
    if (view.shape[d] > 1 && view.strides[d] != 0)
      steps.emplace_back(view.strides[d], view.shape[d]);
  }
  std::ranges::sort(steps);
  std::int64_t reach = 0;
  return std::ranges::any_of(steps, [&](const auto& step) {
    return step.first <= std::exchange(reach, reach + step.first * (step.second - 1));
  });
}

View with_strides(const View& packed, const Shape& strides) {
  constexpr std::string_view op = "from_blob";
  if (strides.size() != packed.rank())
    fail(op, "strides ", strides, " do not have one entry for each dimension of shape ",
         packed.shape);
  double extent = 0;
  for (std::size_t d = 0; d < strides.size(); ++d) {
    if (strides[d] < 0) fail(op, "strides ", strides, " must not be negative; flip() the tensor");
    extent += static_cast<double>(strides[d]) * static_cast<double>(packed.shape[d]);
  }
  if (extent > 0x1p58) fail(op, "strides ", strides, " reach beyond any memory");
  View view = packed.restrided(packed.shape, strides);
  // Kernels would take it for a permutation.
  if (view.dense() && overlaps_itself(view))
    fail(op, "strides ", strides, " both repeat and skip elements of shape ", packed.shape);
  return view;
}

}  // namespace

Tensor detail::from_host(const void* data, std::size_t count, DType dtype, const Shape& shape,
                         const TensorOptions& options) {
  if (static_cast<std::size_t>(count_elements(shape)) != count)
    fail("from_vector", count, " values do not fill shape ", shape);
  const Device device = options.device.value_or(cpu);
  Observer::tell(&Observer::will_transfer, "tensor", device);
  const Tensor values = allocate(shape, dtype, device);
  launch(task::Upload{data, impl(values)});
  return values.to(options.dtype.value_or(dtype)).requires_grad_(options.requires_grad);
}

Tensor detail::borrow(Blob blob, const Shape& shape, const TensorOptions& options) {
  void* const data = const_cast<void*>(blob.data);  // Its storage keeps it from being written.
  const std::optional<DType> element = blob.element;
  View view;
  view.dtype = options.dtype.value_or(element.value_or(float32));
  view.device = options.device.value_or(cpu);
  view.set_packed(shape);
  if (blob.strides) view = with_strides(view, *blob.strides);
  // Bytes may hold anything, and 16-bit integers a narrow float, which C++20 has no type for.
  const bool is_raw = !element || *element == uint8 || *element == int8 ||
                      (*element == int16 && is_narrow(view.dtype));
  if (!is_raw && *element != view.dtype) {
    fail("from_blob", "the memory holds ", *element, ", not ", view.dtype,
         "; from_blob does not convert, but to(dtype) does");
  }
  if (data == nullptr && view.numel != 0) fail("from_blob", "the pointer is null");
  if (reinterpret_cast<std::uintptr_t>(data) %
          element_size(view.device.is_cpu() ? real_type(view.dtype) : view.dtype) !=
      0)
    fail("from_blob", "the pointer is not aligned for ", view.dtype);
  view.data = static_cast<std::byte*>(data);
  const auto deleter = std::make_shared<std::function<void()>>();
  view.storage = borrow_storage("from_blob", view, blob.deleter ? deleter : nullptr);
  if (blob.is_const || overlaps_itself(view)) view.storage->protect();
  Tensor result = make_tensor(std::move(view)).requires_grad_(options.requires_grad);
  deleter->swap(blob.deleter);  // Only now that nothing can throw.
  return result;
}

void Tensor::read(DType dtype, void* destination) const {
  Observer::tell(&Observer::will_transfer, "to_vector", device());
  const Tensor packed = detach().to(dtype).contiguous();
  launch(task::Download{impl(packed), destination});
}

Scalar Tensor::only_element() const {
  const View& view = impl(*this, "item");
  if (view.numel != 1)
    fail("item", "the tensor has shape ", view.shape, ", not one element; use to_vector");
  Observer::tell(&Observer::will_transfer, "item", view.device);
  std::complex<double> element;
  read(natural_type(view.dtype), &element);
  return load_scalar(&element, natural_type(view.dtype));
}

Tensor Tensor::to(Device device) const {
  const Device own = impl(*this, "to").device;
  if (own == device) return *this;
  return apply(Transfer{device}, *this);
}

}  // namespace spool
