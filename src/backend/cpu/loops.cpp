// Fills the table of loops. Highway compiles this file once per SIMD target.
#include "backend/cpu/targets.hpp"
#include "core/check.hpp"
#include "core/fork.hpp"
#include "core/log.hpp"

#include <cstdlib>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backend/cpu/loops.cpp"
#include <hwy/foreach_target.h>
// This follows foreach_target.h, which sets the target that it is compiled for.
#include "backend/cpu/special_loops-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace spool::detail::host::HWY_NAMESPACE {
namespace {

/// Loops hold booleans as bytes, which the compiler vectorises and `bool` it does not.
template <class T>
using Held = std::conditional_t<std::is_same_v<T, bool>, std::uint8_t, T>;

template <class To>
struct Cast {
  template <class From>
  HWY_INLINE To operator()(From value) const {
    return prelude::cast<To>(value);
  }
};

template <class To>
struct Narrow : MayFault {
  HWY_INLINE To operator()(std::int64_t value, unsigned& fault) const {
    return prelude::narrow<To>(value, fault);
  }
};

template <Prim prim>
struct Divide : MayFault {
  template <class T>
  HWY_INLINE T operator()(T a, T b, unsigned& fault) const {
    if (prim == Prim::fmod) return prelude::fmod(a, b, fault);
    return prim == Prim::floor_div ? prelude::floor_div(a, b, fault)
                                   : prelude::remainder(a, b, fault);
  }
};

template <class To>
struct ConvertMask {
  template <class From>
  HWY_INLINE To operator()(From mask) const {
    return static_cast<To>(sizeof(To) == 1 ? mask & 1 : -(mask & 1));
  }
};

struct FlipByte {
  HWY_INLINE std::uint8_t operator()(std::uint8_t value) const { return value ^ 1U; }
};

#define SPOOL_UNARY(name) loops.primitive[Prim::name][dtype] = plain_loop<SPOOL_SCALAR(name), T, T>
#define SPOOL_BINARY(name) \
  loops.primitive[Prim::name][dtype] = plain_loop<SPOOL_SCALAR(name), T, T, T>

template <class T, Prim prim, class Scalar>
void add_comparison(Loops& loops, DType dtype) {
  loops.compare_to_bytes[prim][dtype] = plain_loop<Scalar, std::uint8_t, T, T>;
  if constexpr (sizeof(T) >= 4) {
    loops.primitive[prim][dtype] = vector_loop<T, Compare<prim>>;
  } else {
    loops.primitive[prim][dtype] = loops.compare_to_bytes[prim][dtype];
  }
  if constexpr (std::is_floating_point_v<T>)
    loops.compare_select[prim][dtype] = vector_loop<T, CompareSelect<prim>>;
}

template <class T, Prim prim>
void add_division(Loops& loops, DType dtype) {
  constexpr Loop exact = plain_loop<Divide<prim>, T, T, T>;
  if constexpr (std::is_same_v<T, double> || sizeof(T) < 4) {
    loops.primitive[prim][dtype] = exact;
  } else {
    loops.primitive[prim][dtype] = division_loop<T, prim, exact>;
  }
}

template <class T>
void add_ordered_loops(Loops& loops, DType dtype) {
  add_comparison<T, Prim::eq, SPOOL_SCALAR(eq)>(loops, dtype);
  add_comparison<T, Prim::ne, SPOOL_SCALAR(ne)>(loops, dtype);
  add_comparison<T, Prim::lt, SPOOL_SCALAR(lt)>(loops, dtype);
  add_comparison<T, Prim::le, SPOOL_SCALAR(le)>(loops, dtype);
  add_division<T, Prim::floor_div>(loops, dtype);
  add_division<T, Prim::remainder>(loops, dtype);
  add_division<T, Prim::fmod>(loops, dtype);
  loops.primitive[Prim::max][dtype] = vector_loop<T, Extreme<true>>;
  loops.primitive[Prim::min][dtype] = vector_loop<T, Extreme<false>>;
  SPOOL_UNARY(abs);
  if constexpr (sizeof(T) >= 4) {
    loops.primitive[Prim::select][dtype] = vector_loop<hwy::MakeUnsigned<T>, Select>;
  } else {
    loops.primitive[Prim::select][dtype] = plain_loop<SPOOL_SCALAR(select), T, std::uint8_t, T, T>;
  }
}

template <class T>
void add_integer_loops(Loops& loops, DType dtype) {
  SPOOL_BINARY(add);
  SPOOL_BINARY(sub);
  SPOOL_BINARY(mul);
  SPOOL_BINARY(pow);
  SPOOL_BINARY(bit_and);
  SPOOL_BINARY(bit_or);
  SPOOL_BINARY(bit_xor);
  SPOOL_BINARY(shift_left);
  SPOOL_BINARY(shift_right);
  SPOOL_UNARY(neg);
  SPOOL_UNARY(bit_not);
  loops.narrow[dtype] = plain_loop<Narrow<T>, T, std::int64_t>;
}

template <class... T>
struct Types {};

/// A primitive whose last operands are parameters, such as bounds, and so mostly plain numbers.
template <class F, class T, class... Data, class... Parameters>
void add_parametric(Loops& loops, Prim prim, DType dtype, Types<Data...> /*data*/,
                    Types<Parameters...> /*parameters*/) {
  loops.primitive[prim][dtype] = plain_loop<F, T, Data..., Parameters...>;
  loops.with_numbers[prim][dtype] = {plain_loop<F, T, Data..., Number<Parameters>...>,
                                     sizeof...(Data)};
}

template <class T>
void add_real_loops(Loops& loops, DType dtype) {
  loops.primitive[Prim::add][dtype] = vector_loop<T, Add>;
  loops.primitive[Prim::sub][dtype] = vector_loop<T, Sub>;
  loops.primitive[Prim::mul][dtype] = vector_loop<T, Mul>;
  SPOOL_BINARY(div);  // Highway's own gives 0 for a zero divisor on its emulated target.
  loops.primitive[Prim::neg][dtype] = vector_loop<T, Neg>;
  SPOOL_UNARY(sqrt);
  SPOOL_UNARY(floor);
  SPOOL_UNARY(ceil);
  SPOOL_UNARY(round);
  SPOOL_UNARY(trunc);
  SPOOL_BINARY(copysign);
  SPOOL_UNARY(sign);
  add_parametric<SPOOL_SCALAR(leaky), T>(loops, Prim::leaky, dtype, Types<T>(), Types<T>());
  add_parametric<SPOOL_SCALAR(clamp), T>(loops, Prim::clamp, dtype, Types<T>(), Types<T, T>());
  add_parametric<SPOOL_SCALAR(lerp), T>(loops, Prim::lerp, dtype, Types<T, T>(), Types<T>());
  add_parametric<SPOOL_SCALAR(nan_to_num), T>(loops, Prim::nan_to_num, dtype, Types<T>(),
                                              Types<T, T, T>());

  using Complex = prelude::Complex<T>;
  loops.primitive[Prim::make_complex][dtype] =
      plain_loop<SPOOL_SCALAR(make_complex), Complex, T, T>;
  loops.primitive[Prim::real][complex_type(dtype)] = plain_loop<SPOOL_SCALAR(real), T, Complex>;
  loops.primitive[Prim::imag][complex_type(dtype)] = plain_loop<SPOOL_SCALAR(imag), T, Complex>;
}

#undef SPOOL_UNARY
#undef SPOOL_BINARY

template <class T, class Op>
void add_fold(Loops& loops, Fold fold, DType dtype) {
  loops.fold_rows[fold][dtype] = fold_rows<T, Op>;
  loops.fold_four[fold][dtype] = vector_loop<T, FoldFour<Op>>;
}

template <class T>
void add_folds(Loops& loops, DType dtype) {
  add_fold<T, Extreme<true>>(loops, Fold::max, dtype);
  add_fold<T, Extreme<false>>(loops, Fold::min, dtype);
  if constexpr (sizeof(T) > 1) {
    using Wrapping = std::conditional_t<std::is_integral_v<T>, std::uint64_t, T>;
    add_fold<Wrapping, Add>(loops, Fold::sum, dtype);
    add_fold<Wrapping, Mul>(loops, Fold::prod, dtype);
  }
}

template <class T>
unsigned copy_loop(void* out, const void* in, const void* /*b*/, const void* /*c*/,
                   const void* /*d*/, std::size_t n) {
  std::memmove(out, in, n * sizeof(T));
  return 0;
}

void add_casts(Loops& loops) {
  for_each_dtype<boolean, float64>([&]<DType from, class From>(DTypeTag<from, From>) {
    for_each_dtype<boolean, float64>([&]<DType to, class To>(DTypeTag<to, To>) {
      constexpr bool via_float32 =
          (is_narrow(from) && to != float32) || (is_narrow(to) && from != float32);
      if constexpr (!via_float32 && from != to && to != boolean)
        loops.cast[from][to] = plain_loop<Cast<To>, To, Held<From>>;
      if constexpr (from == mask_type(from) && to == mask_type(to))
        loops.convert_mask[from][to] = plain_loop<ConvertMask<Held<To>>, Held<To>, Held<From>>;
    });
  });
  loops.cast[float32][bfloat16] =
      to_bfloat_loop<plain_loop<Cast<prelude::Bfloat>, prelude::Bfloat, float>>;
  loops.cast[float32][float16] =
      half_loop<true, plain_loop<Cast<prelude::Half>, prelude::Half, float>>;
  loops.cast[float16][float32] = half_loop<false, plain_loop<Cast<float>, float, prelude::Half>>;
}

}  // namespace

void fill_loops(Loops& loops) {
  for_each_dtype<uint8, float64>([&]<DType dtype, class T>(DTypeTag<dtype, T>) {
    if constexpr (std::is_arithmetic_v<T>) add_ordered_loops<T>(loops, dtype);
    if constexpr (std::is_integral_v<T>) add_integer_loops<T>(loops, dtype);
    if constexpr (std::is_floating_point_v<T>) add_real_loops<T>(loops, dtype);
    if constexpr (dtype == uint8 || dtype == sum_type(dtype)) add_folds<T>(loops, dtype);
  });
  add_casts(loops);
  loops.stream = stream;
  loops.vector_bytes = 4 * hn::Lanes(hn::ScalableTag<float>());
  for (std::size_t i = 0; i < dtype_count; ++i) {
    visit_size(static_cast<DType>(i), [&](auto element) {
      loops.cast[i][i] = copy_loop<decltype(element)>;
      loops.copy_block[i] = copy_block<decltype(element)>;
    });
  }

  for (auto& by_type : loops.primitive.entries) by_type[boolean] = by_type[uint8];
  loops.primitive[Prim::bit_not][boolean] = plain_loop<FlipByte, std::uint8_t, std::uint8_t>;
  add_folds<std::uint8_t>(loops, boolean);
  fill_math(loops);
  fill_folds(loops);
  fill_pooling(loops);
  fill_products(loops);
  fill_factors(loops);
  fill_attention(loops);
  fill_random(loops);
}

}  // namespace spool::detail::host::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace spool::detail::host {
namespace {

// Highway's own dispatch is not used: its choice is global, and so the host program's too.
Loops choose_loops() {
  constexpr std::array<std::string_view, 4> names{"avx512", "avx2", "neon", "baseline"};
  constexpr std::array<std::int64_t, 4> bits{HWY_AVX3, HWY_AVX2, HWY_NEON, -1};
  // Null for a target that is not compiled.
  const std::array<void (*)(Loops&), 4> fillers{
      HWY_CHOOSE_AVX3(fill_loops), HWY_CHOOSE_AVX2(fill_loops), HWY_CHOOSE_NEON(fill_loops),
      &HWY_STATIC_DISPATCH(fill_loops)};
  const char* setting = std::getenv("SPOOL_SIMD");
  const std::string_view cap = setting != nullptr && *setting != 0 ? setting : names[0];
  std::size_t target = std::find(names.begin(), names.end(), cap) - names.begin();
  if (target == names.size())
    fail("SPOOL_SIMD", '"', cap, "\" is not one of avx512, avx2, neon and baseline");
  while (fillers[target] == nullptr || (hwy::SupportedTargets() & bits[target]) == 0) ++target;

  Loops loops;
  loops.target = names[target].data();
  fillers[target](loops);
  log_event(LogLevel::info, "cpu: SIMD target ", loops.target, ", ", get_num_threads(), " threads");
  return loops;
}

}  // namespace

const Loops& loops() {
  return made_once([] { return choose_loops(); });
}

}  // namespace spool::detail::host
#endif
