#include "core/dtype.hpp"

#include "core/check.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>
#include <ostream>

namespace spool {

DType promote_types(DType a, DType b) {
  const auto [low, high] = std::minmax(a, b);
  if (low == uint8 && high == int8) return int16;
  if (low == float16 && high == bfloat16) return float32;
  if (low == float64 && high == complex64) return complex128;
  return high;
}

template <>
void set_default_dtype(DType dtype) {
  detail::check_dtype("set_default_dtype", dtype, {float32, float64});
  detail::default_real = dtype;
}

template <>
DType get_default_dtype() {
  return detail::default_type();
}

std::string_view to_string(DType dtype) {
  static constexpr std::array<std::string_view, detail::dtype_count> names{
      "boolean", "uint8",    "int8",    "int16",   "int32",     "int64",
      "float16", "bfloat16", "float32", "float64", "complex64", "complex128"};
  return names.at(static_cast<std::size_t>(dtype));
}

std::ostream& operator<<(std::ostream& out, DType dtype) { return out << to_string(dtype); }

std::int64_t Scalar::truncated() const {
  if (std::isnan(real_)) return 0;
  if (real_ >= 0x1p63) return std::numeric_limits<std::int64_t>::max();
  return static_cast<std::int64_t>(std::max(real_, -0x1p63));
}

namespace detail {
namespace {

template <class T>
void store_as(const Scalar& value, void* element) {
  const T converted = value.to<T>();
  std::memcpy(element, &converted, sizeof converted);
}

}  // namespace

bool fits(const Scalar& value, DType dtype) {
  if (is_complex(dtype) || dtype == boolean) return true;
  if (value.to<std::complex<double>>().imag() != 0) return false;
  if (!is_integer(dtype) || (dtype == int64 && value.dtype() == int64)) return true;
  const double whole = std::trunc(value.to<double>());
  const double limit = std::ldexp(1.0, 8 * element_size(dtype) - 1);
  return dtype == uint8 ? whole >= 0 && whole < 256 : whole >= -limit && whole < limit;
}

void store_scalar(const Scalar& value, DType dtype, void* element) {
  switch (dtype) {
    case boolean: return store_as<bool>(value, element);
    case uint8:
    case int8: return store_as<std::uint8_t>(value, element);
    case int16: return store_as<std::int16_t>(value, element);
    case int32: return store_as<std::int32_t>(value, element);
    case int64: return store_as<std::int64_t>(value, element);
    case float64: return store_as<double>(value, element);
    case complex64: return store_as<std::complex<float>>(value, element);
    case complex128: return store_as<std::complex<double>>(value, element);
    default: return store_as<float>(value, element);
  }
}

Scalar load_scalar(const void* element, DType dtype) {
  switch (dtype) {
    case boolean: return *static_cast<const bool*>(element);
    case int64: return *static_cast<const std::int64_t*>(element);
    case float64: return *static_cast<const double*>(element);
    default: return *static_cast<const std::complex<double>*>(element);
  }
}

DType natural_type(DType dtype) {
  if (is_complex(dtype)) return complex128;
  if (is_floating_point(dtype)) return float64;
  return dtype == boolean ? boolean : int64;
}

std::string names_of(DTypeSet set) {
  std::string names;
  for (std::size_t i = 0; i < dtype_count; ++i) {
    if (set.contains(static_cast<DType>(i)))
      names.append(names.empty() ? "" : ", ").append(to_string(static_cast<DType>(i)));
  }
  return names;
}

void check_dtype(std::string_view op, DType dtype, DTypeSet accepted) {
  if (!accepted.contains(dtype))
    fail(op, "dtype ", dtype, " is not supported; it takes ", names_of(accepted));
}

}  // namespace detail
}  // namespace spool
