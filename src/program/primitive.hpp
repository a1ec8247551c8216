#pragma once

#include <array>
#include <cstdint>
#include <string_view>

// The primitives that compute, with the category of each and its cost on the CPU, in additions.
// Each has a function of its name in backend/prelude.hpp and a loop in backend/cpu/loops.cpp.
// clang-format off
#define SPOOL_PRIMITIVES(X)                                                                        \
  X(cast, conversion, 1)      /* to the result's dtype */                                          \
  X(narrow, conversion, 1)    /* a cast from int64 that faults if the value does not fit */        \
  X(real, conversion, 1) X(imag, conversion, 1) X(make_complex, conversion, 1)                     \
  X(select, plain, 1)         /* a boolean, then the two choices */                                \
  X(eq, comparison, 1) X(ne, comparison, 1) X(lt, comparison, 1) X(le, comparison, 1)              \
  X(add, plain, 1) X(sub, plain, 1) X(mul, plain, 1) X(div, plain, 3) X(sqrt, plain, 3)            \
  X(neg, plain, 1) X(abs, plain, 1) X(max, plain, 1) X(min, plain, 1) X(copysign, plain, 1)        \
  X(floor_div, division, 12) X(remainder, division, 12) X(fmod, division, 12)                      \
  X(bit_and, logic, 1) X(bit_or, logic, 1) X(bit_xor, logic, 1) X(bit_not, logic, 1)               \
  X(shift_left, plain, 1) X(shift_right, plain, 1)                                                 \
  X(floor, plain, 1) X(ceil, plain, 1) X(round, plain, 1) X(trunc, plain, 1)                       \
  /* As several steps, these five would be slow. */                                                \
  X(sign, plain, 1) X(clamp, plain, 1) X(lerp, plain, 1) X(leaky, plain, 1)                        \
  X(nan_to_num, plain, 1)                                                                          \
  X(exp, plain, 6) X(expm1, plain, 6) X(log, plain, 6) X(log1p, plain, 6) X(log2, plain, 6)        \
  X(log10, plain, 6) X(sinh, plain, 6) X(cosh, plain, 6) X(tanh, plain, 6) X(erf, plain, 6)        \
  X(normal_cdf, plain, 6) X(sin, plain, 6) X(cos, plain, 6) X(tan, plain, 6)                       \
  X(asin, plain, 12) X(acos, plain, 12) X(atan, plain, 12) X(atan2, plain, 12)                     \
  X(hypot, plain, 12) X(pow, plain, 12) X(erfc, plain, 12) X(lgamma, plain, 12)
// clang-format on

namespace spool::detail {

enum class Prim : std::uint8_t {
#define SPOOL_ENUMERATOR(name, category, cost) name,
  SPOOL_PRIMITIVES(SPOOL_ENUMERATOR)
#undef SPOOL_ENUMERATOR
      input,  ///< An element of a tensor.
  scalar,     ///< A number that each launch supplies.
  constant,   ///< A number that is part of the kernel.
  fold,       ///< Its operand along the launch's folded axes, in `total_type`.
  call,       ///< In a Graph only: an op.
  fold_call,  ///< In a Graph only: an op that folds.
  detach,     ///< In a Graph only: its operand, with no gradient.
};

enum class Reduce : std::uint8_t {
  none,
  sum,
  mean,
  max,
  min,
  quick_sum  ///< On the CPU only: of float32, which each tile sums as that unless it overflows.
};

enum class Category : std::uint8_t {
  leaf,        ///< No primitive: it computes nothing.
  plain,       ///< Its operands share a dtype, which is the result's too.
  logic,       ///< As `plain`, and on booleans it takes masks of any width.
  division,    ///< As `plain`, and on integers it faults at a divisor of zero.
  comparison,  ///< It gives a boolean.
  conversion
};

struct PrimitiveTraits {
  std::string_view name;
  Category category;
  int cost;
};

#define SPOOL_TRAITS(name, category, cost) PrimitiveTraits{#name, Category::category, cost},
inline constexpr std::array primitive_table{SPOOL_PRIMITIVES(SPOOL_TRAITS)};
#undef SPOOL_TRAITS
inline constexpr std::size_t primitive_count = primitive_table.size();

constexpr PrimitiveTraits traits_of(Prim prim) {
  const auto row = static_cast<std::size_t>(prim);
  return row < primitive_count ? primitive_table[row] : PrimitiveTraits{"leaf", Category::leaf, 0};
}
constexpr std::string_view name_of(Prim prim) { return traits_of(prim).name; }
constexpr bool is(Category category, Prim prim) { return traits_of(prim).category == category; }

}  // namespace spool::detail
