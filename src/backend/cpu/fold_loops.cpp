// Folds the tiles of a Program into totals. Highway compiles this file once per SIMD target.
#include "backend/cpu/targets.hpp"

#include <cfloat>
#include <cmath>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backend/cpu/fold_loops.cpp"
#include <hwy/foreach_target.h>
// This follows foreach_target.h, which sets the target that it is compiled for.
#include "backend/cpu/vector_loops-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace spool::detail::host::HWY_NAMESPACE {
namespace {

/// A tile's terms, each of which is read as a `Total`.
template <class T, class As = std::conditional_t<std::is_same_v<T, float>, double, T>>
struct Terms {
  using Element = T;
  using Total = As;
  const T* first;

  Terms from(std::int64_t i) const { return {first + i}; }
  HWY_INLINE Total operator[](std::int64_t i) const { return first[i]; }

  template <class D>
  HWY_INLINE auto load(D tag, std::int64_t i) const {
    if constexpr (std::is_same_v<T, Total>) {
      return hn::LoadU(tag, first + i);
    } else {
      return hn::PromoteTo(tag, hn::LoadU(hn::Rebind<T, D>(), first + i));
    }
  }
};

// A row is summed in four vectors, with zeros beyond its end, whose lanes are then halved until one
// is left. Machine code keeps the same order.

/// With a constant width, the compiler takes several rows at once.
template <int Width, class Total, class Source>
void sum_short_rows(Total* sums, Source terms, std::int64_t rows) {
#pragma omp simd
  for (std::int64_t r = 0; r < rows; ++r) {
    Total even = terms[r * Width], odd = terms[r * Width + 1];
    if (Width > 2) even += terms[r * Width + 2];
    if (Width > 3) odd += terms[r * Width + 3];
    sums[r] = even + odd;
  }
}

template <class V>
HWY_INLINE auto sum_by_halves(V values) {
  if constexpr (hn::MaxLanes(hn::DFromV<V>()) == 1) {
    return hn::GetLane(values);
  } else {
    const hn::Half<hn::DFromV<V>> half;
    return sum_by_halves(hn::Add(LowerHalf(half, values), UpperHalf(half, values)));
  }
}

template <class Total, class Source>
HWY_NOINLINE void sum_rows(Total* sums, Source terms, std::int64_t rows, std::int64_t columns) {
  if (columns == 2) return sum_short_rows<2>(sums, terms, rows);
  if (columns == 3) return sum_short_rows<3>(sums, terms, rows);
  if (columns == 4) return sum_short_rows<4>(sums, terms, rows);
  const hn::ScalableTag<Total> tag;
  constexpr auto lanes = static_cast<std::int64_t>(hn::MaxLanes(tag));
  if (std::is_same_v<Total, float> && columns < least_wide_row && columns % lanes != 0) {
    for (std::int64_t r = 0; r < rows; ++r, terms = terms.from(columns)) {
      Total even = terms[0], odd = columns % 2 == 0 ? terms[columns - 1] : 0;
#pragma GCC unroll 1
      for (std::int64_t c = 1; c + 1 < columns; c += 2) {
        odd += terms[c];
        even += terms[c + 1];
      }
      sums[r] = even + odd;
    }
    return;
  }
  for (std::int64_t r = 0; r < rows; ++r, terms = terms.from(columns)) {
    auto s0 = hn::Zero(tag), s1 = s0, s2 = s0, s3 = s0;
    std::int64_t c = 0;
#pragma GCC unroll 1
    for (; c + 4 * lanes <= columns; c += 4 * lanes) {
      s0 = hn::Add(s0, terms.load(tag, c));
      s1 = hn::Add(s1, terms.load(tag, c + lanes));
      s2 = hn::Add(s2, terms.load(tag, c + 2 * lanes));
      s3 = hn::Add(s3, terms.load(tag, c + 3 * lanes));
    }
    auto end = hn::Zero(tag);
    const std::int64_t whole = columns / lanes * lanes;
#pragma GCC unroll 1
    for (std::int64_t i = columns; i > whole; --i) {
      end = hn::IfThenElse(hn::FirstN(tag, i - whole), hn::Set(tag, terms[i - 1]), end);
    }
    const auto rest = [&](std::int64_t start) HWY_ATTR {
      return start < whole ? terms.load(tag, start) : start == whole ? end : hn::Zero(tag);
    };
    if (c < columns) {
      s0 = hn::Add(s0, rest(c));
      s1 = hn::Add(s1, rest(c + lanes));
      s2 = hn::Add(s2, rest(c + 2 * lanes));
      s3 = hn::Add(s3, rest(c + 3 * lanes));
    }
    sums[r] = sum_by_halves(hn::Add(hn::Add(s0, s2), hn::Add(s1, s3)));
  }
}

/// Folds every row into `totals`, which are `stride` apart.
template <class Op, class Total, class Source>
HWY_NOINLINE void fold_columns(Total* totals, std::int64_t stride, Source terms, std::int64_t rows,
                               std::int64_t columns) {
  const hn::ScalableTag<Total> tag;
  constexpr auto lanes = static_cast<std::int64_t>(hn::MaxLanes(tag));
  const std::int64_t end = rows * columns;
  const std::int64_t adjacent = stride == 1 ? columns : 0;
  std::int64_t c = 0;
#pragma GCC unroll 1
  for (; c + 4 * lanes <= adjacent; c += 4 * lanes) {
    auto t0 = hn::LoadU(tag, totals + c), t1 = hn::LoadU(tag, totals + c + lanes);
    auto t2 = hn::LoadU(tag, totals + c + 2 * lanes), t3 = hn::LoadU(tag, totals + c + 3 * lanes);
#pragma GCC unroll 1
    for (std::int64_t i = c; i < end; i += columns) {
      t0 = Op::apply(t0, terms.load(tag, i));
      t1 = Op::apply(t1, terms.load(tag, i + lanes));
      t2 = Op::apply(t2, terms.load(tag, i + 2 * lanes));
      t3 = Op::apply(t3, terms.load(tag, i + 3 * lanes));
    }
    hn::StoreU(t0, tag, totals + c);
    hn::StoreU(t1, tag, totals + c + lanes);
    hn::StoreU(t2, tag, totals + c + 2 * lanes);
    hn::StoreU(t3, tag, totals + c + 3 * lanes);
  }
  const auto fold_some = [&](auto some, Total* target) HWY_ATTR {
    auto total = hn::LoadU(some, target);
#pragma GCC unroll 1
    for (std::int64_t i = c; i < end; i += columns) total = Op::apply(total, terms.load(some, i));
    hn::StoreU(total, some, target);
  };
#pragma GCC unroll 1
  for (; c + lanes <= adjacent; c += lanes) fold_some(tag, totals + c);
#pragma GCC unroll 1
  for (; c < columns; ++c) fold_some(hn::CappedTag<Total, 1>(), totals + c * stride);
}

/// Folds one term into each of `count` totals.
template <class Op, class Total, class Source>
void merge(Total* totals, std::int64_t stride, [[maybe_unused]] std::int64_t errors, Source terms,
           std::int64_t count) {
  if constexpr (std::is_same_v<Op, Add> && std::is_same_v<typename Source::Element, double>) {
    const auto add = [&](Total& total, Total& error, Total term) HWY_ATTR {
      const Total sum = total + term, taken = sum - total;
      error += (total - (sum - taken)) + (term - taken);
      total = sum;
    };
    if (errors != 0 && stride == 1) {
#pragma omp simd
      for (std::int64_t i = 0; i < count; ++i) add(totals[i], totals[i + errors], terms[i]);
    } else if (errors != 0) {
#pragma GCC unroll 1
      for (std::int64_t i = 0; i < count; ++i)
        add(totals[i * stride], totals[i * stride + errors], terms[i]);
    }
    if (errors != 0) return;
  }
  fold_columns<Op>(totals, stride, terms, 1, count);
}

/// `row` has room for half of the terms, of which there are two rows or more.
template <class Op, class Total, class Source>
void fold_into_one_row(Total* row, Source terms, std::int64_t rows, std::int64_t columns) {
  // Short rows go together as one, to fill the vectors.
  const std::int64_t group = columns < least_wide_row && rows >= 64 ? 32 : 1,
                     width = group * columns, whole = rows / group;
  for (std::int64_t i = 0; i < width; ++i) row[i] = terms[i];
  fold_columns<Op>(row, 1, terms.from(width), whole - 1, width);
  fold_columns<Op>(row, 1, terms.from(whole * width), 1, rows % group * columns);
  for (std::int64_t half = width / 2; half >= columns; half /= 2)
    fold_columns<Op>(row, 1, Terms<Total, Total>{row + half}, 1, half);
}

template <class Op, class Source>
void fold_tile(const TileFold& fold) {
  using T = typename Source::Element;
  using Total = typename Source::Total;
  auto* const totals = static_cast<Total*>(fold.totals);
  const Source terms{static_cast<const T*>(fold.terms)};
  const std::int64_t rows = fold.rows, columns = fold.columns;

  if (fold.column_stride == 0) {
    using Result = std::conditional_t<std::is_same_v<Op, Add>, Total, T>;
    std::array<Result, max_tile> results;
    if constexpr (std::is_same_v<Op, Add>) {
      sum_rows(results.data(), terms, rows, columns);
    } else {
      fold_rows<T, Op>(results.data(), terms.first, rows, columns);
    }
    return merge<Op>(totals, fold.row_stride, fold.errors, Terms<Result>{results.data()}, rows);
  }
  if (fold.row_stride != 0 || rows == 1) {
    for (std::int64_t r = 0; r < rows; ++r)
      merge<Op>(totals + r * fold.row_stride, fold.column_stride, fold.errors,
                terms.from(r * columns), columns);
    return;
  }
  if (columns >= least_wide_row && fold.column_stride == 1 && fold.errors == 0)
    return fold_columns<Op>(totals, 1, terms, rows, columns);
  std::array<Total, max_tile / 2> partial;
  fold_into_one_row<Op>(partial.data(), terms, rows, columns);
  merge<Op>(totals, fold.column_stride, fold.errors, Terms<Total>{partial.data()}, columns);
}

// Widening every term would halve the speed of a plain sum. So these add float32 as it is, and take
// float64 only where that does not stay finite.

bool are_finite(const float* values, std::int64_t count) {
  int all = 1;
  for (std::int64_t i = 0; i < count; ++i) all &= int{std::abs(values[i]) <= FLT_MAX};
  return all != 0;
}

void sum_rows_quickly(const TileFold& fold) {
  // More steps in each lane of the four vectors would cost digits.
  constexpr auto longest_row =
      static_cast<std::int64_t>(128 * 4 * hn::MaxLanes(hn::ScalableTag<float>()));
  if (fold.columns > longest_row) return fold_tile<Add, Terms<float>>(fold);
  const auto* terms = static_cast<const float*>(fold.terms);
  auto* totals = static_cast<double*>(fold.totals);
  std::array<float, max_tile> sums;
  sum_rows(sums.data(), Terms<float, float>{terms}, fold.rows, fold.columns);
  if (fold.row_stride == 1 && are_finite(sums.data(), fold.rows))
    return fold_columns<Add>(totals, 1, Terms<float>{sums.data()}, 1, fold.rows);
  for (std::int64_t r = 0; r < fold.rows; ++r) {
    double sum = sums[r];
    if (!std::isfinite(sum))
      sum_rows(&sum, Terms<float>{terms + r * fold.columns}, 1, fold.columns);
    totals[r * fold.row_stride] += sum;
  }
}

void sum_tile_quickly(const TileFold& fold) {
  if (fold.column_stride == 0) return sum_rows_quickly(fold);
  if (fold.row_stride == 0 && fold.rows > 1) {
    const auto* terms = static_cast<const float*>(fold.terms);
    std::array<float, max_tile / 2> sums;
    fold_into_one_row<Add>(sums.data(), Terms<float, float>{terms}, fold.rows, fold.columns);
    if (are_finite(sums.data(), fold.columns))
      return fold_columns<Add>(static_cast<double*>(fold.totals), fold.column_stride,
                               Terms<float>{sums.data()}, 1, fold.columns);
  }
  fold_tile<Add, Terms<float>>(fold);
}

/// Integers are summed as `Wrapping`.
template <class T, class Wrapping = T>
void add_tile_folds(Loops& loops, DType dtype) {
  loops.fold_tile[Reduce::sum][dtype] = loops.fold_tile[Reduce::mean][dtype] =
      fold_tile<Add, Terms<Wrapping>>;
  loops.fold_tile[Reduce::max][dtype] = fold_tile<Extreme<true>, Terms<T>>;
  loops.fold_tile[Reduce::min][dtype] = fold_tile<Extreme<false>, Terms<T>>;
}

}  // namespace

void fill_folds(Loops& loops) {
  add_tile_folds<float>(loops, float32);
  add_tile_folds<double>(loops, float64);
  add_tile_folds<std::int64_t, std::uint64_t>(loops, int64);
  loops.fold_tile[Reduce::quick_sum][float32] = sum_tile_quickly;
  loops.fold_tile[Reduce::quick_sum][float64] = loops.fold_tile[Reduce::sum][float64];
}

}  // namespace spool::detail::host::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
