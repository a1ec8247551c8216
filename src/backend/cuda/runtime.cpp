#include "backend/cuda/runtime.hpp"

#include "core/check.hpp"

#include <cudaTypedefs.h>

namespace spool::detail::gpu {
namespace {

/// False until the thread has used a GPU, although the runtime then names GPU 0 as its current one.
bool thread_has_context() noexcept {
  static const auto get_current = [] {
    void* function = nullptr;
    cudaGetDriverEntryPointByVersion("cuCtxGetCurrent", &function, 12000, cudaEnableDefault);
    return reinterpret_cast<PFN_cuCtxGetCurrent_v4000>(function);
  }();
  CUcontext context = nullptr;
  return get_current != nullptr && get_current(&context) == CUDA_SUCCESS && context != nullptr;
}

}  // namespace

void check(cudaError_t status, std::string_view what) {
  if (status == cudaSuccess) return;
  cudaGetLastError();  // Clears it, or the next launch would report it again.
  fail("cuda", what, " failed: ", cudaGetErrorString(status));
}

OnDevice::OnDevice(Device device, std::nothrow_t /*tag*/) noexcept
    : wanted_(device.index()), previous_(wanted_) {
  if (!thread_has_context() || cudaGetDevice(&previous_) != cudaSuccess || previous_ != wanted_)
    status_ = cudaSetDevice(wanted_);
}

OnDevice::OnDevice(Device device) : OnDevice(device, std::nothrow) {
  if (status_ != cudaSuccess) check(status_, "selecting " + to_string(device));
}

OnDevice::~OnDevice() {
  if (previous_ != wanted_) cudaSetDevice(previous_);
}

Owned<void> device_memory(std::size_t bytes) {
  void* block = nullptr;
  check(cudaMalloc(&block, bytes), "allocating");
  return {block, cudaFree};
}

Owned<void> device_memory_if_any(std::size_t bytes) {
  void* block = nullptr;
  const cudaError_t status = cudaMalloc(&block, bytes);
  if (status != cudaErrorMemoryAllocation) check(status, "allocating");
  cudaGetLastError();
  return {status == cudaSuccess ? block : nullptr, cudaFree};
}

Owned<CUevent_st> new_event() {
  cudaEvent_t event = nullptr;
  check(cudaEventCreateWithFlags(&event, cudaEventDisableTiming), "creating an event");
  return {event, cudaEventDestroy};
}

Owned<CUstream_st> new_stream() {
  cudaStream_t stream = nullptr;
  check(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking), "creating a stream");
  return {stream, cudaStreamDestroy};
}

Owned<void> page_locked_memory(std::size_t bytes) {
  void* block = nullptr;
  check(cudaHostAlloc(&block, bytes, cudaHostAllocMapped), "allocating page-locked memory");
  return {block, cudaFreeHost};
}

}  // namespace spool::detail::gpu
