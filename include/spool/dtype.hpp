#pragma once

#include <spool/detail/export.hpp>

#include <complex>
#include <cstdint>
#include <initializer_list>
#include <iosfwd>
#include <string_view>
#include <type_traits>

namespace spool {

/// The type of a tensor's elements. Each is also spelled `spool::float32` and so on.
enum class DType : std::uint8_t {
  boolean,
  uint8,
  int8,
  int16,
  int32,
  int64,
  float16,
  bfloat16,
  float32,
  float64,
  complex64,
  complex128,
};
using enum DType;

/// Whether `dtype` is one of the five integer types; `boolean` is not.
constexpr bool is_integer(DType dtype) { return dtype >= uint8 && dtype <= int64; }
/// Whether `dtype` is one of the four real floating-point types.
constexpr bool is_floating_point(DType dtype) { return dtype >= float16 && dtype <= float64; }
/// Whether `dtype` is `complex64` or `complex128`.
constexpr bool is_complex(DType dtype) { return dtype >= complex64; }

/// The bytes that one element takes.
constexpr int element_size(DType dtype) {
  switch (dtype) {
    case boolean:
    case uint8:
    case int8: return 1;
    case int16:
    case float16:
    case bfloat16: return 2;
    case int32:
    case float32: return 4;
    case int64:
    case float64:
    case complex64: return 8;
    case complex128: break;
  }
  return 16;
}

/// The dtype that an op on tensors of dtypes `a` and `b` gives.
SPOOL_API DType promote_types(DType a, DType b);

/// Sets, for all threads, the dtype that real numbers take where no tensor or option says: in
/// factories, new layers, and ops on numbers or integers. It is float32 at first, or float64.
SPOOL_YIELDING_API void set_default_dtype(DType dtype);
/// That dtype.
SPOOL_YIELDING_API DType get_default_dtype();
/// The dtype's name as programs spell it.
SPOOL_API std::string_view to_string(DType dtype);
/// Prints the dtype's name.
SPOOL_API std::ostream& operator<<(std::ostream& out, DType dtype);

/// A set of dtypes, such as those that an op accepts.
class DTypeSet {
 public:
  /// The set of the listed dtypes.
  constexpr DTypeSet(std::initializer_list<DType> members) {
    for (const DType dtype : members) bits_ |= 1U << static_cast<unsigned>(dtype);
  }
  /// Whether `dtype` is a member.
  constexpr bool contains(DType dtype) const {
    return (bits_ >> static_cast<unsigned>(dtype) & 1U) != 0;
  }
  /// The union of two sets.
  constexpr DTypeSet operator|(DTypeSet other) const {
    other.bits_ |= bits_;
    return other;
  }

 private:
  unsigned bits_ = 0;
};

/// The usual sets of dtypes.
namespace dtypes {
inline constexpr DTypeSet integer{uint8, int8, int16, int32, int64};
inline constexpr DTypeSet floating{float16, bfloat16, float32, float64};
inline constexpr DTypeSet complex{complex64, complex128};
inline constexpr DTypeSet all = DTypeSet{boolean} | integer | floating | complex;
}  // namespace dtypes

namespace detail {

template <class T>
concept ComplexNumber =
    std::is_same_v<T, std::complex<float>> || std::is_same_v<T, std::complex<double>>;

template <class T>
concept Number = std::is_arithmetic_v<T> || ComplexNumber<T>;

/// A C++ type whose bytes are those of some dtype.
template <class T>
concept Element = ComplexNumber<T> || std::is_same_v<T, float> || std::is_same_v<T, double> ||
    (std::is_integral_v<T> && (std::is_signed_v<T> || sizeof(T) == 1));

template <Element T>
constexpr DType dtype_of() {
  if (std::is_same_v<T, bool>) return boolean;
  if (ComplexNumber<T>) return sizeof(T) == 8 ? complex64 : complex128;
  if (std::is_floating_point_v<T>) return sizeof(T) == 4 ? float32 : float64;
  if (sizeof(T) == 1) return std::is_signed_v<T> ? int8 : uint8;
  if (sizeof(T) == 2) return int16;
  return sizeof(T) == 4 ? int32 : int64;
}

}  // namespace detail
}  // namespace spool
