#pragma once

#include "tape/op_node.hpp"

// The two views by which tensors enter and leave `vmap`. Each is the other's gradient.

namespace spool::detail {

/// The slices of x along its first dimension, as samples.
Tensor split_samples(const Tensor& x, SampleAxis axis, bool is_argument = false);
/// The samples of x, stacked along a new first dimension.
Tensor join_samples(const Tensor& x, SampleAxis axis);

/// A view with dimension `from` at position `to`, and the others in their order.
Tensor moved_dim(const Tensor& x, std::size_t from, std::size_t to);

/// x with its samples along `axes` merged into `dim`. An op whose gradient is a sum over that
/// dimension then sums over the samples too, without a copy of the gradient for each.
Tensor samples_into(Tensor x, const SampleAxes& axes, std::int64_t dim);

}  // namespace spool::detail
