// Writes the formulas that the tiles' loops are compiled from as IR, by standing in for the part of
// Highway that they use.
#include "backend/cpu/jit/primitives.hpp"
#include "core/pool.hpp"

#include <cmath>
#include <limits>
#include <numbers>

#define HWY_INLINE inline
#define HWY_ATTR

namespace spool::detail::host::jit {
namespace {

/// Of the value that a formula is being written for.
SPOOL_THREAD_LOCAL int lanes = 0;

// NOLINTBEGIN(readability-identifier-naming): these are Highway's names.
namespace hn {

template <class T>
struct Tag {
  using Element = T;
  static Type type() { return {8 * sizeof(T), std::is_floating_point_v<T>, lanes}; }
};

template <class T>
struct Vector {
  using Element = T;
  Value value;
};

// clang-format off
template <class V> using TFromV = typename V::Element;
template <class V> using DFromV = Tag<TFromV<V>>;
template <class D> using Vec = Vector<typename D::Element>;
template <class D> using RebindToUnsigned = Tag<std::conditional_t<sizeof(typename D::Element) == 4, std::uint32_t, std::uint64_t>>;

template <class D> Vec<D> Set(D /*tag*/, typename D::Element x) {
  return {D::type().is_float ? number(D::type(), static_cast<double>(x)) : constant(D::type(), static_cast<std::uint64_t>(x))};
}
template <class D, class V> Vec<D> BitCast(D /*tag*/, const V& x) { return {convert("bitcast", x.value, D::type())}; }
template <int Count, class V> V ShiftLeft(const V& x) { return {binary("shl", x.value, constant(x.value.type, Count))}; }
template <int Count, class V> V ShiftRight(const V& x) { return {binary("lshr", x.value, constant(x.value.type, Count))}; }
template <class V> V Add(const V& a, const V& b) { return {binary("add", a.value, b.value)}; }
template <class V> V Sub(const V& a, const V& b) { return {binary("sub", a.value, b.value)}; }
template <class V> V Mul(const V& a, const V& b) { return {binary("mul", a.value, b.value)}; }
template <class V> V Div(const V& a, const V& b) { return {binary("div", a.value, b.value)}; }
template <class V> V Or(const V& a, const V& b) { return {binary("or", a.value, b.value)}; }
template <class V> V Abs(const V& x) { return {intrinsic("fabs", {x.value})}; }
template <class V> V Neg(const V& x) { return {define(x.value.type, "fneg " + x.value.typed())}; }
template <class V> V MulAdd(const V& a, const V& b, const V& c) { return {intrinsic("fma", {a.value, b.value, c.value})}; }
template <class V> V MulSub(const V& a, const V& b, const V& c) { return MulAdd(a, b, Neg(c)); }
template <class V> V NegMulAdd(const V& a, const V& b, const V& c) { return MulAdd(Neg(a), b, c); }
template <class V> V CopySignToAbs(const V& size, const V& sign) { return Or(size, {binary("and", sign.value, number(sign.value.type, -0.0))}); }
template <class V> Value Eq(const V& a, const V& b) { return compare("oeq", a.value, b.value); }
template <class V> Value Lt(const V& a, const V& b) { return compare("olt", a.value, b.value); }
template <class V> Value Gt(const V& a, const V& b) { return Lt(b, a); }
template <class V> Value Ge(const V& a, const V& b) { return compare("oge", a.value, b.value); }
Value And(const Value& a, const Value& b) { return binary("and", a, b); }
template <class V> V IfThenElse(const Value& mask, const V& a, const V& b) { return {select(mask, a.value, b.value)}; }
template <class V> V IfThenElseZero(const Value& mask, const V& a) { return IfThenElse(mask, a, Set(DFromV<V>(), 0)); }
template <class V> V IfThenZeroElse(const Value& mask, const V& b) { return IfThenElse(mask, Set(DFromV<V>(), 0), b); }
template <class V> V Min(const V& a, const V& b) { return IfThenElse(Lt(a, b), a, b); }
template <class V> V Max(const V& a, const V& b) { return IfThenElse(Lt(b, a), a, b); }
// clang-format on

}  // namespace hn
// NOLINTEND(readability-identifier-naming)

#include "backend/cpu/formulas-inl.hpp"

template <class T>
std::optional<Value> formula_of(Prim prim, const hn::Vector<T>& x) {
#define SPOOL_WRITE(name, Formula) \
  if (prim == Prim::name) return Formula::apply(x).value;
  SPOOL_FORMULAS(SPOOL_WRITE)
  if constexpr (std::is_same_v<T, float>) {
    SPOOL_WRITE(erf, ErfOfFloats)
    SPOOL_WRITE(normal_cdf, NormalCdfOfFloats)
  }
#undef SPOOL_WRITE
  return {};
}

}  // namespace

std::optional<Value> write_formula(Prim prim, const Value& x) {
  lanes = x.type.lanes;
  return x.type.bits == 32 ? formula_of<float>(prim, {x}) : formula_of<double>(prim, {x});
}

}  // namespace spool::detail::host::jit
