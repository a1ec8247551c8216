// Kernels that carry a running total along a lane.
#include "backend/cpu/kernels.hpp"
#include "backend/cpu/parallel.hpp"

#include <numeric>

namespace spool::detail::host {
namespace {

constexpr std::int64_t strip = 256;

template <class Op, class T, class Sum>
void scan_row(const T* in, std::int64_t length, T* out) {
  constexpr bool adds = std::is_same_v<Op, std::plus<>>;
  Sum total = adds ? 0 : 1;
  std::int64_t k = 0;
  // The sums within each four do not wait for the total. Of doubles they could overflow alone.
  for (; adds && !std::is_same_v<T, double> && k + 4 <= length; k += 4) {
    const Sum one = in[k], two = one + in[k + 1], three = two + in[k + 2], four = three + in[k + 3];
    out[k] = static_cast<T>(total + one);
    out[k + 1] = static_cast<T>(total + two);
    out[k + 2] = static_cast<T>(total + three);
    out[k + 3] = static_cast<T>(total += four);
  }
  for (; k < length; ++k) out[k] = static_cast<T>(total = Op()(total, in[k]));
}

template <class Op, class T, class Sum>
void scan_as(const task::Scan& task) {
  const Lanes lanes = task.lanes;
  const auto scan_strip = [&](std::int64_t outer, std::int64_t column, std::int64_t width) {
    const std::int64_t start = outer * lanes.length * lanes.inner + column;
    const T* source = task.in.as<T>() + start;
    T* target = task.out.as<T>() + start;
    if (lanes.inner == 1) return scan_row<Op, T, Sum>(source, lanes.length, target);
    std::array<Sum, strip> totals;
    std::fill_n(totals.begin(), width, task.fold == Fold::sum ? 0 : 1);
    for (std::int64_t k = 0; k < lanes.length; ++k, source += lanes.inner, target += lanes.inner) {
#pragma omp simd
      for (std::int64_t i = 0; i < width; ++i)
        target[i] = static_cast<T>(totals[i] = Op()(totals[i], source[i]));
    }
  };
  parallel_strips(lanes, strip, 4, scan_strip);
}

template <class Op>
void scan_by(const task::Scan& task) {
  if (task.in.dtype == float32) return scan_as<Op, float, double>(task);
  if (task.in.dtype == float64) return scan_as<Op, double, double>(task);
  scan_as<Op, std::uint64_t, std::uint64_t>(task);
}

}  // namespace

void run(const task::Scan& task) {
  task.fold == Fold::sum ? scan_by<std::plus<>>(task) : scan_by<std::multiplies<>>(task);
}

void run(const task::Select& task) {
  const int parts = threads_for(4 * task.mask.numel);
  const auto* flags = task.mask.as<std::uint8_t>();
  Vector<std::int64_t> ends(parts + 1);
  parallel_parts(parts, task.mask.numel, [&](int part, std::int64_t begin, std::int64_t end) {
    for (constexpr std::int64_t run = 255; begin < end; begin += run)  // A byte holds each count.
      ends[part + 1] +=
          std::accumulate(flags + begin, flags + std::min(end, begin + run), std::uint8_t{0});
  });
  std::partial_sum(ends.begin(), ends.end(), ends.begin());
  // Each position is written, and the next overwrites it unless it was true: there is no branch.
  const auto write_part = [&](int part, std::int64_t position, std::int64_t /*end*/) {
    auto* const out = task.out.as<std::int64_t>();
    for (auto *next = out + ends[part], *last = out + ends[part + 1]; next != last; ++position) {
      *next = position;
      next += flags[position];
    }
  };
  parallel_parts(parts, task.mask.numel, write_part);
}

}  // namespace spool::detail::host
