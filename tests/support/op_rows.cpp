// The table of elementwise ops. A registered op that has no row here fails a test.
#include "support/op_table.hpp"

#include <boost/math/special_functions/digamma.hpp>
#include <boost/math/special_functions/erf.hpp>

#include <cmath>

namespace testing {
namespace {

using Int = std::int64_t;
using Bits = std::uint64_t;

// Formulas over the operands x, y and z.
#define REAL(...)                                                                         \
  []([[maybe_unused]] Real x, [[maybe_unused]] Real y, [[maybe_unused]] Real z) -> Real { \
    return __VA_ARGS__;                                                                   \
  }
#define INTEGER(...)                                             \
  [](Int x, [[maybe_unused]] Int y, [[maybe_unused]] int bits) { \
    return static_cast<Int>(__VA_ARGS__);                        \
  }
#define COMPLEX(...) \
  [](Wide x, [[maybe_unused]] Wide y, [[maybe_unused]] Wide z) -> Wide { return __VA_ARGS__; }

Real python_remainder(Real x, Real y) {
  const Real rest = std::fmod(x, y);
  if (rest == 0) return std::copysign(0.0L, y);
  return (rest < 0) != (y < 0) ? rest + y : rest;
}

Real python_floor_divide(Real x, Real y) {
  if (y == 0) return x / y;
  const Real rest = std::fmod(x, y);
  const Real quotient = std::round((x - rest) / y) - (rest != 0 && (rest < 0) != (y < 0) ? 1 : 0);
  return quotient == 0 ? std::copysign(0.0L, x / y) : quotient;
}

Int integer_floor_divide(Int x, Int y) {
  const auto wide = static_cast<__int128>(x);
  return static_cast<Int>((wide - (wide % y + y) % y) / y);
}

Bits integer_pow(Int x, Int y) {
  if (y < 0 && x != 1 && x != -1) return 0;
  if (y == 0) return 1;
  const Bits half = integer_pow(x, static_cast<Int>(static_cast<Bits>(y) / 2));
  return half * half * (y % 2 != 0 ? x : 1);
}

Real greatest(Real x, Real y) {
  if (std::isnan(x) || std::isnan(y)) return NAN;
  return x > y || (x == y && std::signbit(y)) ? x : y;
}

Real step(Real x, Real at_zero) { return x == 0 ? at_zero : Real(x > 0); }

OpRow predicate(std::string name, decltype(OpRow::real) real,
                decltype(OpRow::complex) complex = {}) {
  return {.name = std::move(name),
          .real = std::move(real),
          .complex = std::move(complex),
          .result = OpRow::boolean};
}

OpRow function(std::string name, decltype(OpRow::real) real, double ulps, double low = -2,
               double high = 2) {
  return {.name = std::move(name),
          .real = std::move(real),
          .ulps = ulps,
          .low = low,
          .high = high,
          .floats_integers = true};
}

OpRow with_complex(OpRow row, decltype(OpRow::complex) complex) {
  row.complex = std::move(complex);
  return row;
}

Real inverse_erf(Real x) {
  if (std::fabs(x) < 1) return x == 0 ? x : boost::math::erf_inv(x);
  return std::fabs(x) == 1 ? x * INFINITY : NAN;
}

Real normal_below(Real x) { return std::erfc(-x / std::sqrt(2.0L)) / 2; }

/// The lower tail is Laplace's continued fraction.
Real log_normal_below(Real x) {
  if (!(x < -5)) return x > 0 ? std::log1p(-normal_below(-x)) : std::log(normal_below(x));
  Real fraction = -x;
  for (int k = 200; k > 0; --k) fraction = k / fraction - x;
  return -x * x / 2 - std::log(fraction * std::sqrt(2 * std::acos(-1.0L)));
}

Real digamma_of(Real x) {
  if (x == 0) return -1 / x;
  if (x == INFINITY) return x;
  return x > 0 || (x < 0 && x != std::floor(x)) ? boost::math::digamma(x) : NAN;
}

OpRow with_floor(OpRow row, decltype(OpRow::floor) floor) {
  row.floor = std::move(floor);
  return row;
}

Real softplus_of(Real x) { return std::max(x, 0.0L) + std::log1p(std::exp(-std::fabs(x))); }

bool is_close(Wide x, Wide y) {
  return x == y ||
         (std::isfinite(std::abs(x - y)) && std::abs(x - y) <= 1e-8L + 1e-5L * std::abs(y));
}

std::vector<OpRow> arithmetic_rows() {
  return {
      {"add", REAL(x + y), INTEGER(Bits(x) + Bits(y)), COMPLEX(x + y)},
      {"sub", REAL(x - y), INTEGER(Bits(x) - Bits(y)), COMPLEX(x - y)},
      {"mul", REAL(x * y), INTEGER(Bits(x) * Bits(y)), COMPLEX(x * y)},
      {.name = "div", .real = REAL(x / y), .complex = COMPLEX(x / y), .floats_integers = true},
      {"neg", REAL(-x), INTEGER(-Bits(x)), COMPLEX(-x)},
      {.name = "floor_divide",
       .real = REAL(python_floor_divide(x, y)),
       .integer = INTEGER(integer_floor_divide(x, y)),
       .ulps = 1.5,
       .divides = true},
      {.name = "remainder",
       .real = REAL(python_remainder(x, y)),
       .integer = INTEGER(Bits(x) - Bits(integer_floor_divide(x, y)) * Bits(y)),
       .divides = true},
      {.name = "pow",
       .real = REAL(std::pow(x, y)),
       .integer = INTEGER(integer_pow(x, y)),
       .complex = COMPLEX(y == 0.0L                   ? 1
                          : x == 0.0L && y.real() > 0 ? 0
                                                      : std::exp(y * std::log(x))),
       .ulps = 1.5,
       .low = 0.2},
      {.name = "fmod",
       .real = REAL(std::fmod(x, y)),
       .integer = INTEGER(static_cast<__int128>(x) % y),
       .divides = true},
      {"square", REAL(x * x), INTEGER(Bits(x) * Bits(x)), COMPLEX(x * x)},
      {.name = "reciprocal",
       .real = REAL(1 / x),
       .complex = COMPLEX(1.0L / x),
       .low = 0.2,
       .floats_integers = true},
      with_floor(function("lerp", REAL(x + z * (y - x)), 5),
                 REAL(std::fmax(std::fabs(x), std::fabs(y)) * std::fmax(1, std::fabs(z)))),
      {"conj", REAL(x), {}, COMPLEX(std::conj(x))},
      {.name = "real", .real = REAL(x), .complex = COMPLEX(x.real()), .result = OpRow::real_part},
      {.name = "imag", .real = {}, .complex = COMPLEX(x.imag()), .result = OpRow::real_part},
      {.name = "complex",
       .real = {},
       .complex = COMPLEX({x.real(), y.real()}),
       .result = OpRow::complex_pair},
      {"maximum", REAL(greatest(x, y))},
      {"minimum", REAL(-greatest(-x, -y))},
      {"heaviside", REAL(std::isnan(x) ? x : step(x, y))},
      {"elementwise_heaviside", REAL(step(x, y))},
      {"where", REAL(x != 0 ? y : z), {}, COMPLEX(x != 0.0L ? y : z)},
      {.name = "abs",
       .real = REAL(std::fabs(x)),
       .integer = INTEGER(x < 0 ? -Bits(x) : Bits(x)),
       .complex = COMPLEX(std::abs(x)),
       .result = OpRow::real_part},
      {"fmax", REAL(greatest(std::isnan(x) ? y : x, std::isnan(y) ? x : y))},
      {"fmin", REAL(-greatest(std::isnan(x) ? -y : -x, std::isnan(y) ? -x : -y))},
      {"clamp", REAL(std::isnan(y) || std::isnan(z) ? NAN : std::min(std::max(x, y), z))},
      {"clamp_min", REAL(greatest(x, y))},
      {"clamp_max", REAL(-greatest(-x, -y))},
      {"sign", REAL((x > 0) - (x < 0))},
      {"floor", REAL(std::floor(x))},
      {"ceil", REAL(std::ceil(x))},
      {"round", REAL(std::nearbyint(x))},
      {"trunc", REAL(std::trunc(x))},
      function("copysign", REAL(std::copysign(x, y)), 0),
      // What replaces an infinity depends on the dtype, and has a test of its own.
      with_floor({"nan_to_num", REAL(std::isnan(x) ? 0 : x)}, REAL(std::isinf(x) ? x : 0)),
      {"relu", REAL(greatest(x, 0))},
  };
}

std::vector<OpRow> analytic_rows() {
  return {
      {.name = "exp",
       .real = REAL(std::exp(x)),
       .complex = COMPLEX(std::exp(x)),
       .ulps = 1,
       .floats_integers = true},
      with_complex(function("log", REAL(std::log(x)), 1, 0.2), COMPLEX(std::log(x))),
      with_complex(function("sqrt", REAL(std::sqrt(x)), 0, 0.2), COMPLEX(std::sqrt(x))),
      function("erfc", REAL(std::erfc(x)), 3),
      function("erfinv", REAL(inverse_erf(x)), 5, -0.8, 0.8),
      function("ndtr", REAL(normal_below(x)), 4),
      function("log_ndtr", REAL(log_normal_below(x)), 4),
      with_floor(function("lgamma", REAL(std::lgamma(x)), 4, 0.2), REAL(x < 0 ? 4 : 0)),
      with_floor(function("digamma", REAL(digamma_of(x)), 4, 0.2),
                 REAL(x < 0 && x > -1e19L ? 4 + std::log(1 - x) : 2)),
      function("xlogy", REAL(x == 0 && !std::isnan(y) ? 0 : x * std::log(y)), 2.5),
      function("tanh", REAL(std::tanh(x)), 3.5),
      function("sigmoid", REAL(1 / (1 + std::exp(-x))), 3),
      function("expm1", REAL(std::expm1(x)), 2),
      function("log1p", REAL(std::log1p(x)), 1, -0.5),
      function("log2", REAL(std::log2(x)), 1.5, 0.2),
      function("log10", REAL(std::log10(x)), 2.5, 0.2),
      function("erf", REAL(std::erf(x)), 1.5),
      function("tan", REAL(std::tan(x)), 3, -1, 1),
      function("asin", REAL(std::asin(x)), 1, -0.8, 0.8),
      function("acos", REAL(std::acos(x)), 1, -0.8, 0.8),
      function("atan", REAL(std::atan(x)), 1),
      function("sinh", REAL(std::sinh(x)), 3),
      function("cosh", REAL(std::cosh(x)), 2),
      function("asinh", REAL(std::asinh(x)), 3),
      function("acosh", REAL(std::acosh(x)), 3, 1.2),
      function("atanh", REAL(std::atanh(x)), 2, -0.8, 0.8),
      function("atan2", REAL(std::atan2(x, y)), 2),
      function("hypot", REAL(std::hypot(x, y)), 1),
      function("rsqrt", REAL(1 / std::sqrt(x)), 1.5, 0.2),
      with_floor(function("logaddexp",
                          REAL(x == y ? x + std::log(2.0L)
                                      : greatest(x, y) + softplus_of(-std::fabs(x - y))),
                          1.5),
                 REAL(1)),
      function("silu", REAL(std::max(x, -1e6L) / (1 + std::exp(-x))), 3.5),
      with_floor(
          function("gelu", REAL(std::max(x, -1e6L) * std::erfc(-x / std::sqrt(2.0L)) / 2), 2.5),
          REAL(1)),
      function("softplus", REAL(x > 20 ? x : softplus_of(x)), 2.5),
      function("elu", REAL(x > 0 ? x : std::expm1(x)), 2),
      function("leaky_relu", REAL(x > 0 ? x : x * 0.01L), 1.5),
      function("sin", REAL(std::sin(x)), 1),
      function("cos", REAL(std::cos(x)), 1),
  };
}

std::vector<OpRow> logic_rows() {
  return {
      predicate("less", REAL(x < y)),
      predicate("less_equal", REAL(x <= y)),
      predicate("greater", REAL(x > y)),
      predicate("greater_equal", REAL(x >= y)),
      predicate("equal", REAL(x == y), COMPLEX(x == y)),
      predicate("not_equal", REAL(x != y), COMPLEX(x != y)),
      predicate("logical_and", REAL(x != 0 && y != 0), COMPLEX(x != 0.0L && y != 0.0L)),
      predicate("logical_or", REAL(x != 0 || y != 0), COMPLEX(x != 0.0L || y != 0.0L)),
      predicate("logical_xor", REAL((x != 0) != (y != 0)), COMPLEX((x != 0.0L) != (y != 0.0L))),
      predicate("logical_not", REAL(x == 0), COMPLEX(x == 0.0L)),
      predicate("isnan", REAL(std::isnan(x)), COMPLEX(std::isnan(std::abs(x)))),
      predicate("isinf", REAL(std::isinf(x)), COMPLEX(std::isinf(std::abs(x)))),
      predicate("isfinite", REAL(std::isfinite(x)), COMPLEX(std::isfinite(std::abs(x)))),
      predicate("isclose", REAL(is_close(x, y)), COMPLEX(is_close(x, y))),
      {"bitwise_left_shift", {}, INTEGER(y < 0 || y >= bits ? 0 : Bits(x) << y)},
      {"bitwise_right_shift", {}, INTEGER(x >> (y < 0 || y >= bits ? 63 : y))},
      {"bitwise_and", {}, INTEGER(x & y)},
      {"bitwise_or", {}, INTEGER(x | y)},
      {"bitwise_xor", {}, INTEGER(x ^ y)},
      {"bitwise_not", {}, INTEGER(bits == 1 ? x ^ 1 : ~x)},
  };
}

}  // namespace

const std::vector<OpRow>& op_table() {
  static const std::vector<OpRow> table = [] {
    std::vector<OpRow> rows;
    for (const auto& family : {arithmetic_rows(), analytic_rows(), logic_rows()})
      rows.insert(rows.end(), family.begin(), family.end());
    return rows;
  }();
  return table;
}

}  // namespace testing
