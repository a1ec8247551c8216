#pragma once

#include <spool/expr.hpp>
#include <spool/tensor.hpp>

#include <string_view>

// Activation functions, with the arguments that elementwise.hpp describes.

namespace spool {

/// 1 / (1 + exp(-x)).
template <class X>
detail::Result<X> sigmoid(X&& x) {
  return detail::call<"sigmoid">(std::forward<X>(x));
}

/// maximum(x, 0), with gradient 0 at 0.
template <class X>
detail::Result<X> relu(X&& x) {
  return detail::call<"relu">(std::forward<X>(x));
}

/// x * sigmoid(x).
template <class X>
detail::Result<X> silu(X&& x) {
  return detail::call<"silu">(std::forward<X>(x));
}

/// x where it is positive, else x times `negative_slope`.
template <class X>
detail::Result<X> leaky_relu(X&& x, double negative_slope = 0.01) {
  return detail::call<"leaky_relu">(std::forward<X>(x), negative_slope);
}

/// x where it is positive, else alpha * (exp(x) - 1).
template <class X>
detail::Result<X> elu(X&& x, double alpha = 1) {
  return detail::call<"elu">(std::forward<X>(x), alpha);
}

/// log(1 + exp(beta * x)) / beta, or just x where beta * x is over `threshold`.
template <class X>
detail::Result<X> softplus(X&& x, double beta = 1, double threshold = 20) {
  return detail::call<"softplus">(std::forward<X>(x), beta, threshold);
}

/// Options of `gelu`.
struct GeluOptions {
  std::string_view approximate = "none";  ///< Or "tanh", the form that GPT-2 uses.
};

namespace detail {
SPOOL_API const OpDef& gelu_op(const GeluOptions& options);
}

/// x times the standard normal distribution function of x.
template <class X>
detail::Result<X> gelu(X&& x, const GeluOptions& options = {}) {
  return detail::invoke(detail::gelu_op(options), std::forward<X>(x));
}

}  // namespace spool
