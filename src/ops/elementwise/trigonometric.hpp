#pragma once

#include "ops/elementwise/common.hpp"

#include <numbers>

namespace spool::detail::op {

struct Sin : Primitive<Prim::sin> {
  static constexpr OpInfo info = real_function("sin", "out = sin(x)");
  static Grads<1> backward(Expr g, Expr x, Expr /*out*/) { return {g * cos(x)}; }
};

struct Cos : Primitive<Prim::cos> {
  static constexpr OpInfo info = real_function("cos", "out = cos(x)");
  static Grads<1> backward(Expr g, Expr x, Expr /*out*/) { return {g * -sin(x)}; }
};

struct Tan : Primitive<Prim::tan> {
  static constexpr OpInfo info = real_function("tan", "out = tan(x)");
  static Grads<1> backward(Expr g, Expr /*x*/, Expr out) { return {g * (1 + out * out)}; }
};

struct Asin : Primitive<Prim::asin> {
  static constexpr OpInfo info = real_function("asin", "out = the angle whose sine is x");
  static Grads<1> backward(Expr g, Expr x, Expr /*out*/) { return {g / sqrt((1 - x) * (1 + x))}; }
};

struct Acos : Primitive<Prim::acos> {
  static constexpr OpInfo info = real_function("acos", "out = the angle whose cosine is x");
  static Grads<1> backward(Expr g, Expr x, Expr out) { return Asin::backward(-g, x, out); }
};

struct Atan : Primitive<Prim::atan> {
  static constexpr OpInfo info = real_function("atan", "out = the angle whose tangent is x");
  static Grads<1> backward(Expr g, Expr x, Expr /*out*/) {
    // Where the 1 no longer counts, the square could overflow.
    const Expr is_large = abs(x) > 0x1p28;
    const Expr moderate = where(is_large, 0, x);
    return {g / where(is_large, x, 1 + moderate * moderate) / where(is_large, x, 1)};
  }
};

struct Atan2 {
  static constexpr OpInfo info = real_function("atan2", "out = the angle of the point (x, y)");
  static constexpr std::array inputs{Input{"y", "the ordinate"}, Input{"x", "the abscissa"}};
  static Expr forward(Expr y, Expr x) { return prim(Prim::atan2, y, x); }
  static Grads<2> backward(Expr g, Expr y, Expr x, Expr /*out*/) {
    // At infinity the gradient is 0, as it is taken to be at the origin.
    const Expr is_infinite = isinf(x) || isinf(y);
    const Expr a = where(is_infinite, 0, x), b = where(is_infinite, 0, y);
    const Expr is_flat = a == 0 && b == 0;
    const Expr radius = hypot(b, where(is_flat, 1, a));
    const Expr weight = where(is_flat, 0, g);
    return {times_quotient(weight, a / radius, radius),
            times_quotient(-weight, b / radius, radius)};
  }
};

struct Hypot {
  static constexpr OpInfo info = real_function("hypot", "out = sqrt(x ^ 2 + y ^ 2)");
  static Expr forward(Expr x, Expr y) { return prim(Prim::hypot, x, y); }
  static Grads<2> backward(Expr g, Expr x, Expr y, Expr /*out*/) { return along_radius(g, x, y); }
};

struct Sinh : Primitive<Prim::sinh> {
  static constexpr OpInfo info = real_function("sinh", "out = sinh(x)");
  static Grads<1> backward(Expr g, Expr x, Expr /*out*/) { return {g * cosh(x)}; }
};

struct Cosh : Primitive<Prim::cosh> {
  static constexpr OpInfo info = real_function("cosh", "out = cosh(x)");
  static Grads<1> backward(Expr g, Expr x, Expr /*out*/) { return {g * sinh(x)}; }
};

struct Tanh : Primitive<Prim::tanh> {
  static constexpr OpInfo info = real_function("tanh", "out = tanh(x)");
  static Grads<1> backward(Expr g, Expr /*x*/, Expr out) { return {g * (1 - out * out)}; }
};

/// log1p(excess); or ln(2 x) where x is so large that this is the same, and `excess` may overflow.
inline Expr log_of_sum(Expr x, Expr excess) {
  const Expr is_large = x > 0x1p28;
  return log1p(where(is_large, x - 1, excess)) +
         where(is_large, Expr(std::numbers::ln2).to(x.dtype()), 0);
}

struct Asinh {
  static constexpr OpInfo info = real_function("asinh", "out = ln(x + sqrt(x ^ 2 + 1))");
  static Expr forward(Expr x) {
    const Expr a = abs(x);
    return copysign(log_of_sum(a, a + a * a / (1 + sqrt(1 + a * a))), x);
  }
  static Grads<1> backward(Expr g, Expr x, Expr /*out*/) { return {g / hypot(x, 1)}; }
};

struct Acosh {
  static constexpr OpInfo info = real_function("acosh", "out = ln(x + sqrt(x ^ 2 - 1))");
  static Expr forward(Expr x) {
    const Expr t = where(x < 1, NAN, x - 1);
    return log_of_sum(x, t + sqrt(t * t + 2 * t));
  }
  static Grads<1> backward(Expr g, Expr x, Expr /*out*/) {
    return {g / where(x > 0x1p28, x, sqrt((x - 1) * (where(x > 0x1p28, 1, x) + 1) + 0))};
  }
};

struct Atanh {
  static constexpr OpInfo info = real_function("atanh", "out = ln((1 + x) / (1 - x)) / 2");
  static Expr forward(Expr x) {
    const Expr a = abs(x);
    return copysign(0.5 * log1p((a + a) / (1 - a)), x);
  }
  static Grads<1> backward(Expr g, Expr x, Expr /*out*/) { return {g / ((1 - x) * (1 + x))}; }
};

inline constexpr auto trigonometric_ops =
    hana::tuple_t<Sin, Cos, Tan, Asin, Acos, Atan, Atan2, Hypot, Sinh, Cosh, Tanh, Asinh, Acosh,
                  Atanh>;

}  // namespace spool::detail::op
