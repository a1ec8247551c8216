// Loops that fit no general shape: division through doubles, narrow floats and copies.
// Highway includes this once per target.
#if defined(SPOOL_SPECIAL_LOOPS_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef SPOOL_SPECIAL_LOOPS_INL
#undef SPOOL_SPECIAL_LOOPS_INL
#else
#define SPOOL_SPECIAL_LOOPS_INL
#endif

#include "backend/cpu/vector_loops-inl.hpp"

#include <algorithm>
#include <bit>

HWY_BEFORE_NAMESPACE();
namespace spool::detail::host::HWY_NAMESPACE {

// AVX2 cannot convert between int64 and double. Below 2^51, adding this constant does it.
inline constexpr double magic = 0x1.8p52;

template <class T>
HWY_INLINE double to_double(T value) {
  if constexpr (std::is_same_v<T, std::int64_t>) {
    return std::bit_cast<double>(value + std::bit_cast<std::int64_t>(magic)) - magic;
  } else {
    return static_cast<double>(value);
  }
}

template <class T>
HWY_INLINE T from_double(double value) {
  if constexpr (std::is_floating_point_v<T>) {
    return static_cast<T>(value);
  } else {
    return static_cast<T>(std::bit_cast<std::int64_t>(value + magic) -
                          std::bit_cast<std::int64_t>(magic));
  }
}

/// Whether the quotient of doubles is too fine to round across an integer, and the remainder exact.
template <class T>
HWY_INLINE bool divides_as_double(T a, T b) {
  if constexpr (std::is_floating_point_v<T>) {
    return (__builtin_fabsf(a) < __builtin_fabsf(b) * 0x1p22F) & (__builtin_fabsf(b) < INFINITY);
  } else {
    constexpr std::uint64_t half = std::uint64_t{1} << 50;
    return (b != 0) & (sizeof(T) < 8 || ((static_cast<std::uint64_t>(+a) + half) |
                                         (static_cast<std::uint64_t>(+b) + half)) >>
                                                51 ==
                                            0);
  }
}

/// `floor_div`, `remainder` or `fmod`. No CPU has these for vectors, but most blocks of integers or
/// floats can go through a vector division of doubles. The others take the loop `exact`.
template <class T, Prim prim, Loop exact>
unsigned division_loop(void* out, const void* a, const void* b, const void* /*c*/,
                       const void* /*d*/, std::size_t n) {
  constexpr std::size_t block = 128;
  unsigned fault = 0;
  for (std::size_t start = 0; start < n; start += block) {
    const std::size_t count = std::min(block, n - start);
    T* result = static_cast<T*>(out) + start;
    const T* x = static_cast<const T*>(a) + start;
    const T* y = static_cast<const T*>(b) + start;
    hwy::MakeUnsigned<T> awkward = 0;
    for (std::size_t i = 0; i < count; ++i) awkward |= divides_as_double(x[i], y[i]) ? 0 : 1;
    if (awkward != 0) {
      fault |= exact(result, x, y, nullptr, nullptr, count);
      continue;
    }
#pragma omp simd
    for (std::size_t i = 0; i < count; ++i) {
      const double dividend = to_double(x[i]);
      const double divisor = to_double(y[i]);
      constexpr bool truncates = prim == Prim::fmod;
      const double quotient =
          truncates ? __builtin_trunc(dividend / divisor) : __builtin_floor(dividend / divisor);
      const double rest =
          __builtin_copysign(dividend - quotient * divisor, truncates ? dividend : divisor);
      result[i] = from_double<T>(prim == Prim::floor_div ? quotient : rest);
    }
  }
  return fault;
}

/// Converts between float16 and float32: with F16C, or else as the loop `portable` does.
template <bool ToHalf, Loop portable>
unsigned half_loop(void* out, const void* in, const void* /*b*/, const void* /*c*/,
                   const void* /*d*/, std::size_t n) {
  auto* result = static_cast<std::conditional_t<ToHalf, hwy::float16_t, float>*>(out);
  const auto* source = static_cast<const std::conditional_t<ToHalf, float, hwy::float16_t>*>(in);
  std::size_t i = 0;
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX2
  const hn::ScalableTag<float> wide;
  const hn::Rebind<hwy::float16_t, decltype(wide)> half;
  for (; i + hn::Lanes(wide) <= n; i += hn::Lanes(wide)) {
    if constexpr (ToHalf) {
      hn::StoreU(hn::DemoteTo(half, hn::LoadU(wide, source + i)), half, result + i);
    } else {
      hn::StoreU(hn::PromoteTo(wide, hn::LoadU(half, source + i)), wide, result + i);
    }
  }
#endif
  return portable(result + i, source + i, nullptr, nullptr, nullptr, n - i);
}

/// As the loop `portable` does, which the compiler vectorises poorly.
template <Loop portable>
unsigned to_bfloat_loop(void* out, const void* in, const void* /*b*/, const void* /*c*/,
                        const void* /*d*/, std::size_t n) {
  auto* result = static_cast<std::uint16_t*>(out);
  const auto* source = static_cast<const float*>(in);
  std::size_t i = 0;
#if HWY_TARGET != HWY_SCALAR
  const hn::ScalableTag<float> wide;
  const hn::RebindToUnsigned<decltype(wide)> words;
  const hn::Repartition<std::uint16_t, decltype(wide)> halves;
  const auto rounded = [&](std::size_t at) HWY_ATTR {
    const auto value = hn::LoadU(wide, source + at);
    const auto bits = hn::BitCast(words, value);
    const auto bias =
        hn::Add(hn::And(hn::ShiftRight<16>(bits), hn::Set(words, 1)), hn::Set(words, 0x7FFF));
    return hn::BitCast(
        halves, hn::IfThenElse(hn::IsNaN(value), hn::BitCast(wide, hn::Set(words, 0x7FC00000)),
                               hn::BitCast(wide, hn::Add(bits, bias))));
  };
  for (; i + hn::Lanes(halves) <= n; i += hn::Lanes(halves))
    hn::StoreU(hn::ConcatOdd(halves, rounded(i + hn::Lanes(wide)), rounded(i)), halves, result + i);
#endif
  return portable(result + i, source + i, nullptr, nullptr, nullptr, n - i);
}

inline void stream(std::byte* out, const std::byte* in, std::size_t bytes) {
  const hn::ScalableTag<std::uint8_t> tag;
  std::size_t done = 0;
  if (HWY_TARGET != HWY_SCALAR && reinterpret_cast<std::uintptr_t>(out) % hn::Lanes(tag) == 0) {
    for (; done + hn::Lanes(tag) <= bytes; done += hn::Lanes(tag)) {
      hn::Stream(hn::LoadU(tag, reinterpret_cast<const std::uint8_t*>(in + done)), tag,
                 reinterpret_cast<std::uint8_t*>(out + done));
    }
  }
  if (done != bytes) std::memcpy(out + done, in + done, bytes - done);
}

/// Transposes a 4 x 4 block of four-byte elements, or a 2 x 2 block of eight-byte ones.
template <class T>
HWY_INLINE void transpose_square(T* out, std::int64_t out_row, const T* in,
                                 std::int64_t in_column) {
#if HWY_TARGET == HWY_SCALAR
  constexpr std::int64_t side = 16 / sizeof(T);
  for (std::int64_t i = 0; i < side * side; ++i)
    out[i / side * out_row + i % side] = in[i / side + i % side * in_column];
#else
  using Lane = hwy::UnsignedFromSize<sizeof(T)>;
  const hn::Full128<Lane> tag;
  const hn::Full128<std::uint64_t> pairs;
  auto* target = reinterpret_cast<Lane*>(out);
  const auto* source = reinterpret_cast<const Lane*>(in);
  const auto a = hn::LoadU(tag, source);
  const auto b = hn::LoadU(tag, source + in_column);
  if constexpr (sizeof(T) == 8) {
    hn::StoreU(hn::InterleaveLower(tag, a, b), tag, target);
    hn::StoreU(hn::InterleaveUpper(tag, a, b), tag, target + out_row);
  } else {
    const auto c = hn::LoadU(tag, source + 2 * in_column);
    const auto d = hn::LoadU(tag, source + 3 * in_column);
    const auto ab_low = hn::BitCast(pairs, hn::InterleaveLower(tag, a, b));
    const auto cd_low = hn::BitCast(pairs, hn::InterleaveLower(tag, c, d));
    const auto ab_high = hn::BitCast(pairs, hn::InterleaveUpper(tag, a, b));
    const auto cd_high = hn::BitCast(pairs, hn::InterleaveUpper(tag, c, d));
    hn::StoreU(hn::BitCast(tag, hn::InterleaveLower(pairs, ab_low, cd_low)), tag, target);
    hn::StoreU(hn::BitCast(tag, hn::InterleaveUpper(pairs, ab_low, cd_low)), tag, target + out_row);
    hn::StoreU(hn::BitCast(tag, hn::InterleaveLower(pairs, ab_high, cd_high)), tag,
               target + 2 * out_row);
    hn::StoreU(hn::BitCast(tag, hn::InterleaveUpper(pairs, ab_high, cd_high)), tag,
               target + 3 * out_row);
  }
#endif
}

/// As constants, the commonest strides become shuffles of whole vectors.
template <int OutStride, int InStride, class T>
HWY_INLINE void copy_every(T* out, const T* in, std::int64_t count) {
#pragma omp simd
  for (std::int64_t i = 0; i < count; ++i) out[OutStride * i] = in[InStride * i];
}

/// Copies rows of `Bytes` to twice as many, each in two moves that may overlap.
template <std::size_t Bytes, class T>
void copy_short_rows(T* out, std::int64_t out_row, const T* in, std::int64_t in_row,
                     std::int64_t rows, std::size_t bytes) {
  const std::size_t last = bytes - Bytes;
  for (std::int64_t r = 0; r < rows; ++r, out += out_row, in += in_row) {
    std::array<std::byte, Bytes> head, tail;
    std::memcpy(head.data(), in, Bytes);
    std::memcpy(tail.data(), reinterpret_cast<const std::byte*>(in) + last, Bytes);
    std::memcpy(static_cast<void*>(out), head.data(), Bytes);
    std::memcpy(reinterpret_cast<std::byte*>(out) + last, tail.data(), Bytes);
  }
}

template <class T>
void copy_block(void* out, std::int64_t out_row, std::int64_t out_column, const void* in,
                std::int64_t in_row, std::int64_t in_column, std::int64_t rows,
                std::int64_t columns) {
  auto* target = static_cast<T*>(out);
  const auto* source = static_cast<const T*>(in);
  if constexpr (sizeof(T) == 4 || sizeof(T) == 8) {
    constexpr std::int64_t side = 16 / sizeof(T);
    if (out_column == 1 && in_row == 1 && in_column > 1 && rows % side == 0 &&
        columns % side == 0) {
      for (std::int64_t c = 0; c < columns; c += side) {
        for (std::int64_t r = 0; r < rows; r += side)
          transpose_square(target + r * out_row + c, out_row, source + r + c * in_column,
                           in_column);
      }
      return;
    }
  }
  if (const std::size_t bytes = columns * sizeof(T);
      out_column == 1 && in_column == 1 && bytes >= 4 && bytes <= 64) {
    const auto copy = bytes > 32   ? copy_short_rows<32, T>
                      : bytes > 16 ? copy_short_rows<16, T>
                      : bytes >= 8 ? copy_short_rows<8, T>
                                   : copy_short_rows<4, T>;
    return copy(target, out_row, source, in_row, rows, bytes);
  }
  // A short row of one value takes one store, whose end the next row overwrites.
  constexpr std::int64_t pack = 32 / sizeof(T);
  if (out_column == 1 && in_column == 0 && out_row == columns && columns <= pack) {
    for (; rows * columns >= pack; --rows, target += columns, source += in_row) {
      const T value = *source;
#pragma omp simd
      for (std::int64_t c = 0; c < pack; ++c) target[c] = value;
    }
  }
  for (std::int64_t r = 0; r < rows; ++r, target += out_row, source += in_row) {
    if (out_column == 1 && in_column == 0) {
      const T value = *source;
      for (std::int64_t c = 0; c < columns; ++c) target[c] = value;
    } else if (out_column == 1 && in_column == 1) {
      std::memcpy(target, source, columns * sizeof(T));
    } else if (out_column == 1 && in_column == -1) {
      // Memory is read upwards, as the processor fetches it ahead.
      copy_every<-1, 1>(target + columns - 1, source - columns + 1, columns);
    } else if (out_column == 1 && in_column == 2) {
      copy_every<1, 2>(target, source, columns);
    } else if (out_column == 1 && in_column == 3) {
      copy_every<1, 3>(target, source, columns);
    } else {
      for (std::int64_t c = 0; c < columns; ++c) target[c * out_column] = source[c * in_column];
    }
  }
}

}  // namespace spool::detail::host::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
