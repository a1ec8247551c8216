// Philox, with a counter in each lane. Highway compiles this file once per SIMD target.
#include "backend/cpu/targets.hpp"
#include "core/philox.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backend/cpu/random_loops.cpp"
#include <hwy/foreach_target.h>
// This follows foreach_target.h, which sets the target that it is compiled for.
#include "backend/cpu/vector_loops-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace spool::detail::host::HWY_NAMESPACE {
namespace {

/// `random_block` for the counters from `counter` on, one to a lane. Each word of the state is the
/// low half of a lane, which is all that `MulEven` reads.
template <class D>
HWY_INLINE void philox(D tag, std::uint64_t key, std::uint64_t counter, std::uint64_t* out) {
  const hn::Repartition<std::uint32_t, D> words;
  const auto times = [&](auto word, std::uint32_t factor) HWY_ATTR {
    return hn::MulEven(hn::BitCast(words, word), hn::Set(words, factor));
  };
  auto a = hn::Add(hn::Set(tag, counter), hn::Iota(tag, 0)), b = hn::ShiftRight<32>(a);
  auto c = hn::Zero(tag), d = c;
#pragma GCC unroll 10
  for (std::uint64_t round = 0; round < 10; ++round) {
    const auto from_a = times(a, PHILOX_M4x32_0), from_c = times(c, PHILOX_M4x32_1);
    a = hn::Xor(hn::ShiftRight<32>(from_c), hn::Xor(b, hn::Set(tag, key + round * PHILOX_W32_0)));
    c = hn::Xor(hn::ShiftRight<32>(from_a),
                hn::Xor(d, hn::Set(tag, (key >> 32) + round * PHILOX_W32_1)));
    b = from_c;
    d = from_a;
  }
  const auto low = hn::Set(tag, UINT32_MAX);
  hn::StoreInterleaved2(hn::Or(hn::And(a, low), hn::ShiftLeft<32>(b)),
                        hn::Or(hn::And(c, low), hn::ShiftLeft<32>(d)), tag, out);
}

void random_blocks(std::uint64_t key, std::uint64_t counter, std::int64_t count, void* out) {
  auto* halves = static_cast<std::uint64_t*>(out);
  std::int64_t i = 0;
#if HWY_TARGET != HWY_SCALAR && HWY_TARGET != HWY_EMU128
  const hn::ScalableTag<std::uint64_t> tag;
  constexpr auto lanes = static_cast<std::int64_t>(hn::MaxLanes(tag));
  for (; i + lanes <= count; i += lanes) philox(tag, key, counter + i, halves + 2 * i);
#endif
  for (; i < count; ++i) std::memcpy(halves + 2 * i, random_block(key, counter + i).v, 16);
}

}  // namespace

void fill_random(Loops& loops) { loops.random_blocks = random_blocks; }

}  // namespace spool::detail::host::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
