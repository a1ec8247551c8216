#pragma once

#include "backend/task.hpp"

// The order in which a launch adds up its reduced outputs follows from its shape, the order of its
// loops and the number of threads. Neither the Program nor the inputs' strides have a say, so a sum
// has the same bits whatever it is spliced with.

namespace spool::detail::host {

/// A run of neighbouring positions: all of the loops inside `cut`, and `step` rounds of that one.
struct Box {
  /// The largest of at most `capacity` positions. `sizes` has the innermost loop first.
  Box(const Shape& sizes, std::int64_t capacity);

  std::size_t cut = 0;
  std::int64_t step = 1;
};

/// Each tile is summed by itself and added to its part's total, and then the parts are added up.
struct SumOrder {
  explicit SumOrder(const task::Map& launch);

  Shape dims;  ///< Of the loops, innermost first.
  Box tile;
  /// An operand runs through memory along an outer loop. Tiles are then squares, in its favour, and
  /// the order is the launch's own.
  bool is_transposed;
  int parts = 1;
  Mask reduced = 0;
  Mask completed = 0;  ///< The outputs of which each tile gives whole totals, side by side.
  Mask large = 0;      ///< Those of which a copy for each part would be too much to add up.
};

}  // namespace spool::detail::host
