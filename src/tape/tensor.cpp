// Tensor as a handle: its properties, and its place on the tape.
#include "backend/fusion/deferral.hpp"
#include "core/dtype.hpp"
#include "core/observer.hpp"
#include "tape/tensor_impl.hpp"

#include <spool/autograd.hpp>

namespace spool {
namespace detail {
namespace {

void give_storage(const Tensor& tensor, std::int64_t elements) {
  View& view = *Access::get(tensor);
  const auto bytes = static_cast<std::size_t>(elements * element_size(view.dtype));
  view.storage = fusion::open_windows.load(std::memory_order_relaxed) == 0 &&
                         elements < fusion::threshold.load(std::memory_order_relaxed)
                     ? Storage::allocate(backend_of(view.device).allocator(), bytes)
                     : fusion::allocate(view.device, elements, bytes);
  view.data = view.storage->data();
  Observer::tell(&Observer::allocated, view);
}

[[gnu::noinline]] TensorImpl* clone_of(TensorImpl* original) noexcept {
  const auto found = clones->find(original);
  return found != clones->end() ? Access::get(found->second) : original;
}

}  // namespace

std::uint64_t footprint(const View& view) {
  std::uint64_t hash =
      mix(mix(reinterpret_cast<std::uintptr_t>(view.data), static_cast<std::uint64_t>(view.dtype)),
          view.numel);
  for (std::size_t d = 0; d < view.rank() && !view.dense(); ++d)
    hash = mix(mix(hash, view.shape[d]), view.strides[d]);
  return hash;
}

View distinct_elements(const View& view) {
  Shape shape = view.shape;
  Shape strides = view.strides;
  std::int64_t offset = 0;
  for (std::size_t d = 0; d < view.rank() && view.numel != 0; ++d) {
    if (strides[d] == 0) shape[d] = 1;
    if (strides[d] < 0) offset += (shape[d] - 1) * std::exchange(strides[d], -strides[d]);
  }
  return view.restrided(shape, strides, offset);
}

Tensor allocate(const Shape& shape, DType dtype, Device device) {
  auto* result = new TensorImpl;
  Tensor tensor = Access::adopt(result);
  result->dtype = dtype;
  result->device = device;
  result->set_packed(shape);
  give_storage(tensor, result->numel);
  return tensor;
}

Tensor allocate_like(const View& model, DType dtype) {
  auto* result = new TensorImpl;
  Tensor tensor = Access::adopt(result);
  result->numel = model.numel;
  result->dtype = dtype;
  result->device = model.device;
  result->contiguous = model.contiguous;
  result->shape = model.shape;
  result->strides = model.strides;
  give_storage(tensor, model.contiguous ? model.numel : model.extent());
  return tensor;
}

void check_same_device(std::string_view op, const View& a, const View& b) {
  if (a.device != b.device)
    fail(op, "the tensors are on different devices, ", a.device, " and ", b.device,
         "; move one with to(device)");
}

}  // namespace detail

using detail::fail;
using detail::impl;
using detail::TensorImpl;

bool is_grad_enabled() { return detail::grad_enabled; }
NoGrad::NoGrad() : was_enabled_(std::exchange(detail::grad_enabled, false)) {}
NoGrad::~NoGrad() { detail::grad_enabled = was_enabled_; }

EnableGrad::EnableGrad() : was_enabled_(std::exchange(detail::grad_enabled, true)) {}
EnableGrad::~EnableGrad() { detail::grad_enabled = was_enabled_; }

Tensor::Tensor(const Tensor& other) noexcept : Methods(other), impl_(other.impl_) {
  if (detail::clones != nullptr) [[unlikely]]
    impl_ = detail::clone_of(impl_);
  if (impl_ != nullptr) impl_->retain();
}

void Tensor::release() noexcept {
  if (impl_->disown()) TensorImpl::destroy(impl_);
}

const Shape& Tensor::shape() const& { return impl(*this, "shape").shape; }
Shape Tensor::strides() const { return impl(*this, "strides").strides; }
std::int64_t Tensor::dim() const { return static_cast<std::int64_t>(impl(*this, "dim").rank()); }
std::int64_t Tensor::numel() const { return impl(*this, "numel").numel; }
DType Tensor::dtype() const { return impl(*this, "dtype").dtype; }
Device Tensor::device() const { return impl(*this, "device").device; }
bool Tensor::is_contiguous() const { return impl(*this, "is_contiguous").contiguous; }

void* Tensor::data_ptr() const {
  const TensorImpl& self = impl(*this, "data_ptr");
  std::byte* const own = detail::fusion::exposed(self, "data_ptr");
  return detail::observers == nullptr ? own : detail::fusion::exposed(*exposed().impl_, "data_ptr");
}

void* Tensor::typed_data_ptr(DType dtype) const {
  if (impl(*this, "data_ptr").dtype != dtype)
    fail("data_ptr", "the tensor holds ", impl_->dtype, ", not ", dtype);
  return data_ptr();
}

Tensor Tensor::exposed() const {
  Tensor seen = *this;
  if (defined()) detail::Observer::tell(&detail::Observer::exposes, seen);
  return seen;
}

std::int64_t Tensor::size(std::int64_t dim) const {
  const Shape& shape = impl(*this, "size").shape;
  return shape[detail::existing_dim("size", dim, shape.size())];
}

bool Tensor::requires_grad() const {
  return static_cast<bool>(edge_of(impl(*this, "requires_grad")));
}

bool Tensor::is_leaf() const { return !requires_grad() || impl_->is_active_leaf(); }

Tensor Tensor::requires_grad_(bool required) const {
  if (required == requires_grad()) return *this;
  if (!is_leaf()) fail("requires_grad_", "only a leaf can stop requiring a gradient; use detach()");
  if (required && !detail::is_differentiable(dtype()))
    fail("requires_grad_", "dtype ", dtype(),
         " has no gradient; only floating-point and complex tensors do");
  if (!impl_->leaf) {
    impl_->leaf = detail::Ref(new detail::Leaf(*impl_));
    detail::Observer::tell(&detail::Observer::made_leaf, *impl_->leaf);
  }
  impl_->leaf->set_frozen(!required);
  impl_->edge = {detail::Ref<detail::Node>::share(required ? impl_->leaf.get() : nullptr)};
  impl_->base = {};
  impl_->untracked = detail::Untracked::no;
  return *this;
}

Tensor Tensor::grad() const { return impl(*this, "grad").leaf ? impl_->leaf->grad() : Tensor(); }

void Tensor::zero_grad() const {
  if (impl(*this, "zero_grad").leaf) impl_->leaf->exchange_grad({});
}

Tensor Tensor::detach() const {
  will_share(impl(*this, "detach"));
  return detail::make_tensor(*impl_);
}

void Tensor::set_data(const Tensor& data) const {
  const detail::View view = impl(data, "set_data");
  if (!is_leaf()) fail("set_data", "the tensor is not a leaf; use detach()");
  check_may_vary("set_data", memory_behind(*impl_).birth(), axes_of(view));
  detail::Observer::tell(&detail::Observer::will_rebind, *this);
  will_share(*data.impl_);
  will_share(*impl_);
  if (impl_->leaf) {
    if (!detail::is_differentiable(view.dtype))
      fail("set_data", "dtype ", view.dtype, " has no gradient, and this tensor has one");
    const Tensor old = grad();
    const bool keeps_grad = old.defined() && old.shape() == view.shape;
    impl_->leaf->exchange_grad(keeps_grad ? old.detach().to(view.dtype).to(view.device) : Tensor());
    impl_->leaf->describe(view);
  }
  impl_->placement ^= detail::footprint(*impl_) ^ detail::footprint(view);
  static_cast<detail::View&>(*impl_) = view;
  impl_->is_unallocated = data.impl_->is_unallocated;
  impl_->base = {};
}

}  // namespace spool
