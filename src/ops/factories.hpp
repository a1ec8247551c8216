#pragma once

#include <spool/factories.hpp>

#include <array>

namespace spool::detail {

/// 0, 1, 2... as int64.
Tensor iota(std::int64_t count, Device device);

/// `options`, with the dtype and device of `model` where it has none.
TensorOptions like(const Tensor& model, const TensorOptions& options = {});

/// Where the random stream stands: the seed, and the counter of the next unused block of 16 bytes.
using RandomPosition = std::array<std::int64_t, 2>;
RandomPosition random_position();
void set_random_position(RandomPosition position) noexcept;

}  // namespace spool::detail
