#pragma once

#include <spool/dtype.hpp>
#include <spool/error.hpp>

#include <complex>
#include <cstdint>
#include <limits>

namespace spool {

/// A C++ number as an op receives it: a bool, an integer, a real or a complex number.
class SPOOL_API Scalar {
 public:
  /// The integer 0.
  constexpr Scalar() = default;

  /// Keeps every digit of `value`.
  template <detail::Number T>
  constexpr Scalar(T value) {
    if constexpr (detail::ComplexNumber<T>) {
      dtype_ = complex128;
      real_ = value.real();
      imag_ = value.imag();
    } else if constexpr (std::is_floating_point_v<T>) {
      dtype_ = float64;
      real_ = static_cast<double>(value);
    } else {
      dtype_ = std::is_same_v<T, bool> ? boolean : int64;
      integer_ = static_cast<std::int64_t>(+value);
      real_ = static_cast<double>(value);
      if (std::is_unsigned_v<T> && integer_ < 0)
        throw Error("an unsigned scalar exceeds the range of int64");
    }
  }

  /// `boolean`, `int64`, `float64` or `complex128`.
  constexpr DType dtype() const { return dtype_; }

  /// Converts as a cast between tensors does: a real number saturates an integer of 32 or 64 bits.
  template <detail::Number T>
  T to() const {
    if constexpr (std::is_same_v<T, bool>) {
      return real_ != 0 || imag_ != 0;
    } else if constexpr (detail::ComplexNumber<T>) {
      return T(std::complex<double>(real_, imag_));
    } else if constexpr (std::is_floating_point_v<T>) {
      return dtype_ <= int64 ? static_cast<T>(integer_) : static_cast<T>(real_);
    } else {
      if (dtype_ <= int64) return static_cast<T>(integer_);
      return static_cast<T>(saturated<std::conditional_t<(sizeof(T) < 4), std::int32_t, T>>());
    }
  }

 private:
  std::int64_t truncated() const;

  template <class T>
  T saturated() const {
    using Limits = std::numeric_limits<T>;
    if (real_ <= static_cast<double>((Limits::min)())) return (Limits::min)();
    if (real_ >= static_cast<double>((Limits::max)())) return (Limits::max)();
    return real_ >= 0x1p63 ? static_cast<T>(real_) : static_cast<T>(truncated());
  }

  std::int64_t integer_ = 0;
  double real_ = 0;
  double imag_ = 0;
  DType dtype_ = int64;
};

}  // namespace spool
