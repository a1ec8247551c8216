#pragma once

#include <spool/tensor.hpp>

struct DLManagedTensor;  // Defined by <dlpack/dlpack.h>.

namespace spool {

/// Shares a tensor's memory, off the tape, after waiting for its device. The memory lives until the
/// receiver calls the result's `deleter`, which it does once its own GPU work on it has finished.
SPOOL_API DLManagedTensor* to_dlpack(const Tensor& tensor);

/// Views another library's CPU or CUDA memory, on which that library's GPU work must have finished.
/// The last view to die calls `managed`'s deleter. If this throws, the caller still owns `managed`.
SPOOL_API Tensor from_dlpack(DLManagedTensor* managed);

}  // namespace spool
