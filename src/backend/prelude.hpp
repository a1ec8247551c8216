// The primitives on single values. The C++ compiler, nvcc and NVRTC all read this file, the last as
// embedded text, so it includes nothing: on the host, <math.h> must come first.
#ifndef SPOOL_BACKEND_PRELUDE_HPP
#define SPOOL_BACKEND_PRELUDE_HPP

#ifdef __CUDACC__
#define SPOOL_PRIM __device__ __forceinline__
#else
#define SPOOL_PRIM [[gnu::always_inline]] inline
#endif

namespace spool::detail::prelude {

/// What a kernel can report, as bits of one word.
enum Fault : unsigned {
  zero_divisor = 1,
  out_of_range = 2,
  bad_index = 4,
  bad_label = 8,
  bad_offsets = 16
};

struct Half {
  unsigned short bits;
};
struct Bfloat {
  unsigned short bits;
};
template <class T>
struct Complex {
  T re, im;
};

template <class A, class B>
constexpr bool same = false;
template <class A>
inline constexpr bool same<A, A> = true;
template <class T>
constexpr bool is_real = same<T, float> || same<T, double>;

template <class T>
SPOOL_PRIM bool is_nan(T a) {
  return a != a;  // NOLINT(misc-redundant-expression)
}

template <int Size>
struct UnsignedOfSize {
  using type = unsigned;
};
template <>
struct UnsignedOfSize<8> {
  using type = unsigned long long;
};

/// Integers compute as unsigned, where overflow wraps.
template <class T>
SPOOL_PRIM auto wrapping(T a) {
  if constexpr (is_real<T>) {
    return a;
  } else {
    return static_cast<typename UnsignedOfSize<sizeof(T)>::type>(+a);
  }
}

template <class To, class From>
SPOOL_PRIM To from_bits(From value) {
  return __builtin_bit_cast(To, value);
}

SPOOL_PRIM float widen(Bfloat a) { return from_bits<float>(static_cast<unsigned>(a.bits) << 16); }

SPOOL_PRIM Bfloat to_bfloat(float a) {
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 800
  Bfloat result;
  asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(result.bits) : "f"(a));
  return result;
#else
  const auto bits = from_bits<unsigned>(a);
  return {
      static_cast<unsigned short>(is_nan(a) ? 0x7FC0 : (bits + 0x7FFF + (bits >> 16 & 1)) >> 16)};
#endif
}

#ifdef __CUDA_ARCH__
SPOOL_PRIM float widen(Half a) {
  float result;
  asm("cvt.f32.f16 %0, %1;" : "=f"(result) : "h"(a.bits));
  return result;
}

SPOOL_PRIM Half to_half(float a) {
  Half result;
  asm("cvt.rn.f16.f32 %0, %1;" : "=h"(result.bits) : "f"(a));
  return result;
}
#else
SPOOL_PRIM float widen(Half a) {
  const unsigned magnitude = (a.bits & 0x7FFFU) << 13;
  // The exponent's bias moves from 15 to 127. No operand is subnormal, as the host program may have
  // set those to count as zero.
  const float finite = magnitude < 0x00800000 ? from_bits<float>(magnitude + 0x38800000) - 0x1p-14F
                                              : from_bits<float>(magnitude + 0x38000000);
  const float value = magnitude >= 0x0F800000 ? from_bits<float>(magnitude | 0x70000000) : finite;
  return (a.bits & 0x8000) != 0 ? -value : value;
}

SPOOL_PRIM Half to_half(float a) {
  const float size = ::fabs(a);
  const auto bits = from_bits<unsigned>(size);
  unsigned result = (bits - 0x38000000 + 0xFFF + (bits >> 13 & 1)) >> 13;
  // Floats near 0.5 are as far apart as subnormal halves, so the addition does the rounding.
  if (size < 0x1p-14F) result = from_bits<unsigned>(size + 0.5F) - 0x3F000000;
  if (size >= 65520.0F) result = 0x7C00;
  if (is_nan(a)) result = 0x7E00;
  return {static_cast<unsigned short>(result | (from_bits<unsigned>(a) >> 16 & 0x8000))};
}
#endif

/// A real becomes an int32 or int64 by saturation, NaN giving 0; narrower integers wrap from int32.
template <class To, class From>
SPOOL_PRIM To cast(From a) {
  if constexpr (same<To, From>) {
    return a;
  } else if constexpr (same<From, Half> || same<From, Bfloat>) {
    return cast<To>(widen(a));
  } else if constexpr (same<To, Half>) {
    return to_half(static_cast<float>(a));
  } else if constexpr (same<To, Bfloat>) {
    return to_bfloat(static_cast<float>(a));
  } else if constexpr (!is_real<From> || is_real<To> || same<To, bool>) {
    return static_cast<To>(a);
  } else if constexpr (sizeof(To) < 4) {
    return static_cast<To>(cast<int>(a));
  } else {
    constexpr auto largest = static_cast<To>(~0ULL >> (65 - 8 * sizeof(To)));
    constexpr From limit = -static_cast<From>(-largest - 1);
    const From bounded = a > -limit ? a : -limit;
    const To value = static_cast<To>(a < limit ? bounded : From(0));
    return a >= limit ? largest : value;
  }
}

template <class To, class From>
SPOOL_PRIM To narrow(From a, unsigned& fault) {
  if (static_cast<To>(a) != a) fault |= out_of_range;
  return static_cast<To>(a);
}

// clang-format off
template <class T> SPOOL_PRIM T select(bool condition, T a, T b) { return condition ? a : b; }
template <class T> SPOOL_PRIM T real(Complex<T> a) { return a.re; }
template <class T> SPOOL_PRIM T imag(Complex<T> a) { return a.im; }
template <class T> SPOOL_PRIM Complex<T> make_complex(T re, T im) { return {re, im}; }
template <class T> SPOOL_PRIM bool eq(T a, T b) { return a == b; }
template <class T> SPOOL_PRIM bool ne(T a, T b) { return a != b; }
template <class T> SPOOL_PRIM bool lt(T a, T b) { return a < b; }
template <class T> SPOOL_PRIM bool le(T a, T b) { return a <= b; }
template <class T> SPOOL_PRIM T add(T a, T b) { return static_cast<T>(wrapping(a) + wrapping(b)); }
template <class T> SPOOL_PRIM T sub(T a, T b) { return static_cast<T>(wrapping(a) - wrapping(b)); }
template <class T> SPOOL_PRIM T mul(T a, T b) { return static_cast<T>(wrapping(a) * wrapping(b)); }
template <class T> SPOOL_PRIM T div(T a, T b) { return a / b; }
template <class T> SPOOL_PRIM T neg(T a) { return static_cast<T>(-wrapping(a)); }
template <class T> SPOOL_PRIM T bit_and(T a, T b) { return static_cast<T>(a & b); }
template <class T> SPOOL_PRIM T bit_or(T a, T b) { return static_cast<T>(a | b); }
template <class T> SPOOL_PRIM T bit_xor(T a, T b) { return static_cast<T>(a ^ b); }
template <class T> SPOOL_PRIM T bit_not(T a) { return static_cast<T>(~a); }
SPOOL_PRIM bool bit_not(bool a) { return !a; }

#define SPOOL_FROM_LIBM(name) template <class... T> SPOOL_PRIM auto name(T... a) { return ::name(a...); }
SPOOL_FROM_LIBM(sqrt) SPOOL_FROM_LIBM(hypot) SPOOL_FROM_LIBM(exp) SPOOL_FROM_LIBM(log)
SPOOL_FROM_LIBM(expm1) SPOOL_FROM_LIBM(log1p) SPOOL_FROM_LIBM(log2) SPOOL_FROM_LIBM(log10)
SPOOL_FROM_LIBM(sinh) SPOOL_FROM_LIBM(cosh) SPOOL_FROM_LIBM(tanh) SPOOL_FROM_LIBM(erf)
SPOOL_FROM_LIBM(sin) SPOOL_FROM_LIBM(cos) SPOOL_FROM_LIBM(tan) SPOOL_FROM_LIBM(asin)
SPOOL_FROM_LIBM(acos) SPOOL_FROM_LIBM(atan) SPOOL_FROM_LIBM(atan2) SPOOL_FROM_LIBM(copysign)
SPOOL_FROM_LIBM(floor) SPOOL_FROM_LIBM(ceil) SPOOL_FROM_LIBM(trunc) SPOOL_FROM_LIBM(erfc)
#ifdef __CUDACC__
SPOOL_FROM_LIBM(lgamma)
#else  // The C library's lgamma writes a global.
template <class T> SPOOL_PRIM T lgamma(T a) { int sign = 0; return T(::lgamma_r(a, &sign)); }
#endif
template <class T> SPOOL_PRIM T round(T a) { return ::rint(a); }
#undef SPOOL_FROM_LIBM
// clang-format on

template <class T>
SPOOL_PRIM bool negative(T a) {
  if constexpr (same<T, unsigned char>) {
    return false;
  } else {
    return a < 0;
  }
}

template <class T>
SPOOL_PRIM T abs(T a) {
  if constexpr (is_real<T>) {
    return ::fabs(a);
  } else {
    return negative(a) ? neg(a) : a;
  }
}

template <class T>
SPOOL_PRIM T max(T a, T b) {
  if constexpr (is_real<T>) {
    using Bits = typename UnsignedOfSize<sizeof(T)>::type;
    if (a == b) return from_bits<T>(from_bits<Bits>(a) & from_bits<Bits>(b));  // -0 < +0
    if (is_nan(a)) return a;
  }
  return a > b ? a : b;
}

template <class T>
SPOOL_PRIM T min(T a, T b) {
  if constexpr (is_real<T>) {
    return -max(-a, -b);
  } else {
    return a < b ? a : b;
  }
}

// These are for real numbers alone.
// clang-format off
template <class T> SPOOL_PRIM T sign(T a) { return a > 0 ? T(1) : (a < 0 ? T(-1) : T(0)); }

template <class T> SPOOL_PRIM T leaky(T a, T slope) { return select(a > 0, a, a * slope); }
template <class T> SPOOL_PRIM T normal_cdf(T a) { return T(0.5) * ::erfc(a * T(-0.70710678118654752)); }
// clang-format on

/// A zero that is at a bound keeps its sign.
template <class T>
SPOOL_PRIM T clamp(T a, T low, T high) {
  const T raised = select(low > a, low, a);
  return select(is_nan(low) || is_nan(high), low + high, select(high < raised, high, raised));
}

template <class T>
SPOOL_PRIM T lerp(T a, T b, T weight) {
  const bool is_early = ::fabs(weight) < T(0.5);
  // Huge ends are halved, as the distance between them could overflow.
  const T size_a = ::fabs(a), size_b = ::fabs(b);
  const bool is_huge = (size_a > T(0x1p100)) | (size_b > T(0x1p100));
  const T scale = select(is_huge, T(0.5), T(1)), from = a * scale, to = b * scale;
  const T mix = select(is_early, from, to) + select(is_early, weight, weight - 1) * (to - from);
  return select(is_huge, mix + mix, mix);
}

template <class T>
SPOOL_PRIM T nan_to_num(T a, T nan, T high, T low) {
  const T infinity = from_bits<float>(0x7F800000U);
  return select(a == infinity, high, select(a == -infinity, low, select(is_nan(a), nan, a)));
}

// A count that is negative, or the width or more, shifts every bit out.
template <class T>
SPOOL_PRIM T shift_left(T a, T count) {
  return wrapping(count) < 8 * sizeof(T) ? static_cast<T>(wrapping(a) << count) : T(0);
}

template <class T>
SPOOL_PRIM T shift_right(T a, T count) {
  return static_cast<T>(wrapping(count) < 8 * sizeof(T) ? a >> count : -T(negative(a)));
}

/// Whether integer division can go ahead: hardware traps on 0, and on MIN / -1.
template <class T>
SPOOL_PRIM bool divisible(T divisor, unsigned& fault) {
  if (divisor == 0) fault |= zero_divisor;
  return divisor != 0 && !(negative(divisor) && divisor == static_cast<T>(-1));
}

template <class T>
SPOOL_PRIM T fmod(T a, T b, [[maybe_unused]] unsigned& fault) {
  if constexpr (is_real<T>) {
    return ::fmod(a, b);
  } else {
    return divisible(b, fault) ? static_cast<T>(a % b) : T(0);
  }
}

template <class T>
SPOOL_PRIM T remainder(T a, T b, unsigned& fault) {
  const T rest = fmod(a, b, fault);
  if constexpr (is_real<T>) {
    if (rest == 0) return ::copysign(T(0), b);
  }
  return rest != 0 && negative(rest) != negative(b) ? add(rest, b) : rest;
}

template <class T>
SPOOL_PRIM T floor_div(T a, T b, [[maybe_unused]] unsigned& fault) {
  if constexpr (is_real<T>) {
    // The quotient may have been rounded up to a whole number. The sign of what that leaves is
    // exact.
    const T whole = ::floor(a / b);
    if (b == 0) return whole;
    const T rest = whole == 0 ? a : ::fma(-whole, b, a);
    if (is_nan(rest)) return rest;
    return rest != 0 && (rest < 0) != (b < 0) ? whole - 1 : whole;
  } else {
    if (!divisible(b, fault)) return neg(a);
    if constexpr (sizeof(T) == 8) {
      // A GPU divides 32 bits several times faster than 64.
      if (((wrapping(a) + 0x40000000) | (wrapping(b) + 0x40000000)) >> 31 == 0)
        return floor_div(static_cast<int>(a), static_cast<int>(b), fault);
    }
    const auto quotient = static_cast<T>(a / b);
    return static_cast<T>(quotient - (quotient * b != a && negative(a) != negative(b)));
  }
}

template <class T>
SPOOL_PRIM T pow(T base, T exponent) {
  if constexpr (is_real<T>) {
    return ::pow(base, exponent);
  } else {
    if (negative(exponent) && abs(base) != 1) return 0;
    T result = 1;
    for (auto bits = wrapping(exponent); bits != 0; bits >>= 1, base = mul(base, base)) {
      if ((bits & 1) != 0) result = mul(result, base);
    }
    return result;
  }
}

}  // namespace spool::detail::prelude

#endif
