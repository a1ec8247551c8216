#pragma once

#include <spool/capture.hpp>
#include <spool/tensor.hpp>

#include <functional>
#include <memory>
#include <string>
#include <tuple>
#include <utility>
#include <vector>

namespace spool {
namespace detail {
class CustomNode;
}

/// What a custom function's forward hands to its backward.
class SPOOL_API FunctionContext {
 public:
  FunctionContext(const FunctionContext&) = delete;
  FunctionContext& operator=(const FunctionContext&) = delete;

  /// In forward: keeps tensors for backward, after any kept before. Second derivatives flow through
  /// those that are inputs or outputs. One that needs any other that was computed from an input
  /// throws.
  void save_for_backward(const std::vector<Tensor>& tensors);
  /// A saved tensor, by its position.
  Tensor saved(std::size_t index) const;
  /// Whether an input needs a gradient.
  bool needs_input_grad(std::size_t input) const;

 private:
  friend class detail::CustomNode;
  explicit FunctionContext(std::string_view name) : name_(name) {}

  std::string_view name_;
  std::vector<Tensor> saved_;
  std::vector<bool> needs_;
  bool in_backward_ = false;
};

/// Options of `custom_function`.
struct CustomFunctionOptions {
  /// Backward always runs under NoGrad, and a derivative of what it gives is an Error.
  bool once_differentiable = false;
};

namespace detail {

using CustomStep = std::function<Tensors(FunctionContext&, const Tensors&)>;

SPOOL_API Tensors run_custom(const std::string& name, const Tensors& inputs,
                             const CustomStep& forward, CustomStep backward,
                             const CustomFunctionOptions& options = {});

/// Calls `function(first..., tensors...)`, with the tensors in the form of Args: one by one, or as
/// a vector.
template <class... Args, class F, class... First>
auto spread(F& function, const Tensors& tensors, First&... first) {
  if constexpr (std::is_same_v<std::tuple<Args...>, std::tuple<Tensors>>) {
    return function(first..., tensors);
  } else {
    static_assert((Stored<Args> && ...), "pass tensors, or one vector of them; capture the rest");
    return [&]<std::size_t... Index>(std::index_sequence<Index...>) {
      return function(first..., tensors[Index]...);
    }
    (std::index_sequence_for<Args...>());
  }
}

/// Calls a backward with one gradient for each tensor in R.
template <class R, class F>
auto spread_gradients(F& backward, FunctionContext& context, const Tensors& gradients) {
  if constexpr (Stored<R> || std::is_same_v<R, Tensors>) {
    return spread<R>(backward, gradients, context);
  } else {
    return std::apply([&](const auto&... each) { return backward(context, each...); },
                      unpack<R>(gradients));
  }
}

}  // namespace detail

/// A function of tensors with a backward of your own, which is one node on the tape.
///
/// `forward(context, inputs...)` runs under NoGrad. `backward(context, gradients...)` gets one
/// gradient per output, and gives one per input, which may be undefined. Each returns a tensor, or
/// a tuple or vector of tensors. Inputs may be passed as one vector, and a vector of outputs gets a
/// vector of gradients. An output that shares memory with any other tensor is copied.
template <class Forward, class Backward>
auto custom_function(std::string name, Forward forward, Backward backward,
                     const CustomFunctionOptions& options = {}) {
  return [name = std::move(name), options, forward = std::make_shared<Forward>(std::move(forward)),
          backward =
              std::make_shared<Backward>(std::move(backward))]<class... Args>(const Args&... args) {
    using detail::Tensors;
    using R = decltype(detail::spread<Args...>(*forward, {}, std::declval<FunctionContext&>()));
    return detail::unpack<R>(detail::run_custom(
        name, Tensors{args...},
        [&](FunctionContext& context, const Tensors& inputs) {
          return detail::pack(detail::spread<Args...>(*forward, inputs, context));
        },
        [backward](FunctionContext& context, const Tensors& gradients) {
          return detail::pack(detail::spread_gradients<R>(*backward, context, gradients));
        },
        options));
  };
}

}  // namespace spool
