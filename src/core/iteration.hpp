#pragma once

#include "core/view.hpp"

#include <array>
#include <span>

namespace spool::detail {

/// The most tensors, inputs and outputs together, that one kernel touches.
inline constexpr std::size_t max_operands = 64;

/// The stride of a view along a dimension of the shape of that `rank` to which it broadcasts.
inline std::int64_t broadcast_stride(const View& view, std::size_t dim, std::size_t rank) {
  if (dim + view.rank() < rank) return 0;
  const std::size_t own = dim + view.rank() - rank;
  return view.shape[own] == 1 ? 0 : view.strides[own];
}

/// The dimensions larger than 1, innermost first in the first operand that spans `shape`.
Shape loop_order(const Shape& shape, std::span<const View* const> operands);
/// Whether an operand runs through memory along another loop than the first of `order`.
bool has_transposed_operand(const Shape& shape, const Shape& order,
                            std::span<const View* const> operands);

/// The loop nest that visits a shape, with as few dimensions as its operands' strides allow.
/// Dimension 0 is the innermost.
class Iteration {
 public:
  /// Each operand broadcasts to `shape`. The first that spans it sets the order of the loops.
  Iteration(const Shape& shape, std::span<const View* const> operands)
      : Iteration(shape, operands, loop_order(shape, operands)) {}
  /// With the loops in that order. The first `inner` of them are not merged with the rest.
  Iteration(const Shape& shape, std::span<const View* const> operands, const Shape& order,
            std::size_t inner = 0);

  /// At least 1.
  std::size_t rank() const { return rank_; }
  /// 1 beyond the rank.
  std::int64_t size(std::size_t dim) const { return dim < rank_ ? sizes_[dim] : 1; }
  /// In elements; 0 beyond the rank.
  std::int64_t stride(std::size_t operand, std::size_t dim) const {
    return dim < rank_ ? strides_[dim][operand] : 0;
  }
  /// Exchanges two loops.
  void swap(std::size_t a, std::size_t b);
  /// Whether a position or an offset might be negative, or not fit in 31 bits.
  bool needs_wide_index() const;

 private:
  std::size_t rank_ = 0;
  std::size_t operands_;
  std::array<std::int64_t, Shape::max_rank> sizes_;
  std::array<std::array<std::int64_t, max_operands>, Shape::max_rank> strides_;
};

}  // namespace spool::detail
