// The shapes of loop, and the vector form of each primitive. Highway includes this once per target.
#if defined(SPOOL_VECTOR_LOOPS_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef SPOOL_VECTOR_LOOPS_INL
#undef SPOOL_VECTOR_LOOPS_INL
#else
#define SPOOL_VECTOR_LOOPS_INL
#endif

#include <hwy/highway.h>

#include <array>
#include <cstring>
#include <type_traits>

HWY_BEFORE_NAMESPACE();
namespace spool::detail::host::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

// The parts of this target's table that files other than loops.cpp fill.
void fill_math(Loops& loops);
void fill_folds(Loops& loops);
void fill_pooling(Loops& loops);
void fill_products(Loops& loops);
void fill_factors(Loops& loops);
void fill_attention(Loops& loops);
void fill_random(Loops& loops);

/// Applies `Op` to the vector at position `i` of each operand.
template <class Op, class D, class T>
HWY_INLINE void vector_step(D tag, T* out, const T* a, const T* b, const T* c, const T* d,
                            std::size_t i) {
  if constexpr (Op::arity == 1) {
    hn::StoreU(Op::apply(hn::LoadU(tag, a + i)), tag, out + i);
  } else if constexpr (Op::arity == 2) {
    hn::StoreU(Op::apply(hn::LoadU(tag, a + i), hn::LoadU(tag, b + i)), tag, out + i);
  } else if constexpr (Op::arity == 3) {
    hn::StoreU(Op::apply(hn::LoadU(tag, a + i), hn::LoadU(tag, b + i), hn::LoadU(tag, c + i)), tag,
               out + i);
  } else {
    hn::StoreU(Op::apply(hn::LoadU(tag, a + i), hn::LoadU(tag, b + i), hn::LoadU(tag, c + i),
                         hn::LoadU(tag, d + i)),
               tag, out + i);
  }
}

/// For exact operations: the tail goes through one-lane vectors, which give the same bits.
template <class T, class Op>
unsigned vector_loop(void* out, const void* a, const void* b, const void* c, const void* d,
                     std::size_t n) {
  const hn::ScalableTag<T> tag;
  const std::size_t lanes = hn::Lanes(tag);
  auto* result = static_cast<T*>(out);
  const auto *w = static_cast<const T*>(a), *x = static_cast<const T*>(b),
             *y = static_cast<const T*>(c), *z = static_cast<const T*>(d);
  std::size_t i = 0;
  for (; i + 4 * lanes <= n; i += 4 * lanes) {
    vector_step<Op>(tag, result, w, x, y, z, i);
    vector_step<Op>(tag, result, w, x, y, z, i + lanes);
    vector_step<Op>(tag, result, w, x, y, z, i + 2 * lanes);
    vector_step<Op>(tag, result, w, x, y, z, i + 3 * lanes);
  }
  for (; i + lanes <= n; i += lanes) vector_step<Op>(tag, result, w, x, y, z, i);
  for (; i < n; ++i) vector_step<Op>(hn::CappedTag<T, 1>(), result, w, x, y, z, i);
  return 0;
}

/// For approximations: the tail is padded to a whole vector, so position never changes a value.
template <class T, class Op>
unsigned padded_loop(void* out, const void* a, const void* b, const void* /*c*/, const void* /*d*/,
                     std::size_t n) {
  const hn::ScalableTag<T> tag;
  constexpr std::size_t lanes = hn::MaxLanes(tag);
  auto* result = static_cast<T*>(out);
  const auto *x = static_cast<const T*>(a), *y = static_cast<const T*>(b);
  std::size_t i = 0;
  for (; i + 2 * lanes <= n; i += 2 * lanes) {
    vector_step<Op>(tag, result, x, y, x, x, i);
    vector_step<Op>(tag, result, x, y, x, x, i + lanes);
  }
  for (; i + lanes <= n; i += lanes) vector_step<Op>(tag, result, x, y, x, x, i);
  if (i < n) {
    std::array<T, lanes> first{};
    std::array<T, lanes> second{};
    std::memcpy(first.data(), x + i, (n - i) * sizeof(T));
    if constexpr (Op::arity == 2) std::memcpy(second.data(), y + i, (n - i) * sizeof(T));
    vector_step<Op>(tag, first.data(), first.data(), second.data(), x, x, 0);
    std::memcpy(result + i, first.data(), (n - i) * sizeof(T));
  }
  return 0;
}

/// Marks a functor whose last parameter is the fault word.
struct MayFault {};

/// Marks an operand that is one number for all elements, which the loop then keeps in a register.
template <class T>
struct Number {
  T value;
  HWY_INLINE T operator[](std::size_t /*i*/) const { return value; }
};

template <class T>
HWY_INLINE const T* elements(std::type_identity<T> /*type*/, const void* operand) {
  return static_cast<const T*>(operand);
}

template <class T>
HWY_INLINE Number<T> elements(std::type_identity<Number<T>> /*type*/, const void* operand) {
  return {*static_cast<const T*>(operand)};
}

/// For what Highway has no op for: a loop over `F`, which the compiler vectorises for this target.
/// `F` takes one to four operands of types `In`.
template <class F, class Out, class... In>
unsigned plain_loop(void* out, const void* a, const void* b, const void* c, const void* d,
                    std::size_t n) {
  const std::array operands{a, b, c, d};
  unsigned fault = 0;
  [&]<std::size_t... I>(std::index_sequence<I...>) HWY_ATTR {
    const auto run = [&](Out* result, std::size_t count, const auto... in) HWY_ATTR {
      if constexpr (std::is_base_of_v<MayFault, F>) {
        // Clang 23's vectoriser miscompiles a flag that is set beside a conditional division.
#if HWY_COMPILER_CLANG
#pragma clang loop vectorize(disable)
#endif
        for (std::size_t i = 0; i < count; ++i) result[i] = F()(in[i]..., fault);
      } else {
#pragma omp simd
        for (std::size_t i = 0; i < count; ++i) result[i] = static_cast<Out>(F()(in[i]...));
      }
    };
    run(static_cast<Out*>(out), n, elements(std::type_identity<In>(), operands[I])...);
  }
  (std::index_sequence_for<In...>());
  return fault;
}

template <class T, class Op>
void fold_rows(void* out, const void* in, std::size_t rows, std::size_t n) {
  const hn::ScalableTag<T> tag;
  const hn::CappedTag<T, 1> one;
  constexpr std::size_t lanes = hn::MaxLanes(tag);
  const T* row = static_cast<const T*>(in);
  for (T *result = static_cast<T*>(out), *end = result + rows; result != end; ++result, row += n) {
    auto total = hn::LoadU(one, row);
    std::size_t i = 1;
    if (n >= 2 * lanes) {
      auto v0 = hn::LoadU(tag, row);
      i = lanes;
      if (n >= 4 * lanes) {
        auto v1 = hn::LoadU(tag, row + lanes);
        auto v2 = hn::LoadU(tag, row + 2 * lanes);
        auto v3 = hn::LoadU(tag, row + 3 * lanes);
        for (i = 4 * lanes; i + 4 * lanes <= n; i += 4 * lanes) {
          v0 = Op::apply(v0, hn::LoadU(tag, row + i));
          v1 = Op::apply(v1, hn::LoadU(tag, row + i + lanes));
          v2 = Op::apply(v2, hn::LoadU(tag, row + i + 2 * lanes));
          v3 = Op::apply(v3, hn::LoadU(tag, row + i + 3 * lanes));
        }
        v0 = Op::apply(Op::apply(v0, v1), Op::apply(v2, v3));
      }
      for (; i + lanes <= n; i += lanes) v0 = Op::apply(v0, hn::LoadU(tag, row + i));
      std::array<T, lanes> parts;
      hn::StoreU(v0, tag, parts.data());
      total = hn::LoadU(one, parts.data());
      for (std::size_t lane = 1; lane < lanes; ++lane)
        total = Op::apply(total, hn::LoadU(one, &parts[lane]));
    }
    for (; i < n; ++i) total = Op::apply(total, hn::LoadU(one, row + i));
    hn::StoreU(total, one, result);
  }
}

// clang-format off
#define SPOOL_VECTOR_OP(Name, count, parameters, ...)                                              \
  struct Name {                                                                                    \
    static constexpr int arity = count;                                                            \
    template <class V> static HWY_INLINE V apply parameters { return __VA_ARGS__; }                \
  };
SPOOL_VECTOR_OP(Add, 2, (V a, V b), hn::Add(a, b))
SPOOL_VECTOR_OP(Sub, 2, (V a, V b), hn::Sub(a, b))
SPOOL_VECTOR_OP(Mul, 2, (V a, V b), hn::Mul(a, b))
SPOOL_VECTOR_OP(Neg, 1, (V a), hn::Neg(a))
SPOOL_VECTOR_OP(Select, 3, (V mask, V a, V b), hn::IfVecThenElse(mask, a, b))
// clang-format on

/// Highway's own Max and Min treat NaN and the zeros differently on each target. Where the operands
/// tie or are unordered, the two orders of them give both, whose bits then settle it.
template <bool Greatest>
struct Extreme {
  static constexpr int arity = 2;
  template <class V>
  static HWY_INLINE V apply(V a, V b) {
    const V p = Greatest ? hn::Max(a, b) : hn::Min(a, b);
    if constexpr (!std::is_floating_point_v<hn::TFromV<V>>) {
      return p;
    } else {
      const V q = Greatest ? hn::Max(b, a) : hn::Min(b, a);
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX2
      return Greatest ? hn::Sub(hn::Or(p, q), hn::Xor(p, q)) : hn::Or(p, q);
#else
      const auto ordered = hn::And(hn::Eq(a, a), hn::Eq(b, b));
      return hn::IfThenElse(ordered, Greatest ? hn::And(p, q) : hn::Or(p, q), hn::Add(a, b));
#endif
    }
  }
};

template <Prim prim, class V>
HWY_INLINE auto compare(V a, V b) {
  if constexpr (prim == Prim::eq) {
    return hn::Eq(a, b);
  } else if constexpr (prim == Prim::ne) {
    return hn::Not(hn::Eq(a, b));  // Highway 1.0's Ne is false for NaN on some targets.
  } else if constexpr (prim == Prim::lt) {
    return hn::Lt(a, b);
  } else if constexpr (std::is_floating_point_v<hn::TFromV<V>>) {
    return hn::Le(a, b);
  } else {
    return hn::Not(hn::Lt(b, a));
  }
}

// clang-format off
template <Prim prim>
SPOOL_VECTOR_OP(Compare, 2, (V a, V b), hn::VecFromMask(hn::DFromV<V>(), compare<prim>(a, b)))
template <Prim prim>
SPOOL_VECTOR_OP(CompareSelect, 4, (V a, V b, V c, V d), hn::IfThenElse(compare<prim>(a, b), c, d))
template <class Op>
SPOOL_VECTOR_OP(FoldFour, 4, (V a, V b, V c, V d), Op::apply(a, Op::apply(b, Op::apply(c, d))))
// clang-format on
#undef SPOOL_VECTOR_OP

}  // namespace spool::detail::host::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
