// Cholesky and LU of many small matrices, one to a lane. Highway compiles this file once per SIMD
// target.
#include "backend/cpu/targets.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backend/cpu/factor_loops.cpp"
#include <hwy/foreach_target.h>
// This follows foreach_target.h, which sets the target that it is compiled for.
#include "backend/cpu/interleaved-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace spool::detail::host::HWY_NAMESPACE {
namespace {

/// `status` gets the first step that fails in each lane.
template <class T>
HWY_INLINE void cholesky(Pack<T>* a, std::int64_t n, Pack<T>& status) {
  for (std::int64_t j = 0; j < n; ++j) {
    for (std::int64_t i = j; i < n; ++i) {
      Pack<T> rest = a[i * n + j];
#pragma GCC unroll 1
      for (std::int64_t k = 0; k < j; ++k) rest.values -= a[i * n + k].values * a[j * n + k].values;
      if (i == j) {
        const auto failed = rest.values > 0 ? status.values : static_cast<T>(j + 1);
        status.values = status.values == 0 ? failed : status.values;
        for (int lane = 0; lane < Pack<T>::lanes; ++lane)
          rest.values[lane] = std::sqrt(rest.values[lane]);
      } else {
        rest.values /= a[j * n + j].values;
      }
      a[i * n + j] = rest;
    }
  }
}

/// Gaussian elimination. With no branch, each greater candidate for a pivot is exchanged in turn.
template <class T>
HWY_INLINE void eliminate(Pack<T>* a, std::int64_t n, Pack<T>* sides, std::int64_t count,
                          Pack<T>& status) {
  auto sign = Pack<T>{}.values + 1;
  for (std::int64_t k = 0; k < n; ++k) {
    Pack<T>* const lead = a + k * n;
    for (std::int64_t i = k + 1; i < n; ++i) {
      const auto own = lead[k].values, other = a[i * n + k].values;
      const auto wins = (other < 0 ? -other : other) > (own < 0 ? -own : own);
      const auto exchange = [&](Pack<T>& x, Pack<T>& y) HWY_ATTR {
        const Pack<T> first = x;
        x.values = wins ? y.values : first.values;
        y.values = wins ? first.values : y.values;
      };
      sign = wins ? -sign : sign;
#pragma GCC unroll 1
      for (std::int64_t j = k; j < n; ++j) exchange(lead[j], a[i * n + j]);
#pragma GCC unroll 1
      for (std::int64_t s = 0; s < count; ++s) exchange(sides[s * n + k], sides[s * n + i]);
    }
    const auto failed = lead[k].values == 0 ? static_cast<T>(k + 1) : status.values;
    status.values = status.values == 0 ? failed : status.values;
    const auto pivot = lead[k].values == 0 ? T{1} : lead[k].values;
    for (std::int64_t i = k + 1; i < n; ++i) {
      const auto factor = a[i * n + k].values / pivot;
#pragma GCC unroll 1
      for (std::int64_t j = k + 1; j < n; ++j) a[i * n + j].values -= factor * lead[j].values;
#pragma GCC unroll 1
      for (std::int64_t s = 0; s < count; ++s)
        sides[s * n + i].values -= factor * sides[s * n + k].values;
    }
  }
  for (std::int64_t i = n - 1; i >= 0; --i) {
    for (Pack<T>* x = sides; x != sides + count * n; x += n) {
      auto rest = x[i].values;
#pragma GCC unroll 1
      for (std::int64_t k = i + 1; k < n; ++k) rest -= a[i * n + k].values * x[k].values;
      x[i].values = rest / a[i * n + i].values;
    }
  }
  a[0].values *= sign;
}

template <class T>
void small_factors(const task::Factorize& task, std::int64_t first, std::int64_t last) {
  const std::int64_t n = task.matrices.shape[1];
  const std::int64_t side_count = task.sides != nullptr ? task.sides->shape[1] : 0;
  Interleaved<T> a(task.matrices), sides(side_count != 0 ? *task.sides : task.matrices);
  for (; first < last; first += Pack<T>::lanes) {
    const std::int64_t count = std::min(Pack<T>::lanes, last - first);
    Pack<T> status{};
    a.copy(first, count);
    if (side_count != 0) sides.copy(first, count);
    task.method == Factors::cholesky
        ? cholesky(a.elements.data(), n, status)
        : eliminate(a.elements.data(), n, sides.elements.data(), side_count, status);
    a.copy(first, count, true);
    if (side_count != 0) sides.copy(first, count, true);
    for (std::int64_t i = 0; i < count; ++i)
      task.status.as<int>()[first + i] = static_cast<int>(status.values[i]);
  }
}

}  // namespace

void fill_factors(Loops& loops) {
  loops.small_factors[float32] = small_factors<float>;
  loops.small_factors[float64] = small_factors<double>;
}

}  // namespace spool::detail::host::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
