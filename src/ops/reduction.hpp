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
  /// The mean of x times `scale`, and the sum of squared distances from it, in float64. Each lane's
  /// scale is a power of two in `compute_type` under which the distances and their reciprocals are
  /// in range.
  template <class Value>
  struct SpreadOf {
    Value mean;
    Value squares;
    Value scale = {};
  };
  using Spread = SpreadOf<Tensor>;
  /// In the shape `kept`, off the tape. The scale is undefined if 1 is known to do for all lanes.
  /// Unless `centred`, the distances are from 0, and the mean is undefined.
  Spread spread(const Tensor& x, bool centred) const;
  /// @name Inside a fused function, where they keep their dimensions
  /// @{
  /// The sum in float64.
  Expr total(Expr x) const { return sum(x.to(float64), dims, true); }
  /// With no scale. The distances are taken and squared in the dtype of x.
  SpreadOf<Expr> quick_spread(Expr x, bool centred) const;
  /// The caller will add `eps` to the variance.
  SpreadOf<Expr> careful_spread(Expr x, const Tensor& samples, bool centred, double eps) const;
  /// @}
  /// An element of each lane, which saves `careful_spread` a pass. Undefined on the CPU, whose
  /// second pass is in the cache.
  Tensor samples_of(const Tensor& x) const;
  /// The same reduction of an expanded x without its repeats.
  struct Distinct;
  Distinct distinct(const Tensor& x) const;
  /// A new tensor of the result's shape, from one that broadcasts to `kept`.
  Tensor broadcast_result(const Tensor& lanes) const;
  /// The result's strides, from those of the shape `kept`.
  Shape result_strides(Shape strides) const;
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

}  // namespace spool::detail
