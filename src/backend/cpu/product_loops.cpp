// The matrix products that BLAS lacks, or for which a call of it costs more than the work. Highway
// compiles this file once per SIMD target.
#include "backend/cpu/targets.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backend/cpu/product_loops.cpp"
#include <hwy/foreach_target.h>
// This follows foreach_target.h, which sets the target that it is compiled for.
#include "backend/cpu/interleaved-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace spool::detail::host::HWY_NAMESPACE {
namespace {

/// The vectors lie along the batch, so they are full whatever the matrices' sizes.
template <class T>
void small_products(const task::Matmul& task, std::int64_t first, std::int64_t last) {
  const std::int64_t m = task.a.shape[1], n = task.b.shape[2], depth = task.a.shape[2];
  Interleaved<T> a(task.a), b(task.b), out(task.out);
  for (; first < last; first += Pack<T>::lanes) {
    const std::int64_t count = std::min(Pack<T>::lanes, last - first);
    a.copy(first, count);
    b.copy(first, count);
    if (task.accumulate) out.copy(first, count);
    for (std::int64_t r = 0; r < m; ++r) {
      for (std::int64_t c = 0; c < n; ++c) {
        Pack<T>& target = out.elements[r * out.row + c * out.column];
        Pack<T> sum = task.accumulate ? target : Pack<T>{};
        const Pack<T>*left = &a.elements[r * a.row], *right = &b.elements[c * b.column];
#pragma GCC unroll 1
        for (std::int64_t k = 0; k < depth; ++k)
          sum.values += left[k * a.column].values * right[k * b.row].values;
        target = sum;
      }
    }
    out.copy(first, count, true);
  }
}

/// T is unsigned, so that it wraps.
template <class T>
void integer_panel(const task::Matmul& task, std::int64_t matrix, std::int64_t first,
                   std::int64_t last, std::int64_t column) {
  constexpr std::int64_t tile_rows = 4, slab = 128, packs = panel_width / Pack<T>::lanes;
  const auto& [a, b, out, accumulate] = task;
  const std::int64_t n = b.shape[2], width = std::min(panel_width, n - column);
  std::array<Pack<T>, slab * packs> panel;
  for (std::int64_t start = 0; start < a.shape[2]; start += slab) {
    const std::int64_t depth = std::min(slab, a.shape[2] - start);
    if (width < panel_width) std::fill_n(panel.begin(), depth * packs, Pack<T>{});
    loops().copy_block[b.dtype](
        panel.data(), panel_width, 1,
        b.as<T>() + matrix * b.strides[0] + start * b.strides[1] + column * b.strides[2],
        b.strides[1], b.strides[2], depth, width);
    for (std::int64_t row = first; row < last; row += tile_rows) {
      std::array<const T*, tile_rows> factors;  // The last row fills a short tile.
      for (std::int64_t r = 0; r < tile_rows; ++r)
        factors[r] = a.as<T>() + matrix * a.strides[0] +
                     std::min(row + r, last - 1) * a.strides[1] + start * a.strides[2];
      std::array<Pack<T>, tile_rows * packs> tile;
      for (std::int64_t c = 0; c * Pack<T>::lanes < width; c += 2) {
        std::array<Pack<T>, 2 * tile_rows> sums{};
#pragma GCC unroll 1
        for (std::int64_t k = 0; k < depth; ++k) {
#pragma GCC unroll 8
          for (int i = 0; i < 2 * tile_rows; ++i)
            sums[i].values +=
                factors[i / 2][k * a.strides[2]] * panel[k * packs + c + i % 2].values;
        }
#pragma GCC unroll 8
        for (int i = 0; i < 2 * tile_rows; ++i) tile[i / 2 * packs + c + i % 2] = sums[i];
      }
      for (std::int64_t r = 0; r < std::min(tile_rows, last - row); ++r) {
        T* target = out.as<T>() + matrix * out.strides[0] + (row + r) * n + column;
        const T* sums = reinterpret_cast<const T*>(&tile[r * packs]);
        if (!accumulate && start == 0) std::fill_n(target, width, 0);
        for (std::int64_t c = 0; c < width; ++c) target[c] += sums[c];
      }
    }
  }
}

#if HWY_TARGET != HWY_SCALAR && HWY_TARGET != HWY_EMU128
constexpr int weights_per_tile = HWY_TARGET == HWY_AVX2 ? 3 : 4;  // As many as the registers hold.

template <class V>
HWY_INLINE auto as_floats(V values) {
  if constexpr (std::is_same_v<hn::TFromV<V>, float>) {
    return values;
  } else {
    return hn::PromoteTo(hn::ScalableTag<float>(), values);
  }
}

/// `Rows` rows from `row` on, by a tile of weights, which are widened in registers.
template <class Weight, int Rows>
HWY_INLINE void dot_tile(const DotProducts& products, std::int64_t row, std::int64_t first,
                         std::int64_t last) {
  constexpr int columns = weights_per_tile;
  const hn::ScalableTag<float> tag;
  const hn::Rebind<Weight, decltype(tag)> stored;
  constexpr auto lanes = static_cast<std::int64_t>(hn::MaxLanes(tag));
  const std::int64_t depth = products.depth, whole = depth / lanes * lanes;
  std::array<const Weight*, columns> weights;  // The last row fills a short tile.
  for (int w = 0; w < columns; ++w)
    weights[w] = static_cast<const Weight*>(products.weights) +
                 std::min(first + w, last - 1) * products.weight_stride;
  // The constructor of a std::array would lack the target attribute that NEON's vectors need.
  hn::Vec<decltype(tag)> sums[Rows * columns];  // NOLINT(modernize-avoid-c-arrays)
#pragma GCC unroll 16
  for (auto& sum : sums) sum = hn::Zero(tag);
  const auto add = [&](const float* rows, std::int64_t stride, int w,
                       const Weight* weight) HWY_ATTR {
    const auto wide = as_floats(hn::LoadU(stored, weight));
#pragma GCC unroll 4
    for (int r = 0; r < Rows; ++r)
      sums[r * columns + w] =
          hn::MulAdd(hn::LoadU(tag, rows + r * stride), wide, sums[r * columns + w]);
  };
  const float* rows = products.rows + row * depth;
#pragma GCC unroll 1
  for (std::int64_t k = 0; k < whole; k += lanes) {
#pragma GCC unroll 4
    for (int w = 0; w < columns; ++w) {
      __builtin_prefetch(weights[w] + columns * products.weight_stride + k, 0, 2);
      add(rows + k, depth, w, weights[w] + k);
    }
  }
  if (whole != depth) {
    std::array<float, Rows * lanes> row_ends{};
    std::array<Weight, columns * lanes> weight_ends{};
    for (int r = 0; r < Rows; ++r)
      std::copy(rows + r * depth + whole, rows + (r + 1) * depth, &row_ends[r * lanes]);
    for (int w = 0; w < columns; ++w)
      std::copy(weights[w] + whole, weights[w] + depth, &weight_ends[w * lanes]);
#pragma GCC unroll 4
    for (int w = 0; w < columns; ++w) add(row_ends.data(), lanes, w, &weight_ends[w * lanes]);
  }
#pragma GCC unroll 16
  for (int i = 0; i < Rows * columns; ++i) {
    if (first + i % columns < last)
      products.out[(row + i / columns) * products.out_row +
                   (first + i % columns) * products.out_weight] +=
          hn::GetLane(hn::SumOfLanes(tag, sums[i]));
  }
}

template <class Weight>
[[gnu::flatten]] void dot_products(const DotProducts& products, std::int64_t first,
                                   std::int64_t last) {
  for (; first < last; first += weights_per_tile) {
    std::int64_t row = 0;
    for (; row + 4 <= products.count; row += 4) dot_tile<Weight, 4>(products, row, first, last);
    for (; row < products.count; ++row) dot_tile<Weight, 1>(products, row, first, last);
  }
}

/// `Rows` rows from `row` on, by `Vectors` vectors of columns.
template <int Rows, int Vectors>
HWY_INLINE void unpacked_tile(const task::Matmul& task, std::int64_t row, std::int64_t column) {
  const hn::ScalableTag<float> tag;
  constexpr auto lanes = static_cast<std::int64_t>(hn::MaxLanes(tag));
  const std::int64_t n = task.out.shape[2], a_row = task.a.strides[1], a_step = task.a.strides[2],
                     b_step = task.b.strides[1];
  const float *a = task.a.as<float>() + row * a_row, *b = task.b.as<float>() + column;
  float* const out = task.out.as<float>() + row * n + column;
  hn::Vec<decltype(tag)> sums[Rows * Vectors], weights[Vectors];  // NOLINT(*-avoid-c-arrays)
#pragma GCC unroll 24
  for (auto& sum : sums) sum = hn::Zero(tag);
#pragma GCC unroll 1
  for (std::int64_t k = task.a.shape[2]; k > 0; --k, a += a_step, b += b_step) {
#pragma GCC unroll 4
    for (int v = 0; v < Vectors; ++v) {
      __builtin_prefetch(b + 4 * b_step + v * lanes);
      weights[v] = hn::LoadU(tag, b + v * lanes);
    }
#pragma GCC unroll 24
    for (int i = 0; i < Rows * Vectors; ++i)
      sums[i] = hn::MulAdd(hn::Set(tag, a[i / Vectors * a_row]), weights[i % Vectors], sums[i]);
  }
#pragma GCC unroll 24
  for (int i = 0; i < Rows * Vectors; ++i) {
    float* const target = out + i / Vectors * n + i % Vectors * lanes;
    hn::StoreU(task.accumulate ? hn::Add(sums[i], hn::LoadU(tag, target)) : sums[i], tag, target);
  }
}

template <int Vectors>
HWY_INLINE std::int64_t unpacked_columns(const task::Matmul& task, std::int64_t first,
                                         std::int64_t last) {
  constexpr std::int64_t width = Vectors * HWY_LANES(float);
  const std::int64_t m = task.out.shape[1];
  for (; first + width <= last; first += width) {
    std::int64_t row = 0;
    for (; row + 6 <= m && m - row != 8; row += 6) unpacked_tile<6, Vectors>(task, row, first);
    for (; row + 4 <= m; row += 4) unpacked_tile<4, Vectors>(task, row, first);
    for (; row + 2 <= m; row += 2) unpacked_tile<2, Vectors>(task, row, first);
    if (row < m) unpacked_tile<1, Vectors>(task, row, first);
  }
  return first;
}

[[gnu::flatten]] void unpacked_product(const task::Matmul& task, std::int64_t first,
                                       std::int64_t last) {
  constexpr int vectors = HWY_TARGET == HWY_AVX2 ? 2 : 4;  // As many as the registers hold.
  unpacked_columns<1>(task, unpacked_columns<vectors>(task, first, last), last);
}
#endif

}  // namespace

void fill_products(Loops& loops) {
  loops.small_products[int32] = small_products<std::uint32_t>;
  loops.small_products[int64] = small_products<std::uint64_t>;
  loops.small_products[float32] = small_products<float>;
  loops.small_products[float64] = small_products<double>;
  loops.integer_panel[int32] = integer_panel<std::uint32_t>;
  loops.integer_panel[int64] = integer_panel<std::uint64_t>;
  // Highway's portable conversion makes float16's infinities finite.
#if HWY_TARGET != HWY_SCALAR && HWY_TARGET != HWY_EMU128
  loops.dot_products[float16] = dot_products<hwy::float16_t>;
  loops.dot_products[bfloat16] = dot_products<hwy::bfloat16_t>;
  loops.dot_products[float32] = dot_products<float>;
  loops.unpacked_product = unpacked_product;
#endif
}

}  // namespace spool::detail::host::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
