#pragma once

#include "backend/backend.hpp"
#include "backend/cpu/jit/target.hpp"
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

/// The most elements in a tile.
inline constexpr std::int64_t max_tile = 2048;

/// A shorter row does not fill the vectors well.
inline constexpr std::int64_t least_wide_row = 32;

/// Folds a packed tile of terms into totals of `total_type`, whose strides may be 0.
struct TileFold {
  void* totals;
  std::int64_t row_stride;
  std::int64_t column_stride;
  /// Unless 0, this many elements after each total lies what rounding has taken from it.
  std::int64_t errors;
  const void* terms;
  std::int64_t rows;
  std::int64_t columns;  ///< A single row may be longer than a tile, unless its stride is 0.
};
using FoldLoop = void (*)(const TileFold& fold);

/// The columns that our own matrix products take at once: two or more vectors on every target.
inline constexpr std::int64_t panel_width = 32;

/// The most elements in a matrix that `Loops::small_products` and `small_factors` take.
inline constexpr std::int64_t small_matrix = 160;

/// Part of `task::Attend`: for one head of the keys, counting through the batch, every `step`th of
/// the blocks of queries that it serves. In backward it writes that head's gradients from these.
struct AttentionShare {
  std::int64_t key_head;
  std::int64_t first_block;
  std::int64_t step;
};

/// out[r, w] += the dot product of row r of `rows` and row w of `weights`. Strides count elements.
struct DotProducts {
  const float* rows;  ///< Packed.
  std::int64_t count;
  std::int64_t depth;
  const void* weights;
  std::int64_t weight_stride;
  float* out;
  std::int64_t out_row;
  std::int64_t out_weight;
};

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
  /// Null if machine code could not give the bits of these loops.
  const jit::Target* machine_code = nullptr;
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
  /// A comparison that gives bytes, whatever its dtype.
  Table<PerType<Loop>, primitive_count> compare_to_bytes;

  Table<PerType<RowFold>, 4> fold_rows;
  /// Folds four operands, element by element.
  Table<PerType<Loop>, 4> fold_four;
  /// By Reduce, then by the dtype of the terms.
  Table<PerType<FoldLoop>, 6> fold_tile;
  /// One row of the output of `task::Pool`, counting through the batch.
  PerType<void (*)(const task::Pool& task, std::int64_t row)> max_pool;
  void (*attend)(const task::Attend& task, AttentionShare share, float* scratch) = nullptr;
  /// Matrices [first, last) of a batch of small ones.
  PerType<void (*)(const task::Matmul& task, std::int64_t first, std::int64_t last)> small_products;
  /// The same for Cholesky or LU.
  PerType<void (*)(const task::Factorize& task, std::int64_t first, std::int64_t last)>
      small_factors;
  /// Columns [first, last) of one float32 product, which are whole vectors. `b` lies by rows, and
  /// is read where it is.
  void (*unpacked_product)(const task::Matmul& task, std::int64_t first,
                           std::int64_t last) = nullptr;
  /// Rows [first, last) of one matrix of an integer product, in the panel that starts at `column`.
  PerType<void (*)(const task::Matmul& task, std::int64_t matrix, std::int64_t first,
                   std::int64_t last, std::int64_t column)>
      integer_panel;
  /// By the dtype of the weights; it takes their rows [first, last).
  PerType<void (*)(const DotProducts& products, std::int64_t first, std::int64_t last)>
      dot_products;
  /// Writes `count` blocks of `task::RandomBits`.
  void (*random_blocks)(std::uint64_t key, std::uint64_t counter, std::int64_t count,
                        void* out) = nullptr;
  PerType<BlockCopy> copy_block;
  /// Copies past the cache. A fence must follow before another thread reads `out`.
  void (*stream)(std::byte* out, const std::byte* in, std::size_t bytes) = nullptr;
};

constexpr DType mask_type(DType dtype) {
  if (element_size(dtype) < 4) return boolean;
  return element_size(dtype) == 4 ? int32 : int64;
}

constexpr Prim primitive_of(Fold fold) {
  constexpr std::array primitives{Prim::add, Prim::max, Prim::min, Prim::mul};
  return primitives[static_cast<std::size_t>(fold)];
}

/// The loops of the best target that this CPU has and SPOOL_SIMD allows.
const Loops& loops();

}  // namespace spool::detail::host
