// The loops of transcendental functions. Highway compiles this file once per SIMD target.
#include "backend/cpu/targets.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backend/cpu/math_loops.cpp"
#include <hwy/foreach_target.h>
// This follows foreach_target.h, which sets the target that it is compiled for.
#include "backend/cpu/functions-inl.hpp"

// Each primitive with its vector form and its operands.
// clang-format off
#define SPOOL_FUNCTIONS(X)                                                                         \
  X(exp, Exp, T) X(expm1, Expm1, T) X(sinh, Hyperbolic<true>, T) X(cosh, Hyperbolic<false>, T)     \
  X(tanh, Tanh, T) X(log, Log<Base::e>, T) X(log2, Log<Base::two>, T) X(log10, Log<Base::ten>, T)  \
  X(log1p, Log1p, T) X(erf, Erf, T) X(sin, Circular<Prim::sin>, T) X(cos, Circular<Prim::cos>, T)  \
  X(tan, Circular<Prim::tan>, T) X(asin, Sleef_asin, T) X(acos, Sleef_acos, T)                     \
  X(atan, Sleef_atan, T) X(atan2, Sleef_atan2, T, T) X(pow, Pow, T, T)                             \
  X(hypot, Sleef_hypot, T, T) X(normal_cdf, NormalCdf, T) X(erfc, Sleef_erfc, T)                   \
  X(lgamma, Sleef_lgamma, T)
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace spool::detail::host::HWY_NAMESPACE {
namespace {

/// No square of a float overflows a double.
struct HypotOfFloats {
  HWY_INLINE float operator()(float a, float b) const {
    const auto root = static_cast<float>(::sqrt(double{a} * a + double{b} * b));
    return ::fabs(a) == INFINITY || ::fabs(b) == INFINITY ? INFINITY : root;
  }
};

template <class T>
void add_functions(Loops& loops, DType dtype) {
#ifdef SPOOL_SLEEF_FLOAT
#define SPOOL_ENTER(name, Vector, ...) loops.primitive[Prim::name][dtype] = padded_loop<T, Vector>;
#else  // The baseline has no vectors, and calls the C library.
#define SPOOL_ENTER(name, Vector, ...) \
  loops.primitive[Prim::name][dtype] = plain_loop<SPOOL_SCALAR(name), T, __VA_ARGS__>;
#endif
  SPOOL_FUNCTIONS(SPOOL_ENTER)
#undef SPOOL_ENTER
}

}  // namespace

void fill_math(Loops& loops) {
  add_functions<float>(loops, float32);
  add_functions<double>(loops, float64);
  loops.primitive[Prim::hypot][float32] = plain_loop<HypotOfFloats, float, float, float>;
#ifdef SPOOL_SLEEF_FLOAT
  loops.machine_code = HWY_ARCH_ARM             ? &jit::neon
                       : HWY_TARGET == HWY_AVX2 ? &jit::avx2
                                                : &jit::avx512;
#endif
}

}  // namespace spool::detail::host::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
