#pragma once

#include "ops/defs/common.hpp"

#include <spool/paddle.hpp>

namespace spool::detail::op {

inline constexpr Attribute axis_attribute{
    "axis", -1, "the dimension at which the lower-rank operand starts; -1 aligns the last ones"};

inline int axis_of(const Call& c) {
  return static_cast<int>(c.integer("axis", -1, Shape::max_rank));
}

template <Tensor (*function)(const Tensor&, const Tensor&, int)>
struct PaddleOp {
  static constexpr auto inputs = x_and_y("the first operand", "the second operand");
  static constexpr std::array attributes{axis_attribute};
  static Tensor call(const Call& c) { return function(c[0], c[1], axis_of(c)); }
};

struct PaddleAdd : PaddleOp<paddle::elementwise_add> {
  static constexpr OpInfo info{"elementwise_add", "out = x + y", dtypes::all};
};

struct PaddleSub : PaddleOp<paddle::elementwise_sub> {
  static constexpr OpInfo info{"elementwise_sub", "out = x - y", numeric_types};
};

struct PaddleMul : PaddleOp<paddle::elementwise_mul> {
  static constexpr OpInfo info{"elementwise_mul", "out = x * y", dtypes::all};
};

struct PaddleDiv : PaddleOp<paddle::elementwise_div> {
  static constexpr OpInfo info{"elementwise_div", "out = x / y", dtypes::all};
};

struct PaddleMax : PaddleOp<paddle::elementwise_max> {
  static constexpr OpInfo info{"elementwise_max", "out = max(x, y); y gets the gradient of a tie",
                               ordered_types};
};

struct PaddleMin : PaddleOp<paddle::elementwise_min> {
  static constexpr OpInfo info{"elementwise_min", "out = min(x, y); y gets the gradient of a tie",
                               ordered_types};
};

struct PaddleHeaviside : PaddleOp<paddle::elementwise_heaviside> {
  static constexpr OpInfo info{"elementwise_heaviside",
                               "out = y if x = 0, 1 if x > 0, else 0",
                               {int32, int64, float32, float64}};
  static Expr forward(Expr x, Expr y) { return where(x == 0, y, x > 0); }
  static Grads<2> backward(Expr g, Expr x, Expr /*y*/, Expr /*out*/) {
    return {Expr(), where(x == 0, g, 0)};
  }
};

struct PaddleFloorDiv {
  static constexpr OpInfo info{.name = "elementwise_floordiv",
                               .equation = "out = floor(x / (Scale_y * y))",
                               .dtypes = {int32, int64},
                               .no_gradient = true};
  static constexpr auto inputs = x_and_y("the dividend", "the divisor");
  static constexpr std::array attributes{axis_attribute,
                                         Attribute{"Scale_y", 1, "a factor that y takes first"}};
  static constexpr std::array checkpoints{
      Checkpoint{1, "adds the attribute Scale_y, whose default of 1 keeps the earlier behaviour"}};
  static Tensor call(const Call& c) {
    return paddle::elementwise_floordiv(c[0], c[1], axis_of(c),
                                        static_cast<float>(c.real("Scale_y")));
  }
};

inline constexpr auto paddle_ops =
    hana::tuple_t<PaddleAdd, PaddleSub, PaddleMul, PaddleDiv, PaddleMax, PaddleMin, PaddleHeaviside,
                  PaddleFloorDiv>;

}  // namespace spool::detail::op
