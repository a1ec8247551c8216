#pragma once

#include "ops/defs/common.hpp"

namespace spool::detail::op {

/// The description of a function of real numbers, which takes integers as float32.
constexpr OpInfo real_function(std::string_view name, std::string_view equation) {
  return {name, equation, dtypes::floating, Promotion::floating};
}

struct Exp {
  static constexpr OpInfo info{"exp", "out = e ^ x", inexact_types, Promotion::floating};
  static Expr forward(Expr x) {
    if (!is_complex(x.dtype())) return prim(Prim::exp, x);
    const Expr length = exp(real(x));
    const Expr angle = imag(x);
    return make_complex(length * prim(Prim::cos, angle),
                        where(angle == 0, angle, length * prim(Prim::sin, angle)));
  }
  static Grads<1> backward(Expr g, Expr /*x*/, Expr out) { return {g * conj(out)}; }
};

struct Log {
  static constexpr OpInfo info = real_function("log", "out = ln(x)");
  static Expr forward(Expr x) { return prim(Prim::log, x); }
  static Grads<1> backward(Expr g, Expr x, Expr /*out*/) { return {g / x}; }
};

struct Sqrt {
  static constexpr OpInfo info = real_function("sqrt", "out = the square root of x");
  static Expr forward(Expr x) { return prim(Prim::sqrt, x); }
  static Grads<1> backward(Expr g, Expr /*x*/, Expr out) { return {g / (2 * out)}; }
};

struct Tanh {
  static constexpr OpInfo info = real_function("tanh", "out = tanh(x)");
  static Expr forward(Expr x) { return prim(Prim::tanh, x); }
  static Grads<1> backward(Expr g, Expr /*x*/, Expr out) { return {g * (1 - out * out)}; }
};

struct Sigmoid {
  static constexpr OpInfo info = real_function("sigmoid", "out = 1 / (1 + exp(-x))");
  static Expr forward(Expr x) { return 1 / (1 + exp(-x)); }
  static Grads<1> backward(Expr g, Expr /*x*/, Expr out) { return {g * (1 - out) * out}; }
};

struct Sin {
  static constexpr OpInfo info = real_function("sin", "out = sin(x)");
  static Expr forward(Expr x) { return prim(Prim::sin, x); }
  static Grads<1> backward(Expr g, Expr x, Expr /*out*/) { return {g * call<"cos">(x)}; }
};

struct Cos {
  static constexpr OpInfo info = real_function("cos", "out = cos(x)");
  static Expr forward(Expr x) { return prim(Prim::cos, x); }
  static Grads<1> backward(Expr g, Expr x, Expr /*out*/) { return {g * -call<"sin">(x)}; }
};

inline constexpr auto analytic_ops = hana::tuple_t<Exp, Log, Sqrt, Tanh, Sigmoid, Sin, Cos>;

}  // namespace spool::detail::op
