// A float32 matrix product for 16 registers of 8 lanes. Highway includes this once per target.
#if defined(SPOOL_GEMM_LOOPS_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef SPOOL_GEMM_LOOPS_INL
#undef SPOOL_GEMM_LOOPS_INL
#else
#define SPOOL_GEMM_LOOPS_INL
#endif

#include "backend/cpu/special_loops-inl.hpp"

#if HWY_TARGET == HWY_AVX2
HWY_BEFORE_NAMESPACE();
namespace spool::detail::host::HWY_NAMESPACE {

inline constexpr std::int64_t panel_rows = 6;
inline constexpr std::int64_t panel_columns = 16;

/// Multiplies `Rows` rows of a by a packed panel of b, with the whole result in registers.
template <int Rows, bool Transposed>
HWY_INLINE void multiply_panel(const float* a, const float* b, std::int64_t depth, float* out,
                               std::int64_t out_row, bool accumulate) {
  const hn::ScalableTag<float> tag;
  std::array<hn::Vec<decltype(tag)>, std::size_t{2} * Rows> sums;
#pragma GCC unroll 12
  for (int i = 0; i < 2 * Rows; ++i) {
    sums[i] = hn::Zero(tag);
    __builtin_prefetch(out + i / 2 * out_row + i % 2 * 15);
  }
#pragma GCC unroll 4
  for (std::int64_t k = 0; k < depth; ++k, b += panel_columns) {
    const auto left = hn::Load(tag, b);
    const auto right = hn::Load(tag, b + 8);
#pragma GCC unroll 6
    for (std::int64_t r = 0; r < Rows; ++r) {
      const auto factor =
          hn::Set(tag, Transposed ? a[k * 8 + r] : a[r * GemmBlock::depth_limit + k]);
      sums[2 * r] = hn::MulAdd(factor, left, sums[2 * r]);
      sums[2 * r + 1] = hn::MulAdd(factor, right, sums[2 * r + 1]);
    }
  }
#pragma GCC unroll 12
  for (std::int64_t i = 0; i < 2 * Rows; ++i) {
    float* target = out + i / 2 * out_row + i % 2 * 8;
    hn::StoreU(accumulate ? hn::Add(sums[i], hn::LoadU(tag, target)) : sums[i], tag, target);
  }
}

/// Packs `Rows` rows of a, where they stay in the first-level cache, and runs them along all of b.
template <int Rows, bool Transposed>
HWY_NOINLINE void multiply_rows(const GemmBlock& block, const float* packed_b, std::int64_t row) {
  const hn::ScalableTag<float> tag;
  alignas(64) std::array<float, 8 * GemmBlock::depth_limit> a;
  const float* source = block.a + row * block.a_row;
  if (!Transposed) {
    copy_block<float>(a.data(), GemmBlock::depth_limit, 1, source, block.a_row, 1, Rows,
                      block.depth);
  } else {
    const auto present = hn::FirstN(tag, Rows);
    for (std::int64_t k = 0; k < block.depth; ++k)
      hn::Store(hn::MaskedLoad(present, tag, source + k * block.a_column), tag, &a[k * 8]);
  }
  // The next rows are fetched a little at a time, behind the arithmetic.
  const std::int64_t lines = Transposed ? block.depth : panel_rows * ceil_div(block.depth, 16);
  const std::int64_t lines_per_panel = ceil_div(lines, ceil_div(block.columns, panel_columns));
  float* out = block.out + row * block.out_row;
  for (std::int64_t column = 0, line = 0; column < block.columns; column += panel_columns) {
    for (const std::int64_t end = line + lines_per_panel; line < end; ++line) {
      __builtin_prefetch(source + (Transposed ? line * block.a_column + 2 * panel_rows - 1
                                              : (panel_rows + line % panel_rows) * block.a_row +
                                                    line / panel_rows * 16),
                         0, 2);
    }
    const std::int64_t width = std::min(panel_columns, block.columns - column);
    std::array<float, panel_rows * panel_columns> edge;
    const bool whole = width == panel_columns;
    if (!whole) edge.fill(0);
    if (!whole && block.accumulate)
      copy_block<float>(edge.data(), panel_columns, 1, out + column, block.out_row, 1, Rows, width);
    multiply_panel<Rows, Transposed>(a.data(), packed_b + column * block.depth, block.depth,
                                     whole ? out + column : edge.data(),
                                     whole ? block.out_row : panel_columns, block.accumulate);
    if (!whole)
      copy_block<float>(out + column, block.out_row, 1, edge.data(), panel_columns, 1, Rows, width);
  }
}

template <bool Transposed>
void multiply_all_rows(const GemmBlock& block, const float* packed_b) {
  std::int64_t row = 0;
  for (; row + panel_rows <= block.rows && block.rows - row != 8; row += panel_rows)
    multiply_rows<panel_rows, Transposed>(block, packed_b, row);
  for (; row + 4 <= block.rows; row += 4) multiply_rows<4, Transposed>(block, packed_b, row);
  for (; row < block.rows; ++row) multiply_rows<1, Transposed>(block, packed_b, row);
}

inline void gemm_block(const GemmBlock& block, float* packed_b) {
  const hn::ScalableTag<float> tag;
  const std::int64_t whole = block.columns / panel_columns * panel_columns;
  for (std::int64_t k = 0; k < block.depth && block.b_column == 1; ++k) {
    for (std::int64_t column = 0; column < whole; column += panel_columns) {
      const float* source = block.b + k * block.b_row + column;
      float* target = packed_b + column * block.depth + k * panel_columns;
      hn::Store(hn::LoadU(tag, source), tag, target);
      hn::Store(hn::LoadU(tag, source + 8), tag, target + 8);
    }
  }
  std::fill_n(packed_b + whole * block.depth,
              whole == block.columns ? 0 : panel_columns * block.depth, 0.0F);
  for (std::int64_t column = block.b_column == 1 ? whole : 0; column < block.columns;
       column += panel_columns) {
    copy_block<float>(packed_b + column * block.depth, panel_columns, 1,
                      block.b + column * block.b_column, block.b_row, block.b_column, block.depth,
                      std::min(panel_columns, block.columns - column));
  }
  (block.a_column == 1 ? multiply_all_rows<false> : multiply_all_rows<true>)(block, packed_b);
}

}  // namespace spool::detail::host::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
#endif

#endif
