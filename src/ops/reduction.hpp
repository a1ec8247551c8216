#pragma once

#include "autograd/record.hpp"

namespace spool::detail {

/// The dimensions that a reduction folds, and the shapes that follow.
struct Reduction {
  Reduction(std::string_view op, const Tensor& x, const Dims& dims, bool keepdim);

  /// Folds x, off the tape, into `fold_type` and the result's shape. x must not be empty.
  Tensor fold(Fold fold, const Tensor& x) const;
  /// x as contiguous (results, count), with the elements of each result in a row.
  Tensor rows(const Tensor& x) const;
  /// Throws if there is nothing to fold, for ops that have no value then.
  void check_not_empty() const;

  std::string_view op;
  Mask mask;
  Shape kept;  ///< The result's shape with `keepdim`.
  Shape result;
  std::int64_t count = 1;  ///< The elements in each result.
};

/// max, sum(exp(x - max)) and if asked the terms of that sum, for each row of a contiguous x.
struct RowExponentials {
  RowExponentials(const Tensor& x, bool keep_terms);

  Tensor peaks;  ///< With a last dimension of 1, as `sums` has.
  Tensor sums;
  Tensor terms;
};

}  // namespace spool::detail
