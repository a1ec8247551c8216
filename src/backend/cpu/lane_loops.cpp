// Loops that fold lanes and windows. Highway compiles this file once per SIMD target.
#include "backend/cpu/targets.hpp"
#include "core/window.hpp"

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

/// Unless `Centred`, the centre is zero, as it is for a norm.
template <class T, bool Weighted, bool Centred>
void moments_of_row(const T* x, const T* weights, std::int64_t length, double centre, double* first,
                    double* second) {
  const hn::ScalableTag<double> tag;
  const auto lanes = static_cast<std::int64_t>(hn::Lanes(tag));
  const auto middle = hn::Set(tag, centre), one = hn::Set(tag, 1);
  const auto step = [&](std::int64_t at, auto& sum, auto& product) HWY_ATTR {
    // Either the difference or the sum is a product, which leaves the adders to the conversion.
    const auto value = load_doubles(tag, x + at);
    const auto distance = Centred ? hn::MulSub(value, one, middle) : value;
    const auto weight = Weighted ? load_doubles(tag, weights + at) : distance;
    sum = Centred ? hn::Add(sum, weight) : hn::MulAdd(weight, one, sum);
    product = hn::MulAdd(weight, distance, product);
  };
  auto s0 = hn::Zero(tag), s1 = s0, s2 = s0, s3 = s0, p0 = s0, p1 = s0, p2 = s0, p3 = s0;
  std::int64_t i = 0;
  for (; i + 4 * lanes <= length; i += 4 * lanes) {
    // The conversions keep the processor from running far enough ahead by itself.
    __builtin_prefetch(x + i + 512);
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
  const auto* weights = static_cast<const T*>(factors);
  if (stride == 1) {
    const auto of_row =
        *centres == 0 ? moments_of_row<T, Weighted, false> : moments_of_row<T, Weighted, true>;
    return of_row(x, weights, rows, *centres, first, second);
  }
  for (; rows >= 4; rows -= 4, x += 4 * stride, weights += 4 * stride)
    moments_of_columns<T, Weighted, 4>(x, weights, width, stride, centres, first, second);
  for (; rows > 0; --rows, x += stride, weights += stride)
    moments_of_columns<T, Weighted, 1>(x, weights, width, stride, centres, first, second);
}

template <class T>
void max_pool_row(const task::Pool& task, std::int64_t row) {
  const std::size_t rank = task.window.rank;
  const Window::Axis axis = task.window.axes[rank - 1];
  const Shape& shape = task.in.shape;
  const std::int64_t width = shape[rank], channels = shape[rank + 1], across = task.out.shape[rank];
  const Patch rows(task.window, shape.begin() + 1, rank - 1, row);
  const T* image = task.in.as<T>() + rows.image * (task.in.numel / shape[0]);
  T* values = task.out.as<T>() + row * across * channels;
  std::int64_t* places = task.pixels.as<std::int64_t>() + row * across * channels;
  for (std::int64_t x = 0; x < across; ++x, values += channels, places += channels) {
    const auto columns = axis.inside(x, width);
    const auto pool = [&](auto tag, std::int64_t channel) HWY_ATTR {
      const hn::RebindToSigned<decltype(tag)> integers;
      auto best = hn::Set(tag, -HUGE_VAL);
      auto place = hn::Set(integers, rows[0].pixel * width + axis.at(x, columns.first));
      for (std::int64_t r = 0; r < rows.count; ++r) {
        const std::int64_t start = rows[r].pixel * width;
#pragma GCC unroll 1
        for (std::int64_t c = columns.first; c < columns.second; ++c) {
          const std::int64_t pixel = start + axis.at(x, c);
          const auto value = hn::LoadU(tag, image + pixel * channels + channel);
          const auto wins = hn::Or(hn::Gt(value, best), hn::IsNaN(value));
          best = hn::IfThenElse(wins, value, best);
          place = hn::IfThenElse(hn::RebindMask(integers, wins), hn::Set(integers, pixel), place);
        }
      }
      hn::StoreU(best, tag, values + channel);
      std::array<hwy::MakeSigned<T>, hn::MaxLanes(integers)> narrow;
      hn::StoreU(place, integers, narrow.data());
      if constexpr (sizeof(T) == 4 && hn::MaxLanes(decltype(integers)()) > 1) {
        // Left to widen these, the compiler may go lane by lane.
        const hn::ScalableTag<std::int64_t> wide;
        const hn::Rebind<std::int32_t, decltype(wide)> half;
        for (std::size_t i = 0; i < narrow.size(); i += hn::Lanes(wide))
          hn::StoreU(hn::PromoteTo(wide, hn::LoadU(half, &narrow[i])), wide, places + channel + i);
      } else {
        std::copy(narrow.begin(), narrow.end(), places + channel);
      }
    };
    constexpr auto lanes = static_cast<std::int64_t>(hn::MaxLanes(hn::ScalableTag<T>()));
    std::int64_t channel = 0;
    for (; channel + lanes <= channels; channel += lanes) pool(hn::ScalableTag<T>(), channel);
    for (; channel < channels; ++channel) pool(hn::CappedTag<T, 1>(), channel);
  }
}

}  // namespace

void fill_lanes(Loops& loops) {
  loops.max_pool[float32] = max_pool_row<float>;
  loops.max_pool[float64] = max_pool_row<double>;
  loops.moments[false][float32] = add_moments<float, false>;
  loops.moments[true][float32] = add_moments<float, true>;
  loops.moments[false][float64] = add_moments<double, false>;
  loops.moments[true][float64] = add_moments<double, true>;
}

}  // namespace spool::detail::host::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
