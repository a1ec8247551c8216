#pragma once

#include "backend/backend.hpp"

namespace testing {

/// A device that the library takes for a GPU, and that runs the CPU's kernels. It has the GPU's
/// allocator, and records and replays raw addresses as a CUDA graph does. It tests everything above
/// the CUDA calls, and none of those.
spool::Device host_gpu();

/// While set, that device's elementwise kernels run through this instead.
inline std::function<void(const spool::detail::Launch&)> host_gpu_map;

}  // namespace testing
