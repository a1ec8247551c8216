#pragma once

#include <math.h>  // NOLINT(*-deprecated-headers): the prelude needs the overloads in namespace ::

#include "backend/prelude.hpp"

#include <spool/dtype.hpp>

#include <boost/hana/at.hpp>
#include <boost/hana/for_each.hpp>
#include <boost/hana/range.hpp>
#include <boost/hana/tuple.hpp>
#include <boost/hana/type.hpp>

#include <cstdint>

namespace spool::detail {

namespace hana = boost::hana;

/// The C++ type in which kernels hold each dtype, in the order of DType.
inline constexpr auto element_types =
    hana::tuple_t<bool, std::uint8_t, std::int8_t, std::int16_t, std::int32_t, std::int64_t,
                  prelude::Half, prelude::Bfloat, float, double, prelude::Complex<float>,
                  prelude::Complex<double>>;

template <DType dtype>
using ElementOf =
    typename decltype(+hana::at_c<static_cast<std::size_t>(dtype)>(element_types))::type;

template <DType dtype>
struct DTypeTag {
  static constexpr DType value = dtype;
  using type = ElementOf<dtype>;
};

/// Calls `f` with the DTypeTag of each dtype from `First` to `Last`.
template <DType First, DType Last, class F>
constexpr void for_each_dtype(F f) {
  hana::for_each(hana::range_c<int, static_cast<int>(First), static_cast<int>(Last) + 1>,
                 [&](auto index) { f(DTypeTag<static_cast<DType>(decltype(index)::value)>()); });
}

/// Calls `f` with the DTypeTag of `dtype`, which is between `First` and `Last`.
template <DType First, DType Last, class F>
void visit_dtype(DType dtype, F f) {
  for_each_dtype<First, Last>([&](auto tag) {
    if (decltype(tag)::value == dtype) f(tag);
  });
}

/// Calls `f` with a value of a type that has the size of `dtype`, for kernels that only move data.
template <class F>
void visit_size(DType dtype, F f) {
  // Pairs for the wide ones, because a complex number is aligned only as its parts are.
  hana::for_each(hana::tuple<std::uint8_t, std::uint16_t, std::uint32_t,
                             prelude::Complex<std::uint32_t>, prelude::Complex<std::uint64_t>>(),
                 [&](auto element) {
                   if (static_cast<int>(sizeof element) == element_size(dtype)) f(element);
                 });
}

}  // namespace spool::detail
