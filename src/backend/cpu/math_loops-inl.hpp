// Transcendental functions, from SLEEF. Highway includes this once per target.
#if defined(SPOOL_MATH_LOOPS_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef SPOOL_MATH_LOOPS_INL
#undef SPOOL_MATH_LOOPS_INL
#else
#define SPOOL_MATH_LOOPS_INL
#endif

#include "backend/cpu/vector_loops-inl.hpp"

// Each function with its arity, and SLEEF's error bound in tenths of an ULP for float and double.
// clang-format off
#define SPOOL_SLEEF_FUNCTIONS(X)                                                                   \
  X(exp, 1, u10, u10) X(expm1, 1, u10, u10) X(log, 1, u10, u10) X(log1p, 1, u10, u10)              \
  X(log2, 1, u10, u10) X(log10, 1, u10, u10) X(pow, 2, u10, u10) X(hypot, 2, u05, u05)             \
  X(sin, 1, u10, u10) X(cos, 1, u10, u10) X(tan, 1, u10, u10) X(asin, 1, u10, u10)                 \
  X(acos, 1, u10, u10) X(atan, 1, u10, u10) X(atan2, 2, u10, u10) X(sinh, 1, u10, u10)             \
  X(cosh, 1, u10, u10) X(tanh, 1, u35, u35) X(asinh, 1, u10, u10) X(acosh, 1, u10, u10)            \
  X(atanh, 1, u10, u10) X(erf, 1, u10, u10) X(erfc, 1, u15, u15)
// clang-format on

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
#define SPOOL_DECLARE(name, count, float_bound, double_bound)                                     \
  extern "C" SPOOL_RAW_1(Floats) SPOOL_SLEEF_FLOAT(name, float_bound)(SPOOL_RAW_##count(Floats)); \
  extern "C" SPOOL_RAW_1(Doubles)                                                                 \
      SPOOL_SLEEF_DOUBLE(name, double_bound)(SPOOL_RAW_##count(Doubles));                         \
  struct Sleef_##name {                                                                           \
    static constexpr int arity = count;                                                           \
    template <std::same_as<Floats>... V>                                                          \
    static HWY_INLINE Floats apply(V... v) {                                                      \
      return Floats{SPOOL_SLEEF_FLOAT(name, float_bound)(v.raw...)};                              \
    }                                                                                             \
    template <std::same_as<Doubles>... V>                                                         \
    static HWY_INLINE Doubles apply(V... v) {                                                     \
      return Doubles{SPOOL_SLEEF_DOUBLE(name, double_bound)(v.raw...)};                           \
    }                                                                                             \
  };
SPOOL_SLEEF_FUNCTIONS(SPOOL_DECLARE)
#undef SPOOL_DECLARE
#undef SPOOL_RAW_1
#undef SPOOL_RAW_2

#define SPOOL_ENTER(name, count, float_bound, double_bound) \
  loops.primitive[Prim::name][dtype] = padded_loop<T, Sleef_##name>;

#else  // The baseline has no vectors, and calls the C library.

#define SPOOL_OPERANDS_1 T
#define SPOOL_OPERANDS_2 T, T
#define SPOOL_ENTER(name, count, float_bound, double_bound) \
  loops.primitive[Prim::name][dtype] = plain_loop<SPOOL_SCALAR(name), T, SPOOL_OPERANDS_##count>;

#endif

template <class T>
void add_math_loops(Loops& loops, DType dtype) {
  SPOOL_SLEEF_FUNCTIONS(SPOOL_ENTER)
}

#undef SPOOL_ENTER
#undef SPOOL_SLEEF_FLOAT
#undef SPOOL_SLEEF_DOUBLE

}  // namespace spool::detail::host::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
