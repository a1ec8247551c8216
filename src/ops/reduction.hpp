#pragma once

#include "ops/range.hpp"

namespace spool::detail {

/// The dimensions that a reduction folds, and the shapes that follow.
struct Reduction {
  Reduction(std::string_view op, const Tensor& x, const Dims& dims, bool keepdim);

  /// Folds x, off the tape, into `fold_type` and the result's shape. x must not be empty.
  Tensor fold(Fold fold, const Tensor& x) const;
  /// The mean in `sum_type`, off the tape, even where the sum would overflow.
  Tensor mean(const Tensor& x) const;
  /// x as contiguous (results, count), with the elements of each result in a row.
  Tensor rows(const Tensor& x) const;
  /// The inverse of `rows`, for an x of that shape.
  Tensor from_rows(const Tensor& rows, const Shape& shape) const;
  /// The two sums of `task::Moments`, in the shape `kept`, off the tape. x is not empty, the
  /// float64 `centres` broadcast to `kept`, and any `weights` are like x.
  std::pair<Tensor, Tensor> moments(const Tensor& x, const Tensor& centres,
                                    const Tensor& weights = {}) const;
  /// The mean of x times `scale`, and the sum of squared distances from it, as `moments` gives its
  /// sums. Each lane's scale is a power of two in `compute_type` under which the distances and
  /// their reciprocals are in range. It is undefined if 1 is known to do for all.
  struct Spread {
    Tensor mean;
    Tensor squares;
    Tensor scale = {};
  };
  /// Unless `centred`, the mean is taken to be 0. The caller will add `eps` to the variance.
  Spread spread(const Tensor& x, bool centred, double eps = 0) const;
  /// The same reduction of an expanded x without its repeats.
  struct Distinct;
  Distinct distinct(const Tensor& x) const;
  /// A new tensor of the result's shape, from one that broadcasts to `kept`.
  Tensor broadcast_result(const Tensor& lanes) const;
  /// Throws if there is nothing to fold, for ops that have no value then.
  void check_not_empty() const;

  std::string_view op;
  Dims dims;
  Mask mask;
  Shape kept;  ///< The result's shape with `keepdim`.
  Shape result;
  std::int64_t count = 1;  ///< The elements in each result.
};

struct Reduction::Distinct {
  Reduction reduction;  ///< It keeps its dimensions.
  Tensor values;
  std::int64_t copies;  ///< How often each of the values occurs in its lane.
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
