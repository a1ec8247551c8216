#pragma once

#include "backend/task.hpp"

#include <spool/tensor.hpp>

namespace spool::detail {

/// Positions along one dimension of a tensor.
struct Selector {
  std::string_view op;
  std::size_t dim;
  /// One list for every lane. Otherwise the index has the tensor's shape, but for `dim`.
  bool shared = false;
  bool labels = false;  ///< They are classes, so a negative one does not count from the end.
  std::size_t span =
      1;  ///< A shared list may count, in row-major order, through so many dimensions.

  /// `shape` with those dimensions as one.
  Shape merged(const Shape& shape) const;
  /// A list of positions in a vector.
  static Selector flat(std::string_view op) { return {.op = op, .dim = 0, .shared = true}; }
};

/// `index` as contiguous int64, after checking its dtype and that it is on the device of `x`.
Tensor checked_index(std::string_view op, const Tensor& index, const Tensor& x);

/// An element of a checked index that is not in [low, high), if the device can tell without
/// waiting.
std::optional<std::int64_t> known_outside(const Tensor& index, std::int64_t low, std::int64_t high);
/// For where the kernel would name other numbers than the user's, or be too late.
void check_range(std::string_view op, const Tensor& index, std::int64_t length);

/// The first corner of x that `index` spans, in every dimension but `whole`.
Tensor spanned_by(std::string_view op, Tensor x, const Tensor& index,
                  std::optional<std::size_t> whole);
/// As in PyTorch, a 0-d tensor then counts as a vector of one.
inline bool has_number_for_vector(const Tensor& x, const Tensor& index) {
  return x.dim() + index.dim() <= 1;
}

/// Where `mask` is true, counting in row-major order.
Tensor true_positions(std::string_view op, const Tensor& mask);
/// A number, or a tensor, in the dtype and on the device of x.
Tensor value_for(std::string_view op, const Operand& value, const Tensor& x);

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

/// Folds `values` into a contiguous `total`, off the tape, as `task::Scatter` says.
void scatter_into(const Selector& selector, const Tensor& total, const Tensor& values,
                  const Tensor& index, std::optional<Fold> fold = Fold::sum);

/// Writes or adds `values` into `target` where a checked index selects. Differentiable.
Tensor put(const Selector& selector, const Tensor& target, Tensor values, Tensor index,
           bool accumulate);

/// The row of an embedding table that `padding_idx` names; throws if there is none.
std::int64_t padding_row(std::string_view op, std::int64_t padding_idx, std::int64_t rows);

}  // namespace spool::detail
