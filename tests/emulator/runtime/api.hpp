// What all emulated calls share: one lock, refusals, handles and counts.
#pragma once

#include "memory.hpp"

#include <cuda_runtime_api.h>

#include <map>
#include <memory>
#include <mutex>
#include <string_view>

namespace emulator {

std::recursive_mutex& api_mutex();

/// Prints why a call failed, and has the process fail in the end even if it ignores the status.
void note_refusal(const char* call, const std::string& why);

/// Adds to a line of the summary that CUDA_EMULATOR_COUNTS asks for, and traces the event.
void count(const char* kind, std::string_view detail = "", Word amount = 1);

struct ThreadState {
  cudaError_t last_error = cudaSuccess;
  int device = 0;
  bool has_context = false;
  cudaStreamCaptureMode capture_mode = cudaStreamCaptureModeGlobal;
};
ThreadState& this_thread();

int device_count();
/// The thread's device, for a call that would make its context current.
int use_device();

/// Runs the body of a runtime call, which may `fail`.
template <class Body>
cudaError_t call(const char* name, Body body) {
  const std::lock_guard lock(api_mutex());
  try {
    body();
    return cudaSuccess;
  } catch (const Error& error) {
    // These three come to correct programs too.
    if (error.code == cudaErrorNotReady) return error.code;
    if (error.code != cudaErrorMemoryAllocation && error.code != cudaErrorDevicesUnavailable)
      note_refusal(name, error.message);
    return this_thread().last_error = error.code;
  }
}

/// The same for another library, which reports a failure of the runtime as `runtime_failed`.
template <class Status, class Body>
Status library_call(const char* name, Status runtime_failed, Body body) {
  const std::lock_guard lock(api_mutex());
  try {
    body();
    return Status{};
  } catch (const Failure<Status>& failure) {
    note_refusal(name, failure.message);
    return failure.code;
  } catch (const Error& error) {
    if (error.code != cudaErrorMemoryAllocation) note_refusal(name, error.message);
    return runtime_failed;
  }
}

/// A number that no handle of any kind has had.
Word fresh_handle();

/// The live objects of one kind. Using a handle that is destroyed, or made up, fails with
/// `invalid`.
template <class Handle, class T, auto invalid>
class Handles {
 public:
  explicit Handles(const char* kind) : kind_(kind) {}

  Handle add(T value) {
    // NOLINTNEXTLINE(performance-no-int-to-ptr): a handle is a number
    const auto handle = reinterpret_cast<Handle>(fresh_handle());
    live_[handle] = std::make_shared<T>(std::move(value));
    return handle;
  }

  const std::shared_ptr<T>& operator[](Handle handle) const {
    const auto found = live_.find(handle);
    if (found == live_.end()) fail(invalid, hex(address_of(handle)), " is not a live ", kind_);
    return found->second;
  }

  void remove(Handle handle) {
    (*this)[handle];
    live_.erase(handle);
  }

 private:
  const char* kind_;
  // Never destroyed, since programs make calls while they exit.
  std::map<Handle, std::shared_ptr<T>>& live_ = *new std::map<Handle, std::shared_ptr<T>>;
};

}  // namespace emulator
