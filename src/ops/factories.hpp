#pragma once

#include <spool/factories.hpp>

namespace spool::detail {

/// 0, 1, 2... as int64.
Tensor iota(std::int64_t count, Device device);

/// `options`, with the dtype and device of `model` where it has none.
TensorOptions like(const Tensor& model, const TensorOptions& options = {});

}  // namespace spool::detail
