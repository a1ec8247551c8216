#include "backend/cuda/launch.cuh"

#include <thrust/iterator/counting_iterator.h>
#include <thrust/iterator/transform_iterator.h>
#include <cub/block/block_reduce.cuh>
#include <cub/device/device_reduce.cuh>
#include <cub/device/device_segmented_reduce.cuh>

namespace spool::detail::gpu {
namespace {

/// Thread (outer, part, inner) folds every `parts`th row of its lane. Neighbouring threads read
/// neighbouring elements, however few the columns.
template <class Source, class Op, class Out>
struct FoldPart {
  Source source;
  Lanes lanes;
  std::int64_t parts;
  Out* out;

  __device__ void operator()(std::int64_t thread) const {
    const std::int64_t step = parts * lanes.inner;
    const std::int64_t end = (thread / step + 1) * lanes.length * lanes.inner;
    std::int64_t i = end - lanes.length * lanes.inner + thread % step;
    decltype(Op()(source(i), source(i))) total = source(i);
#pragma unroll 8
    for (i += step; i < end; i += step) total = Op()(total, source(i));
    out[thread] = static_cast<Out>(total);
  }
};

/// Folds in rounds, none of which runs through more than 256 elements in turn.
template <class T, class Op, class Source, class Out>
void fold_lanes(const Stream& stream, Source source, Lanes lanes, Out* out) {
  const std::int64_t results = lanes.outer * lanes.inner;
  // The last round adds the largest terms, so a sum of floats does it in double.
  using LastOp = std::conditional_t<std::is_same_v<Op, Combine<Fold::sum, float>>,
                                    Combine<Fold::sum, double>, Op>;
  if (lanes.length <= 64)
    return for_each(stream, results, FoldPart<Source, LastOp, Out>{source, lanes, 1, out});
  const std::int64_t busy = std::int64_t{stream.processors} * 2048 / results;
  const std::int64_t parts = std::clamp(busy, ceil_div(lanes.length, 256), lanes.length / 16);
  const Ref<Storage> partial = stream.scratch(results * parts * sizeof(T));
  auto* values = reinterpret_cast<T*>(partial->data());
  for_each(stream, results * parts, FoldPart<Source, Op, T>{source, lanes, parts, values});
  fold_lanes<T, Op>(stream, Load<T>{values}, {lanes.outer, parts, lanes.inner}, out);
}

struct RowStart {
  std::int64_t length;
  __host__ __device__ std::int64_t operator()(std::int64_t row) const { return row * length; }
};

template <Fold fold, class T>
void reduce_as(const Stream& stream, const View& in, Lanes lanes, const View& out) {
  using Op = Combine<fold, T>;
  if (in.dtype != out.dtype)
    return fold_lanes<T, Op>(stream, LoadAs<T>{in.data, in.dtype}, lanes, out.as<T>());
  if (out.numel == 1) {
    return with_workspace(stream, [&](void* workspace, std::size_t& bytes) {
      return cub::DeviceReduce::Reduce(workspace, bytes, in.as<const T>(), out.as<T>(),
                                       lanes.length, Op(), Op::identity(), stream.handle);
    });
  }
  // CUB gives each segment one block, which suits many rows of middling length.
  if (lanes.inner == 1 && lanes.outer >= stream.processors && lanes.length >= 256 &&
      lanes.length <= 1 << 16) {
    const auto starts = thrust::make_transform_iterator(thrust::counting_iterator<std::int64_t>(0),
                                                        RowStart{lanes.length});
    return with_workspace(stream, [&](void* workspace, std::size_t& bytes) {
      return cub::DeviceSegmentedReduce::Reduce(workspace, bytes, in.as<const T>(), out.as<T>(),
                                                lanes.outer, starts, starts + 1, Op(),
                                                Op::identity(), stream.handle);
    });
  }
  fold_lanes<T, Op>(stream, Load<T>{in.as<T>()}, lanes, out.as<T>());
}

template <Fold fold>
void reduce_by(const Stream& stream, const View& in, Lanes lanes, const View& out) {
  if (out.dtype == DType::float32) return reduce_as<fold, float>(stream, in, lanes, out);
  if (out.dtype == DType::float64) return reduce_as<fold, double>(stream, in, lanes, out);
  if (out.dtype == DType::int64) return reduce_as<fold, std::int64_t>(stream, in, lanes, out);
  if constexpr (fold == Fold::max || fold == Fold::min)
    reduce_as<fold, std::uint8_t>(stream, in, lanes, out);
}

template <class T>
struct Candidate {
  T value;
  std::int64_t position;
  __device__ explicit operator std::int64_t() const { return position; }
};

template <class T>
struct LoadCandidate {
  LoadAs<T> load;
  Lanes lanes;
  bool reversed;  ///< Turns the order round, so that the least is found.
  __device__ Candidate<T> operator()(std::int64_t i) const {
    const T value = load(i);
    return {reversed ? T(std::is_integral_v<T> ? -1 : 0) - value : value,
            i / lanes.inner % lanes.length};
  }
};

template <class T>
struct PickCandidate {
  __device__ static bool beats(T a, T b) {
    return (prelude::is_nan(a) && !prelude::is_nan(b)) || a > b;
  }
  __device__ Candidate<T> operator()(Candidate<T> a, Candidate<T> b) const {
    return beats(a.value, b.value) || (!beats(b.value, a.value) && a.position < b.position) ? a : b;
  }
};

template <class T>
void extreme_as(const Stream& stream, Fold fold, const View& in, Lanes lanes, const View& out) {
  const LoadCandidate<T> source{{in.data, in.dtype}, lanes, fold == Fold::min};
  fold_lanes<Candidate<T>, PickCandidate<T>>(stream, source, lanes, out.as<std::int64_t>());
}

struct Moments {
  double first;
  double second;
};

struct AddMoments {
  __device__ Moments operator()(Moments a, Moments b) const {
    return {a.first + b.first, a.second + b.second};
  }
};

struct LoadMoments {
  LoadAs<double> in;
  LoadAs<double> weights;
  const double* centres;
  Lanes lanes;
  __device__ Moments operator()(std::int64_t i) const {
    const double distance =
        in(i)-centres[i / (lanes.length * lanes.inner) * lanes.inner + i % lanes.inner];
    const double weight = weights.data != nullptr ? weights(i) : distance;
    return {weight, weight * distance};
  }
};

struct SplitMoments {
  const Moments* in;
  std::int64_t count;
  double* out;
  __device__ void operator()(std::int64_t i) const {
    out[i] = in[i].first;
    out[count + i] = in[i].second;
  }
};

/// Where a segment starts. It is within the rows even if the offsets are wrong.
struct SegmentStart {
  const std::int64_t* offsets;
  std::int64_t rows;
  __host__ __device__ std::int64_t operator()(std::int64_t segment) const {
    const std::int64_t start = offsets[segment];
    return start < 0 ? 0 : (start > rows ? rows : start);
  }
};

struct CheckOffsets {
  SegmentStart start;
  std::int64_t segments;
  unsigned* faults;
  __device__ void operator()(std::int64_t i) const {
    const std::int64_t offset = start.offsets[i];
    if ((i == 0 ? offset != 0 : offset < start.offsets[i - 1]) ||
        (i == segments && offset != start.rows))
      report(faults, prelude::bad_offsets);
  }
};

template <Fold fold, class T>
struct FoldSegment {
  using Total = std::conditional_t<std::is_same_v<T, float>, double, T>;
  SegmentStart start;
  std::int64_t inner;
  const T* in;
  T* out;
  __device__ void operator()(std::int64_t i) const {
    Total total = out[i];
    for (std::int64_t row = start(i / inner), end = start(i / inner + 1); row < end; ++row)
      total = Combine<fold, Total>()(total, in[row * inner + i % inner]);
    out[i] = static_cast<T>(total);
  }
};

template <Fold fold, class T>
void segments_as(const Stream& stream, const View& in, SegmentStart start, const View& out) {
  using Op = Combine<fold, typename FoldSegment<fold, T>::Total>;
  if (in.shape[1] > 1)
    return for_each(stream, out.numel,
                    FoldSegment<fold, T>{start, in.shape[1], in.as<T>(), out.as<T>()});
  const auto starts =
      thrust::make_transform_iterator(thrust::counting_iterator<std::int64_t>(0), start);
  with_workspace(stream, [&](void* workspace, std::size_t& bytes) {
    return cub::DeviceSegmentedReduce::Reduce(workspace, bytes, in.as<const T>(), out.as<T>(),
                                              out.numel, starts, starts + 1, Op(), Op::identity(),
                                              stream.handle);
  });
}

template <Fold fold>
void segments_by(const Stream& stream, const View& in, SegmentStart start, const View& out) {
  if (in.dtype == DType::float32) return segments_as<fold, float>(stream, in, start, out);
  if (in.dtype == DType::float64) return segments_as<fold, double>(stream, in, start, out);
  segments_as<fold, std::int64_t>(stream, in, start, out);
}

/// One block per row. The second reading of the row comes from the cache.
template <class T, int Threads>
__global__ void __launch_bounds__(Threads)
    sum_exp_rows(const T* in, std::int64_t rows, std::int64_t length, T* peaks, T* sums, T* exps) {
  using Reducer = cub::BlockReduce<T, Threads>;
  __shared__ typename Reducer::TempStorage shared;
  __shared__ T row_peak;
  for (std::int64_t row = blockIdx.x; row < rows; row += gridDim.x) {
    const T* values = in + row * length;
    T peak = values[0];
    for (std::int64_t i = threadIdx.x; i < length; i += Threads)
      peak = prelude::max(peak, values[i]);
    peak = Reducer(shared).Reduce(peak, Combine<Fold::max, T>());
    if (threadIdx.x == 0) peaks[row] = row_peak = peak;
    __syncthreads();
    T sum = 0;
    for (std::int64_t i = threadIdx.x; i < length; i += Threads) {
      const T term = prelude::exp(values[i] - row_peak);
      if (exps != nullptr) exps[row * length + i] = term;
      sum += term;
    }
    sum = Reducer(shared).Sum(sum);
    if (threadIdx.x == 0) sums[row] = sum;
    __syncthreads();
  }
}

template <class T>
void sum_exp_as(const Stream& stream, const View& in, std::int64_t rows, const View& peaks,
                const View& sums, const View* exps) {
  const std::int64_t length = in.numel / rows;
  const int threads = length <= 512 ? 32 : block_threads;
  const auto kernel = threads == 32 ? sum_exp_rows<T, 32> : sum_exp_rows<T, block_threads>;
  kernel<<<blocks_for(rows * block_threads), threads, 0, stream.handle>>>(
      in.as<T>(), rows, length, peaks.as<T>(), sums.as<T>(),
      exps != nullptr ? exps->as<T>() : nullptr);
  check(cudaGetLastError(), "launching a kernel");
}

}  // namespace

void run(const Stream& stream, const task::FoldLanes& task) {
  const auto& [fold, in, lanes, out] = task;
  switch (fold) {
    case Fold::sum: return reduce_by<Fold::sum>(stream, in, lanes, out);
    case Fold::max: return reduce_by<Fold::max>(stream, in, lanes, out);
    case Fold::min: return reduce_by<Fold::min>(stream, in, lanes, out);
    case Fold::prod: return reduce_by<Fold::prod>(stream, in, lanes, out);
  }
}

void run(const Stream& stream, const task::FoldSegments& task) {
  const auto& [fold, in, offsets, out] = task;
  const SegmentStart start{offsets.as<std::int64_t>(), in.shape[0]};
  for_each(stream, offsets.numel, CheckOffsets{start, offsets.numel - 1, stream.faults});
  if (out.numel != 0)
    (fold == Fold::sum ? segments_by<Fold::sum> : segments_by<Fold::max>)(stream, in, start, out);
}

void run(const Stream& stream, const task::Moments& task) {
  const auto& [in, weights, lanes, centres, sums] = task;
  const Ref<Storage> scratch = stream.scratch(centres.numel * sizeof(Moments));
  auto* pairs = reinterpret_cast<Moments*>(scratch->data());
  const LoadMoments source{{in.data, in.dtype},
                           {weights != nullptr ? weights->data : nullptr, in.dtype},
                           centres.as<double>(),
                           lanes};
  fold_lanes<Moments, AddMoments>(stream, source, lanes, pairs);
  for_each(stream, centres.numel, SplitMoments{pairs, centres.numel, sums.as<double>()});
}

void run(const Stream& stream, const task::FindExtreme& task) {
  (is_floating_point(task.in.dtype)
       ? extreme_as<double>
       : extreme_as<std::int64_t>)(stream, task.fold, task.in, task.lanes, task.out);
}

void run(const Stream& stream, const task::SumExp& task) {
  (task.in.dtype == DType::float32
       ? sum_exp_as<float>
       : sum_exp_as<double>)(stream, task.in, task.peaks.numel, task.peaks, task.sums, task.exps);
}

}  // namespace spool::detail::gpu
