// Transcendental functions. Highway includes this once per target.
#if defined(SPOOL_MATH_LOOPS_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef SPOOL_MATH_LOOPS_INL
#undef SPOOL_MATH_LOOPS_INL
#else
#define SPOOL_MATH_LOOPS_INL
#endif

#include "backend/cpu/vector_loops-inl.hpp"

// The functions that SLEEF supplies, each with its arity and error bound in tenths of an ULP.
#define SPOOL_SLEEF_FUNCTIONS(X) \
  X(log, 1, u10) X(pow, 2, u10) X(hypot, 2, u05) X(sin, 1, u10) X(cos, 1, u10)

// sleef.h declares only what the compiler's flags enable, and those are the baseline's.
#if HWY_TARGET == HWY_AVX3
#define SPOOL_SLEEF_FLOAT(name, bound) Sleef_##name##f16_##bound##avx512f
#define SPOOL_SLEEF_DOUBLE(name, bound) Sleef_##name##d8_##bound##avx512f
#elif HWY_TARGET == HWY_AVX2
#define SPOOL_SLEEF_FLOAT(name, bound) Sleef_##name##f8_##bound##avx2
#define SPOOL_SLEEF_DOUBLE(name, bound) Sleef_##name##d4_##bound##avx2
#elif HWY_TARGET == HWY_NEON
#define SPOOL_SLEEF_FLOAT(name, bound) Sleef_##name##f4_##bound##advsimd
#define SPOOL_SLEEF_DOUBLE(name, bound) Sleef_##name##d2_##bound##advsimd
#endif

HWY_BEFORE_NAMESPACE();
namespace spool::detail::host::HWY_NAMESPACE {

#ifdef SPOOL_SLEEF_FLOAT

using Floats = hn::Vec<hn::ScalableTag<float>>;
using Doubles = hn::Vec<hn::ScalableTag<double>>;

#define SPOOL_RAW_1(V) decltype(V::raw)
#define SPOOL_RAW_2(V) decltype(V::raw), decltype(V::raw)
#define SPOOL_DECLARE(name, count, bound)                                                      \
  extern "C" SPOOL_RAW_1(Floats) SPOOL_SLEEF_FLOAT(name, bound)(SPOOL_RAW_##count(Floats));    \
  extern "C" SPOOL_RAW_1(Doubles) SPOOL_SLEEF_DOUBLE(name, bound)(SPOOL_RAW_##count(Doubles)); \
  struct Sleef_##name {                                                                        \
    static constexpr int arity = count;                                                        \
    template <std::same_as<Floats>... V>                                                       \
    static HWY_INLINE Floats apply(V... v) {                                                   \
      return Floats{SPOOL_SLEEF_FLOAT(name, bound)(v.raw...)};                                 \
    }                                                                                          \
    template <std::same_as<Doubles>... V>                                                      \
    static HWY_INLINE Doubles apply(V... v) {                                                  \
      return Doubles{SPOOL_SLEEF_DOUBLE(name, bound)(v.raw...)};                               \
    }                                                                                          \
  };
SPOOL_SLEEF_FUNCTIONS(SPOOL_DECLARE)
#undef SPOOL_DECLARE
#undef SPOOL_RAW_1
#undef SPOOL_RAW_2

/// SLEEF's pow overflows a little early, so the C library checks any infinite result.
struct Pow {
  static constexpr int arity = 2;
  template <class V>
  static HWY_INLINE V apply(V x, V y) {
    const hn::DFromV<V> tag;
    const V result = Sleef_pow::apply(x, y);
    if (HWY_LIKELY(hn::AllFalse(tag, hn::IsInf(result)))) return result;
    std::array<std::array<hn::TFromV<V>, hn::MaxLanes(tag)>, 2> lanes;
    hn::StoreU(x, tag, lanes[0].data());
    hn::StoreU(y, tag, lanes[1].data());
    for (std::size_t i = 0; i < lanes[0].size(); ++i)
      lanes[0][i] = prelude::pow(lanes[0][i], lanes[1][i]);
    return hn::IfThenElse(hn::IsInf(result), hn::LoadU(tag, lanes[0].data()), result);
  }
};

// exp and tanh are written out here. Inlined, they run faster than calls of SLEEF,
// within the same error bounds.

/// Splits x into n ln 2 + r, with |r| at most half of ln 2.
template <class V, class T = hn::TFromV<V>>
struct ExpParts {
  static constexpr bool is_float = std::is_same_v<T, float>;
  static constexpr int fraction_bits = std::numeric_limits<T>::digits - 1;
  using Tag = hn::DFromV<V>;
  using IntegerTag = hn::RebindToUnsigned<Tag>;

  HWY_INLINE explicit ExpParts(V x) {
    // Adding this rounds to an integer, and leaves that in the low bits.
    const V rounder = hn::Set(Tag(), is_float ? 0x1.8p23 : 0x1.8p52);
    const V shifted = hn::MulAdd(x, hn::Set(Tag(), std::numbers::log2e_v<T>), rounder);
    const V n = hn::Sub(shifted, rounder);
    constexpr T ln2_low = static_cast<T>(is_float ? std::numbers::ln2 - std::numbers::ln2_v<float>
                                                  : 0x1.abc9e3b39803fp-56);
    // The high part of r is exact. The low part joins the small terms, so r is not rounded first.
    const V high = hn::NegMulAdd(n, hn::Set(Tag(), std::numbers::ln2_v<T>), x);
    const V low = hn::Mul(n, hn::Set(Tag(), -ln2_low));
    const V r = hn::Add(high, low);
    expm1_r = hn::Add(high, hn::MulAdd(hn::Mul(r, r), series<2>(r), low));
    n_bits = hn::BitCast(IntegerTag(), shifted);
  }

  /// Taylor's series of exp from the term of degree K on, over r^K.
  template <int K>
  static HWY_INLINE V series(V r, double factorial = 2) {
    const V coefficient = hn::Set(Tag(), static_cast<T>(1 / factorial));
    if constexpr (K == (is_float ? 7 : 13)) {
      return coefficient;
    } else {
      return hn::MulAdd(series<K + 1>(r, factorial * (K + 1)), r, coefficient);
    }
  }

  /// 2 to the integer in the low bits of `exponent`.
  static HWY_INLINE V power_of_two(hn::Vec<IntegerTag> exponent) {
    return hn::BitCast(Tag(), hn::Add(hn::ShiftLeft<fraction_bits>(exponent),
                                      hn::BitCast(IntegerTag(), hn::Set(Tag(), 1))));
  }

  V expm1_r;
  hn::Vec<IntegerTag> n_bits;
};

/// The lesser of x and `limit`; NaN stays.
template <class V>
HWY_INLINE V at_most(V x, double limit) {
  const V bound = hn::Set(hn::DFromV<V>(), static_cast<hn::TFromV<V>>(limit));
  return hn::IfThenElse(hn::Lt(bound, x), bound, x);
}

struct Exp {
  static constexpr int arity = 1;
  template <class V>
  static HWY_INLINE V apply(V x) {
    using Parts = ExpParts<V>;
    const Parts parts(hn::CopySignToAbs(at_most(hn::Abs(x), Parts::is_float ? 105 : 746), x));
    // Scaling in two halves reaches both the subnormal numbers and infinity.
    const auto half = hn::ShiftRight<1>(parts.n_bits);
    const V first = Parts::power_of_two(half);
    return hn::Mul(hn::MulAdd(parts.expm1_r, first, first),
                   Parts::power_of_two(hn::Sub(parts.n_bits, half)));
  }
};

/// tanh |x| = t / (t + 2), where t = exp(2 |x|) - 1.
struct Tanh {
  static constexpr int arity = 1;
  template <class V>
  static HWY_INLINE V apply(V x) {
    const hn::DFromV<V> tag;
    const V size = at_most(hn::Abs(x), 20);
    const ExpParts<V> parts(hn::Add(size, size));
    const V scale = ExpParts<V>::power_of_two(parts.n_bits);
    const V t = hn::MulAdd(parts.expm1_r, scale, hn::Sub(scale, hn::Set(tag, 1)));
    return hn::CopySignToAbs(hn::Div(t, hn::Add(t, hn::Set(tag, 2))), x);
  }
};

#define SPOOL_ENTER(name, count, bound) \
  loops.primitive[Prim::name][dtype] = padded_loop<T, Sleef_##name>;

#else  // The baseline has no vectors, and calls the C library.

#define SPOOL_OPERANDS_1 T
#define SPOOL_OPERANDS_2 T, T
#define SPOOL_ENTER(name, count, bound) \
  loops.primitive[Prim::name][dtype] = plain_loop<SPOOL_SCALAR(name), T, SPOOL_OPERANDS_##count>;

#endif

template <class T>
void add_math_loops(Loops& loops, DType dtype) {
  SPOOL_SLEEF_FUNCTIONS(SPOOL_ENTER)
#ifdef SPOOL_SLEEF_FLOAT
  loops.primitive[Prim::pow][dtype] = padded_loop<T, Pow>;
  loops.primitive[Prim::exp][dtype] = padded_loop<T, Exp>;
  loops.primitive[Prim::tanh][dtype] = padded_loop<T, Tanh>;
#else
  SPOOL_ENTER(exp, 1, )
  SPOOL_ENTER(tanh, 1, )
#endif
}

#undef SPOOL_ENTER
#undef SPOOL_SLEEF_FLOAT
#undef SPOOL_SLEEF_DOUBLE

}  // namespace spool::detail::host::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
