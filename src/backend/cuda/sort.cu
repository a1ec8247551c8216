// All rows are sorted at once by CUB's radix sort, which is stable: by value, and then by row.
#include "backend/cuda/launch.cuh"
#include "backend/sort_key.hpp"

#include <cub/device/device_radix_sort.cuh>

#include <bit>

namespace spool::detail::gpu {
namespace {

template <class T>
struct KeysOfValues {
  const T* in;
  bool descending;
  std::uint64_t* keys;
  std::int64_t* positions;
  __device__ void operator()(std::int64_t i) const {
    const auto key = sort_key(in[i]);
    keys[i] = descending ? ~key : key;
    positions[i] = i;
  }
};

struct KeysOfRows {
  std::int64_t length;
  std::uint64_t* keys;
  const std::int64_t* positions;
  __device__ void operator()(std::int64_t i) const { keys[i] = positions[i] / length; }
};

struct FirstOfEachRow {
  std::int64_t length;
  std::int64_t count;
  const std::int64_t* positions;
  std::int64_t* out;
  __device__ void operator()(std::int64_t i) const {
    out[i] = positions[i / count * length + i % count] - i / count * length;
  }
};

}  // namespace

void run(const Stream& stream, const task::Sort& task) {
  const std::int64_t n = task.in.numel;
  const Ref<Storage> scratch = stream.scratch(4 * n * sizeof(std::uint64_t));
  auto* key_room = reinterpret_cast<std::uint64_t*>(scratch->data());
  auto* position_room = reinterpret_cast<std::int64_t*>(key_room + 2 * n);
  cub::DoubleBuffer<std::uint64_t> keys(key_room, key_room + n);
  cub::DoubleBuffer<std::int64_t> positions(position_room, position_room + n);
  const auto sort = [&](int bits) {
    with_workspace(stream, [&](void* workspace, std::size_t& bytes) {
      return cub::DeviceRadixSort::SortPairs(workspace, bytes, keys, positions, n, 0, bits,
                                             stream.handle);
    });
  };
  visit_dtype<DType::boolean, DType::float64>(task.in.dtype, [&](auto tag) {
    using T = typename decltype(tag)::type;
    for_each(
        stream, n,
        KeysOfValues<T>{task.in.as<T>(), task.descending, keys.Current(), positions.Current()});
  });
  sort(element_size(task.in.dtype) == 8 ? 64 : 32);
  if (task.in.shape[0] > 1) {
    for_each(stream, n, KeysOfRows{task.in.shape[1], keys.Current(), positions.Current()});
    sort(static_cast<int>(std::bit_width(static_cast<std::uint64_t>(task.in.shape[0] - 1))));
  }
  for_each(stream, task.out.numel,
           FirstOfEachRow{task.in.shape[1], task.out.shape[1], positions.Current(),
                          task.out.as<std::int64_t>()});
}

}  // namespace spool::detail::gpu
