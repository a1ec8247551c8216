#pragma once

#include <cstdint>
#include <string_view>

// The primitives that compute. Each has a function of its name in backend/prelude.hpp and a loop in
// backend/cpu/loops.cpp. Operands share a dtype, which is the result's too, except as noted.
// clang-format off
#define SPOOL_PRIMITIVES(X)                                                                        \
  X(cast)       /* to the result's dtype */                                                        \
  X(narrow)     /* a cast from int64 that faults if the value does not fit */                      \
  X(select)     /* a boolean, then the two choices */                                              \
  X(real) X(imag) X(make_complex)                                                                  \
  X(eq) X(ne) X(lt) X(le)   /* give a boolean */                                                   \
  X(add) X(sub) X(mul) X(div) X(neg) X(abs) X(max) X(min) X(floor_div) X(remainder) X(fmod)        \
  X(bit_and) X(bit_or) X(bit_xor) X(bit_not) X(shift_left) X(shift_right)                          \
  X(floor) X(ceil) X(round) X(trunc) X(copysign) X(sqrt)                                           \
  X(sign) X(clamp) X(lerp) X(leaky) X(nan_to_num)   /* as several steps, these would be slow */    \
  X(exp) X(expm1) X(log) X(log1p) X(log2) X(log10) X(sinh) X(cosh) X(tanh) X(erf) X(normal_cdf)    \
  X(sin) X(cos) X(tan) X(asin) X(acos) X(atan) X(atan2) X(hypot) X(pow)
// clang-format on

namespace spool::detail {

enum class Prim : std::uint8_t {
#define SPOOL_ENUMERATOR(name) name,
  SPOOL_PRIMITIVES(SPOOL_ENUMERATOR)
#undef SPOOL_ENUMERATOR
      input,  ///< An element of a tensor.
  scalar,     ///< A number that each launch supplies.
  constant,   ///< A number that is part of the kernel.
  call,       ///< In a Graph only: an op.
  detach,     ///< In a Graph only: its operand, with no gradient.
};

inline constexpr std::size_t primitive_count = static_cast<std::size_t>(Prim::input);

constexpr bool is_comparison(Prim prim) { return prim >= Prim::eq && prim <= Prim::le; }

constexpr bool is_division(Prim prim) { return prim >= Prim::floor_div && prim <= Prim::fmod; }

constexpr std::string_view name_of(Prim prim) {
  switch (prim) {
#define SPOOL_CASE(name) \
  case Prim::name: return #name;
    SPOOL_PRIMITIVES(SPOOL_CASE)
#undef SPOOL_CASE
    default: return "leaf";
  }
}

}  // namespace spool::detail
