#pragma once

#include <spool/custom_function.hpp>

#include <functional>
#include <utility>
#include <vector>

// Derivatives of whole functions. They work under NoGrad too, and change no `grad()`. Each takes a
// function of one tensor, or of a `const std::vector<Tensor>&`; the latter may return a tensor, or
// a tuple or vector of tensors. An input that does not reach an output has a derivative of zero.

namespace spool {
namespace detail {

using OfTensor = std::function<Tensor(const Tensor&)>;

/// A function of a vector of tensors, whose results are put in a vector.
struct OfTensors {
  template <class F>
  requires(!std::is_same_v<F, OfTensors>) OfTensors(F function)
      : call([function = std::move(function)](const Tensors& inputs) mutable {
          return pack(function(inputs));
        }) {}

  std::function<Tensors(const Tensors&)> call;
};

SPOOL_API Tensors run_checkpoint(OfTensors function, const Tensors& inputs);

/// Adds an argument to `tensors`, or copies it if it is a number. Gives a function that finds it
/// again, from a list like that.
template <class T>
auto set_aside(const T& argument, [[maybe_unused]] Tensors& tensors) {
  if constexpr (Number<T>) {
    return [argument](const Tensors& /*inputs*/) { return argument; };
  } else {
    tensors.push_back(argument);
    return [k = tensors.size() - 1](const Tensors& inputs) -> const Tensor& { return inputs[k]; };
  }
}

}  // namespace detail

/// `function(args...)`, without keeping what its ops save: backward runs it again, with the same
/// random numbers, and undoes what that run writes to other tensors. It takes tensors and numbers,
/// or one vector of tensors, and returns a tensor, or a tuple or vector of tensors. It is copied,
/// as the numbers are, and what it refers to must last until backward.
template <class F, class... Args>
auto checkpoint(F function, const Args&... args) {
  using detail::Tensors;
  if constexpr ((detail::Number<Args> || ...)) {
    Tensors tensors;
    // Braces fix the order.
    std::tuple<decltype(detail::set_aside(args, tensors))...> places{
        detail::set_aside(args, tensors)...};
    return checkpoint(
        [function = std::move(function), places](const Tensors& inputs) mutable {
          return std::apply([&](const auto&... place) { return function(place(inputs)...); },
                            places);
        },
        tensors);
  } else {
    using R = decltype(detail::spread<Args...>(function, {}));
    return detail::unpack<R>(detail::run_checkpoint(
        [function = std::move(function)](const Tensors& inputs) mutable {
          return detail::spread<Args...>(function, inputs);
        },
        Tensors{args...}));
  }
}

/// Options of `vjp`, `jvp`, `hvp`, `jacobian` and `hessian`.
struct DerivativeOptions {
  bool create_graph = false;  ///< Keep the results on the tape, so that they have gradients.
};

/// @name f(x), and `v` times the Jacobian. `v` is shaped as f(x); one element needs none.
/// @{
SPOOL_API std::pair<Tensor, Tensor> vjp(const detail::OfTensor& f, const Tensor& x,
                                        const Tensor& v = {},
                                        const DerivativeOptions& options = {});
SPOOL_API std::pair<std::vector<Tensor>, std::vector<Tensor>> vjp(
    const detail::OfTensors& f, const std::vector<Tensor>& x, const std::vector<Tensor>& v = {},
    const DerivativeOptions& options = {});
/// @}

/// @name f(x), and the Jacobian times `v`, by two backward passes. `v` is shaped as x.
/// @{
SPOOL_API std::pair<Tensor, Tensor> jvp(const detail::OfTensor& f, const Tensor& x,
                                        const Tensor& v = {},
                                        const DerivativeOptions& options = {});
SPOOL_API std::pair<std::vector<Tensor>, std::vector<Tensor>> jvp(
    const detail::OfTensors& f, const std::vector<Tensor>& x, const std::vector<Tensor>& v = {},
    const DerivativeOptions& options = {});
/// @}

/// @name f(x), which is one real element, and the Hessian times `v`. `v` is shaped as x.
/// @{
SPOOL_API std::pair<Tensor, Tensor> hvp(const detail::OfTensor& f, const Tensor& x,
                                        const Tensor& v = {},
                                        const DerivativeOptions& options = {});
SPOOL_API std::pair<Tensor, std::vector<Tensor>> hvp(const detail::OfTensors& f,
                                                     const std::vector<Tensor>& x,
                                                     const std::vector<Tensor>& v = {},
                                                     const DerivativeOptions& options = {});
/// @}

/// @name The Jacobian of a real function: the dimensions of f(x), then those of x. Block [i][j] is
/// that of output i and input j.
/// @{
SPOOL_API Tensor jacobian(const detail::OfTensor& f, const Tensor& x,
                          const DerivativeOptions& options = {});
SPOOL_API std::vector<std::vector<Tensor>> jacobian(const detail::OfTensors& f,
                                                    const std::vector<Tensor>& x,
                                                    const DerivativeOptions& options = {});
/// @}

/// @name The Hessian of a real function that gives one element: the Jacobian of its gradient.
/// @{
SPOOL_API Tensor hessian(const detail::OfTensor& f, const Tensor& x,
                         const DerivativeOptions& options = {});
SPOOL_API std::vector<std::vector<Tensor>> hessian(const detail::OfTensors& f,
                                                   const std::vector<Tensor>& x,
                                                   const DerivativeOptions& options = {});
/// @}

/// Options of `gradcheck` and `gradgradcheck`. The defaults suit float64 and complex128.
struct GradcheckOptions {
  double eps = 1e-6;            ///< The step of the central differences.
  double atol = 1e-5;           ///< The absolute tolerance.
  double rtol = 1e-3;           ///< The tolerance relative to the difference quotient.
  bool raise_exception = true;  ///< A mismatch throws an Error that locates it, or gives false.
};

/// @name Compares the whole Jacobian with finite differences, for each input that requires a
/// gradient. Real and imaginary parts count apart. Every call of f draws the same random numbers.
/// @{
SPOOL_API bool gradcheck(const detail::OfTensor& f, const Tensor& x,
                         const GradcheckOptions& options = {});
SPOOL_API bool gradcheck(const detail::OfTensors& f, const std::vector<Tensor>& x,
                         const GradcheckOptions& options = {});
/// @}

/// @name As `gradcheck`, for the backward pass of f as a function of x and of random gradients.
/// @{
SPOOL_API bool gradgradcheck(const detail::OfTensor& f, const Tensor& x,
                             const GradcheckOptions& options = {});
SPOOL_API bool gradgradcheck(const detail::OfTensors& f, const std::vector<Tensor>& x,
                             const GradcheckOptions& options = {});
/// @}

}  // namespace spool
