#pragma once

#include "dispatch/apply.hpp"

#include <spool/factories.hpp>

#include <array>

namespace spool::detail {

/// A factory's result: `make(device)` as one op, requiring a gradient if the options say so.
template <class Make>
Tensor new_leaf(std::string_view op, const TensorOptions& options, const Make& make) {
  return composite(op, [&] { return make(options.device.value_or(cpu)); })
      .requires_grad_(options.requires_grad);
}

/// 0, 1, 2... as int64.
Tensor iota(std::int64_t count, Device device);

/// `options`, with the dtype and device of `model` where it has none.
TensorOptions like(const Tensor& model, const TensorOptions& options = {});

/// Where the random stream stands: the seed, and the counter of the next unused block of 16 bytes.
using RandomPosition = std::array<std::int64_t, 2>;
RandomPosition random_position();
void set_random_position(RandomPosition position) noexcept;

}  // namespace spool::detail
