#pragma once

#include "backend/cuda/stream.hpp"
#include "backend/elements.hpp"

namespace spool::detail::gpu {

template <class Body>
__global__ void __launch_bounds__(block_threads) each_position(std::int64_t count, Body body) {
  const std::int64_t step = std::int64_t{gridDim.x} * block_threads;
  for (std::int64_t i = std::int64_t{blockIdx.x} * block_threads + threadIdx.x; i < count;
       i += step)
    body(i);
}

/// Enqueues `body(i)` for each i below `count`. A lambda must capture pointers and numbers, never a
/// task or a view, and nvcc takes none that is inside a generic lambda.
template <class Body>
void for_each(const Stream& stream, std::int64_t count, Body body) {
  each_position<<<blocks_for(count), block_threads, 0, stream.handle>>>(count, body);
  check(cudaGetLastError(), "launching a kernel");
}

__device__ inline void report(unsigned* faults, prelude::Fault fault) {
  faults[__ffs(fault) - 1] = fault;
}

/// Calls a CUB algorithm twice: to learn the size of its workspace, then to run.
template <class Algorithm>
void with_workspace(const Stream& stream, Algorithm algorithm) {
  std::size_t bytes = 0;
  check(algorithm(nullptr, bytes), "sizing CUB's workspace");
  check(algorithm(stream.scratch(bytes)->data(), bytes), "running CUB");
}

/// The functor of a primitive of two operands.
template <Prim prim, class T>
struct Binary {
  __device__ T operator()(T a, T b) const {
    if constexpr (prim == Prim::add) return prelude::add(a, b);
    if constexpr (prim == Prim::sub) return prelude::sub(a, b);
    if constexpr (prim == Prim::mul) return prelude::mul(a, b);
    if constexpr (prim == Prim::div) return prelude::div(a, b);
    return prim == Prim::max ? prelude::max(a, b) : prelude::min(a, b);
  }

  /// The value that a fold by `add`, `mul`, `max` or `min` starts from.
  static T identity() {
    using Limits = std::numeric_limits<T>;
    if constexpr (prim == Prim::add || prim == Prim::mul) {
      return prim == Prim::add ? 0 : 1;
    } else if constexpr (Limits::has_infinity) {
      return prim == Prim::max ? -Limits::infinity() : Limits::infinity();
    } else {
      return prim == Prim::max ? Limits::min() : Limits::max();
    }
  }
};

/// A fold that is chosen at run time, which keeps the instantiations few.
template <class T>
struct Folding {
  Fold fold;

  __device__ T operator()(T a, T b) const {
    if (fold == Fold::sum) return prelude::add(a, b);
    return fold == Fold::prod  ? prelude::mul(a, b)
           : fold == Fold::max ? prelude::max(a, b)
                               : prelude::min(a, b);
  }
};

template <class T>
struct Load {
  const T* data;
  __device__ T operator()(std::int64_t i) const { return data[i]; }
};

/// Reads any real or integer dtype as T. Choosing at run time keeps the instantiations few.
template <class T>
struct LoadAs {
  const void* data;
  DType dtype;

  template <class From>
  __device__ T from(std::int64_t i) const {
    return prelude::cast<T>(static_cast<const From*>(data)[i]);
  }

  __device__ T operator()(std::int64_t i) const {
    switch (dtype) {
      case DType::int8: return from<std::int8_t>(i);
      case DType::int16: return from<std::int16_t>(i);
      case DType::int32: return from<std::int32_t>(i);
      case DType::int64: return from<std::int64_t>(i);
      case DType::float16: return from<prelude::Half>(i);
      case DType::bfloat16: return from<prelude::Bfloat>(i);
      case DType::float32: return from<float>(i);
      case DType::float64: return from<double>(i);
      default: return from<std::uint8_t>(i);
    }
  }
};

}  // namespace spool::detail::gpu
