#pragma once

#include "backend/backend.hpp"
#include "core/dtype.hpp"
#include "program/primitive.hpp"

#include <array>
#include <cstddef>

namespace spool::detail::host {

/// Computes `n` elements from up to four operands, and returns any fault bits. `out` may be one of
/// the operands if its elements are of the same size.
using Loop = unsigned (*)(void* out, const void* a, const void* b, const void* c, const void* d,
                          std::size_t n);
/// Folds each of `rows` packed rows of `n` elements into one.
using RowFold = void (*)(void* out, const void* in, std::size_t rows, std::size_t n);
/// Copies a block of elements between two layouts, whose strides count elements.
using BlockCopy = void (*)(void* out, std::int64_t out_row, std::int64_t out_column, const void* in,
                           std::int64_t in_row, std::int64_t in_column, std::int64_t rows,
                           std::int64_t columns);

/// Adds to the two sums of `task::Moments`, for `width` lanes whose `rows` are `stride` apart.
using MomentLoop = void (*)(const void* in, const void* weights, std::int64_t rows,
                            std::int64_t width, std::int64_t stride, const double* centres,
                            double* first, double* second);

/// The columns that our own matrix products take at once: two or more vectors on every target.
inline constexpr std::int64_t panel_width = 32;

/// An array that enumerators index.
template <class T, std::size_t N>
struct Table {
  T& operator[](auto key) { return entries[static_cast<std::size_t>(key)]; }
  const T& operator[](auto key) const { return entries[static_cast<std::size_t>(key)]; }
  std::array<T, N> entries{};
};

template <class T>
using PerType = Table<T, dtype_count>;

/// The loops of one SIMD target; null where there is none.
///
/// A condition has one of three forms: bytes of 0 or 1, named `boolean`, or masks of all zeros or
/// all ones, named `int32` and `int64`. A comparison gives, and a `select` takes, `mask_type` of
/// the dtype that it works on.
struct Loops {
  const char* target = "";
  std::int64_t vector_bytes = 0;
  /// By the dtype of the last operand.
  Table<PerType<Loop>, primitive_count> primitive;
  /// A quicker form of a primitive, for when its operands from `first_number` on are uniform.
  struct WithNumbers {
    Loop loop = nullptr;
    std::size_t first_number = 0;
  };
  Table<PerType<WithNumbers>, primitive_count> with_numbers;
  /// By the operand's dtype, then the result's.
  PerType<PerType<Loop>> cast;
  /// From int64, by the result's dtype.
  PerType<Loop> narrow;
  /// Between forms of a condition.
  PerType<PerType<Loop>> convert_mask;
  /// (a compared with b) ? c : d, by comparison.
  Table<PerType<Loop>, primitive_count> compare_select;
  /// The two selections again, for when one choice is zero: by whether the other is taken where the
  /// condition holds. Most of a piecewise function's backward pass is these.
  Table<PerType<Loop>, 2> keep;
  Table<Table<PerType<Loop>, primitive_count>, 2> compare_keep;
  /// A comparison that gives bytes, whatever its dtype.
  Table<PerType<Loop>, primitive_count> compare_to_bytes;
  /// outer(inner(a, b), c) and outer(c, inner(a, b)), rounding twice; by `chain_index` of each.
  Table<Table<Table<PerType<Loop>, 3>, 3>, 2> chain;

  Table<PerType<RowFold>, 4> fold_rows;
  /// Folds four operands, element by element.
  Table<PerType<Loop>, 4> fold_four;
  /// By whether there are weights.
  Table<PerType<MomentLoop>, 2> moments;
  /// One row of the output of `task::Pool`, counting through the batch.
  PerType<void (*)(const task::Pool& task, std::int64_t row)> max_pool;
  /// One head of `task::Attend`.
  void (*attend)(const task::Attend& task, std::int64_t head, float* scratch) = nullptr;
  PerType<BlockCopy> copy_block;
  /// Copies past the cache. A fence must follow before another thread reads `out`.
  void (*stream)(std::byte* out, const std::byte* in, std::size_t bytes) = nullptr;
};

constexpr DType mask_type(DType dtype) {
  if (element_size(dtype) < 4) return boolean;
  return element_size(dtype) == 4 ? int32 : int64;
}

/// The primitives of which any two can share a loop.
inline constexpr std::array chainable{Prim::add, Prim::sub, Prim::mul};
constexpr std::size_t chain_index(Prim prim) {
  return std::ranges::find(chainable, prim) - chainable.begin();
}
constexpr bool chains(Prim prim) { return chain_index(prim) < chainable.size(); }

constexpr Prim primitive_of(Fold fold) {
  constexpr std::array primitives{Prim::add, Prim::max, Prim::min, Prim::mul};
  return primitives[static_cast<std::size_t>(fold)];
}

/// The loops of the best target that this CPU has and SPOOL_SIMD allows.
const Loops& loops();

}  // namespace spool::detail::host
