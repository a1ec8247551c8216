#pragma once

#include <spool/tensor.hpp>

namespace spool::detail {

/// Positions along one dimension of a tensor.
struct Selector {
  std::string_view op;
  std::size_t dim;
  /// One list for every lane. Otherwise the index has the tensor's shape, but for `dim`.
  bool shared = false;
  bool labels = false;  ///< They are classes, so a negative one does not count from the end.

  /// A list of positions in a vector.
  static Selector flat(std::string_view op) { return {.op = op, .dim = 0, .shared = true}; }
};

/// `index` as contiguous int64, after checking its dtype and that it is on the device of `x`.
Tensor checked_index(std::string_view op, const Tensor& index, const Tensor& x);

/// A vector as a tensor of this rank, in which it lies along `dim`.
Tensor list_along(const Tensor& list, std::size_t dim, std::size_t rank);

/// Where the elements at some row-major positions of `shape` lie under `strides`.
Tensor offsets_of(const Tensor& positions, const Shape& shape, const Shape& strides);

/// The memory of x from its first element to its last as a vector, off the tape.
Tensor memory_of(const Tensor& x);

/// Whether finding `count` elements of x by their offsets costs less than a contiguous copy of x.
inline bool picks_few(const Tensor& x, std::int64_t count) { return count < x.numel() / 2; }

/// The elements of x that a checked index selects. Differentiable.
Tensor take(const Selector& selector, const Tensor& x, const Tensor& index);

/// The transpose of `take`: `base`, or else zeros of `shape`, with `values` added where the index
/// selects.
Tensor add_at(const Selector& selector, const Shape& shape, const Tensor& values,
              const Tensor& index, const Tensor& base = {});

/// The row of an embedding table that `padding_idx` names; throws if there is none.
std::int64_t padding_row(std::string_view op, std::int64_t padding_idx, std::int64_t rows);

}  // namespace spool::detail
