#pragma once

#include "autograd/observe.hpp"
#include "autograd/record.hpp"
#include "ops/dispatch.hpp"

namespace spool::detail {

/// The dimensions that a reduction folds, and the shapes that follow.
struct Reduction {
  Reduction(std::string_view op, const Tensor& x, const Dims& dims, bool keepdim);

  /// Folds x, off the tape, into `fold_type` and the result's shape. x must not be empty.
  Tensor fold(Fold fold, const Tensor& x) const;
  /// x as contiguous (results, count), with the elements of each result in a row.
  Tensor rows(const Tensor& x) const;
  /// The inverse of `rows`, for an x of that shape.
  Tensor from_rows(const Tensor& rows, const Shape& shape) const;
  /// The two sums of `Backend::moments`, in the shape `kept`, off the tape. x is not empty, the
  /// float64 `centres` broadcast to `kept`, and any `weights` are like x.
  std::pair<Tensor, Tensor> moments(const Tensor& x, const Tensor& centres,
                                    const Tensor& weights = {}) const;
  /// The mean, and the sum of squared distances from it, as `moments` gives its sums.
  struct Spread {
    Tensor mean;
    Tensor squares;
  };
  Spread spread(const Tensor& x) const;
  /// Throws if there is nothing to fold, for ops that have no value then.
  void check_not_empty() const;

  std::string_view op;
  Mask mask;
  Shape kept;  ///< The result's shape with `keepdim`.
  Shape result;
  std::int64_t count = 1;  ///< The elements in each result.
};

/// g over `count` where `ties` is true, else 0. Where the extreme is NaN nothing ties, and as in
/// PyTorch the whole lane's gradient is NaN.
Tensor share_among_ties(const Tensor& ties, const Tensor& g, const Tensor& count);

/// max, sum(exp(x - max)) and if asked the terms of that sum, for each row of a contiguous x.
struct RowExponentials {
  RowExponentials(const Tensor& x, bool keep_terms);

  Tensor peaks;  ///< With a last dimension of 1, as `sums` has.
  Tensor sums;
  Tensor terms;
};

}  // namespace spool::detail
