// Max pooling. Highway compiles this file once per SIMD target.
#include "backend/cpu/targets.hpp"
#include "core/window.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backend/cpu/pool_loops.cpp"
#include <hwy/foreach_target.h>
// This follows foreach_target.h, which sets the target that it is compiled for.
#include "backend/cpu/vector_loops-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace spool::detail::host::HWY_NAMESPACE {
namespace {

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
    const std::int64_t left = axis.at(x, 0);
    const auto pool = [&](auto tag, std::int64_t channel) HWY_ATTR {
      const hn::RebindToSigned<decltype(tag)> integers;
      auto best = hn::Set(tag, -HUGE_VAL);
      auto place = hn::Set(integers, rows[0].pixel * width + left + columns.first * axis.dilation);
      for (std::int64_t r = 0; r < rows.count; ++r) {
        const std::int64_t start = rows[r].pixel * width;
#pragma GCC unroll 1
        for (std::int64_t c = columns.first; c < columns.second; ++c) {
          const std::int64_t pixel = start + left + c * axis.dilation;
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

void fill_pooling(Loops& loops) {
  loops.max_pool[float32] = max_pool_row<float>;
  loops.max_pool[float64] = max_pool_row<double>;
}

}  // namespace spool::detail::host::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
