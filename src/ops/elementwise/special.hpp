#pragma once

#include "ops/elementwise/activations.hpp"
#include "ops/elementwise/analytic.hpp"

// The special functions of statistics. Most of those that are formulas compute in float64.

namespace spool::detail::op {

/// c[0] + c[1] z + c[2] z^2...
inline Expr polynomial_in(Expr z, std::initializer_list<double> coefficients) {
  Expr sum = std::rbegin(coefficients)[0];
  for (auto c = std::rbegin(coefficients) + 1; c != std::rend(coefficients); ++c)
    sum = sum * z + *c;
  return sum;
}

struct Erfc : Primitive<Prim::erfc> {
  static constexpr OpInfo info = real_function("erfc", "out = 1 - erf(x)");
  static Grads<1> backward(Expr g, Expr x, Expr out) { return {-Erf::backward(g, x, out)[0]}; }
};

struct ErfInv {
  static constexpr OpInfo info = real_function("erfinv", "out = the number whose erf is x");
  static Expr forward(Expr x) {
    // Chebyshev fits of erfinv(a) / a to seven digits, in Giles's variable and its root.
    const Expr a = abs(x), depth = -log((1 - a) * (1 + a)), root = sqrt(depth);
    const Expr middle =
        polynomial_in(depth - 2.5, {1.50140936, 0.2466402791, -0.004177392875, -0.001252726392,
                                    0.0002183493862, -4.972419689e-6, -3.463985268e-6,
                                    4.681313481e-7, 2.33359672e-8, -8.93192597e-9});
    const Expr tail = polynomial_in(
        root - 4, {0.9599459984, 0.01238658481, -0.002782820434, 0.0004803178414, -3.560528606e-5,
                   -2.508446369e-5, 1.445754611e-5, -6.822766426e-6, 9.808344937e-6,
                   -7.417206904e-6, 1.746099784e-6, 2.344460817e-7, -1.072422686e-7});
    Expr y = a * where(depth < 5, middle, tail * root);
    if (x.dtype() == float64) {
      // A step of Halley's method triples the digits.
      const Expr newton = where(a < 0.5, erf(y) - a, (1 - a) - erfc(y)) * exp(y * y) /
                          (2 * std::numbers::inv_sqrtpi);
      y = y - newton / (1 + y * newton);
    }
    return copysign(where(a == 1, HUGE_VAL, y), x);
  }
  static Grads<1> backward(Expr g, Expr /*x*/, Expr out) {
    return {g * exp(out * out) * (0.5 / std::numbers::inv_sqrtpi)};
  }
};

struct Ndtr {
  static constexpr OpInfo info = real_function("ndtr", "out = erfc(-x / sqrt(2)) / 2");
  static Expr forward(Expr x) {
    constexpr double root = -std::numbers::sqrt2 / 2;
    if (x.dtype() != float64) return erfc(x.to(float64) * root) * 0.5;
    // The tail magnifies the rounding of the argument, so that is found and made up for.
    constexpr double head = -0x1.6a09e6p-1, tail = -0x1.9fcef32422cbfp-27;
    const Expr a = clamp(x, -40, 40), high = a.to(float32).to(float64);
    const Expr exact = high * head, small = high * tail + (a - high) * root;
    const Expr t = exact + small, lost = small - (t - exact);
    return erfc(t) * (0.5 - where(t > 0, lost * (t + sqrt(t * t + 1.5)) * 0.5, 0));
  }
  static Grads<1> backward(Expr g, Expr x, Expr /*out*/) {
    return {g * NormalCdf::density(clamp(x.to(float64), -100, 100))};
  }
};

struct LogNdtr {
  static constexpr OpInfo info = real_function("log_ndtr", "out = ln(ndtr(x))");
  static constexpr double far = -20;

  /// -x ndtr(x) over the density, by its asymptotic series.
  static Expr tail_ratio(Expr x) {
    return polynomial_in(square(reciprocal(x)),
                         {1, -1, 3, -15, 105, -945, 10395, -135135, 2027025, -34459425});
  }
  static Expr forward(Expr narrow) {
    constexpr double log_root_two_pi = 0.91893853320467274178;
    const Expr x = narrow.to(float64), lesser = ndtr(-abs(x));
    return where(x > 0, log1p(-lesser),
                 log(where(x < far, tail_ratio(x) / -x, lesser)) -
                     where(x < far, x * 0.5 * x + log_root_two_pi, 0));
  }
  static Grads<1> backward(Expr g, Expr narrow, Expr /*out*/) {
    const Expr x = narrow.to(float64), is_far = x < far;
    const Expr low = where(is_far, x, far), high = where(is_far, 0, clamp_max(x, 100));
    return {g * where(is_far, -low / tail_ratio(low), NormalCdf::density(high) / ndtr(high))};
  }
};

struct Digamma {
  static constexpr OpInfo info = real_function("digamma", "out = the derivative of lgamma(x)");
  /// So many steps of the recurrence lead to where the asymptotic series holds.
  static constexpr int steps = 10;

  static Expr forward(Expr narrow) {
    const Expr x = narrow.to(float64), y = where(x < 0, 1 - x, x), r = 1 / (y + steps);
    Expr rest = r * (0.5 + r * polynomial_in(r * r, {1. / 12, -1. / 120, 1. / 252, -1. / 240,
                                                     1. / 132, -691. / 32760, 1. / 12}));
    for (int k = steps - 1; k > 0; --k) rest = rest + 1 / (y + k);
    const Expr positive = log(y + steps) - rest - 1 / y, fraction = x - round(x);
    // The cotangent is the tangent of the complement, which keeps its zero exact.
    const Expr angle = where(abs(fraction) > 0.25, copysign(0.5, fraction) - fraction, fraction);
    const Expr tangent = tan(angle * std::numbers::pi);
    const Expr pole = std::numbers::pi * where(abs(fraction) > 0.25, tangent, 1 / tangent);
    return where(x < 0, where(fraction == 0, NAN, positive - pole), positive);
  }
  static Grads<1> backward(Expr g, Expr narrow, Expr /*out*/) {
    const Expr x = narrow.to(float64), y = where(x < 0, 1 - x, x), r = reciprocal(y + steps);
    Expr sum = r + r * r *
                       (0.5 + r * polynomial_in(r * r, {1. / 6, -1. / 30, 1. / 42, -1. / 30,
                                                        5. / 66, -691. / 2730, 7. / 6}));
    for (int k = steps - 1; k >= 0; --k) sum = sum + square(reciprocal(y + k));
    const Expr angle = where(x < 0, x - round(x).detach(), 0.5) * std::numbers::pi;
    return {g * where(x < 0, square(std::numbers::pi / sin(angle)) - sum, sum)};
  }
};

struct Lgamma {
  static constexpr OpInfo info = real_function("lgamma", "out = ln(abs(gamma(x)))");
  static Expr forward(Expr x) {
    // SLEEF's overflows early, where the first term of Stirling's formula is all that counts.
    return where(x > 1e30, x * (log(x) - 1), prim(Prim::lgamma, x));
  }
  static Grads<1> backward(Expr g, Expr x, Expr /*out*/) { return {g * digamma(x)}; }
};

struct Xlogy {
  static constexpr OpInfo info = real_function("xlogy", "out = x ln(y), and 0 if x is 0");
  static Expr forward(Expr x, Expr y) { return where(x == 0 && !isnan(y), 0, x * log(y)); }
  static Grads<2> backward(Expr g, Expr x, Expr y, Expr /*out*/) {
    const Expr inside = where(x == 0 && y <= 0, 1, y);
    return {where(g == 0 && isinf(log(inside.detach())), 0, g * log(inside)), g * (x / inside)};
  }
};

inline constexpr auto special_ops =
    hana::tuple_t<Erfc, ErfInv, Ndtr, LogNdtr, Digamma, Lgamma, Xlogy>;

}  // namespace spool::detail::op
