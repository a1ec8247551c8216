// Cross-entropy's two passes over the logits. A team of threads takes each row.
#include "backend/cuda/packs.cuh"

namespace spool::detail::gpu {
namespace {

using prelude::Team;

template <class T>
struct Rows {
  static constexpr int width = 16 / sizeof(T);

  explicit Rows(const task::LogitRows& task)
      : logits(task.logits.as<T>()),
        labels(task.labels.as<std::int64_t>()),
        peaks(task.peaks.as<Wide<T>>()),
        sums(task.sums.as<Wide<T>>()),
        count(task.logits.shape[0]),
        classes(task.logits.shape[1]),
        ignored(task.ignored),
        team_shift(std::min<int>(std::bit_width<std::uint64_t>(classes / width / 4 | 4), 8)) {}

  /// Calls `body(team, row)` in all threads of some blocks, even those beyond the last row.
  template <class Body>
  void for_each_row(const Stream& stream, Body body) const {
    const int shift = team_shift;
    for_each(stream, ceil_div(count << shift, block_threads) * block_threads,
             [=] __device__(std::int64_t thread) { body(Team(shift << 8), thread >> shift); });
  }

  /// Calls `visit(first, values)` for a member's packs. They are aligned, so the first of a row may
  /// start before it.
  template <class Visit>
  __device__ void for_each_pack(const Team& team, std::int64_t row, Visit visit) const {
    if (row >= count) return;
    const T* start = logits + row * classes;
    const std::int64_t lead = reinterpret_cast<std::uintptr_t>(start) / sizeof(T) % width;
    for (std::int64_t first = team.member * width - lead; first < classes;
         first += team.members * width)
      visit(first, load_within<width>(start, first, classes));
  }

  const T* logits;
  const std::int64_t* labels;
  Wide<T>*peaks, *sums;
  std::int64_t count, classes, ignored;
  int team_shift;
};

/// exp(value - peak), and 1 where both are the same infinity.
template <class Real>
__device__ Real weight_of(Real value, Real peak) {
  return value == peak ? Real(1) : ::exp(value - peak);
}

template <class T>
void score(const Stream& stream, const task::ScoreLogits& task) {
  using Real = Wide<T>;
  const Rows<T> rows(task);
  Real* picked = task.picked.as<Real>();
  Real* half_means = task.half_means != nullptr ? task.half_means->as<Real>() : nullptr;
  const double half_share = 0.5 / static_cast<double>(rows.classes);
  unsigned* faults = stream.faults;
  rows.for_each_row(stream, [=] __device__(const Team& team, std::int64_t row) {
    Real peak = -INFINITY;
    double sum = 0, half_mean = 0;
    rows.for_each_pack(team, row, [&](std::int64_t first, const auto& values) {
      const auto is_inside = [&](int lane) {
        return first + lane >= 0 && first + lane < rows.classes;
      };
      const Real previous = peak;
#pragma unroll
      for (int lane = 0; lane < Rows<T>::width; ++lane)
        peak = is_inside(lane) ? prelude::max(peak, values.at[lane]) : peak;
      Real terms = 0;
#pragma unroll
      for (int lane = 0; lane < Rows<T>::width; ++lane) {
        terms += is_inside(lane) ? weight_of(values.at[lane], peak) : 0;
        if (half_means != nullptr) half_mean += values.at[lane] * half_share;
      }
      // The sum so far was relative to the peak so far.
      sum = sum * weight_of(previous, peak) + terms;
    });
    const Real greatest = team.fold<prelude::max<Real>>(peak);
    sum = team.fold<prelude::add<double>>(sum * weight_of(peak, greatest));
    if (half_means != nullptr) half_mean = team.fold<prelude::add<double>>(half_mean);
    if (row >= rows.count || team.member != 0) return;
    const std::int64_t label = rows.labels[row];
    const bool is_class = label >= 0 && label < rows.classes;
    if (!is_class && label != rows.ignored) report(faults, prelude::bad_label);
    picked[row] = is_class ? prelude::cast<Real>(rows.logits[row * rows.classes + label]) : 0;
    rows.peaks[row] = greatest;
    rows.sums[row] = greatest == -INFINITY ? NAN : static_cast<Real>(sum);
    if (half_means != nullptr) half_means[row] = static_cast<Real>(half_mean);
  });
}

template <class T>
void find_slopes(const Stream& stream, const task::LogitSlopes& task) {
  using Real = Wide<T>;
  const Rows<T> rows(task);
  const Real* grad = task.grad.as<Real>();
  const std::int64_t grad_stride = task.grad.strides[0];
  const Real* share = task.share != nullptr ? task.share->as<Real>() : nullptr;
  const auto spread = static_cast<Real>(task.smoothing / static_cast<double>(rows.classes)),
             on_label = static_cast<Real>(1 - task.smoothing);
  T* out = task.out.as<T>();
  rows.for_each_row(stream, [=] __device__(const Team& team, std::int64_t row) {
    if (row >= rows.count) return;
    const std::int64_t label = rows.labels[row];
    const Real peak = rows.peaks[row], norm = 1 / rows.sums[row],
               g = grad[row * grad_stride] * (share != nullptr ? *share : 1);
    rows.for_each_pack(team, row, [&](std::int64_t first, auto values) {
#pragma unroll
      for (int lane = 0; lane < Rows<T>::width; ++lane) {
        const Real excess = weight_of(values.at[lane], peak) * norm - spread;
        values.at[lane] =
            label == rows.ignored ? 0 : (first + lane == label ? excess - on_label : excess) * g;
      }
      store_within(values, out + row * rows.classes, first, rows.classes);
    });
  });
}

}  // namespace

void run(const Stream& stream, const task::ScoreLogits& task) {
  for_real_type(task.logits.dtype, [&](auto element) { score<decltype(element)>(stream, task); });
}

void run(const Stream& stream, const task::LogitSlopes& task) {
  for_real_type(task.logits.dtype,
                [&](auto element) { find_slopes<decltype(element)>(stream, task); });
}

}  // namespace spool::detail::gpu
