#pragma once

#include <string_view>

namespace spool::detail::host::jit {

/// An instruction set that machine code is made for. Each matches a target of the tiles' loops.
struct Target {
  const char* triple;
  const char* cpu;
  int lanes;  ///< Of a vector in the IR: two registers of floats, to hide their latency.
  int least_masked_size;  ///< Smaller elements have no masked loads and stores.

  bool is_arm() const { return std::string_view(triple).starts_with("aarch64"); }
};

inline constexpr Target avx512{"x86_64-unknown-linux-gnu", "x86-64-v4", 32, 1};
inline constexpr Target avx2{"x86_64-unknown-linux-gnu", "x86-64-v3", 16, 4};
inline constexpr Target neon{"aarch64-unknown-linux-gnu", "generic", 8, 16};

}  // namespace spool::detail::host::jit
