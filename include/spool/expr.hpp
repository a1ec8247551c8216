#pragma once

#include <spool/detail/operand.hpp>
#include <spool/shape.hpp>

#include <array>
#include <cstdint>
#include <string_view>
#include <utility>

namespace spool {

namespace detail {
class Trace;

/// Any argument at all, by a conversion that every other overload beats.
struct Anything {
  Anything() = default;
  Anything(const auto& /*argument*/) {}
};

template <class T>
Expr cannot_fuse();
}  // namespace detail

/// An element of a tensor as a fused function or an op's functor sees it. Ops on an Expr compute
/// nothing: they describe a kernel. It is valid only during the call that received it.
class SPOOL_API Expr : public detail::Methods<Expr> {
 public:
  /// No value. In `Grads` it stands for a gradient of zero.
  Expr() = default;
  /// The same number at every element.
  template <detail::Number T>
  Expr(T value) : Expr(Scalar(value)) {}
  /// The same number at every element.
  explicit Expr(Scalar value);

  /// The dtype, on which a functor may branch.
  DType dtype() const;
  /// Casts to `dtype`.
  Expr to(DType dtype) const;
  /// The same value, through which no gradient flows.
  Expr detach() const;
  /// @name Folds, as in reductions.hpp. They are for fused functions, not for an op's functors.
  /// @{
  Expr sum(const Dims& dims = {}, bool keepdim = false) const;
  Expr mean(const Dims& dims = {}, bool keepdim = false) const;
  Expr amax(const Dims& dims = {}, bool keepdim = false) const;
  Expr amin(const Dims& dims = {}, bool keepdim = false) const;
  Expr logsumexp(const Dims& dims = {}, bool keepdim = false) const;
  /// @}

  /// Does not compile: one kernel serves all elements, so it cannot take one side of an `if`.
  template <class T = void>
  explicit operator bool() const {
    static_assert(!std::is_void_v<T>,
                  "a traced value cannot be branched on: use where(condition, a, b)");
    return false;
  }

 private:
  friend class detail::Trace;

  // The commonest ops that cannot be fused get one error that says why.
  using Any = detail::Anything;
#define SPOOL_CANNOT_FUSE(name)                                            \
  template <class T = void>                                                \
  friend Expr name(Any /*x*/, Any /*a*/, Any /*b*/ = {}, Any /*c*/ = {}) { \
    return detail::cannot_fuse<T>();                                       \
  }
  SPOOL_CANNOT_FUSE(matmul)
  SPOOL_CANNOT_FUSE(linear)
  SPOOL_CANNOT_FUSE(conv2d)
  SPOOL_CANNOT_FUSE(softmax)
  SPOOL_CANNOT_FUSE(log_softmax)
  SPOOL_CANNOT_FUSE(mse_loss)
#undef SPOOL_CANNOT_FUSE

  std::uint32_t trace_ = 0;
  std::int32_t node_ = -1;
};

/// What an op's `backward` returns: a gradient for each of its N inputs.
template <std::size_t N>
using Grads = std::array<Expr, N>;

/// How an op finds the dtype that it computes in, and the dtype of its result.
enum class Promotion : std::uint8_t {
  common,          ///< Both are the operands' promoted dtype.
  modular,         ///< As `common`; an integer scalar beyond that dtype wraps, as the result would.
  floating,        ///< As `common`, but integers and booleans take the default dtype.
  real_valued,     ///< As `common`, but complex operands give a real result.
  complex_valued,  ///< As `common`, but real operands give a complex result.
  selection,       ///< As `common`, leaving out the first operand, which must be boolean.
  comparison,      ///< Computes in the promoted dtype and gives `boolean`.
  logical,         ///< Each operand becomes `boolean`, and so does the result.
};

/// The description that an elementwise op gives of itself.
struct OpInfo {
  std::string_view name = {};               ///< For error messages.
  std::string_view equation = {};           ///< For people.
  DTypeSet dtypes = dtypes::floating;       ///< The dtypes that it may compute in.
  Promotion promotion = Promotion::common;  ///< How it picks one of them.
  bool no_gradient = false;                 ///< Must be set if there is no `backward`.
};

namespace detail {

inline constexpr std::size_t max_arity = 6;

template <class T>
Expr cannot_fuse() {
  static_assert(!std::is_same_v<T, T>,
                "fuse and value_and_grad take elementwise ops and folds of auto or Expr arguments; "
                "differentiate any other function with vjp");
  return {};
}

/// An op's struct with its type erased.
struct OpDef {
  OpInfo info;
  std::size_t arity;
  Expr (*forward)(const Expr* inputs);
  void (*backward)(Expr g, const Expr* inputs, Expr out, Expr* grads);
  mutable void* kernels = nullptr;  ///< The library's cache of this op's kernels.
};

template <class... Inputs>
constexpr std::size_t arity_of(Expr (* /*forward*/)(Inputs...)) {
  return sizeof...(Inputs);
}

template <class Op, std::size_t... Index>
constexpr OpDef define(std::index_sequence<Index...> /*inputs*/) {
  static_assert(sizeof...(Index) >= 1 && sizeof...(Index) <= max_arity,
                "an op takes one to six inputs");
  static_assert(
      Op::info.no_gradient != requires { &Op::backward; },
      "an op either has a backward functor or sets info.no_gradient");
  OpDef op{Op::info, sizeof...(Index),
           [](const Expr* inputs) { return Op::forward(inputs[Index]...); }, nullptr};
  if constexpr (!Op::info.no_gradient) {
    op.backward = [](Expr g, const Expr* inputs, Expr out, Expr* grads) {
      const Grads<sizeof...(Index)> result = Op::backward(g, inputs[Index]..., out);
      ((grads[Index] = result[Index]), ...);
    };
  }
  return op;
}

template <class Op>
inline constinit OpDef definition = define<Op>(std::make_index_sequence<arity_of(&Op::forward)>());

}  // namespace detail

/// @name The folds of a traced value, as functions.
/// @{
Expr sum(const detail::Traced auto& x, const Dims& dims = {}, bool keepdim = false) {
  return x.sum(dims, keepdim);
}
Expr mean(const detail::Traced auto& x, const Dims& dims = {}, bool keepdim = false) {
  return x.mean(dims, keepdim);
}
Expr amax(const detail::Traced auto& x, const Dims& dims = {}, bool keepdim = false) {
  return x.amax(dims, keepdim);
}
Expr amin(const detail::Traced auto& x, const Dims& dims = {}, bool keepdim = false) {
  return x.amin(dims, keepdim);
}
Expr logsumexp(const detail::Traced auto& x, const Dims& dims = {}, bool keepdim = false) {
  return x.logsumexp(dims, keepdim);
}
/// @}

/// Applies an elementwise op of your own, on any device and inside `fuse`. `Op` has
///
///     static constexpr OpInfo info{.name = "..."};
///     static Expr forward(Expr x, ...);
///     static Grads<N> backward(Expr g, Expr x, ..., Expr out);
///
/// The functors are traced once per dtype, so a value that changes must be an input.
template <class Op, class... Args>
detail::Result<Args...> elementwise(Args&&... args) {
  static_assert(sizeof...(Args) == detail::arity_of(&Op::forward),
                "pass one argument for each input of forward");
  return detail::invoke(detail::definition<Op>, std::forward<Args>(args)...);
}

}  // namespace spool
