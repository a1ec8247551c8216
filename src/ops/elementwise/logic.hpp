#pragma once

#include "ops/elementwise/common.hpp"

namespace spool::detail::op {

constexpr OpInfo comparison(std::string_view name, std::string_view equation,
                            DTypeSet dtypes = ordered_types) {
  return {name, equation, dtypes, Promotion::comparison, true};
}
constexpr OpInfo logical(std::string_view name, std::string_view equation) {
  return {name, equation, dtypes::all, Promotion::logical, true};
}
constexpr OpInfo bitwise(std::string_view name, std::string_view equation) {
  return {name, equation, bit_types, Promotion::modular, true};
}

struct Less {
  static constexpr OpInfo info = comparison("less", "out = x < y");
  static Expr forward(Expr x, Expr y) { return prim(Prim::lt, x, y); }
};

struct LessEqual {
  static constexpr OpInfo info = comparison("less_equal", "out = x <= y");
  static Expr forward(Expr x, Expr y) { return prim(Prim::le, x, y); }
};

struct Greater {
  static constexpr OpInfo info = comparison("greater", "out = x > y");
  static Expr forward(Expr x, Expr y) { return y < x; }
};

struct GreaterEqual {
  static constexpr OpInfo info = comparison("greater_equal", "out = x >= y");
  static Expr forward(Expr x, Expr y) { return y <= x; }
};

struct Equal {
  static constexpr OpInfo info = comparison("equal", "out = x == y", dtypes::all);
  static Expr forward(Expr x, Expr y) {
    return is_complex(x.dtype()) ? real(x) == real(y) && imag(x) == imag(y) : prim(Prim::eq, x, y);
  }
};

struct NotEqual {
  static constexpr OpInfo info = comparison("not_equal", "out = x != y", dtypes::all);
  static Expr forward(Expr x, Expr y) {
    return is_complex(x.dtype()) ? !(x == y) : prim(Prim::ne, x, y);
  }
};

struct IsNan {
  static constexpr OpInfo info = comparison("isnan", "out = x is NaN", dtypes::all);
  static Expr forward(Expr x) { return not_equal(x, x); }
};

struct IsInf {
  static constexpr OpInfo info = comparison("isinf", "out = x is infinite", dtypes::all);
  static Expr forward(Expr x) {
    if (is_complex(x.dtype())) return isinf(real(x)) || isinf(imag(x));
    return is_floating_point(x.dtype()) ? abs(x) == HUGE_VAL : Expr(false);
  }
};

struct IsFinite {
  static constexpr OpInfo info =
      comparison("isfinite", "out = x is neither infinite nor NaN", dtypes::all);
  static Expr forward(Expr x) {
    if (is_complex(x.dtype())) return isfinite(real(x)) && isfinite(imag(x));
    return is_floating_point(x.dtype()) ? abs(x) < HUGE_VAL : Expr(true);
  }
};

struct IsClose {
  static constexpr OpInfo info =
      comparison("isclose", "out = abs(x - y) <= atol + rtol abs(y)", dtypes::all);
  static constexpr auto inputs = x_and_y("the value", "the reference");
  static constexpr std::array attributes{Attribute{"rtol", 1e-5, "the relative tolerance"},
                                         Attribute{"atol", 1e-8, "the absolute tolerance"},
                                         Attribute{"equal_nan", 0, "1 makes NaN close to NaN"}};
  static Expr forward(Expr x, Expr y, Expr rtol, Expr atol, Expr equal_nan) {
    const Expr distance = abs(x - y);
    // The magnitude of a finite complex number may overflow.
    const Expr relative = is_complex(y.dtype()) ? real(rtol) * abs(y * 0.5) * 2 : rtol * abs(y);
    return x == y || (distance <= real(atol) + relative && distance < HUGE_VAL) ||
           (equal_nan != 0 && isnan(x) && isnan(y));
  }
  static Tensor call(const Call& c) {
    return isclose(c[0], c[1], {c.real("rtol"), c.real("atol"), c.flag("equal_nan")});
  }
};

struct BitwiseAnd {
  static constexpr OpInfo info = bitwise("bitwise_and", "out = the bits set in both x and y");
  static Expr forward(Expr x, Expr y) { return prim(Prim::bit_and, x, y); }
};

struct BitwiseOr {
  static constexpr OpInfo info = bitwise("bitwise_or", "out = the bits set in x or y");
  static Expr forward(Expr x, Expr y) { return prim(Prim::bit_or, x, y); }
};

struct BitwiseXor {
  static constexpr OpInfo info =
      bitwise("bitwise_xor", "out = the bits set in just one of x and y");
  static Expr forward(Expr x, Expr y) { return prim(Prim::bit_xor, x, y); }
};

struct BitwiseNot {
  static constexpr OpInfo info = bitwise("bitwise_not", "out = the bits not set in x");
  static Expr forward(Expr x) { return prim(Prim::bit_not, x); }
};

struct ShiftLeft {
  static constexpr OpInfo info{"bitwise_left_shift", "out = x << y", dtypes::integer,
                               Promotion::common, true};
  static Expr forward(Expr x, Expr y) { return prim(Prim::shift_left, x, y); }
};

struct ShiftRight {
  static constexpr OpInfo info{"bitwise_right_shift", "out = x >> y", dtypes::integer,
                               Promotion::common, true};
  static Expr forward(Expr x, Expr y) { return prim(Prim::shift_right, x, y); }
};

struct LogicalAnd : BitwiseAnd {
  static constexpr OpInfo info = logical("logical_and", "out = x != 0 and y != 0");
};

struct LogicalOr : BitwiseOr {
  static constexpr OpInfo info = logical("logical_or", "out = x != 0 or y != 0");
};

struct LogicalXor : BitwiseXor {
  static constexpr OpInfo info = logical("logical_xor", "out = (x != 0) != (y != 0)");
};

struct LogicalNot : BitwiseNot {
  static constexpr OpInfo info = logical("logical_not", "out = x == 0");
};

inline constexpr auto logic_ops =
    hana::tuple_t<Less, LessEqual, Greater, GreaterEqual, Equal, NotEqual, IsNan, IsInf, IsFinite,
                  IsClose, ShiftLeft, ShiftRight, BitwiseAnd, BitwiseOr, BitwiseXor, BitwiseNot,
                  LogicalAnd, LogicalOr, LogicalXor, LogicalNot>;

}  // namespace spool::detail::op
