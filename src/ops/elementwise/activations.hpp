#pragma once

#include "ops/elementwise/common.hpp"

#include <numbers>

// A setting such as a slope is an operand of the functors, so that one kernel serves all its
// values.

namespace spool::detail::op {

struct Relu {
  static constexpr OpInfo info{"relu", "out = max(x, 0)", real_types};
  static Expr forward(Expr x) { return where(x <= 0, 0, x); }
  static Grads<1> backward(Expr g, Expr /*x*/, Expr out) { return {where(out <= 0, 0, g)}; }
};

struct Sigmoid {
  static constexpr OpInfo info = real_function("sigmoid", "out = 1 / (1 + exp(-x))");
  static Expr forward(Expr x) { return 1 / (1 + exp(-x)); }
  static Grads<1> backward(Expr g, Expr /*x*/, Expr out) { return {g * (1 - out) * out}; }
};

/// For a gate that has saturated long before: x, but finite, so that 0 times it is 0.
inline Expr within_gate(Expr x) { return clamp(x, -1e4, 1e4); }
/// As `within_gate`, on the side where the gate is shut.
inline Expr above_gate(Expr x) { return where(x < -1e4, -1e4, x); }

struct Silu {
  static constexpr OpInfo info = real_function("silu", "out = x sigmoid(x)");
  static Expr forward(Expr x) {
    // exp(-x) overflows before the result underflows, so there a part of it is applied last.
    const Expr is_far = x < -widest_exponent(x) * std::numbers::ln2;
    const Expr quotient = above_gate(x) / (1 + exp(where(is_far, number_like(x, -32), 0) - x));
    return where(is_far, quotient * std::exp(-32.0), quotient);
  }
  static Grads<1> backward(Expr g, Expr x, Expr /*out*/) {
    const Expr gate = sigmoid(x);
    return {g * gate * (1 + within_gate(x) * (1 - gate))};
  }
};

struct LeakyRelu {
  static constexpr OpInfo info =
      real_function("leaky_relu", "out = x if x > 0, else negative_slope x");
  static constexpr auto inputs = one_input;
  static constexpr std::array attributes{Attribute{"negative_slope", 0.01, "the slope below zero"}};
  static Expr forward(Expr x, Expr slope) { return prim(Prim::leaky, x, slope); }
  static Grads<2> backward(Expr g, Expr x, Expr slope, Expr /*out*/) {
    return {where(x > 0, g, g * slope)};
  }
  static Tensor call(const Call& c) { return leaky_relu(c[0], c.real("negative_slope")); }
};

struct Elu {
  static constexpr OpInfo info = real_function("elu", "out = x if x > 0, else alpha (exp(x) - 1)");
  static constexpr auto inputs = one_input;
  static constexpr std::array attributes{Attribute{"alpha", 1, "the depth of the lower limit"}};
  static Expr forward(Expr x, Expr alpha) { return where(x > 0, x, alpha * expm1(x)); }
  static Grads<2> backward(Expr g, Expr x, Expr alpha, Expr /*out*/) {
    return {where(x > 0, g, g * alpha * exp(where(x > 0, 0, x)))};
  }
  static Tensor call(const Call& c) { return elu(c[0], c.real("alpha")); }
};

struct Softplus {
  static constexpr OpInfo info = real_function("softplus", "out = ln(1 + exp(beta x)) / beta");
  static constexpr auto inputs = one_input;
  static constexpr std::array attributes{
      Attribute{"beta", 1, "the sharpness of the bend"},
      Attribute{"threshold", 20, "where beta x is over this, the result is x"}};
  static Expr forward(Expr x, Expr beta, Expr threshold) {
    const Expr z = x * beta;  // It may overflow, but by then the result is x at any threshold.
    return where(z > minimum(threshold, 1e4), x, (relu(z) + log1p(exp(-abs(z)))) / beta);
  }
  static Grads<3> backward(Expr g, Expr x, Expr beta, Expr threshold, Expr /*out*/) {
    return {where(x * beta > threshold, g, g * sigmoid(x * beta))};
  }
  static Tensor call(const Call& c) { return softplus(c[0], c.real("beta"), c.real("threshold")); }
};

/// A part of gelu, and no op of the registry.
struct NormalCdf : Primitive<Prim::normal_cdf> {
  static constexpr OpInfo info = real_function("gelu", "out = (1 + erf(x / sqrt(2))) / 2");
  static Expr density(Expr x) {
    return exp(x * x * -0.5) * (std::numbers::inv_sqrtpi / std::numbers::sqrt2);
  }
  static Grads<1> backward(Expr g, Expr x, Expr /*out*/) { return {g * density(x)}; }
};

struct Gelu {
  static constexpr OpInfo info = real_function("gelu", "out = x (1 + erf(x / sqrt(2))) / 2");
  static constexpr std::array attributes{Attribute{"approximate", 0, "1 for the form with tanh"}};
  static Expr forward(Expr x) { return above_gate(x) * elementwise<NormalCdf>(x); }
  static Grads<1> backward(Expr g, Expr x, Expr /*out*/) {
    const Expr b = within_gate(x);
    return {g * (elementwise<NormalCdf>(b) + b * NormalCdf::density(b))};
  }
  static Tensor call(const Call& c) {
    return gelu(c[0], {c.flag("approximate") ? "tanh" : "none"});
  }
};

/// (1 + tanh(u)) / 2 is sigmoid(2 u), which does not cancel.
struct GeluTanh {
  static constexpr OpInfo info = Gelu::info;
  static constexpr double linear = 2 * std::numbers::sqrt2 * std::numbers::inv_sqrtpi;
  static constexpr double cubic = linear * 0.044715;
  static Expr forward(Expr x) { return above_gate(x) / (1 + exp(x * (x * x * -cubic - linear))); }
  static Grads<1> backward(Expr g, Expr x, Expr /*out*/) {
    const Expr b = within_gate(x);
    const Expr gate = sigmoid(b * (b * b * cubic + linear));
    return {g * gate * (1 + b * (1 - gate) * (b * b * (3 * cubic) + linear))};
  }
};

inline constexpr auto activation_ops =
    hana::tuple_t<Relu, Sigmoid, Silu, LeakyRelu, Elu, Softplus, Gelu>;

}  // namespace spool::detail::op
