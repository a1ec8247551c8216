#include "backend/cuda/launch.cuh"

namespace spool::detail::gpu {
namespace {

struct Locator {
  Locator(const Stream& stream, const task::Gather& task)
      : lanes(task.lanes),
        index(task.picks.index.as<std::int64_t>()),
        count(task.picks.count),
        shared(task.picks.shared),
        labels(task.picks.labels),
        faults(stream.faults) {}

  /// The position in its lane that pick (outer, k, inner) names; or -1, after reporting the fault.
  __device__ std::int64_t operator()(std::int64_t outer, std::int64_t k, std::int64_t inner) const {
    std::int64_t position = index[shared ? k : (outer * count + k) * lanes.inner + inner];
    if (position < 0 && !labels) position += lanes.length;
    if (position >= 0 && position < lanes.length) return position;
    report(faults, labels ? prelude::bad_label : prelude::bad_index);
    return -1;
  }

  Lanes lanes;
  const std::int64_t* index;
  std::int64_t count;
  bool shared;
  bool labels;
  unsigned* faults;
};

template <class T>
void gather(const Stream& stream, const task::Gather& task, const T* in, T* out) {
  const Locator locate(stream, task);
  for_each(stream, task.out.numel, [=] __device__(std::int64_t i) {
    const Lanes lanes = locate.lanes;
    const std::int64_t inner = i % lanes.inner;
    const std::int64_t outer = i / lanes.inner / locate.count;
    const std::int64_t position = locate(outer, i / lanes.inner % locate.count, inner);
    out[i] = position < 0 ? T{} : in[(outer * lanes.length + position) * lanes.inner + inner];
  });
}

/// Where each pick goes: for shared picks within a lane, and else within the whole output.
void write_destinations(const Stream& stream, Locator locate, std::int64_t count,
                        std::int64_t* keys) {
  for_each(stream, count, [=] __device__(std::int64_t i) {
    const std::int64_t width = locate.shared ? 1 : locate.lanes.inner;
    const std::int64_t outer = i / width / locate.count;
    const std::int64_t position = locate(outer, i / width % locate.count, i % width);
    keys[i] = position < 0 ? -1 : (outer * locate.lanes.length + position) * width + i % width;
  });
}

/// With the picks in order of destination, the thread at the start of each run adds all of it.
template <class T, class Combine>
void scatter_sorted(const Stream& stream, const task::Scatter& task, const T* in, T* out,
                    Combine combine) {
  const std::int64_t count = task.picks.shared ? task.picks.count : task.in.numel;
  View row = task.picks.index.repacked({1, count});
  row.storage = stream.scratch(2 * row.bytes());
  row.data = row.storage->data();
  std::int64_t *keys = row.as<std::int64_t>(), *order = keys + count;
  write_destinations(stream, {stream, task}, count, keys);
  run(stream, task::Sort{row, false, row.restrided(row.shape, row.strides, count)});
  const Lanes lanes = task.picks.shared ? task.lanes : Lanes{1, task.out.numel, 1};
  for_each(stream, task.in.numel, [=] __device__(std::int64_t thread) {
    const std::int64_t inner = thread % lanes.inner;
    const std::int64_t outer = thread / lanes.inner / count;
    std::int64_t k = thread / lanes.inner % count;
    const std::int64_t key = keys[order[k]];
    if (key < 0 || (k != 0 && keys[order[k - 1]] == key)) return;
    T& target = out[(outer * lanes.length + key) * lanes.inner + inner];
    T total = target;
    for (; k < count && keys[order[k]] == key; ++k)
      total = combine(total, in[(outer * count + order[k]) * lanes.inner + inner]);
    target = total;
  });
}

/// Thread (outer, part, inner) reads all its lane's picks, and adds those that fall in its part. So
/// each element has one writer, and sums come out the same each time, as with atomics they would
/// not.
template <class T, class Combine>
void scatter_as(const Stream& stream, const task::Scatter& task, Combine combine) {
  const T* in = task.in.as<T>();
  T* out = task.out.as<T>();
  if (task.picks.count > 256) return scatter_sorted(stream, task, in, out, combine);
  const Locator locate(stream, task);
  const std::int64_t count = task.lanes.outer * task.lanes.inner;
  const std::int64_t wanted =
      std::min({std::int64_t{stream.processors} * 1024 / count, task.lanes.length, locate.count});
  const auto parts = static_cast<std::int64_t>(
      std::bit_floor(static_cast<std::uint64_t>(std::max<std::int64_t>(wanted, 1))));
  for_each(stream, count * parts, [=] __device__(std::int64_t thread) {
    const Lanes lanes = locate.lanes;
    const std::int64_t inner = thread % lanes.inner;
    const std::int64_t part = thread / lanes.inner % parts;
    const std::int64_t outer = thread / lanes.inner / parts;
    for (std::int64_t k = 0; k < locate.count; ++k) {
      const std::int64_t position = locate(outer, k, inner);
      if (position < 0 || (position & (parts - 1)) != part) continue;
      T& target = out[(outer * lanes.length + position) * lanes.inner + inner];
      target = combine(target, in[(outer * locate.count + k) * lanes.inner + inner]);
    }
  });
}

struct Later {
  template <class T>
  __device__ T operator()(T /*earlier*/, T value) const {
    return value;
  }
};

template <class T>
void search_as(const Stream& stream, const task::Search& task) {
  const T *sorted = task.sorted.as<T>(), *values = task.values.as<T>();
  const std::int64_t length = task.sorted.shape[1], columns = task.values.shape[1];
  const std::int64_t row_stride = task.sorted.shape[0] == 1 ? 0 : length;
  const bool counts_equals = task.counts_equals;
  auto* out = task.out.as<std::int64_t>();
  for_each(stream, task.out.numel, [=] __device__(std::int64_t i) {
    out[i] = count_before(sorted + i / columns * row_stride, length, values[i], counts_equals);
  });
}

}  // namespace

void run(const Stream& stream, const task::Gather& task) {
  visit_size(task.in.dtype, [&]<class T>(T /*element*/) {
    gather(stream, task, task.in.as<T>(), task.out.as<T>());
  });
}

void run(const Stream& stream, const task::Scatter& task) {
  if (!task.fold)
    return visit_size(task.in.dtype,
                      [&]<class T>(T /*element*/) { scatter_as<T>(stream, task, Later()); });
  const auto as = [&]<class T>(T /*element*/) {
    scatter_as<T>(stream, task, Folding<T>{*task.fold});
  };
  task.in.dtype == DType::float32   ? as(0.0F)
  : task.in.dtype == DType::float64 ? as(0.0)
                                    : as(std::int64_t{0});
}

void run(const Stream& stream, const task::Search& task) {
  if (task.values.dtype == DType::float32) return search_as<float>(stream, task);
  (task.values.dtype == DType::float64 ? search_as<double> : search_as<std::int64_t>)(stream, task);
}

}  // namespace spool::detail::gpu
