#pragma once

#include "backend/cuda/launch.cuh"
// After the prelude, which that includes.
#include "backend/cuda/generated.cuh"

// For kernels that move real numbers in packs, from any start and to any end.

namespace spool::detail::gpu {

/// The type that a kernel computes in.
template <class T>
using Wide = std::conditional_t<std::is_same_v<T, double>, double, float>;

template <int Width, class T>
__device__ bool is_whole_pack(const T* array, std::int64_t first, std::int64_t length) {
  return first >= 0 && first + Width <= length &&
         reinterpret_cast<std::uintptr_t>(array + first) % alignof(prelude::Pack<T, Width>) == 0;
}

/// The elements from `first` on. Those outside the array are 0.
template <int Width, class T>
__device__ prelude::Pack<Wide<T>, Width> load_within(const T* array, std::int64_t first,
                                                     std::int64_t length) {
  if (is_whole_pack<Width>(array, first, length))
    return prelude::cast_pack<Wide<T>>(prelude::load<Width>(array + first));
  prelude::Pack<Wide<T>, Width> pack{};
#pragma unroll
  for (int lane = 0; lane < Width; ++lane) {
    if (first + lane >= 0 && first + lane < length)
      pack.at[lane] = prelude::cast<Wide<T>>(array[first + lane]);
  }
  return pack;
}

template <class From, int Width, class T>
__device__ void store_within(const prelude::Pack<From, Width>& pack, T* array, std::int64_t first,
                             std::int64_t length) {
  if (is_whole_pack<Width>(array, first, length)) {
    // nvcc takes a plain store apart, to share its pieces with the loop below.
    constexpr int bytes = Width * sizeof(T);
    using Word =
        std::conditional_t<bytes == 4, unsigned, std::conditional_t<bytes == 8, uint2, uint4>>;
    constexpr int count = bytes / sizeof(Word);
    const auto words = prelude::from_bits<prelude::Pack<Word, count>>(prelude::cast_pack<T>(pack));
#pragma unroll
    for (int k = 0; k < count; ++k) __stwb(reinterpret_cast<Word*>(array + first) + k, words.at[k]);
    return;
  }
#pragma unroll
  for (int lane = 0; lane < Width; ++lane) {
    if (first + lane >= 0 && first + lane < length)
      array[first + lane] = prelude::cast<T>(pack.at[lane]);
  }
}

/// Calls `run` with an element of a floating-point dtype.
template <class Run>
void for_real_type(DType dtype, Run run) {
  if (dtype == DType::float16) return run(prelude::Half());
  if (dtype == DType::bfloat16) return run(prelude::Bfloat());
  dtype == DType::float32 ? run(0.0F) : run(0.0);
}

}  // namespace spool::detail::gpu
