// Loops that run along lanes. Highway compiles this file once per SIMD target.
#include "backend/cpu/targets.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backend/cpu/lane_loops.cpp"
#include <hwy/foreach_target.h>
// This follows foreach_target.h, which sets the target that it is compiled for.
#include "backend/cpu/vector_loops-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace spool::detail::host::HWY_NAMESPACE {
namespace {

template <class D, class T>
HWY_INLINE auto load_doubles(D tag, const T* from) {
  if constexpr (std::is_same_v<T, double>) {
    return hn::LoadU(tag, from);
  } else {
    return hn::PromoteTo(tag, hn::LoadU(hn::Rebind<T, D>(), from));
  }
}

template <class T, bool Weighted>
void moments_of_row(const T* x, const T* weights, std::int64_t length, double centre, double* first,
                    double* second) {
  const hn::ScalableTag<double> tag;
  const auto lanes = static_cast<std::int64_t>(hn::Lanes(tag));
  const auto middle = hn::Set(tag, centre);
  const auto step = [&](std::int64_t at, auto& sum, auto& product) HWY_ATTR {
    const auto distance = hn::Sub(load_doubles(tag, x + at), middle);
    const auto weight = Weighted ? load_doubles(tag, weights + at) : distance;
    sum = hn::Add(sum, weight);
    product = hn::MulAdd(weight, distance, product);
  };
  auto s0 = hn::Zero(tag), s1 = s0, s2 = s0, s3 = s0, p0 = s0, p1 = s0, p2 = s0, p3 = s0;
  std::int64_t i = 0;
  for (; i + 4 * lanes <= length; i += 4 * lanes) {
    step(i, s0, p0);
    step(i + lanes, s1, p1);
    step(i + 2 * lanes, s2, p2);
    step(i + 3 * lanes, s3, p3);
  }
  for (; i + lanes <= length; i += lanes) step(i, s0, p0);
  *first += hn::GetLane(hn::SumOfLanes(tag, hn::Add(hn::Add(s0, s1), hn::Add(s2, s3))));
  *second += hn::GetLane(hn::SumOfLanes(tag, hn::Add(hn::Add(p0, p1), hn::Add(p2, p3))));
  for (; i < length; ++i) {
    const double weight = Weighted ? weights[i] : x[i] - centre;
    *first += weight;
    *second += weight * (x[i] - centre);
  }
}

/// Takes `Rows` rows at once, which spares loads and stores of the sums.
template <class T, bool Weighted, int Rows>
HWY_INLINE void moments_of_columns(const T* x, const T* weights, std::int64_t width,
                                   std::int64_t stride, const double* centres, double* first,
                                   double* second) {
#pragma omp simd
  for (std::int64_t i = 0; i < width; ++i) {
    double sum = 0;
    double product = 0;
    for (int row = 0; row < Rows; ++row) {
      const double distance = x[row * stride + i] - centres[i];
      const double weight = Weighted ? weights[row * stride + i] : distance;
      sum += weight;
      product += weight * distance;
    }
    first[i] += sum;
    second[i] += product;
  }
}

template <class T, bool Weighted>
void add_moments(const void* in, const void* factors, std::int64_t rows, std::int64_t width,
                 std::int64_t stride, const double* centres, double* first, double* second) {
  const auto* x = static_cast<const T*>(in);
  const auto* weights = Weighted ? static_cast<const T*>(factors) : x;
  if (stride == 1) return moments_of_row<T, Weighted>(x, weights, rows, *centres, first, second);
  for (; rows >= 4; rows -= 4, x += 4 * stride, weights += 4 * stride)
    moments_of_columns<T, Weighted, 4>(x, weights, width, stride, centres, first, second);
  for (; rows > 0; --rows, x += stride, weights += stride)
    moments_of_columns<T, Weighted, 1>(x, weights, width, stride, centres, first, second);
}

}  // namespace

void fill_lanes(Loops& loops) {
  loops.moments[false][float32] = add_moments<float, false>;
  loops.moments[true][float32] = add_moments<float, true>;
  loops.moments[false][float64] = add_moments<double, false>;
  loops.moments[true][float64] = add_moments<double, true>;
}

}  // namespace spool::detail::host::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace spool::detail::host {

constinit const Fillers lane_fillers = SPOOL_FILLERS(fill_lanes);

}  // namespace spool::detail::host
#endif
