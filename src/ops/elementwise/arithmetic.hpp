#pragma once

#include "ops/elementwise/common.hpp"

namespace spool::detail::op {

struct Add {
  static constexpr OpInfo info{"add", "out = x + y", dtypes::all, Promotion::modular};
  static Expr forward(Expr x, Expr y) { return prim(Prim::add, x, y); }
  static Grads<2> backward(Expr g, Expr /*x*/, Expr /*y*/, Expr /*out*/) { return {g, g}; }
};

struct Sub {
  static constexpr OpInfo info{"sub", "out = x - y", numeric_types, Promotion::modular};
  static Expr forward(Expr x, Expr y) { return prim(Prim::sub, x, y); }
  static Grads<2> backward(Expr g, Expr /*x*/, Expr /*y*/, Expr /*out*/) { return {g, -g}; }
};

struct Mul {
  static constexpr OpInfo info{"mul", "out = x * y", dtypes::all, Promotion::modular};
  static Expr forward(Expr x, Expr y) {
    if (!is_complex(x.dtype())) return prim(Prim::mul, x, y);
    const auto times_y = [&](Expr re, Expr im) {
      return make_complex(re * real(y) - im * imag(y), re * imag(y) + im * real(y));
    };
    // A product of two parts may be up to sqrt(2) times the larger part of the result.
    const Expr whole = times_y(real(x), imag(x));
    const Expr half = times_y(real(x) * 0.5, imag(x) * 0.5);
    return make_complex(where(isfinite(real(whole)), real(whole), real(half) * 2),
                        where(isfinite(imag(whole)), imag(whole), imag(half) * 2));
  }
  static Grads<2> backward(Expr g, Expr x, Expr y, Expr /*out*/) {
    return {g * conj(y), g * conj(x)};
  }
};

struct Div {
  static constexpr OpInfo info{"div", "out = x / y", inexact_types, Promotion::floating};
  static constexpr auto inputs = x_and_y("the dividend", "the divisor");
  static Expr forward(Expr x, Expr y) {
    if (!is_complex(x.dtype())) return prim(Prim::div, x, y);
    // Smith's method: dividing by y's larger part first keeps its square from overflowing.
    const Expr swapped = abs(real(y)) < abs(imag(y));
    const Expr x_scale = moderating_scale(real(x), imag(x));
    const Expr y_scale = moderating_scale(real(y), imag(y));
    const Expr large = where(swapped, imag(y), real(y)) * y_scale;
    const Expr small = where(swapped, real(y), imag(y)) * y_scale;
    const Expr a = where(swapped, imag(x), real(x)) * x_scale;
    const Expr b = where(swapped, real(x), imag(x)) * x_scale;
    const Expr ratio = small / large;
    const Expr scale = large + small * ratio;
    const Expr im = where(swapped, a * ratio - b, b - a * ratio);
    const Expr undo = y_scale / x_scale;
    return where(y == 0, make_complex(a / abs(large), b / abs(large)),
                 make_complex((a + b * ratio) / scale * undo, im / scale * undo));
  }
  static Grads<2> backward(Expr g, Expr x, Expr y, Expr /*out*/) {
    return {g / conj(y), times_quotient(-g, conj(x / y), conj(y))};
  }
};

struct Neg {
  static constexpr OpInfo info{"neg", "out = -x", numeric_types};
  static Expr forward(Expr x) { return prim(Prim::neg, x); }
  static Grads<1> backward(Expr g, Expr /*x*/, Expr /*out*/) { return {-g}; }
};

struct FloorDivide {
  static constexpr OpInfo info{.name = "floor_divide",
                               .equation = "out = floor(x / y)",
                               .dtypes = real_types,
                               .no_gradient = true};
  static constexpr auto inputs = Div::inputs;
  static Expr forward(Expr x, Expr y) { return prim(Prim::floor_div, x, y); }
};

struct Remainder {
  static constexpr OpInfo info{"remainder", "out = x - floor(x / y) * y", real_types};
  static constexpr auto inputs = Div::inputs;
  static Expr forward(Expr x, Expr y) { return prim(Prim::remainder, x, y); }
  static Grads<2> backward(Expr g, Expr x, Expr y, Expr /*out*/) {
    return {g, -g * floor_divide(x, y)};
  }
};

struct Fmod {
  static constexpr OpInfo info{"fmod", "out = x - trunc(x / y) * y", real_types};
  static constexpr auto inputs = Div::inputs;
  static Expr forward(Expr x, Expr y) { return prim(Prim::fmod, x, y); }
  static Grads<2> backward(Expr g, Expr x, Expr y, Expr /*out*/) {
    // The quotient goes by the exact remainder, as the result does.
    const Expr times = copysign(floor_divide(abs(x), abs(y)), x * y);
    return {g, -g * where(isinf(x), x / y, times).detach()};
  }
};

struct Square {
  static constexpr OpInfo info{"square", "out = x * x", numeric_types};
  static Expr forward(Expr x) { return x * x; }
  static Grads<1> backward(Expr g, Expr x, Expr /*out*/) { return {g * conj(x) * 2}; }
};

struct Reciprocal {
  static constexpr OpInfo info{"reciprocal", "out = 1 / x", inexact_types, Promotion::floating};
  static Expr forward(Expr x) { return 1 / x; }
  static Grads<1> backward(Expr g, Expr /*x*/, Expr out) { return {-g * conj(out) * conj(out)}; }
};

struct Lerp {
  static constexpr OpInfo info = real_function("lerp", "out = x + weight (y - x)");
  static constexpr std::array inputs{Input{"x", "the start"}, Input{"y", "the end"},
                                     Input{"weight", "0 at the start and 1 at the end"}};
  static Expr forward(Expr x, Expr y, Expr weight) { return prim(Prim::lerp, x, y, weight); }
  static Grads<3> backward(Expr g, Expr x, Expr y, Expr weight, Expr /*out*/) {
    const Expr scale = moderating_scale(x, y);
    return {g * (1 - weight), g * weight, g * (y * scale - x * scale) / scale};
  }
};

/// The gradient for y, where `out` is a multiple of x ^ y.
inline Expr exponent_gradient(Expr g, Expr x, Expr y, Expr out) {
  const Expr flat = (x == 0 && y >= 0) || (out == 0 && (x == 0 || x == HUGE_VAL));
  return where(flat, 0, g * (out * log(where(flat, 1, x))));
}

/// Each derivative of `pow` for its base, and no op of the registry. Once the factor is 0, so are
/// all further derivatives, though their powers are infinite at 0.
struct Monomial {
  static constexpr OpInfo info = real_function("pow", "out = factor x ^ y");
  static Expr forward(Expr factor, Expr x, Expr y) {
    return factor * pow(where(factor == 0, 1, x), y);
  }
  static Grads<3> backward(Expr g, Expr factor, Expr x, Expr y, Expr out) {
    const Expr is_regular = factor != 0 || x != 0 || y >= 0;
    return {g * elementwise<Monomial>(is_regular.to(x.dtype()), x, y),
            g * elementwise<Monomial>(factor * y, x, y - 1), exponent_gradient(g, x, y, out)};
  }
};

struct Pow {
  static constexpr OpInfo info{"pow", "out = x ^ y", numeric_types};
  static constexpr auto inputs = x_and_y("the base", "the exponent");
  static Expr forward(Expr x, Expr y) {
    if (!is_complex(x.dtype())) return prim(Prim::pow, x, y);
    const Expr power = exp(y.to(complex128) * log(x.to(complex128)));
    return where(y == 0, 1, where(x == 0 && real(y) > 0, 0, power));
  }
  static Grads<2> backward(Expr g, Expr x, Expr y, Expr out) {
    if (is_complex(x.dtype()))
      return {g * conj(y * pow(where(x == 0 && y == 0, 1, x), y - 1)),
              g * conj(out * log(where(x == 0 && real(y) >= 0, 1, x)))};
    // Where x ^ (y - 1) is out of range and x ^ y is nearer to it, the division by x comes last.
    const Expr bits = abs(log2(where(x == 0 || isinf(x), 1, abs(x))) * (y - 1));
    const Expr is_far = y < 0.5 && bits > widest_exponent(x) && isfinite(y);
    const Expr slope = elementwise<Monomial>(y, x, where(is_far, y, y - 1));
    return {where(y == 0 && !isfinite(g), 0, g) * slope / where(is_far, x, 1),
            exponent_gradient(g, x, y, out)};
  }
};

/// `pow` with a C++ number as the exponent. A negative one would truncate integers to zero.
struct PowNegative : Pow {
  static constexpr OpInfo info{"pow with a negative exponent", Pow::info.equation, inexact_types};
};

/// `pow` with the C++ number `Halves / 2` as the exponent, which then only takes part in promotion.
template <int Halves>
struct PowFixed {
  static constexpr OpInfo info{Halves < 0 ? PowNegative::info.name : "pow", Pow::info.equation,
                               Halves < 0 ? inexact_types : numeric_types};
  static Expr forward(Expr x, Expr /*y*/) {
    if (Halves == 1 && is_complex(x.dtype())) return sqrt(x);
    // C's pow differs from sqrt at -0 and -inf.
    if (Halves == 1) return where(x == -HUGE_VAL, HUGE_VAL, sqrt(x) + 0);
    if (Halves == -2) return 1 / x;
    if (Halves == 2) return x;
    return Halves == 4 ? x * x : x * x * x;
  }
  static Grads<2> backward(Expr g, Expr x, Expr /*y*/, Expr out) {
    if (Halves == 1) return {g * (0.5 / conj(out))};
    if (Halves == -2) return {Reciprocal::backward(g, x, out)[0]};
    if (Halves == 2) return {g};
    return {Halves == 4 ? g * conj(x) * 2 : g * conj(x) * conj(x) * 3};
  }
};

struct Conj {
  static constexpr OpInfo info{"conj", "out = real(x) - imag(x) i", dtypes::all};
  static Expr forward(Expr x) {
    return is_complex(x.dtype()) ? make_complex(real(x), -imag(x)) : x;
  }
  static Grads<1> backward(Expr g, Expr /*x*/, Expr /*out*/) { return {conj(g)}; }
};

struct Real {
  static constexpr OpInfo info{"real", "out = the real part of x", dtypes::all,
                               Promotion::real_valued};
  static Expr forward(Expr x) { return prim(Prim::real, x); }
  static Grads<1> backward(Expr g, Expr /*x*/, Expr /*out*/) { return {g}; }
};

struct Imag {
  static constexpr OpInfo info{"imag", "out = the imaginary part of x", dtypes::complex,
                               Promotion::real_valued};
  static Expr forward(Expr x) { return prim(Prim::imag, x); }
  static Grads<1> backward(Expr g, Expr /*x*/, Expr /*out*/) { return {make_complex(0, g)}; }
};

struct MakeComplex {
  static constexpr OpInfo info{
      "complex", "out = x + y i", {float32, float64}, Promotion::complex_valued};
  static constexpr auto inputs = x_and_y("the real part", "the imaginary part");
  static Expr forward(Expr x, Expr y) { return prim(Prim::make_complex, x, y); }
  static Grads<2> backward(Expr g, Expr /*x*/, Expr /*y*/, Expr /*out*/) {
    return {real(g), imag(g)};
  }
};

struct Cast {
  static constexpr OpInfo info{"cast", "out = x as dtype", dtypes::all};
  static constexpr auto inputs = one_input;
  static constexpr std::array attributes{
      Attribute{"dtype", static_cast<int>(float32), "the result's DType, as an integer"}};
  static Tensor call(const Call& c) {
    return c[0].to(static_cast<DType>(c.integer("dtype", 0, dtype_count - 1)));
  }
};

inline constexpr auto arithmetic_ops =
    hana::tuple_t<Add, Sub, Mul, Div, Neg, FloorDivide, Remainder, Fmod, Square, Reciprocal, Lerp,
                  Pow, Conj, Real, Imag, MakeComplex, Cast>;

}  // namespace spool::detail::op
