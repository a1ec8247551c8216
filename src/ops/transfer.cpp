// Moves elements between devices, and to and from the caller's memory.
#include "autograd/record.hpp"
#include "ops/step.hpp"

#include <spool/factories.hpp>

namespace spool {

using namespace detail;

Tensor detail::from_host(const void* data, std::size_t count, DType dtype, const Shape& shape,
                         const TensorOptions& options) {
  if (static_cast<std::size_t>(count_elements(shape)) != count)
    fail("from_vector", count, " values do not fill shape ", shape);
  const Device device = options.device.value_or(cpu);
  check_host_transfer("tensor", device);
  const Tensor values = allocate(shape, dtype, device);
  if (count != 0) backend_of(device).upload(impl(values), data);
  return values.to(options.dtype.value_or(dtype)).requires_grad_(options.requires_grad);
}

Tensor detail::borrow(void* data, std::optional<DType> element, const Shape& shape,
                      const TensorOptions& options) {
  View view;
  view.dtype = options.dtype.value_or(element.value_or(float32));
  view.device = options.device.value_or(cpu);
  view.set_packed(shape);
  Backend& backend = backend_of(view.device);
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
  check_reachable("from_blob", view);
  // Once the last view is gone the caller may reuse the memory, which queued kernels still read.
  const auto wait = [](void* user) noexcept { static_cast<Backend*>(user)->wait(); };
  view.storage = Storage::borrow(data, {wait, &backend});
  return make_tensor(std::move(view)).requires_grad_(options.requires_grad);
}

void Tensor::read(DType dtype, void* destination) const {
  check_host_transfer("to_vector", device());
  Observer::tell(&Observer::read, *impl_);
  const Tensor packed = detach().to(dtype).contiguous();
  if (numel() != 0) backend_of(device()).download(destination, impl(packed));
}

Scalar Tensor::only_element() const {
  const View& view = impl(*this, "item");
  if (view.numel != 1)
    fail("item", "the tensor has shape ", view.shape, ", not one element; use to_vector");
  check_host_transfer("item", view.device);
  std::complex<double> element;
  read(natural_type(view.dtype), &element);
  return load_scalar(&element, natural_type(view.dtype));
}

Tensor Tensor::to(Device device) const {
  const Device own = impl(*this, "to").device;
  if (own == device) return *this;
  if (own.is_cuda() && device.is_cuda()) return to(cpu).to(device);
  const OpScope scope("to");
  check_host_transfer("to", own.is_cuda() ? own : device);
  const Tensor moved = allocate(impl_->shape, impl_->dtype, device);
  if (numel() != 0) {
    const Tensor packed = detach().contiguous();
    if (device.is_cpu()) backend_of(own).download(moved.data_ptr(), impl(packed));
    if (device.is_cuda()) backend_of(device).upload(impl(moved), packed.data_ptr());
  }
  return record("to", moved, {*this}, [own](Pass& pass) { pass.send(0, pass.grad().to(own)); });
}

}  // namespace spool
