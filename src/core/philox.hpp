#pragma once

#include <Random123/philox.h>

#include <cstdint>

namespace spool::detail {

/// The 16 random bytes at position `counter` of the stream that `seed` names.
R123_CUDA_DEVICE inline philox4x32_ctr_t random_block(std::uint64_t seed, std::uint64_t counter) {
  const philox4x32_ctr_t position{
      {static_cast<std::uint32_t>(counter), static_cast<std::uint32_t>(counter >> 32), 0, 0}};
  const philox4x32_key_t key{
      {static_cast<std::uint32_t>(seed), static_cast<std::uint32_t>(seed >> 32)}};
  return philox4x32_R(10, position, key);
}

/// The first 64 bits of that block.
inline std::uint64_t random_word(std::uint64_t seed, std::uint64_t counter) {
  const auto block = random_block(seed, counter);
  return std::uint64_t{block.v[0]} << 32 | block.v[1];
}

}  // namespace spool::detail
