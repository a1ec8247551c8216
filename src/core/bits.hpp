#pragma once

#include <bit>
#include <cstdint>

namespace spool::detail {

/// A set of positions below 64, such as the inputs that need a gradient.
using Mask = std::uint64_t;

constexpr Mask bit(std::size_t position) { return Mask{1} << position; }
constexpr bool has(Mask mask, std::size_t position) { return (mask >> position & 1U) != 0; }
/// The positions below `count`.
constexpr Mask first(std::size_t count) { return count >= 64 ? ~Mask{0} : bit(count) - 1; }
constexpr std::size_t lowest(Mask mask) { return static_cast<std::size_t>(std::countr_zero(mask)); }

constexpr std::int64_t ceil_div(std::int64_t a, std::int64_t b) { return (a + b - 1) / b; }

constexpr std::uint64_t mix(std::uint64_t hash, std::uint64_t word) {
  return (std::rotl(hash, 23) ^ word) * 0x9E3779B97F4A7C15ULL;
}

}  // namespace spool::detail
