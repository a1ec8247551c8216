#pragma once

#include "program/kernel.hpp"

namespace spool::detail {

/// From the process's cache. Functions that run the same ops share a kernel, whatever lambda they
/// are.
Ref<SharedKernel> kernel_of(const Graph& graph);

}  // namespace spool::detail
