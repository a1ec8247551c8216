#pragma once

#include <spool/elementwise.hpp>
#include <spool/operators.hpp>

// A number stays one inside a fused function. With these, `abs(0.5)` is not the abs of an int.
#include <math.h>    // NOLINT(*-deprecated-headers)
#include <stdlib.h>  // NOLINT(*-deprecated-headers)

#include <array>
#include <initializer_list>
#include <span>
#include <tuple>
#include <utility>
#include <vector>

namespace spool {

/// What a function made by `value_and_grad` returns.
struct ValueAndGrad {
  Tensor value;               ///< The function's 0-d result.
  std::vector<Tensor> grads;  ///< One per argument; undefined for numbers and integer tensors.
};

namespace detail {

/// Notes the ops of one call of a fused function, then runs the kernel that is cached for them.
class SPOOL_API Recording {
 public:
  Recording();
  Recording(const Recording&) = delete;
  Recording& operator=(const Recording&) = delete;
  ~Recording();

  /// Tensors enter the function as traced values; everything else enters as it is.
  template <class T>
  decltype(auto) enter(const T& argument) {
    if constexpr (Stored<T>) {
      return input(argument);
    } else {
      return (argument);
    }
  }

  /// A tensor that the function captures is then an input of its own, though it is an argument too.
  void keep_arguments_apart();
  void run(std::span<const Expr> results, std::span<Tensor> outputs);
  void assign(std::span<const Expr> results, std::span<const Tensor> targets);
  ValueAndGrad differentiate(const Expr& result, std::span<const Tensor* const> arguments);

 private:
  Expr input(const Tensor& tensor);

  struct State;
  State* state_;
};

inline Expr as_traced(const Expr& value) { return value; }

template <class R>
concept Several = requires {
  std::tuple_size<R>::value;
};

/// The results of calling `function`, as an array.
template <class F, class... Args>
auto trace_call(Recording& recording, F& function, const Args&... args) {
  // Braces fix the order of evaluation, and with it the numbering of the inputs.
  using Entered = std::tuple<decltype(recording.enter(args))...>;
  const auto result = [&] {
    if constexpr (std::is_invocable_v<F&, decltype(recording.enter(args))...>) {
      return std::apply(function, Entered{recording.enter(args)...});
    } else {
      return cannot_fuse<F>();
    }
  }();
  if constexpr (Several<std::remove_const_t<decltype(result)>>) {
    return std::apply([](const auto&... each) { return std::array{as_traced(each)...}; }, result);
  } else {
    return as_traced(result);
  }
}

inline std::span<const Expr> as_span(const Expr& result) { return {&result, 1}; }
inline std::span<const Expr> as_span(std::span<const Expr> results) { return results; }

inline const Tensor* tensor_or_null(const Tensor& argument) { return &argument; }
const Tensor* tensor_or_null(const auto& /*argument*/) { return nullptr; }

}  // namespace detail

/// A function of elementwise ops and folds that runs as one kernel; see `fuse`.
template <class F>
class Fused {
 public:
  /// Wraps `function`.
  explicit Fused(F function) : function_(std::move(function)) {}

  /// Gives a Tensor, or a `std::array` of them if the function returns a tuple, pair or array.
  template <class... Args>
  auto operator()(const Args&... args) const {
    if constexpr ((detail::Traced<Args> || ...)) {
      return function_(args...);
    } else {
      detail::Recording recording;
      const auto results = detail::trace_call(recording, function_, args...);
      if constexpr (detail::Several<std::remove_const_t<decltype(results)>>) {
        std::array<Tensor, std::tuple_size_v<decltype(results)>> outputs;
        recording.run(results, outputs);
        return outputs;
      } else {
        Tensor output;
        recording.run({&results, 1}, {&output, 1});
        return output;
      }
    }
  }

  /// Writes the results into `targets`, which share one shape and may be among the arguments.
  /// Nothing is recorded on the tape, so tensors that require a gradient need `NoGrad`.
  template <class... Args>
  void assign(std::initializer_list<Tensor> targets, const Args&... args) const {
    detail::Recording recording;
    const auto results = detail::trace_call(recording, function_, args...);
    recording.assign(detail::as_span(results), {targets.begin(), targets.size()});
  }

 private:
  template <class G>
  friend auto value_and_grad(Fused<G> fused);

  mutable F function_;
};

/// Makes a generic function of elementwise ops and folds (`sum`, `mean`, `amax`, `amin`,
/// `logsumexp`) one kernel, and one tape node that saves only its inputs. Folds along different
/// dimensions take a kernel each. Each call runs the function on `Expr` values to note its ops, so
/// numbers and tensors that it captures are always current.
template <class F>
Fused<F> fuse(F function) {
  return Fused<F>(std::move(function));
}

/// For a fused function with a 0-d result: a function of the same arguments that gives a
/// `ValueAndGrad`, off the tape. If the function is one kernel, so are both together.
template <class G>
auto value_and_grad(Fused<G> fused) {
  return [fused = std::move(fused)](const auto&... args) {
    detail::Recording recording;
    recording.keep_arguments_apart();
    const Expr result = detail::trace_call(recording, fused.function_, args...);
    const std::array<const Tensor*, sizeof...(args)> arguments{detail::tensor_or_null(args)...};
    return recording.differentiate(result, arguments);
  };
}

/// As above, fusing `function` first.
template <class F>
auto value_and_grad(F function) {
  return value_and_grad(fuse(std::move(function)));
}

}  // namespace spool
