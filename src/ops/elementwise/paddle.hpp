#pragma once

#include "ops/elementwise/common.hpp"

#include <spool/paddle.hpp>

namespace spool::detail::op {

inline constexpr Attribute axis_attribute{
    "axis", -1, "the dimension at which the lower-rank operand starts; -1 aligns the last ones"};

struct PaddleHeaviside {
  static constexpr OpInfo info{"elementwise_heaviside",
                               "out = y if x = 0, 1 if x > 0, else 0",
                               {int32, int64, float32, float64}};
  static constexpr std::array attributes{axis_attribute};
  static Expr forward(Expr x, Expr y) { return where(x == 0, y, x > 0); }
  static Grads<2> backward(Expr g, Expr x, Expr /*y*/, Expr /*out*/) {
    return {Expr(), where(x == 0, g, 0)};
  }
  static Tensor call(const Call& c) {
    return paddle::elementwise_heaviside(c[0], c[1],
                                         static_cast<int>(c.integer("axis", -1, Shape::max_rank)));
  }
};

inline constexpr auto paddle_ops = hana::tuple_t<PaddleHeaviside>;

}  // namespace spool::detail::op
