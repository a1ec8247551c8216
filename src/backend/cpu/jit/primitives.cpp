#include "backend/cpu/jit/primitives.hpp"

#include "core/dtype.hpp"

#include <cmath>

namespace spool::detail::host::jit {
namespace {

bool is_unsigned(DType dtype) { return dtype == boolean || dtype == uint8; }

Value less(const Value& a, const Value& b) { return compare("olt", a, b); }
Value is_nan(const Value& a) { return compare("uno", a, a); }

Value widen(DType from, const Value& bits) {
  const Type floats{32, true, bits.type.lanes}, words = bits.type.as_integer(32);
  if (from == float16)
    return convert("fpext", convert("bitcast", bits, {16, true, floats.lanes}), floats);
  return convert("bitcast", binary("shl", convert("zext", bits, words), constant(words, 16)),
                 floats);
}

Value round_to(DType to, const Value& x) {
  const Type halves = x.type.as_integer(16), words = x.type.as_integer(32);
  if (to == float16)
    return convert("bitcast", convert("fptrunc", x, {16, true, halves.lanes}), halves);
  const auto high_half = [&](const Value& word) {
    return binary("lshr", word, constant(words, 16));
  };
  const Value bits = convert("bitcast", x, words);
  const Value bias =
      binary("add", binary("and", high_half(bits), constant(words, 1)), constant(words, 0x7FFF));
  return convert(
      "trunc", high_half(select(is_nan(x), constant(words, 0x7FC00000), binary("add", bits, bias))),
      halves);
}

Value saturate(const Value& x, Type type) {
  const Value limit = number(x.type, std::ldexp(1, type.bits - 1));
  const Value least = number(x.type, -std::ldexp(1, type.bits - 1));
  const Value bounded =
      select(less(x, limit), select(less(least, x), x, least), constant(x.type, 0));
  return select(compare("oge", x, limit), constant(type, ~0ULL >> (65 - type.bits)),
                convert("fptosi", bounded, type));
}

Value cast(DType from, DType to, const Value& x) {
  if (is_narrow(from)) return widen(from, x);
  if (is_narrow(to)) return round_to(to, x);
  const Type type = Type::of(to, x.type.lanes);
  const bool widens = type.bits > x.type.bits;
  if (x.type.is_float && type.is_float) return convert(widens ? "fpext" : "fptrunc", x, type);
  if (x.type.is_float)
    return convert("trunc", saturate(x, type.as_integer(std::max(type.bits, 32))), type);
  if (from == boolean && type.is_float) return select(x, number(type, 1), number(type, 0));
  if (type.is_float) return convert(is_unsigned(from) ? "uitofp" : "sitofp", x, type);
  return convert(!widens ? "trunc" : is_unsigned(from) ? "zext" : "sext", x, type);
}

/// Where the operands tie or are unordered, the two orders of them give both, whose bits settle it.
Value extreme(bool greatest, const Value& a, const Value& b) {
  const char* beats = greatest ? "ogt" : "olt";
  const Value p = select(compare(beats, a, b), a, b), q = select(compare(beats, b, a), b, a);
  const Value both = binary("or", p, q);
  return greatest ? binary("sub", both, binary("xor", p, q)) : both;
}

Value lerp(const Value& a, const Value& b, const Value& weight) {
  const Value half = number(a.type, 0.5), one = number(a.type, 1), huge = number(a.type, 0x1p100);
  const Value is_early = less(intrinsic("fabs", {weight}), half);
  const Value is_huge =
      binary("or", less(huge, intrinsic("fabs", {a})), less(huge, intrinsic("fabs", {b})));
  const Value scale = select(is_huge, half, one), from = binary("mul", a, scale),
              to = binary("mul", b, scale);
  const Value step =
      binary("mul", select(is_early, weight, binary("sub", weight, one)), binary("sub", to, from));
  const Value mix = binary("add", select(is_early, from, to), step);
  return select(is_huge, binary("add", mix, mix), mix);
}

std::optional<Value> on_floats(Prim prim, std::span<const Value> in) {
  const Value &a = in.front(), &b = in.back();
  const auto all = [&](double value) { return number(a.type, value); };
  switch (prim) {
    case Prim::eq: return compare("oeq", a, b);
    case Prim::ne: return compare("une", a, b);
    case Prim::lt: return less(a, b);
    case Prim::le: return compare("ole", a, b);
    case Prim::div: return binary("div", a, b);
    case Prim::neg: return define(a.type, "fneg " + a.typed());
    case Prim::abs: return intrinsic("fabs", {a});
    case Prim::round: return intrinsic("rint", {a});
    case Prim::sqrt:
    case Prim::floor:
    case Prim::ceil:
    case Prim::trunc: return intrinsic(name_of(prim), {a});
    case Prim::copysign: return intrinsic("copysign", {a, b});
    case Prim::max:
    case Prim::min: return extreme(prim == Prim::max, a, b);
    case Prim::sign:
      return select(less(all(0), a), all(1), select(less(a, all(0)), all(-1), all(0)));
    case Prim::leaky: return select(less(all(0), a), a, binary("mul", a, b));
    case Prim::lerp: return lerp(a, in[1], b);
    case Prim::clamp: {
      const Value raised = select(less(a, in[1]), in[1], a);
      return select(compare("uno", in[1], b), binary("add", in[1], b),
                    select(less(b, raised), b, raised));
    }
    case Prim::nan_to_num:
      return select(compare("oeq", a, all(HUGE_VAL)), in[2],
                    select(compare("oeq", a, all(-HUGE_VAL)), in[3], select(is_nan(a), in[1], a)));
    default: return write_formula(prim, a);
  }
}

std::optional<Value> on_integers(Prim prim, bool is_signed, const Value& a, const Value& b) {
  const char* below = is_signed ? "slt" : "ult";
  const Value zero = constant(a.type, 0), last_bit = constant(a.type, a.type.bits - 1);
  switch (prim) {
    case Prim::eq:
    case Prim::ne: return compare(name_of(prim), a, b);
    case Prim::lt: return compare(below, a, b);
    case Prim::le: return compare(is_signed ? "sle" : "ule", a, b);
    case Prim::neg: return binary("sub", zero, a);
    case Prim::abs: return select(compare(below, a, zero), binary("sub", zero, a), a);
    case Prim::max: return select(compare(below, b, a), a, b);
    case Prim::min: return select(compare(below, a, b), a, b);
    case Prim::bit_and: return binary("and", a, b);
    case Prim::bit_or: return binary("or", a, b);
    case Prim::bit_xor: return binary("xor", a, b);
    case Prim::bit_not: return binary("xor", a, constant(a.type, ~0ULL));
    case Prim::shift_left:
    case Prim::shift_right: {
      const Value fits = compare("ule", b, last_bit), count = select(fits, b, last_bit);
      if (prim == Prim::shift_right && is_signed) return binary("ashr", a, count);
      return select(fits, binary(prim == Prim::shift_left ? "shl" : "lshr", a, count), zero);
    }
    default: return {};
  }
}

}  // namespace

std::optional<Value> write_primitive(Prim prim, DType from, DType to,
                                     std::span<const Value> operands) {
  const Value &a = operands.front(), &b = operands.back();
  const int lanes = a.type.lanes;
  switch (prim) {
    case Prim::cast: return cast(from, to, a);
    case Prim::real:
    case Prim::imag:
      return shuffle(a, a, lanes / 2, [&](int i) { return 2 * i + (prim == Prim::imag ? 1 : 0); });
    case Prim::make_complex:
      return shuffle(a, b, 2 * lanes, [&](int i) { return i / 2 + i % 2 * lanes; });
    case Prim::select: return select(a, operands[1], b);
    case Prim::add:
    case Prim::sub:
    case Prim::mul: return binary(name_of(prim), a, b);
    default:
      return a.type.is_float ? on_floats(prim, operands)
                             : on_integers(prim, !is_unsigned(from), a, b);
  }
}

}  // namespace spool::detail::host::jit
