#include "backend/fusion/deferral.hpp"
#include "core/dtype.hpp"
#include "core/observer.hpp"
#include "io/dlpack_versioned.hpp"
#include "tape/tensor_impl.hpp"

#include <spool/dlpack.hpp>

#include <algorithm>

namespace spool {

using namespace detail;

namespace {

constexpr std::string_view importing = "from_dlpack";

DLDataType described(DType dtype) {
  constexpr std::uint8_t bool_code = 6;  // kDLBool, which came with DLPack 0.8.
  std::uint8_t code = kDLInt;
  if (dtype == boolean) code = bool_code;
  if (dtype == uint8) code = kDLUInt;
  if (is_floating_point(dtype)) code = dtype == bfloat16 ? kDLBfloat : kDLFloat;
  if (is_complex(dtype)) code = kDLComplex;
  return {code, static_cast<std::uint8_t>(8 * element_size(dtype)), 1};
}

DType dtype_from(DLDataType type) {
  if (type.lanes != 1) fail(importing, "the elements have ", type.lanes, " lanes, and not one");
  for (std::size_t i = 0; i < dtype_count; ++i) {
    const DLDataType known = described(static_cast<DType>(i));
    if (known.code == type.code && known.bits == type.bits) return static_cast<DType>(i);
  }
  fail(importing, "Spool has no dtype of code ", int{type.code}, " and ", int{type.bits}, " bits");
}

Device device_from(DLDevice device) {
  if (device.device_type == kDLCPU || device.device_type == kDLCUDAHost) return cpu;
  if (device.device_type != kDLCUDA && device.device_type != kDLCUDAManaged)
    fail(importing, "device type ", static_cast<int>(device.device_type), " is not CPU or CUDA");
  return cuda(device.device_id);
}

/// Takes what slicing, permuting and expanding can give. Kernels assume no other overlap.
Shape checked_strides(const View& packed, const std::int64_t* given) {
  Shape strides = packed.strides;
  if (given == nullptr || packed.numel == 0) return strides;
  std::vector<std::pair<std::int64_t, std::int64_t>> steps;
  for (std::size_t d = 0; d < packed.rank(); ++d) {
    if (packed.shape[d] == 1) continue;
    if (given[d] < 0)
      fail(importing, "dimension ", d, " has a negative stride; pass a contiguous copy");
    strides[d] = given[d];
    if (given[d] != 0) steps.emplace_back(given[d], packed.shape[d]);
  }
  std::sort(steps.begin(), steps.end());
  std::int64_t extent = 1;
  for (const auto& [stride, size] : steps) {
    if (stride < extent)
      fail(importing, "shape ", packed.shape, " with strides ", strides,
           " overlaps itself; pass a contiguous copy");
    if (stride > (std::numeric_limits<std::int64_t>::max() / 16 - extent) / (size - 1))
      fail(importing, "the strides ", strides, " overflow 64 bits");
    extent += stride * (size - 1);
  }
  return strides;
}

template <class Managed>
void give_back(void* context) noexcept {
  auto* managed = static_cast<Managed*>(context);
  // The owner may reuse the memory at once, and knows nothing of Spool's stream.
  backend_of(device_from(managed->dl_tensor.device)).wait();
  if (managed->deleter != nullptr) managed->deleter(managed);
}

template <class Managed>
Managed* exported(const Tensor& tensor) {
  struct Export {
    View view;
    Managed managed{};
  };
  const View& view = impl(tensor, "to_dlpack");
  Observer::tell(&Observer::will_transfer, "to_dlpack", view.device);
  fusion::exposed(view, "to_dlpack");
  synchronize(view.device);
  auto* kept = new Export{view};
  DLTensor& out = kept->managed.dl_tensor;
  out.data = view.numel == 0 ? nullptr : view.data;
  out.device = {view.device.is_cpu() ? kDLCPU : kDLCUDA, view.device.index()};
  out.ndim = static_cast<int>(view.rank());
  out.dtype = described(view.dtype);
  out.shape = kept->view.shape.begin();
  out.strides = kept->view.strides.begin();
  kept->managed.manager_ctx = kept;
  kept->managed.deleter = [](Managed* self) {
    const std::unique_ptr<Export> ended(static_cast<Export*>(self->manager_ctx));
    // PyTorch calls this when its tensor dies, with kernels still queued.
    backend_of(ended->view.device).release_shared(std::move(ended->view.storage));
  };
  return &kept->managed;
}

/// A tensor that does not own the memory.
Tensor view_of(const DLTensor& in) {
  if (in.ndim < 0 || in.ndim > static_cast<int>(Shape::max_rank))
    fail(importing, "there are ", in.ndim, " dimensions, and the limit is ", Shape::max_rank);
  if (in.ndim > 0 && in.shape == nullptr) fail(importing, "the shape is null");
  View view;
  view.dtype = dtype_from(in.dtype);
  view.device = device_from(in.device);
  backend_of(view.device);
  Observer::tell(&Observer::will_transfer, importing, view.device);
  view.set_packed(std::vector(in.shape, in.shape + in.ndim));
  if (view.numel != 0) {
    if (in.data == nullptr) fail(importing, "the data pointer is null");
    view.data = static_cast<std::byte*>(in.data) + in.byte_offset;
    const int alignment = element_size(view.device.is_cpu() ? real_type(view.dtype) : view.dtype);
    if (reinterpret_cast<std::uintptr_t>(view.data) % alignment != 0)
      fail(importing, "the data is not aligned for ", view.dtype, "; pass a copy");
  }
  view = view.restrided(view.shape, checked_strides(view, in.strides));
  check_reachable(importing, view);
  view.storage = Storage::borrow(view.data);
  return make_tensor(std::move(view));
}

/// Ownership passes last, once nothing else can throw.
template <class Managed>
Tensor imported(Managed* managed) {
  Tensor tensor = view_of(managed->dl_tensor);
  impl(tensor).storage = Storage::borrow(impl(tensor).data, {give_back<Managed>, managed});
  return tensor;
}

}  // namespace

DLManagedTensor* to_dlpack(const Tensor& tensor) { return exported<DLManagedTensor>(tensor); }

DLManagedTensorVersioned* to_dlpack_versioned(const Tensor& tensor) {
  auto* managed = exported<DLManagedTensorVersioned>(tensor);
  managed->version = {1, 0};
  return managed;
}

Tensor from_dlpack(DLManagedTensor* managed) {
  if (managed == nullptr) fail(importing, "the pointer is null");
  return imported(managed);
}

Tensor from_dlpack_versioned(DLManagedTensorVersioned* managed) {
  if (managed == nullptr) fail(importing, "the pointer is null");
  if (managed->version.major != 1)
    fail(importing, "the tensor is of DLPack ", managed->version.major, ", and Spool reads 1");
  if ((managed->flags & DLPACK_FLAG_BITMASK_READ_ONLY) == 0) return imported(managed);
  // Any tensor can be written.
  Tensor copy = view_of(managed->dl_tensor).clone();
  give_back<DLManagedTensorVersioned>(managed);
  return copy;
}

}  // namespace spool
