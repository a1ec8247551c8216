#include "backend/cpu/kernels.hpp"
#include "backend/cpu/parallel.hpp"

namespace spool::detail::host {
namespace {

/// The map as a sparse matrix: result k mixes the source from `firsts[k]` on, by the weights from
/// `starts[k]` to `starts[k + 1]`.
template <class T>
struct Mixing {
  explicit Mixing(const task::Resample& task) {
    const Resampling& resampling = task.resampling;
    std::vector<Resampling::Band> bands(resampling.to);
    for (std::int64_t k = 0; k < resampling.to; ++k) bands[k] = resampling.band(k);
    if (!task.transposed) {
      for (const Resampling::Band& band : bands) {
        for (std::int64_t k = 0; k < band.count; ++k)
          weights.push_back(static_cast<T>(band.weight(k)));
        end_result(band.first);
      }
      return;
    }
    for (std::int64_t source = 0, first = 0; source < resampling.from; ++source) {
      while (first < resampling.to && bands[first].first + bands[first].count <= source) ++first;
      for (std::int64_t k = first; k < resampling.to && bands[k].first <= source; ++k)
        weights.push_back(static_cast<T>(bands[k].weight(source - bands[k].first)));
      end_result(first);
    }
  }

  void end_result(std::int64_t first) {
    firsts.push_back(first);
    starts.push_back(std::ssize(weights));
  }

  std::vector<std::int64_t> firsts, starts{0};
  std::vector<T> weights;
};

/// Rows of `inner` elements, two at a time.
template <class T>
void mix_rows(const T* __restrict rows, const T* weights, std::int64_t count, std::int64_t inner,
              T* __restrict out) {
  if (count == 0) return void(std::fill_n(out, inner, 0));
  if (count == 1) {
    for (std::int64_t i = 0; i < inner; ++i) out[i] = rows[i] * weights[0];
    return;
  }
  for (std::int64_t i = 0; i < inner; ++i)
    out[i] = rows[i] * weights[0] + rows[inner + i] * weights[1];
  for (std::int64_t k = 2; k < count; k += 2) {
    const T* row = rows + k * inner;
    if (k + 1 == count) {
      for (std::int64_t i = 0; i < inner; ++i) out[i] += row[i] * weights[k];
    } else {
      for (std::int64_t i = 0; i < inner; ++i)
        out[i] += row[i] * weights[k] + row[inner + i] * weights[k + 1];
    }
  }
}

/// Several lanes at a time share the weights and the loop.
template <int Count, class T>
void mix_lanes(const Mixing<T>& mixing, const T* in, std::int64_t length, T* out) {
  const std::int64_t results = std::ssize(mixing.firsts);
  for (std::int64_t k = 0; k < results; ++k) {
    std::array<T, Count> sums{};
    const T* source = in + mixing.firsts[k];
    for (std::int64_t w = mixing.starts[k]; w < mixing.starts[k + 1]; ++w, ++source) {
      for (int lane = 0; lane < Count; ++lane)
        sums[lane] += source[lane * length] * mixing.weights[w];
    }
    for (int lane = 0; lane < Count; ++lane) out[lane * results + k] = sums[lane];
  }
}

template <class T>
void resample_as(const task::Resample& task) {
  const Mixing<T> mixing(task);
  const std::int64_t results = std::ssize(mixing.firsts), length = task.lanes.length,
                     inner = task.lanes.inner;
  const T* in = task.in.as<T>();
  T* out = task.out.as<T>();
  if (inner == 1) {
    return parallel_for(task.lanes.outer, 4 * std::ssize(mixing.weights),
                        [&](std::int64_t lane, std::int64_t end) {
                          for (; lane + 8 <= end; lane += 8)
                            mix_lanes<8>(mixing, in + lane * length, length, out + lane * results);
                          for (; lane < end; ++lane)
                            mix_lanes<1>(mixing, in + lane * length, length, out + lane * results);
                        });
  }
  parallel_for(task.lanes.outer * results, inner * (1 + std::ssize(mixing.weights) / results),
               [&](std::int64_t row, std::int64_t end) {
                 for (std::int64_t outer = row / results, k = row % results; row < end; ++row) {
                   mix_rows(in + (outer * length + mixing.firsts[k]) * inner,
                            mixing.weights.data() + mixing.starts[k],
                            mixing.starts[k + 1] - mixing.starts[k], inner, out + row * inner);
                   if (++k != results) continue;
                   k = 0;
                   ++outer;
                 }
               });
}

}  // namespace

void run(const task::Resample& task) {
  task.in.dtype == float32 ? resample_as<float>(task) : resample_as<double>(task);
}

}  // namespace spool::detail::host
