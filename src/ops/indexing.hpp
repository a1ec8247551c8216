#pragma once

#include "backend/backend.hpp"

#include <spool/tensor.hpp>

namespace spool::detail {

/// Positions along one dimension of a tensor.
struct Selector {
  std::string_view op;
  std::size_t dim;
  /// One list for every lane. Otherwise the index has the tensor's shape, but for `dim`.
  bool shared;
  bool labels = false;  ///< They are classes, so a negative one does not count from the end.
};

/// `index` as contiguous int64, after checking its dtype and that it is on the device of `x`.
Tensor checked_index(std::string_view op, const Tensor& index, const Tensor& x);

/// The elements of x that a checked index selects. Differentiable.
Tensor take(const Selector& selector, const Tensor& x, const Tensor& index);

/// The transpose of `take`: `base`, or else zeros of `shape`, with `values` added where the index
/// selects.
Tensor add_at(const Selector& selector, const Shape& shape, const Tensor& values,
              const Tensor& index, const Tensor& base = {});

/// The row of an embedding table that `padding_idx` names; throws if there is none.
std::int64_t padding_row(std::string_view op, std::int64_t padding_idx, std::int64_t rows);

}  // namespace spool::detail
