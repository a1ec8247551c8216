#pragma once

#include "ops/elementwise/common.hpp"

#include <numbers>

namespace spool::detail::op {

struct Exp {
  static constexpr OpInfo info{"exp", "out = e ^ x", inexact_types, Promotion::floating};
  static Expr forward(Expr x) {
    if (!is_complex(x.dtype())) return prim(Prim::exp, x);
    // A length that overflows may have parts that do not, so it comes as two factors.
    const Expr is_long = real(x) > (widest_exponent(x) + 1) * std::numbers::ln2;
    const Expr length = exp(where(is_long, real(x) * 0.5, real(x)));
    const Expr rest = where(is_long, length, 1);
    const Expr angle = imag(x);
    return make_complex(length * prim(Prim::cos, angle) * rest,
                        where(angle == 0, angle, length * prim(Prim::sin, angle) * rest));
  }
  static Grads<1> backward(Expr g, Expr /*x*/, Expr out) { return {g * conj(out)}; }
};

struct Expm1 : Primitive<Prim::expm1> {
  static constexpr OpInfo info = real_function("expm1", "out = e ^ x - 1");
  static Grads<1> backward(Expr g, Expr x, Expr /*out*/) { return {g * exp(x)}; }
};

struct Log {
  static constexpr OpInfo info{"log", "out = ln(x)", inexact_types, Promotion::floating};
  static Expr forward(Expr x) {
    if (!is_complex(x.dtype())) return prim(Prim::log, x);
    const Expr re = real(x), im = imag(x), scale = moderating_scale(re, im);
    const Expr large = maximum(abs(re), abs(im)), small = minimum(abs(re), abs(im));
    // Near the unit circle the length would round away all that its logarithm has.
    return make_complex(
        where(large > 0.5 && large < 2, log1p((large - 1) * (large + 1) + small * small) * 0.5,
              log(hypot(re * scale, im * scale)) - log(scale)),
        atan2(im, re));
  }
  static Grads<1> backward(Expr g, Expr x, Expr /*out*/) { return {g / conj(x)}; }
};

struct Log1p : Primitive<Prim::log1p> {
  static constexpr OpInfo info = real_function("log1p", "out = ln(1 + x)");
  static Grads<1> backward(Expr g, Expr x, Expr /*out*/) { return {g / (1 + x)}; }
};

struct Log2 : Primitive<Prim::log2> {
  static constexpr OpInfo info = real_function("log2", "out = ln(x) / ln(2)");
  static Grads<1> backward(Expr g, Expr x, Expr /*out*/) { return {g / x * std::numbers::log2e}; }
};

struct Log10 : Primitive<Prim::log10> {
  static constexpr OpInfo info = real_function("log10", "out = ln(x) / ln(10)");
  static Grads<1> backward(Expr g, Expr x, Expr /*out*/) { return {g * std::numbers::log10e / x}; }
};

struct LogAddExp {
  static constexpr OpInfo info = real_function("logaddexp", "out = ln(e ^ x + e ^ y)");
  static Expr forward(Expr x, Expr y) {
    return maximum(x, y) + log1p(exp(where(x == y, 0, -abs(x - y))));
  }
  static Grads<2> backward(Expr g, Expr x, Expr y, Expr /*out*/) {
    const Expr lead = where(x == y && isinf(x), 0, x - y);
    return {g * sigmoid(lead), g * sigmoid(-lead)};
  }
};

struct Sqrt {
  static constexpr OpInfo info{"sqrt", "out = the square root of x", inexact_types,
                               Promotion::floating};
  static Expr forward(Expr x) {
    if (!is_complex(x.dtype())) return prim(Prim::sqrt, x);
    const Expr re = real(x), im = imag(x), scale = moderating_scale(re, im);
    // The larger part is a sum of positive terms, and the smaller follows from it.
    const Expr large =
        where(isinf(im), HUGE_VAL,
              sqrt((abs(re * scale) + hypot(re * scale, im * scale)) * 0.5) / sqrt(scale));
    const Expr small = where(isinf(im) || large == 0, abs(im), abs(im) / (2 * large));
    return make_complex(where(re < 0, small, large), copysign(where(re < 0, large, small), im));
  }
  static Grads<1> backward(Expr g, Expr /*x*/, Expr out) { return {g / (2 * conj(out))}; }
};

struct Rsqrt {
  static constexpr OpInfo info = real_function("rsqrt", "out = 1 / sqrt(x)");
  static Expr forward(Expr x) { return 1 / sqrt(x); }
  static Grads<1> backward(Expr g, Expr /*x*/, Expr out) { return {g * -0.5 * out * out * out}; }
};

struct Erf : Primitive<Prim::erf> {
  static constexpr OpInfo info = real_function("erf", "out = the error function of x");
  static Grads<1> backward(Expr g, Expr x, Expr /*out*/) {
    const Expr b = clamp(x, -100, 100);  // Beyond, every derivative is 0.
    return {g * exp(-b * b) * (2 * std::numbers::inv_sqrtpi)};
  }
};

inline constexpr auto analytic_ops =
    hana::tuple_t<Exp, Expm1, Log, Log1p, Log2, Log10, LogAddExp, Sqrt, Rsqrt, Erf>;

}  // namespace spool::detail::op
