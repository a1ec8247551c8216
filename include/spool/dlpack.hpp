#pragma once

#include <spool/tensor.hpp>

// Defined by <dlpack/dlpack.h>.
struct DLManagedTensor;
struct DLManagedTensorVersioned;

namespace spool {

/// Shares a tensor's memory, off the tape, after waiting for its device. The memory lives until the
/// receiver calls the result's `deleter`, which waits for all work on the tensor's GPU.
SPOOL_API DLManagedTensor* to_dlpack(const Tensor& tensor);
/// As `to_dlpack`, in the struct of DLPack 1.
SPOOL_API DLManagedTensorVersioned* to_dlpack_versioned(const Tensor& tensor);

/// Views another library's CPU or CUDA memory, on which that library's GPU work must have finished.
/// The last view to die calls `managed`'s deleter. If this throws, the caller still owns `managed`.
SPOOL_API Tensor from_dlpack(DLManagedTensor* managed);
/// As `from_dlpack`, for the struct of DLPack 1. Memory that is marked read-only is copied.
SPOOL_API Tensor from_dlpack_versioned(DLManagedTensorVersioned* managed);

}  // namespace spool
