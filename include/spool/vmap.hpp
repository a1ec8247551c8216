#pragma once

#include <spool/derivatives.hpp>

#include <optional>

namespace spool {

/// What random numbers the samples of `vmap` get.
enum class Randomness : std::uint8_t {
  error,      ///< Drawing any throws.
  same,       ///< All get the same.
  different,  ///< Each gets its own.
};

namespace detail {

/// One setting for all tensors, or a list with one for each.
template <class Dim>
struct ForEachTensor {
  ForEachTensor(std::integral auto all) : dims{static_cast<std::int64_t>(all)} {}
  ForEachTensor(std::initializer_list<Dim> each) : dims(each), is_list(true) {}
  template <std::convertible_to<Dim> T>
  ForEachTensor(const std::vector<T>& each) : dims(each.begin(), each.end()), is_list(true) {}

  std::vector<Dim> dims;
  bool is_list = false;
};

}  // namespace detail

/// Options of `vmap`.
struct VmapOptions {
  /// The dimension of the samples in all arguments, or in each. `std::nullopt` passes one whole.
  detail::ForEachTensor<std::optional<std::int64_t>> in_dims = 0;
  detail::ForEachTensor<std::int64_t> out_dims = 0;  ///< The same in the results.
  Randomness randomness = Randomness::error;         ///< Whether samples share random numbers.
  /// Runs the function on so many samples at a time, which bounds its memory.
  std::optional<std::int64_t> chunk_size = {};
};

namespace detail {
SPOOL_API Tensors run_mapped(const OfTensors& function, const Tensors& arguments,
                             const VmapOptions& options);
}

/// Makes a function of one sample into one of a batch, which calls it once and stacks its results.
/// It takes tensors or one vector of them, and returns a tensor, or a tuple, struct or vector of
/// them. It cannot read a sample's elements on the host, or write them into a tensor from outside.
template <class F>
auto vmap(F function, const VmapOptions& options = {}) {
  return [function = std::make_shared<F>(std::move(function)),
          options]<class... Args>(const Args&... args) {
    using detail::Tensors;
    using R = decltype(detail::spread<Args...>(*function, {}));
    return detail::unpack<R>(detail::run_mapped(
        [&](const Tensors& samples) { return detail::spread<Args...>(*function, samples); },
        Tensors{args...}, options));
  };
}

}  // namespace spool
