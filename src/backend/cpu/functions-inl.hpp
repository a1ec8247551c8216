// Transcendental functions of vectors. Highway includes this once per target.
#if defined(SPOOL_FUNCTIONS_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef SPOOL_FUNCTIONS_INL
#undef SPOOL_FUNCTIONS_INL
#else
#define SPOOL_FUNCTIONS_INL
#endif

#include "backend/cpu/vector_loops-inl.hpp"

// The functions that SLEEF supplies, each with its arity and error bound in tenths of an ULP.
#define SPOOL_SLEEF_FUNCTIONS(X) \
  X(pow, 2, u10)                 \
  X(hypot, 2, u05)               \
  X(erf, 1, u10)                 \
  X(erfc, 1, u15)                \
  X(lgamma, 1, u10)              \
  X(sin, 1, u10)                 \
  X(cos, 1, u10) X(tan, 1, u10) X(asin, 1, u10) X(acos, 1, u10) X(atan, 1, u10) X(atan2, 2, u10)

#undef SPOOL_SLEEF_FLOAT
#undef SPOOL_SLEEF_DOUBLE
// sleef.h declares only what the compiler's flags enable, and those are the baseline's.
#if HWY_COMPILER_CLANG && (HWY_TARGET == HWY_AVX3 || HWY_TARGET == HWY_AVX2)
#define SPOOL_SLEEF_FLOAT(name, bound) Sleef_##name##f4_##bound##avx2128
#define SPOOL_SLEEF_DOUBLE(name, bound) Sleef_##name##d2_##bound##avx2128
#elif HWY_TARGET == HWY_AVX3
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

/// What one call of SLEEF takes. Clang passes a wider vector on the stack unless the whole file is
/// compiled for AVX, and SLEEF expects it in a register.
template <class T>
using PieceTag = std::conditional_t<HWY_COMPILER_CLANG != 0, hn::Full128<T>, hn::ScalableTag<T>>;

template <auto function, class V, class... Second>
HWY_INLINE V by_pieces(V first, Second... second) {
  const hn::DFromV<V> tag;
  const PieceTag<hn::TFromV<V>> piece;
  std::array<std::array<hn::TFromV<V>, hn::MaxLanes(tag)>, 2> lanes;
  hn::StoreU(first, tag, lanes[0].data());
  (hn::StoreU(second, tag, lanes[1].data()), ...);
  for (std::size_t i = 0; i < lanes[0].size(); i += hn::MaxLanes(piece)) {
    auto value = hn::LoadU(piece, &lanes[0][i]);
    if constexpr (sizeof...(second) == 0) {
      value.raw = function(value.raw);
    } else {
      value.raw = function(value.raw, hn::LoadU(piece, &lanes[1][i]).raw);
    }
    hn::StoreU(value, piece, &lanes[0][i]);
  }
  return hn::LoadU(tag, lanes[0].data());
}

#define SPOOL_RAW_1(T) decltype(hn::Vec<PieceTag<T>>::raw)
#define SPOOL_RAW_2(T) SPOOL_RAW_1(T), SPOOL_RAW_1(T)
#define SPOOL_DECLARE(name, count, bound)                                                    \
  extern "C" SPOOL_RAW_1(float) SPOOL_SLEEF_FLOAT(name, bound)(SPOOL_RAW_##count(float));    \
  extern "C" SPOOL_RAW_1(double) SPOOL_SLEEF_DOUBLE(name, bound)(SPOOL_RAW_##count(double)); \
  struct Sleef_##name {                                                                      \
    static constexpr int arity = count;                                                      \
    template <std::same_as<Floats>... V>                                                     \
    static HWY_INLINE Floats apply(V... v) {                                                 \
      return by_pieces<SPOOL_SLEEF_FLOAT(name, bound)>(v...);                                \
    }                                                                                        \
    template <std::same_as<Doubles>... V>                                                    \
    static HWY_INLINE Doubles apply(V... v) {                                                \
      return by_pieces<SPOOL_SLEEF_DOUBLE(name, bound)>(v...);                               \
    }                                                                                        \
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

#include "backend/cpu/formulas-inl.hpp"

struct Erf : Unary {
  static HWY_INLINE Floats apply(Floats x) { return ErfOfFloats::apply(x); }
  static HWY_INLINE Doubles apply(Doubles x) { return Sleef_erf::apply(x); }
};

struct NormalCdf : Unary {
  static HWY_INLINE Floats apply(Floats x) { return NormalCdfOfFloats::apply(x); }
  static HWY_INLINE Doubles apply(Doubles x) {
    return hn::MulAdd(Sleef_erf::apply(hn::Mul(x, all(x, std::numbers::sqrt2 / 2))), all(x, 0.5),
                      all(x, 0.5));
  }
};

/// sin, cos or tan. SLEEF takes doubles, and floats that need more digits of pi: the large, and
/// those next to a multiple of pi / 2.
template <Prim prim>
struct Circular : Unary {
  using Sleef = std::conditional_t<prim == Prim::sin, Sleef_sin,
                                   std::conditional_t<prim == Prim::cos, Sleef_cos, Sleef_tan>>;

  /// SLEEF reduces all lanes by the method that the largest needs, and the methods round apart. So
  /// it gets the lanes on either side of each limit, where it changes method, in separate calls.
  template <class V, class... Limits>
  static HWY_INLINE V by_size(V x, double limit, Limits... higher) {
    const hn::DFromV<V> tag;
    const auto is_below = hn::Lt(hn::Abs(x), all(x, limit));
    if (HWY_LIKELY(hn::AllTrue(tag, is_below))) return Sleef::apply(x);
    const V above = by_size(x, higher...);
    if (hn::AllFalse(tag, is_below)) return above;
    return hn::IfThenElse(is_below, Sleef::apply(hn::IfThenElseZero(is_below, x)), above);
  }
  template <class V>
  static HWY_INLINE V by_size(V x) {
    return Sleef::apply(x);
  }

  static HWY_INLINE Doubles apply(Doubles x) {
    return prim == Prim::tan ? by_size(x, 15, 1e14) : by_size(x, 1e14);
  }
  static HWY_INLINE Floats apply(Floats x) {
    const hn::ScalableTag<float> tag;
    const hn::RebindToUnsigned<decltype(tag)> words;
    // |x| = n pi / 2 + r + tail, with pi / 2 in three parts.
    const Floats a = hn::Abs(x);
    const Floats shifted = hn::MulAdd(a, all(x, 2 * std::numbers::inv_pi), all(x, 0x1.8p23));
    const Floats n = hn::Sub(shifted, all(x, 0x1.8p23));
    const Floats exact = hn::NegMulAdd(n, all(x, 0x1.921fb6p0), a);
    const Floats r = hn::MulAdd(n, all(x, 0x1.777a5cp-25), exact);
    const Floats tail = hn::MulAdd(n, all(x, 0x1.ee59dap-50),
                                   hn::MulAdd(n, all(x, 0x1.777a5cp-25), hn::Sub(exact, r)));
    // Both fits are for |r| up to 0.8.
    const Floats z = hn::Mul(r, r);
    const Floats half = hn::Mul(r, all(x, 0.5));
    const Floats head = hn::NegMulAdd(half, r, all(x, 1));
    const Floats sine = hn::Add(
        r, hn::MulAdd(hn::Mul(r, z), polynomial(z, -0.166666538F, 0.0083320979F, -0.000195060231F),
                      hn::Mul(tail, head)));
    const Floats lost = hn::NegMulAdd(r, tail, hn::NegMulAdd(half, r, hn::Sub(all(x, 1), head)));
    const Floats cosine = hn::Add(
        head, hn::MulAdd(hn::Mul(z, z),
                         polynomial(z, 0.0416666456F, -0.00138872908F, 2.44286439e-05F), lost));

    const auto quadrant =
        hn::Add(hn::BitCast(words, shifted), hn::Set(words, prim == Prim::cos ? 1 : 0));
    const auto is_odd = hn::RebindMask(tag, hn::TestBit(quadrant, hn::Set(words, 1)));
    Floats result = hn::IfThenElse(is_odd, cosine, sine);
    if (prim == Prim::tan) result = hn::Div(result, hn::IfThenElse(is_odd, sine, cosine));
    const Floats turn = hn::BitCast(tag, hn::ShiftLeft < prim == Prim::tan ? 31 : 30 > (quadrant));
    result =
        hn::Xor(result, hn::And(prim == Prim::cos ? turn : hn::Xor(turn, x), hn::SignBit(tag)));
    const auto is_hard =
        hn::Or(hn::Gt(a, all(x, 8192)), hn::Lt(hn::Abs(r), hn::Mul(n, all(x, 0x1p-23))));
    return HWY_LIKELY(hn::AllFalse(tag, is_hard))
               ? result
               : hn::IfThenElse(is_hard, by_size(hn::IfThenElseZero(is_hard, x), 125), result);
  }
};

#endif

}  // namespace spool::detail::host::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
