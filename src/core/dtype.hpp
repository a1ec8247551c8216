#pragma once

#include <spool/scalar.hpp>

#include <atomic>
#include <cstddef>
#include <string>

namespace spool::detail {

inline constexpr std::size_t dtype_count = 12;

inline constexpr DTypeSet real_types = dtypes::integer | dtypes::floating;
inline constexpr DTypeSet numeric_types = real_types | dtypes::complex;
inline constexpr DTypeSet ordered_types = real_types | DTypeSet{boolean};
inline constexpr DTypeSet inexact_types = dtypes::floating | dtypes::complex;

constexpr bool is_narrow(DType dtype) { return dtype == float16 || dtype == bfloat16; }
constexpr bool is_differentiable(DType dtype) { return dtype >= float16; }

/// The dtype in which elements of `dtype` are computed.
constexpr DType compute_type(DType dtype) { return is_narrow(dtype) ? float32 : dtype; }
/// The dtype in which they are summed.
constexpr DType sum_type(DType dtype) { return dtype <= int64 ? int64 : compute_type(dtype); }

constexpr DType real_type(DType dtype) {
  if (!is_complex(dtype)) return dtype;
  return dtype == complex64 ? float32 : float64;
}
constexpr DType complex_type(DType dtype) {
  return real_type(dtype) == float64 ? complex128 : complex64;
}

/// As `set_default_dtype` left it.
inline constinit std::atomic<DType> default_real = float32;

/// The dtype of a tensor that is made from a C++ number of `Scalar::dtype` `natural`.
inline DType default_type(DType natural = float64,
                          DType real = default_real.load(std::memory_order_relaxed)) {
  if (natural == complex128) return complex_type(real);
  return natural == float64 ? real : natural;
}

/// Whether PyTorch lets a result of dtype `from` be written into a tensor of dtype `to`.
constexpr bool can_store(DType from, DType to) {
  if (is_complex(from)) return is_complex(to);
  if (is_floating_point(from)) return is_differentiable(to);
  return from == boolean || to != boolean;
}

/// False if converting `value` to `dtype` would wrap it or drop an imaginary part.
bool fits(const Scalar& value, DType dtype);

/// Writes `value` as one element of `dtype`, which is not a narrow float.
void store_scalar(const Scalar& value, DType dtype, void* element);
/// Reads one element of a dtype that `Scalar::dtype` can be.
Scalar load_scalar(const void* element, DType dtype);
/// The `Scalar::dtype` that holds every value of `dtype`.
DType natural_type(DType dtype);

/// The members' names, with commas.
std::string names_of(DTypeSet set);
/// Throws in the name of `op` unless `accepted` has `dtype`.
void check_dtype(std::string_view op, DType dtype, DTypeSet accepted);

}  // namespace spool::detail
