#pragma once

#include "program/primitive.hpp"

#include <spool/fuse.hpp>

namespace spool::detail {

/// From "mean", "sum" or "none".
Reduce parse_reduction(std::string_view op, std::string_view reduction);

/// weight * loss, where no weight is no loss even if that is infinite.
struct Weighted {
  static constexpr OpInfo info{"mul"};
  static Expr forward(Expr weight, Expr loss) {
    return weight * where(weight == 0 && loss == HUGE_VAL, 0, loss);
  }
  static Grads<2> backward(Expr g, Expr weight, Expr loss, Expr /*out*/) {
    return {elementwise<Weighted>(g, loss), g * weight};
  }
};

}  // namespace spool::detail
