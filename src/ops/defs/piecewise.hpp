#pragma once

#include "ops/defs/common.hpp"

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
  static Grads<1> backward(Expr g, Expr x, Expr out) {
    if (!is_complex(x.dtype())) return {where(x > 0, g, where(x < 0, -g, 0))};
    const Expr length = where(out == 0, 1, out);
    return {make_complex(g * (real(x) / length), g * (imag(x) / length))};
  }
};

struct Relu {
  static constexpr OpInfo info{"relu", "out = max(x, 0)", real_types};
  static Expr forward(Expr x) { return where(x <= 0, 0, x); }
  static Grads<1> backward(Expr g, Expr /*x*/, Expr out) { return {where(out <= 0, 0, g)}; }
};

inline constexpr auto piecewise_ops =
    hana::tuple_t<Maximum<Ties::split>, Minimum<Ties::split>, Heaviside, Where, Abs, Relu>;

}  // namespace spool::detail::op
