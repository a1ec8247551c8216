// The two 16-bit floats. Narrowing follows the thread's rounding mode.
#pragma once

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstdint>

namespace emulator {

/// Rounds to `digits` bits after the point, with no exponent below `least_exponent`.
inline double rounded(double value, int digits, int least_exponent) {
  if (value == 0 || !std::isfinite(value)) return value;
  const double step = std::ldexp(1.0, std::max(std::ilogb(value), least_exponent) - digits);
  return std::nearbyint(value / step) * step;
}

/// A float16's bits are those of a float32 that is this much smaller, subnormals included.
inline constexpr float half_scale = 0x1p112F;

inline float from_half(std::uint16_t bits) {
  const unsigned sign = (bits & 0x8000U) << 16, size = (bits & 0x7FFFU) << 13;
  if (size >= 0x0F800000) return std::bit_cast<float>(sign | size | 0x70000000);
  return std::bit_cast<float>(sign | size) * half_scale;
}

inline float from_bfloat(std::uint16_t bits) { return std::bit_cast<float>(unsigned{bits} << 16); }

inline std::uint16_t to_half(double value) {
  if (std::isnan(value)) return 0x7FFF;
  // Scaled up, it overflows float32 just where it would float16, and rounds as that would.
  const auto scaled = static_cast<float>(rounded(value, 10, -14) * half_scale);
  const unsigned sign = std::signbit(value) ? 0x8000 : 0;
  if (std::isinf(scaled)) return sign | 0x7C00;
  return sign | std::bit_cast<unsigned>(std::abs(scaled) / half_scale / half_scale) >> 13;
}

inline std::uint16_t to_bfloat(double value) {
  if (std::isnan(value)) return 0x7FFF;
  return std::bit_cast<unsigned>(static_cast<float>(rounded(value, 7, -126))) >> 16;
}

}  // namespace emulator
