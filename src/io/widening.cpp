#include "io/source.hpp"

#include <algorithm>
#include <array>
#include <cstring>

namespace spool::detail {
namespace {

/// From the last element to the first, so that none is overwritten before it is read.
template <class From, class To>
void convert_in_place(std::uint8_t* data, std::size_t count, const auto& convert) {
  for (std::size_t i = count; i-- > 0;) {
    From narrow;
    std::memcpy(&narrow, data + i * sizeof(From), sizeof narrow);
    const To wide = convert(narrow);
    std::memcpy(data + i * sizeof(To), &wide, sizeof wide);
  }
}

template <class From, class To>
bool widen_unsigned(std::uint8_t* data, std::size_t count) {
  bool all_fit = true;
  convert_in_place<From, To>(data, count, [&](From value) {
    all_fit &= static_cast<To>(value) >= 0;
    return static_cast<To>(value);
  });
  return all_fit;
}

constexpr std::uint16_t half_nan = 0x7E00;

/// The float16 with the value of a finite number that has a sign, and these widths and bias.
constexpr std::uint16_t as_half(unsigned code, int exponent_bits, int fraction_bits, int bias) {
  const unsigned sign = code >> (exponent_bits + fraction_bits) << 15;
  const int exponent = static_cast<int>(code >> fraction_bits) & ((1 << exponent_bits) - 1);
  const unsigned fraction = code & ((1U << fraction_bits) - 1);
  // The value in units of float16's least, 2^-24.
  std::uint64_t units = exponent == 0 ? fraction : fraction | 1U << fraction_bits;
  units <<= std::max(exponent, 1) - bias - fraction_bits + 24;
  unsigned doublings = 0;
  for (; units >= 2048; units /= 2) ++doublings;
  return static_cast<std::uint16_t>(sign | ((doublings << 10) + units));
}

// The kinds that end in UZ have no infinities, and their NaN in place of a negative zero.
std::uint16_t e4m3(unsigned code) { return code % 128 == 127 ? half_nan : as_half(code, 4, 3, 7); }
std::uint16_t e4m3_uz(unsigned code) { return code == 128 ? half_nan : as_half(code, 4, 3, 8); }
std::uint16_t e5m2(unsigned code) { return static_cast<std::uint16_t>(code << 8); }
std::uint16_t e5m2_uz(unsigned code) { return code == 128 ? half_nan : as_half(code, 5, 2, 16); }
/// The float32 2^(code - 127), of which the least is subnormal.
std::uint32_t e8m0(unsigned code) { return code << 23 | (code == 0 || code == 255 ? 1 << 22 : 0); }
/// The two float16 of a byte, whose low half comes first.
std::uint32_t e2m1_pair(unsigned code) {
  return as_half(code % 16, 2, 1, 1) | std::uint32_t{as_half(code / 16, 2, 1, 1)} << 16;
}

template <auto decode, int per_byte = 1>
bool widen_bytes(std::uint8_t* data, std::size_t count) {
  using Wide = decltype(decode(0));
  std::array<Wide, 256> table{};
  for (unsigned code = 0; code < table.size(); ++code) table[code] = decode(code);
  convert_in_place<std::uint8_t, Wide>(data, count / per_byte,
                                       [&](std::uint8_t code) { return table[code]; });
  return true;
}

constexpr std::array<ForeignType, 9> foreign_types{{
    {"U16", "u2", 16, int32, widen_unsigned<std::uint16_t, std::int32_t>},
    {"U32", "u4", 32, int64, widen_unsigned<std::uint32_t, std::int64_t>},
    {"U64", "u8", 64, int64, widen_unsigned<std::uint64_t, std::int64_t>},
    {"F8_E4M3", "", 8, float16, widen_bytes<e4m3>},
    {"F8_E4M3FNUZ", "", 8, float16, widen_bytes<e4m3_uz>},
    {"F8_E5M2", "", 8, float16, widen_bytes<e5m2>},
    {"F8_E5M2FNUZ", "", 8, float16, widen_bytes<e5m2_uz>},
    {"F8_E8M0", "", 8, float32, widen_bytes<e8m0>},
    {"F4", "", 4, float16, widen_bytes<e2m1_pair, 2>},
}};

}  // namespace

const ForeignType* find_foreign_type(std::string_view ForeignType::*field, std::string_view name) {
  const auto* found = std::ranges::find(foreign_types, name, field);
  return name.empty() || found == foreign_types.end() ? nullptr : found;
}

}  // namespace spool::detail
