#include "backend/cuda/launch.cuh"

#include <thrust/iterator/counting_iterator.h>
#include <thrust/iterator/transform_iterator.h>
#include <cub/device/device_reduce.cuh>
#include <cub/device/device_segmented_reduce.cuh>

namespace spool::detail::gpu {
namespace {

/// Thread (outer, part, inner) folds every `parts`th row of its lane. Neighbouring threads read
/// neighbouring elements, however few the columns.
template <class Op, class Source, class Out>
void fold_parts(const Stream& stream, Source source, Lanes lanes, std::int64_t parts, Out* out) {
  for_each(stream, lanes.outer * parts * lanes.inner, [=] __device__(std::int64_t thread) {
    const std::int64_t step = parts * lanes.inner;
    const std::int64_t end = (thread / step + 1) * lanes.length * lanes.inner;
    std::int64_t i = end - lanes.length * lanes.inner + thread % step;
    decltype(Op()(source(i), source(i))) total = source(i);
#pragma unroll 8
    for (i += step; i < end; i += step) total = Op()(total, source(i));
    out[thread] = static_cast<Out>(total);
  });
}

/// Folds in rounds, none of which runs through more than 256 elements in turn.
template <class T, class Op, class Source, class Out>
void fold_lanes(const Stream& stream, Source source, Lanes lanes, Out* out) {
  const std::int64_t results = lanes.outer * lanes.inner;
  // The last round adds the largest terms, so a sum of floats does it in double.
  using LastOp = std::conditional_t<std::is_same_v<Op, Binary<Prim::add, float>>,
                                    Binary<Prim::add, double>, Op>;
  if (lanes.length <= 64) return fold_parts<LastOp>(stream, source, lanes, 1, out);
  const std::int64_t busy = std::int64_t{stream.processors} * 2048 / results;
  const std::int64_t parts = std::clamp(busy, ceil_div(lanes.length, 256), lanes.length / 16);
  const Ref<Storage> partial = stream.scratch(results * parts * sizeof(T));
  auto* values = reinterpret_cast<T*>(partial->data());
  fold_parts<Op>(stream, source, lanes, parts, values);
  fold_lanes<T, Op>(stream, Load<T>{values}, {lanes.outer, parts, lanes.inner}, out);
}

/// Gives each segment of `in` one block. Segment k is from `start(k)` to `start(k + 1)`.
template <class Op, class T, class Start>
void fold_by_blocks(const Stream& stream, const View& in, Start start, const View& out) {
  const auto starts =
      thrust::make_transform_iterator(thrust::counting_iterator<std::int64_t>(0), start);
  with_workspace(stream, [&](void* workspace, std::size_t& bytes) {
    return cub::DeviceSegmentedReduce::Reduce(workspace, bytes, in.as<const T>(), out.as<T>(),
                                              out.numel, starts, starts + 1, Op(), Op::identity(),
                                              stream.handle);
  });
}

template <Prim prim, class T>
void reduce_as(const Stream& stream, const View& in, Lanes lanes, const View& out) {
  using Op = Binary<prim, T>;
  if (in.dtype != out.dtype)
    return fold_lanes<T, Op>(stream, LoadAs<T>{in.data, in.dtype}, lanes, out.as<T>());
  if (out.numel == 1) {
    return with_workspace(stream, [&](void* workspace, std::size_t& bytes) {
      return cub::DeviceReduce::Reduce(workspace, bytes, in.as<const T>(), out.as<T>(),
                                       lanes.length, Op(), Op::identity(), stream.handle);
    });
  }
  fold_lanes<T, Op>(stream, Load<T>{in.as<T>()}, lanes, out.as<T>());
}

template <Prim prim>
void reduce_by(const Stream& stream, const View& in, Lanes lanes, const View& out) {
  if (out.dtype == DType::float32) return reduce_as<prim, float>(stream, in, lanes, out);
  if (out.dtype == DType::float64) return reduce_as<prim, double>(stream, in, lanes, out);
  if (out.dtype == DType::int64) return reduce_as<prim, std::int64_t>(stream, in, lanes, out);
  if constexpr (prim == Prim::max || prim == Prim::min)
    reduce_as<prim, std::uint8_t>(stream, in, lanes, out);
}

template <class T>
struct Candidate {
  T value;
  std::int64_t position;
  __device__ explicit operator std::int64_t() const { return position; }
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
void extreme_as(const Stream& stream, const task::FindExtreme& task) {
  const LoadAs<T> load{task.in.data, task.in.dtype};
  const Lanes lanes = task.lanes;
  const bool reversed = task.fold == Fold::min;  // With the order turned round, the least is found.
  const auto source = [=] __device__(std::int64_t i) -> Candidate<T> {
    const T value = load(i);
    return {reversed ? T(std::is_integral_v<T> ? -1 : 0) - value : value,
            i / lanes.inner % lanes.length};
  };
  fold_lanes<Candidate<T>, PickCandidate<T>>(stream, source, lanes, task.out.as<std::int64_t>());
}

/// Where a segment starts. It is within the rows even if the offsets are wrong.
struct SegmentStart {
  const std::int64_t* offsets;
  std::int64_t rows;
  __host__ __device__ std::int64_t operator()(std::int64_t segment) const {
    const std::int64_t start = offsets[segment];
    return start < 0 ? 0 : (start > rows ? rows : start);
  }
};

template <Prim prim, class T>
void segments_as(const Stream& stream, const task::FoldSegments& task, SegmentStart start) {
  using Total = std::conditional_t<std::is_same_v<T, float>, double, T>;
  const std::int64_t inner = task.in.shape[1];
  if (inner == 1) return fold_by_blocks<Binary<prim, Total>, T>(stream, task.in, start, task.out);
  const T* in = task.in.as<T>();
  T* out = task.out.as<T>();
  for_each(stream, task.out.numel, [=] __device__(std::int64_t i) {
    Total total = out[i];
    for (std::int64_t row = start(i / inner), end = start(i / inner + 1); row < end; ++row)
      total = Binary<prim, Total>()(total, in[row * inner + i % inner]);
    out[i] = static_cast<T>(total);
  });
}

template <Prim prim>
void segments_by(const Stream& stream, const task::FoldSegments& task, SegmentStart start) {
  if (task.in.dtype == DType::float32) return segments_as<prim, float>(stream, task, start);
  if (task.in.dtype == DType::float64) return segments_as<prim, double>(stream, task, start);
  segments_as<prim, std::int64_t>(stream, task, start);
}

}  // namespace

void run(const Stream& stream, const task::FoldLanes& task) {
  const auto& [fold, in, lanes, out] = task;
  switch (fold) {
    case Fold::sum: return reduce_by<Prim::add>(stream, in, lanes, out);
    case Fold::max: return reduce_by<Prim::max>(stream, in, lanes, out);
    case Fold::min: return reduce_by<Prim::min>(stream, in, lanes, out);
    case Fold::prod: return reduce_by<Prim::mul>(stream, in, lanes, out);
  }
}

void run(const Stream& stream, const task::FoldSegments& task) {
  const SegmentStart start{task.offsets.as<std::int64_t>(), task.in.shape[0]};
  const std::int64_t segments = task.offsets.numel - 1;
  unsigned* faults = stream.faults;
  for_each(stream, segments + 1, [=] __device__(std::int64_t i) {
    const std::int64_t offset = start.offsets[i];
    if ((i == 0 ? offset != 0 : offset < start.offsets[i - 1]) ||
        (i == segments && offset != start.rows))
      report(faults, prelude::bad_offsets);
  });
  if (task.out.numel != 0)
    (task.fold == Fold::sum ? segments_by<Prim::add> : segments_by<Prim::max>)(stream, task, start);
}

void run(const Stream& stream, const task::FindExtreme& task) {
  (is_floating_point(task.in.dtype) ? extreme_as<double> : extreme_as<std::int64_t>)(stream, task);
}

}  // namespace spool::detail::gpu
