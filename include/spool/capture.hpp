#pragma once

#include <spool/detail/shared_state.hpp>
#include <spool/tensor.hpp>

#include <functional>
#include <memory>
#include <tuple>
#include <utility>
#include <vector>

namespace spool {
namespace detail {

using Tensors = std::vector<Tensor>;

/// The graphs of one captured step, by the shapes and dtypes of its arguments.
class SPOOL_API StepGraphs {
 public:
  StepGraphs();
  Tensors run(const Tensors& arguments, const std::function<Tensors(const Tensors&)>& step) const;

 private:
  struct State;
  SharedState<State> state_;
};

/// A tuple as it is, and a struct of tensors as a tuple of its fields.
template <class R>
decltype(auto) fields_of(R& result) {
  if constexpr (requires { std::tuple_size<std::remove_const_t<R>>::value; }) {
    return (result);
  } else if constexpr (sizeof(R) == 2 * sizeof(Tensor)) {
    auto& [a, b] = result;
    return std::tie(a, b);
  } else if constexpr (sizeof(R) == 3 * sizeof(Tensor)) {
    auto& [a, b, c] = result;
    return std::tie(a, b, c);
  } else {
    auto& [a, b, c, d] = result;
    return std::tie(a, b, c, d);
  }
}

template <class R>
Tensors pack(const R& result) {
  if constexpr (Stored<R>) {
    return {result};
  } else if constexpr (std::is_same_v<R, Tensors>) {
    return result;
  } else {
    return std::apply([](const auto&... each) { return Tensors{each...}; }, fields_of(result));
  }
}

template <class R>
R unpack(const Tensors& tensors) {
  if constexpr (Stored<R>) {
    return tensors.front();
  } else if constexpr (std::is_same_v<R, Tensors>) {
    return tensors;
  } else if constexpr (!std::is_void_v<R>) {
    R result;
    auto next = tensors.begin();
    std::apply([&](auto&... each) { ((each = *next++), ...); }, fields_of(result));
    return result;
  }
}

}  // namespace detail

/// Wraps a training step so that, on a GPU, it replays as a CUDA graph. The step takes tensors, and
/// returns nothing, a tensor, or a tuple or vector of tensors.
///
/// For each set of argument shapes, the first call runs the step and the second records it. Later
/// calls replay its kernels and skip its C++ code, with fresh random numbers and the optimizers'
/// current step counts and learning rates. Reading a tensor on the host inside the step throws.
/// Results come back off the tape. With no argument on a GPU, every call just runs the step.
template <class F>
auto capture(F step) {
  return [step = detail::SharedState<F>(std::make_shared<F>(std::move(step))),
          graphs = detail::StepGraphs()](const detail::Stored auto&... args) {
    using R = std::remove_cvref_t<decltype((*step)(args...))>;
    const auto call = [&]<std::size_t... Index>(const detail::Tensors& tensors,
                                                std::index_sequence<Index...>) {
      if constexpr (std::is_void_v<R>) {
        (*step)(tensors[Index]...);
        return detail::Tensors{};
      } else {
        return detail::pack((*step)(tensors[Index]...));
      }
    };
    return detail::unpack<R>(graphs.run({args...}, [&](const detail::Tensors& tensors) {
      return call(tensors, std::make_index_sequence<sizeof...(args)>());
    }));
  };
}

}  // namespace spool
