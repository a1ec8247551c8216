#pragma once

#include "ops/family.hpp"

#include <spool/linalg.hpp>

// What the files of linear algebra share.

namespace spool::detail {

inline constexpr DTypeSet factorable_types{float32, float64};

inline Tensor transposed(const Tensor& a) { return a.transpose(-1, -2); }
inline Tensor diagonal_of(const Tensor& a) { return diagonal(a, 0, -2, -1); }
inline double epsilon_of(DType dtype) { return dtype == float32 ? FLT_EPSILON : DBL_EPSILON; }
/// The shape of a's batch, and then `last`.
Shape batch_and(const Tensor& a, const Shape& last = {});
/// A contiguous tensor with its batch as one dimension, and its last `kept` after that.
View as_batch(const Tensor& x, std::size_t kept);
/// In a fused function: for each element of a square of a's width, its row less its column.
Expr depth_below_diagonal(const Tensor& a);

void check_matrices(std::string_view op, const Tensor& a);
void check_square(std::string_view op, const Tensor& a);

/// Throws if any element of `status`, which has the shape of a batch, is not 0. The message names
/// the first such matrix, and goes on with `problem(its status)`.
void check_status(std::string_view op, const Tensor& status,
                  const std::function<std::string(std::int64_t)>& problem);

/// Contiguous operands and results of a `task::Factorize`, with any batch. Some may be undefined.
struct Factorization {
  Tensor matrices;
  Tensor sides = {};
  Tensor values = {};
  Tensor left = {};
  Tensor right = {};

  /// Gives the status. The matrices must not be empty, though their batch may be.
  Tensor run(Factors method) const;
};

/// Whether `b` is right sides for `a` as vectors, by PyTorch's rule.
bool is_vectors(const Tensor& a, const Tensor& b);
/// Throws unless the matrices `b` have the rows of `a`, and their batches broadcast.
void check_sides(std::string_view op, const Tensor& a, const Tensor& b, const Tensor& given);

/// @name The x of a x = b, for checked matrices, with gradients. A singular `a` gives no Error.
/// @{
Tensor solved(const Tensor& a, const Tensor& b);
Tensor substituted(const Tensor& a, const Tensor& b, bool upper, bool unit = false);
/// @}

/// Of a checked, finite matrix.
linalg::SvdResult thin_svd(std::string_view op, const Tensor& a);

}  // namespace spool::detail
