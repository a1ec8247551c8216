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
    // NOLINTNEXTLINE(bugprone-branch-clone): each passes another type
    case 1: return f(std::uint8_t());
    case 2: return f(std::uint16_t());
    case 4: return f(std::uint32_t());
    // Pairs for the wide ones, because a complex number is aligned only as its parts are.
    case 8: return f(prelude::Complex<std::uint32_t>());
    default: return f(prelude::Complex<std::uint64_t>());
  }
}

/// An unsigned number that orders as `value` does. The zeros are equal, and every NaN is last.
template <class T>
SPOOL_PRIM auto sort_key(T value) {
  using Key = typename prelude::UnsignedOfSize<sizeof(T)>::type;
  constexpr Key top = Key{1} << (8 * sizeof(Key) - 1);
  if constexpr (std::is_class_v<T>) {
    return sort_key(prelude::widen(value));
  } else if constexpr (std::is_floating_point_v<T>) {
    const auto bits = prelude::from_bits<Key>(value + T(0));
    const Key flipped = bits ^ (top | (Key{0} - (bits >> (8 * sizeof(Key) - 1))));
    return prelude::is_nan(value) ? ~Key{0} : flipped;
  } else {
    return static_cast<Key>(+value) ^ top;
  }
}

/// How many of the rising `sorted` come before `value`. It has no branch to mispredict.
template <class T>
SPOOL_PRIM std::int64_t count_before(const T* sorted, std::int64_t length, T value,
                                     bool counts_equals) {
  if (length == 0) return 0;
  const auto is_before = [&](T other) {
    return prelude::is_nan(value) ? counts_equals || !prelude::is_nan(other)
           : counts_equals        ? other <= value
                                  : other < value;
  };
  std::int64_t start = 0;
  for (std::int64_t half = length / 2; half != 0; length -= half, half = length / 2)
    start += half & -static_cast<std::int64_t>(is_before(sorted[start + half - 1]));
  return start + (is_before(sorted[start]) ? 1 : 0);
}

}  // namespace spool::detail
