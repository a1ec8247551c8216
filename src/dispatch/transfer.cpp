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

Tensor detail::borrow(void* data, std::optional<DType> element, const Shape& shape,
                      const TensorOptions& options) {
  View view;
  view.dtype = options.dtype.value_or(element.value_or(float32));
  view.device = options.device.value_or(cpu);
  view.set_packed(shape);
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
  view.storage = borrow_storage("from_blob", view);
  return make_tensor(std::move(view)).requires_grad_(options.requires_grad);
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
