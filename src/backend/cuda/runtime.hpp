#pragma once

#include <spool/device.hpp>

#include <cuda_runtime_api.h>

#include <memory>
#include <new>
#include <string_view>

// Calling the CUDA runtime.

namespace spool::detail::gpu {

/// Throws if a CUDA call failed.
void check(cudaError_t status, std::string_view what);

/// Makes a GPU this thread's current one for a scope. The host program may have chosen another. A
/// thread that had none keeps this one: going back to GPU 0 would take memory there for a context.
class OnDevice {
 public:
  explicit OnDevice(Device device);
  /// For giving things back, which must go on even if the device cannot be had, as at exit.
  OnDevice(Device device, std::nothrow_t /*tag*/) noexcept;
  OnDevice(const OnDevice&) = delete;
  OnDevice& operator=(const OnDevice&) = delete;
  ~OnDevice();

 private:
  int wanted_;
  int previous_;
  cudaError_t status_ = cudaSuccess;
};

/// What the runtime made, with the call that gives it back.
template <class T>
using Owned = std::unique_ptr<T, cudaError_t (*)(T*)>;

/// Device memory that no tensor will have, and so comes from no cache.
Owned<void> device_memory(std::size_t bytes);
/// The same, or null if the device has no room.
Owned<void> device_memory_if_any(std::size_t bytes);
/// Host memory that a GPU reads and writes in place, at its host address.
Owned<void> page_locked_memory(std::size_t bytes);
/// One that keeps no time.
Owned<CUevent_st> new_event();
/// One that does not wait for the default stream.
Owned<CUstream_st> new_stream();

inline void record(cudaEvent_t event, cudaStream_t stream) {
  check(cudaEventRecord(event, stream), "recording an event");
}
/// Has a stream's further work wait for the event's latest record, if it has one.
inline void follow(cudaStream_t stream, cudaEvent_t event) {
  check(cudaStreamWaitEvent(stream, event, 0), "ordering two streams");
}

}  // namespace spool::detail::gpu
