#pragma once

#include "ops/registry.hpp"
#include "program/trace.hpp"

#include <spool/spool.hpp>

#include <boost/hana/tuple.hpp>
#include <boost/hana/type.hpp>

#include <array>
#include <cmath>

// An elementwise op is a struct with `info`, and these members where they apply:
//   forward, backward  its functors over Expr. Only `forward` may use `prim`:
//                      `backward` is differentiated in turn, and a primitive has no gradient.
//   call               what `ops::call` runs, if that is more than applying the functors
//   inputs, attributes its documentation
// It is registered by standing in the list at the end of its file.

namespace spool::detail::op {

namespace hana = boost::hana;
using ops::Attribute;
using ops::Input;

inline constexpr DTypeSet bit_types = dtypes::integer | DTypeSet{boolean};

/// The inputs x and y, with what each is.
constexpr std::array<Input, 2> x_and_y(std::string_view x, std::string_view y) {
  return {{{"x", x}, {"y", y}}};
}

inline constexpr std::array one_input{Input{"x", "the operand"}};

/// The description of a function of real numbers, which takes integers as the default dtype.
constexpr OpInfo real_function(std::string_view name, std::string_view equation) {
  return {name, equation, dtypes::floating, Promotion::floating};
}

/// The forward functor of an op that is one primitive of one operand.
template <Prim which>
struct Primitive {
  static Expr forward(Expr x) { return prim(which, x); }
};

inline Expr make_complex(Expr re, Expr im) { return call<"complex">(re, im); }

/// A number in the dtype of `model`.
inline Expr number_like(Expr model, double value) { return Expr(value).to(model.dtype()); }

/// 2 to this power, and its reciprocal, are the ends of the range of normal numbers of x's dtype.
inline int widest_exponent(Expr x) { return real_type(x.dtype()) == float64 ? 1022 : 126; }

/// A power of two that moves x and y away from both ends of the range; 1 for all but extreme ones.
inline Expr moderating_scale(Expr x, Expr y) {
  const Expr size = maximum(abs(x), abs(y));
  const double bound = std::ldexp(1, widest_exponent(x) - 26);
  return where(size > bound, 0.25, where(size < 1 / bound && size != 0, 0x1p60, number_like(x, 1)));
}

/// g * (x / y); but where that quotient is out of range, g comes first and may bring it back.
inline Expr times_quotient(Expr g, Expr x, Expr y) {
  const double most = std::ldexp(1, widest_exponent(x));
  const Expr in_range = abs(x) <= most * abs(y) && abs(y) <= most * abs(x);
  return g * (x / where(in_range, y, 1)) / where(in_range, 1, y);
}

/// The gradient of hypot(x, y), which itself may be out of range; 0 at the origin.
inline Grads<2> along_radius(Expr g, Expr x, Expr y) {
  const Expr scale = moderating_scale(x, y);
  const Expr length = hypot(x * scale, where(x == 0 && y == 0, 1, y * scale));
  return {g * (x * scale / length), g * (y * scale / length)};
}

}  // namespace spool::detail::op
