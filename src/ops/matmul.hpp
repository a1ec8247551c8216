#pragma once

#include <spool/tensor.hpp>

namespace spool::detail {

/// out = a b, or out += a b, off the tape. `out` is contiguous, and the batches broadcast to its
/// own.
void multiply(const Tensor& a, const Tensor& b, const Tensor& out, bool accumulate);

}  // namespace spool::detail
