#pragma once

#include "ops/elementwise/common.hpp"

namespace spool::detail::op {

/// Splits g between x and y, given where each of them loses outright. NaN gives g to both.
template <Ties ties>
Grads<2> to_winner(Expr g, Expr x, Expr y, Expr x_loses, Expr y_loses) {
  const Expr share = ties == Ties::split ? where(x == y, g * 0.5, g) : g;
  return {where(ties == Ties::second ? x_loses || x == y : x_loses, 0, share),
          where(ties == Ties::first ? y_loses || x == y : y_loses, 0, share)};
}

inline constexpr std::array ties_attribute{
    Attribute{"ties", 0, "who gets the gradient of a tie: 0 each half, 1 x, 2 y"}};

template <Ties ties>
struct Maximum {
  static constexpr OpInfo info{"maximum", "out = max(x, y)", ordered_types};
  static constexpr auto attributes = ties_attribute;
  static Expr forward(Expr x, Expr y) { return prim(Prim::max, x, y); }
  static Grads<2> backward(Expr g, Expr x, Expr y, Expr /*out*/) {
    return to_winner<ties>(g, x, y, x < y, y < x);
  }
  static Tensor call(const Call& c) {
    return maximum(c[0], c[1], static_cast<Ties>(c.integer("ties", 0, 2)));
  }
};

template <Ties ties>
struct Minimum {
  static constexpr OpInfo info{"minimum", "out = min(x, y)", ordered_types};
  static constexpr auto attributes = ties_attribute;
  static Expr forward(Expr x, Expr y) { return prim(Prim::min, x, y); }
  static Grads<2> backward(Expr g, Expr x, Expr y, Expr /*out*/) {
    return to_winner<ties>(g, x, y, y < x, x < y);
  }
  static Tensor call(const Call& c) {
    return minimum(c[0], c[1], static_cast<Ties>(c.integer("ties", 0, 2)));
  }
};

struct Heaviside {
  static constexpr OpInfo info{"heaviside", "out = 0 if x < 0, y if x = 0, 1 if x > 0",
                               ordered_types};
  static constexpr auto inputs = x_and_y("the argument of the step", "the value at zero");
  static Expr forward(Expr x, Expr y) {
    return where(x > 0, true, where(x < 0, false, where(x == 0, y, x)));
  }
  static Grads<2> backward(Expr g, Expr x, Expr /*y*/, Expr /*out*/) {
    return {Expr(), where(x == 0, g, 0)};
  }
};

struct Where {
  static constexpr OpInfo info{"where", "out = x if condition, else y", dtypes::all,
                               Promotion::selection};
  static constexpr std::array inputs{Input{"condition", "a boolean"},
                                     Input{"x", "chosen where it is true"},
                                     Input{"y", "chosen where it is false"}};
  static Expr forward(Expr condition, Expr x, Expr y) {
    return prim(Prim::select, condition, x, y);
  }
  static Grads<3> backward(Expr g, Expr condition, Expr /*x*/, Expr /*y*/, Expr /*out*/) {
    return {Expr(), where(condition, g, 0), where(condition, 0, g)};
  }
};

struct Abs {
  static constexpr OpInfo info{"abs", "out = the magnitude of x", numeric_types,
                               Promotion::real_valued};
  static Expr forward(Expr x) {
    return is_complex(x.dtype()) ? prim(Prim::hypot, real(x), imag(x)) : prim(Prim::abs, x);
  }
  static Grads<1> backward(Expr g, Expr x, Expr /*out*/) {
    if (!is_complex(x.dtype())) return {where(x > 0, g, where(x < 0, -g, 0))};
    const auto [re, im] = along_radius(g, real(x), imag(x));
    return {make_complex(re, im)};
  }
};

/// `fmax` or `fmin`. x gets the gradient of a tie.
template <Prim which>
struct SkippingNan {
  static Expr forward(Expr x, Expr y) {
    return where(isnan(x), y, prim(which, x, where(isnan(y), x, y)));
  }
  static Grads<2> backward(Expr g, Expr x, Expr y, Expr /*out*/) {
    const Expr x_wins = (which == Prim::max ? x >= y : x <= y) || isnan(y);
    return {where(x_wins, g, 0), where(x_wins, 0, g)};
  }
};

struct Fmax : SkippingNan<Prim::max> {
  static constexpr OpInfo info{"fmax", "out = max(x, y), skipping NaN", ordered_types};
};

struct Fmin : SkippingNan<Prim::min> {
  static constexpr OpInfo info{"fmin", "out = min(x, y), skipping NaN", ordered_types};
};

struct Clamp {
  static constexpr OpInfo info{"clamp", "out = min(max(x, min), max)", real_types};
  static constexpr std::array inputs{one_input[0], Input{"min", "the lower bound"},
                                     Input{"max", "the upper bound"}};
  static Expr forward(Expr x, Expr low, Expr high) {
    return is_integer(x.dtype()) ? minimum(maximum(x, low), high) : prim(Prim::clamp, x, low, high);
  }
  static Grads<3> backward(Expr g, Expr x, Expr low, Expr high, Expr /*out*/) {
    return {where(x >= low && x <= high, g, 0), where(x < low && low < high, g, 0),
            where(x > high || high < low, g, 0)};
  }
};

struct ClampMin {
  static constexpr OpInfo info{"clamp_min", "out = max(x, y); x gets the gradient of a tie",
                               ordered_types};
  static Expr forward(Expr x, Expr y) { return maximum(x, y); }
  static Grads<2> backward(Expr g, Expr x, Expr y, Expr /*out*/) {
    return {where(x >= y, g, 0), where(x < y, g, 0)};
  }
};

struct ClampMax {
  static constexpr OpInfo info{"clamp_max", "out = min(x, y); x gets the gradient of a tie",
                               ordered_types};
  static Expr forward(Expr x, Expr y) { return minimum(x, y); }
  static Grads<2> backward(Expr g, Expr x, Expr y, Expr /*out*/) {
    return {where(x <= y, g, 0), where(x > y, g, 0)};
  }
};

/// A function that is constant between its jumps.
struct Staircase {
  static Grads<1> backward(Expr /*g*/, Expr /*x*/, Expr /*out*/) { return {}; }
};

struct Sign : Staircase {
  static constexpr OpInfo info{"sign", "out = 1 if x > 0, -1 if x < 0, else 0", ordered_types};
  static Expr forward(Expr x) {
    if (is_floating_point(x.dtype())) return prim(Prim::sign, x);
    return x.dtype() <= uint8 ? x != 0 : clamp(x, -1, 1);
  }
};

template <Prim which>
struct Rounding : Staircase {
  static Expr forward(Expr x) { return is_integer(x.dtype()) ? x : prim(which, x); }
};

struct Floor : Rounding<Prim::floor> {
  static constexpr OpInfo info{"floor", "out = x rounded down", real_types};
};

struct Ceil : Rounding<Prim::ceil> {
  static constexpr OpInfo info{"ceil", "out = x rounded up", real_types};
};

struct Round : Rounding<Prim::round> {
  static constexpr OpInfo info{"round", "out = x rounded to nearest, and a tie to even",
                               real_types};
};

struct Trunc : Rounding<Prim::trunc> {
  static constexpr OpInfo info{"trunc", "out = x rounded toward zero", real_types};
};

struct CopySign {
  static constexpr OpInfo info =
      real_function("copysign", "out = the magnitude of x with the sign of y");
  static Expr forward(Expr x, Expr y) { return prim(Prim::copysign, x, y); }
  static Grads<2> backward(Expr g, Expr x, Expr /*y*/, Expr out) {
    return {where(x == 0, 0, where(x == out, g, -g))};
  }
};

struct NanToNum {
  static constexpr OpInfo info{"nan_to_num", "out = x, with NaN and the infinities replaced",
                               ordered_types};
  static constexpr auto inputs = one_input;
  static constexpr std::array attributes{
      Attribute{"nan", 0, "what replaces NaN"},
      Attribute{"posinf", NAN, "what replaces inf; NaN for the greatest finite value"},
      Attribute{"neginf", NAN, "what replaces -inf; NaN for the least finite value"}};
  static Expr forward(Expr x, Expr nan, Expr high, Expr low) {
    return is_floating_point(x.dtype()) ? prim(Prim::nan_to_num, x, nan, high, low) : x;
  }
  static Grads<4> backward(Expr g, Expr x, Expr /*nan*/, Expr /*high*/, Expr /*low*/,
                           Expr /*out*/) {
    return {where(isfinite(x), g, 0)};
  }
  static Tensor call(const Call& c) {
    return nan_to_num(c[0], {c.real("nan"), c.optional("posinf"), c.optional("neginf")});
  }
};

inline constexpr auto piecewise_ops =
    hana::tuple_t<Maximum<Ties::split>, Minimum<Ties::split>, Heaviside, Where, Abs, Fmax, Fmin,
                  Clamp, ClampMin, ClampMax, Sign, Floor, Ceil, Round, Trunc, CopySign, NanToNum>;

}  // namespace spool::detail::op
