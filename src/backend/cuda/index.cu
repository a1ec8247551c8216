#include "backend/cuda/launch.cuh"

namespace spool::detail::gpu {
namespace {

struct Locator {
  Locator(const Stream& stream, Lanes lanes, const Picks& picks)
      : lanes(lanes),
        index(picks.index.as<std::int64_t>()),
        count(picks.count),
        shared(picks.shared),
        labels(picks.labels),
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
struct Gather {
  Locator locate;
  const T* in;
  T* out;

  __device__ void operator()(std::int64_t i) const {
    const Lanes lanes = locate.lanes;
    const std::int64_t inner = i % lanes.inner;
    const std::int64_t outer = i / lanes.inner / locate.count;
    const std::int64_t position = locate(outer, i / lanes.inner % locate.count, inner);
    out[i] = position < 0 ? T{} : in[(outer * lanes.length + position) * lanes.inner + inner];
  }
};

/// Thread (outer, part, inner) reads all its lane's picks, and adds those that fall in its part. So
/// each element has one writer, and sums come out the same each time, as with atomics they would
/// not.
template <class T>
struct ScatterAdd {
  Locator locate;
  std::int64_t parts;  ///< A power of two.
  const T* in;
  T* out;

  __device__ void operator()(std::int64_t thread) const {
    const Lanes lanes = locate.lanes;
    const std::int64_t inner = thread % lanes.inner;
    const std::int64_t part = thread / lanes.inner % parts;
    const std::int64_t outer = thread / lanes.inner / parts;
    for (std::int64_t k = 0; k < locate.count; ++k) {
      const std::int64_t position = locate(outer, k, inner);
      if (position < 0 || (position & (parts - 1)) != part) continue;
      out[(outer * lanes.length + position) * lanes.inner + inner] +=
          in[(outer * locate.count + k) * lanes.inner + inner];
    }
  }
};

/// Where each pick goes: for shared picks within a lane, and else within the whole output.
struct Destinations {
  Locator locate;
  std::int64_t* keys;
  __device__ void operator()(std::int64_t i) const {
    const std::int64_t width = locate.shared ? 1 : locate.lanes.inner;
    const std::int64_t outer = i / width / locate.count;
    const std::int64_t position = locate(outer, i / width % locate.count, i % width);
    keys[i] = position < 0 ? -1 : (outer * locate.lanes.length + position) * width + i % width;
  }
};

/// With the picks in order of destination, the thread at the start of each run adds all of it.
template <class T>
struct AddRuns {
  Lanes lanes;
  std::int64_t count;
  const std::int64_t* keys;
  const std::int64_t* order;
  const T* in;
  T* out;
  __device__ void operator()(std::int64_t thread) const {
    const std::int64_t inner = thread % lanes.inner;
    const std::int64_t outer = thread / lanes.inner / count;
    std::int64_t k = thread / lanes.inner % count;
    const std::int64_t key = keys[order[k]];
    if (key < 0 || (k != 0 && keys[order[k - 1]] == key)) return;
    T& target = out[(outer * lanes.length + key) * lanes.inner + inner];
    T total = target;
    for (; k < count && keys[order[k]] == key; ++k)
      total += in[(outer * count + order[k]) * lanes.inner + inner];
    target = total;
  }
};

template <class T>
void scatter_sorted(const Stream& stream, const View& in, Lanes lanes, const Picks& picks,
                    const View& out) {
  const std::int64_t count = picks.shared ? picks.count : in.numel;
  View keys = picks.index.repacked({1, count});
  keys.storage = stream.scratch(2 * keys.bytes());
  keys.data = keys.storage->data();
  const View order = keys.restrided(keys.shape, keys.strides, count);
  for_each(stream, count, Destinations{{stream, lanes, picks}, keys.as<std::int64_t>()});
  run(stream, task::Sort{keys, false, order});
  if (!picks.shared) lanes = {1, out.numel, 1};
  for_each(stream, in.numel,
           AddRuns<T>{lanes, count, keys.as<std::int64_t>(), order.as<std::int64_t>(), in.as<T>(),
                      out.as<T>()});
}

template <class T>
void scatter_add_as(const Stream& stream, const View& in, Lanes lanes, const Picks& picks,
                    const View& out) {
  if (picks.count > 4096) return scatter_sorted<T>(stream, in, lanes, picks, out);
  const std::int64_t count = lanes.outer * lanes.inner;
  const std::int64_t wanted =
      std::min({std::int64_t{stream.processors} * 1024 / count, lanes.length, picks.count});
  const auto parts = static_cast<std::int64_t>(
      std::bit_floor(static_cast<std::uint64_t>(std::max<std::int64_t>(wanted, 1))));
  for_each(stream, count * parts,
           ScatterAdd<T>{{stream, lanes, picks}, parts, in.as<T>(), out.as<T>()});
}

}  // namespace

void run(const Stream& stream, const task::Gather& task) {
  visit_size(task.in.dtype, [&](auto element) {
    using T = decltype(element);
    for_each(stream, task.out.numel,
             Gather<T>{{stream, task.lanes, task.picks}, task.in.as<T>(), task.out.as<T>()});
  });
}

void run(const Stream& stream, const task::Scatter& task) {
  const auto& [in, lanes, picks, out] = task;
  if (in.dtype == DType::float32) return scatter_add_as<float>(stream, in, lanes, picks, out);
  if (in.dtype == DType::float64) return scatter_add_as<double>(stream, in, lanes, picks, out);
  scatter_add_as<std::uint64_t>(stream, in, lanes, picks, out);
}

}  // namespace spool::detail::gpu
