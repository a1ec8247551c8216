#pragma once

#include <math.h>  // NOLINT(*-deprecated-headers): the prelude needs the overloads in namespace ::

#include "backend/prelude.hpp"

#include <spool/dtype.hpp>

#include <cstdint>
#include <tuple>

namespace spool::detail {

/// The C++ type in which kernels hold each dtype, in the order of DType.
using Elements = std::tuple<bool, std::uint8_t, std::int8_t, std::int16_t, std::int32_t,
                            std::int64_t, prelude::Half, prelude::Bfloat, float, double,
                            prelude::Complex<float>, prelude::Complex<double>>;

template <DType dtype>
using ElementOf = std::tuple_element_t<static_cast<std::size_t>(dtype), Elements>;

/// Hands a dtype and its C++ type to a generic lambda.
template <DType dtype, class T = ElementOf<dtype>>
struct DTypeTag {};

/// Calls `f` with the DTypeTag of each dtype from `First` to `Last`.
template <DType First, DType Last, class F>
void for_each_dtype(F f) {
  f(DTypeTag<First>());
  if constexpr (First != Last)
    for_each_dtype<static_cast<DType>(static_cast<int>(First) + 1), Last>(f);
}

/// Calls `f` with the DTypeTag of `dtype`, which is between `First` and `Last`.
template <DType First, DType Last, class F>
void visit_dtype(DType dtype, F f) {
  for_each_dtype<First, Last>([&]<DType each, class T>(DTypeTag<each, T> tag) {
    if (each == dtype) f(tag);
  });
}

/// Calls `f` with a value of a type that has the size of `dtype`, for kernels that only move data.
template <class F>
void visit_size(DType dtype, F f) {
  switch (element_size(dtype)) {
    case 1: return f(std::uint8_t());
    case 2: return f(std::uint16_t());
    case 4: return f(std::uint32_t());
    // Pairs for the wide ones, because a complex number is aligned only as its parts are.
    case 8: return f(prelude::Complex<std::uint32_t>());
    default: return f(prelude::Complex<std::uint64_t>());
  }
}

}  // namespace spool::detail
