#include <spool/paddle.hpp>
#include "ops/family.hpp"

namespace spool::paddle {
namespace {

using detail::fail;

/// Applies `function` after padding the lower-rank operand so that it starts at `axis`.
template <class Function>
Tensor aligned(std::string_view op, const Tensor& x, const Tensor& y, int axis, Function function) {
  const Shape& a = detail::impl(x, op).shape;
  const Shape& b = detail::impl(y, op).shape;
  const int spare = std::abs(static_cast<int>(a.size()) - static_cast<int>(b.size()));
  if (axis < -1 || axis > spare)
    fail(op, "axis ", axis, " is out of range for shapes ", a, " and ", b, "; it is -1, or 0 to ",
         spare);
  const bool x_is_lower = a.size() < b.size();
  Shape padded = x_is_lower ? a : b;
  const bool pads = axis != -1 && axis != spare && !padded.empty();
  for (int d = axis; pads && d < spare; ++d) padded.push_back(1);
  detail::broadcast(op, x_is_lower ? padded : a, x_is_lower ? b : padded);
  return detail::composite(op, [&] {
    if (!pads) return function(x, y);
    return x_is_lower ? function(x.reshape(padded), y) : function(x, y.reshape(padded));
  });
}

template <detail::Name name>
Tensor aligned(std::string_view op, const Tensor& x, const Tensor& y, int axis) {
  return aligned(op, x, y, axis,
                 [](const Tensor& a, const Tensor& b) { return detail::call<name>(a, b); });
}

struct Heaviside {
  static constexpr OpInfo info{"elementwise_heaviside",
                               "out = y if x = 0, 1 if x > 0, else 0",
                               {int32, int64, float32, float64}};
  static Expr forward(Expr x, Expr y) { return where(x == 0, y, x > 0); }
  static Grads<2> backward(Expr g, Expr x, Expr /*y*/, Expr /*out*/) {
    return {Expr(), where(x == 0, g, 0)};
  }
};

Expr nearly_equal(Expr a, Expr b) {
  const DType dtype = promote_types(a.dtype(), b.dtype());
  // The tolerance is a float64, and rounding it to float32 would move the boundary.
  return is_floating_point(dtype) ? a == b || abs(a - b).to(float64) < 1e-8 : a == b;
}

}  // namespace

Tensor elementwise_add(const Tensor& x, const Tensor& y, int axis) {
  return aligned<"add">("elementwise_add", x, y, axis);
}
Tensor elementwise_sub(const Tensor& x, const Tensor& y, int axis) {
  return aligned<"sub">("elementwise_sub", x, y, axis);
}
Tensor elementwise_mul(const Tensor& x, const Tensor& y, int axis) {
  return aligned<"mul">("elementwise_mul", x, y, axis);
}
Tensor elementwise_div(const Tensor& x, const Tensor& y, int axis) {
  return aligned<"div">("elementwise_div", x, y, axis);
}

Tensor elementwise_max(const Tensor& x, const Tensor& y, int axis) {
  return aligned("elementwise_max", x, y, axis,
                 [](const Tensor& a, const Tensor& b) { return maximum(a, b, Ties::second); });
}

Tensor elementwise_min(const Tensor& x, const Tensor& y, int axis) {
  return aligned("elementwise_min", x, y, axis,
                 [](const Tensor& a, const Tensor& b) { return minimum(a, b, Ties::second); });
}

Tensor elementwise_heaviside(const Tensor& x, const Tensor& y, int axis) {
  constexpr std::string_view op = "elementwise_heaviside";
  if (x.dtype() != y.dtype())
    fail(op, "the dtypes differ, ", x.dtype(), " and ", y.dtype(), "; cast one with to(dtype)");
  return aligned(op, x, y, axis, elementwise<Heaviside, const Tensor&, const Tensor&>);
}

Tensor elementwise_floordiv(const Tensor& x, const Tensor& y, int axis, float scale_y) {
  constexpr std::string_view op = "elementwise_floordiv";
  for (const Tensor* operand : {&x, &y}) detail::check_dtype(op, operand->dtype(), {int32, int64});
  if (!std::isfinite(scale_y)) fail(op, "Scale_y must be finite, not ", scale_y);
  if (scale_y == 0 && x.numel() != 0 && y.numel() != 0)
    fail(op, "a Scale_y of 0 makes a division by zero");
  if (scale_y == 1) return aligned<"floor_divide">(op, x, y, axis);
  return aligned(op, x, y, axis, fuse([&](Expr a, Expr b) {
                   const Expr divisor = b.to(float64) * scale_y;
                   // The integer division is by 1, or by the 0 that has to be reported.
                   return floor_divide(floor_divide(a.to(float64), divisor).to((a + b).dtype()),
                                       divisor != 0);
                 }));
}

Tensor less_than(const Tensor& x, const Tensor& y, int axis) {
  return aligned<"less">("less_than", x, y, axis);
}
Tensor less_equal(const Tensor& x, const Tensor& y, int axis) {
  return aligned<"less_equal">("less_equal", x, y, axis);
}
Tensor greater_than(const Tensor& x, const Tensor& y, int axis) {
  return aligned<"greater">("greater_than", x, y, axis);
}
Tensor greater_equal(const Tensor& x, const Tensor& y, int axis) {
  return aligned<"greater_equal">("greater_equal", x, y, axis);
}
Tensor equal(const Tensor& x, const Tensor& y, int axis) {
  return aligned("equal", x, y, axis, fuse(nearly_equal));
}

Tensor not_equal(const Tensor& x, const Tensor& y, int axis) {
  return aligned("not_equal", x, y, axis, fuse([](Expr a, Expr b) { return !nearly_equal(a, b); }));
}

}  // namespace spool::paddle

void spool::detail::add_paddle(Registry& registry) {
  using namespace row;
  const auto axis = attribute<int>(
      "axis", -1, "the dimension at which the lower-rank operand starts; -1 aligns the last ones");
  const auto add = [&](const OpInfo& info, Tensor (*function)(const Tensor&, const Tensor&, int)) {
    registry.add(info, function, input("x", "the first operand"), input("y", "the second operand"),
                 axis);
  };
  add({"elementwise_add", "out = x + y", dtypes::all}, paddle::elementwise_add);
  add({"elementwise_sub", "out = x - y", numeric_types}, paddle::elementwise_sub);
  add({"elementwise_mul", "out = x * y", dtypes::all}, paddle::elementwise_mul);
  add({"elementwise_div", "out = x / y", dtypes::all}, paddle::elementwise_div);
  add({"elementwise_max", "out = max(x, y); y gets the gradient of a tie", ordered_types},
      paddle::elementwise_max);
  add({"elementwise_min", "out = min(x, y); y gets the gradient of a tie", ordered_types},
      paddle::elementwise_min);
  add(paddle::Heaviside::info, paddle::elementwise_heaviside);
  registry
      .add(without_gradient("elementwise_floordiv", "out = floor(x / (Scale_y * y))",
                            {int32, int64}),
           paddle::elementwise_floordiv, input("x", "the dividend"), input("y", "the divisor"),
           axis, attribute<float>("Scale_y", 1, "a factor that y takes first"))
      .entry.checkpoints = {
      {1, "adds the attribute Scale_y, whose default of 1 keeps the earlier behaviour"}};
}
