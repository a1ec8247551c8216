#pragma once

#include <spool/scalar.hpp>

#include <array>
#include <atomic>
#include <concepts>
#include <span>
#include <string_view>
#include <type_traits>
#include <utility>

// The glue that lets one declaration of an op serve tensors, traced values and C++ numbers.

namespace spool {

class Expr;
class Tensor;

/// Where the gradient of `maximum` or `minimum` goes when the operands are equal.
enum class Ties { split, first, second };

namespace detail {

struct OpDef;

/// One argument of an elementwise op, borrowed for the call. With no pointer set it is a number.
struct Operand {
  Operand(const Tensor& value) : tensor(&value) {}
  Operand(Tensor&& value) : tensor(&value), temporary(&value) {}
  Operand(const Expr& value) : expr(&value) {}
  Operand(Scalar value) : scalar(value) {}
  template <Number T>
  Operand(T value) : scalar(value) {}

  const Tensor* tensor = nullptr;
  Tensor* temporary = nullptr;  ///< Set when the op may take over the tensor's buffer.
  const Expr* expr = nullptr;
  Scalar scalar;
};

template <class T>
concept Traced = std::same_as<std::remove_cvref_t<T>, Expr>;
template <class T>
concept Stored = std::same_as<std::remove_cvref_t<T>, Tensor>;
template <class T>
concept Plain = Number<std::remove_cvref_t<T>> || std::same_as<std::remove_cvref_t<T>, Scalar>;

/// Arguments of an op. One at least is Spool's own, so that `exp(1.0)` stays the C library's.
template <class... Args>
concept Operands = ((Traced<Args> || Stored<Args> || Plain<Args>)&&...) && !(Plain<Args> && ...);

/// What an op gives: a traced value if any argument is one, else a tensor.
template <class... Args>
requires Operands<Args...>
using Result = std::conditional_t<(Traced<Args> || ...), Expr, Tensor>;

SPOOL_API Tensor run_op(const OpDef& op, std::span<const Operand> operands);
SPOOL_API Expr trace_op(const OpDef& op, std::span<const Operand> operands);
SPOOL_API const OpDef& find_builtin(std::string_view name);
SPOOL_API const OpDef& maximum_op(Ties ties);
SPOOL_API const OpDef& minimum_op(Ties ties);
/// The variant of `pow` that suits this exponent.
SPOOL_API const OpDef& power_op(const Operand& exponent);

/// Dependent on `R`, so that it compiles while Tensor and Expr are incomplete.
template <class R>
R dispatch(const OpDef& op, std::same_as<std::span<const Operand>> auto operands) {
  if constexpr (std::is_same_v<R, Expr>) {
    return trace_op(op, operands);
  } else {
    return run_op(op, operands);
  }
}

template <class... Args>
Result<Args...> invoke(const OpDef& op, Args&&... args) {
  const std::array<Operand, sizeof...(Args)> operands{Operand(std::forward<Args>(args))...};
  return dispatch<Result<Args...>>(op, std::span<const Operand>(operands));
}

/// A string literal as a template argument.
template <std::size_t N>
struct Name {
  constexpr Name(const char (&literal)[N]) {  // NOLINT(*-avoid-c-arrays): a literal is one
    for (std::size_t i = 0; i < N; ++i) text[i] = literal[i];
  }
  std::array<char, N> text{};
};

/// A built-in op, looked up on its first use only.
template <Name name>
const OpDef& builtin() {
  // Threads that race find the same constant. A static's guard could be left locked by a fork.
  static std::atomic<const OpDef*> known{nullptr};
  const OpDef* op = known.load(std::memory_order_relaxed);
  if (op == nullptr) known.store(op = &find_builtin(name.text.data()), std::memory_order_relaxed);
  return *op;
}

template <Name name, class... Args>
Result<Args...> call(Args&&... args) {
  return detail::invoke(builtin<name>(), std::forward<Args>(args)...);
}

/// The elementwise ops that Tensor and Expr both have as methods; see elementwise.hpp and math.hpp.
template <class Self>
class Methods {
 public:
  Self neg() const { return call<"neg">(self()); }
  Self abs() const { return call<"abs">(self()); }
  Self exp() const { return call<"exp">(self()); }
  Self log() const { return call<"log">(self()); }
  Self sqrt() const { return call<"sqrt">(self()); }
  Self tanh() const { return call<"tanh">(self()); }
  Self sigmoid() const { return call<"sigmoid">(self()); }
  Self relu() const { return call<"relu">(self()); }
  Self expm1() const { return call<"expm1">(self()); }
  Self log1p() const { return call<"log1p">(self()); }
  Self log2() const { return call<"log2">(self()); }
  Self log10() const { return call<"log10">(self()); }
  Self rsqrt() const { return call<"rsqrt">(self()); }
  Self erf() const { return call<"erf">(self()); }
  Self erfc() const { return call<"erfc">(self()); }
  Self erfinv() const { return call<"erfinv">(self()); }
  Self lgamma() const { return call<"lgamma">(self()); }
  Self digamma() const { return call<"digamma">(self()); }
  Self sin() const { return call<"sin">(self()); }
  Self cos() const { return call<"cos">(self()); }
  Self tan() const { return call<"tan">(self()); }
  Self asin() const { return call<"asin">(self()); }
  Self acos() const { return call<"acos">(self()); }
  Self atan() const { return call<"atan">(self()); }
  Self sinh() const { return call<"sinh">(self()); }
  Self cosh() const { return call<"cosh">(self()); }
  Self asinh() const { return call<"asinh">(self()); }
  Self acosh() const { return call<"acosh">(self()); }
  Self atanh() const { return call<"atanh">(self()); }
  Self square() const { return call<"square">(self()); }
  Self reciprocal() const { return call<"reciprocal">(self()); }
  Self sign() const { return call<"sign">(self()); }
  Self floor() const { return call<"floor">(self()); }
  Self ceil() const { return call<"ceil">(self()); }
  Self round() const { return call<"round">(self()); }
  Self trunc() const { return call<"trunc">(self()); }
  Self isnan() const { return call<"isnan">(self()); }
  Self isinf() const { return call<"isinf">(self()); }
  Self isfinite() const { return call<"isfinite">(self()); }
  Self conj() const { return call<"conj">(self()); }
  Self real() const { return call<"real">(self()); }
  Self imag() const { return call<"imag">(self()); }
  Self logical_not() const { return call<"logical_not">(self()); }
  template <class Y>
  auto add(Y&& y) const {
    return call<"add">(self(), std::forward<Y>(y));
  }
  template <class Y>
  auto sub(Y&& y) const {
    return call<"sub">(self(), std::forward<Y>(y));
  }
  template <class Y>
  auto mul(Y&& y) const {
    return call<"mul">(self(), std::forward<Y>(y));
  }
  template <class Y>
  auto div(Y&& y) const {
    return call<"div">(self(), std::forward<Y>(y));
  }
  template <class Y>
  auto floor_divide(Y&& y) const {
    return call<"floor_divide">(self(), std::forward<Y>(y));
  }
  template <class Y>
  auto remainder(Y&& y) const {
    return call<"remainder">(self(), std::forward<Y>(y));
  }
  template <class Y>
  auto maximum(Y&& y, Ties ties = Ties::split) const {
    return detail::invoke(maximum_op(ties), self(), std::forward<Y>(y));
  }
  template <class Y>
  auto minimum(Y&& y, Ties ties = Ties::split) const {
    return detail::invoke(minimum_op(ties), self(), std::forward<Y>(y));
  }
  template <class Y>
  auto fmod(Y&& y) const {
    return call<"fmod">(self(), std::forward<Y>(y));
  }
  template <class Y>
  auto atan2(Y&& y) const {
    return call<"atan2">(self(), std::forward<Y>(y));
  }
  template <class Y>
  auto clamp_min(Y&& y) const {
    return call<"clamp_min">(self(), std::forward<Y>(y));
  }
  template <class Y>
  auto clamp_max(Y&& y) const {
    return call<"clamp_max">(self(), std::forward<Y>(y));
  }
  template <class Min, class Max>
  auto clamp(Min&& min, Max&& max) const {
    return call<"clamp">(self(), std::forward<Min>(min), std::forward<Max>(max));
  }
  template <class Y, class W>
  auto lerp(Y&& y, W&& weight) const {
    return call<"lerp">(self(), std::forward<Y>(y), std::forward<W>(weight));
  }
  template <class Y>
  auto heaviside(Y&& y) const {
    return call<"heaviside">(self(), std::forward<Y>(y));
  }
  template <class Y>
  auto lt(Y&& y) const {
    return call<"less">(self(), std::forward<Y>(y));
  }
  template <class Y>
  auto le(Y&& y) const {
    return call<"less_equal">(self(), std::forward<Y>(y));
  }
  template <class Y>
  auto gt(Y&& y) const {
    return call<"greater">(self(), std::forward<Y>(y));
  }
  template <class Y>
  auto ge(Y&& y) const {
    return call<"greater_equal">(self(), std::forward<Y>(y));
  }
  template <class Y>
  auto eq(Y&& y) const {
    return call<"equal">(self(), std::forward<Y>(y));
  }
  template <class Y>
  auto ne(Y&& y) const {
    return call<"not_equal">(self(), std::forward<Y>(y));
  }
  template <class Y>
  auto logical_and(Y&& y) const {
    return call<"logical_and">(self(), std::forward<Y>(y));
  }
  template <class Y>
  auto logical_or(Y&& y) const {
    return call<"logical_or">(self(), std::forward<Y>(y));
  }
  template <class Y>
  auto logical_xor(Y&& y) const {
    return call<"logical_xor">(self(), std::forward<Y>(y));
  }
  template <class Y>
  auto pow(Y&& y) const {
    return detail::invoke(power_op(y), self(), std::forward<Y>(y));
  }

 private:
  const Self& self() const { return static_cast<const Self&>(*this); }
};

}  // namespace detail
}  // namespace spool
