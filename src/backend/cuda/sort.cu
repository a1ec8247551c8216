// All rows are sorted at once by CUB's radix sort, which is stable: by value, and then by row.
#include "backend/cuda/launch.cuh"

#include <cub/device/device_radix_sort.cuh>

#include <bit>

namespace spool::detail::gpu {
namespace {

template <class T>
void write_keys(const Stream& stream, const task::Sort& task, std::uint64_t* keys,
                std::int64_t* positions) {
  const T* in = task.in.as<T>();
  const bool descending = task.descending;
  for_each(stream, task.in.numel, [=] __device__(std::int64_t i) {
    const auto key = sort_key(in[i]);
    keys[i] = descending ? ~key : key;
    positions[i] = i;
  });
}

}  // namespace

void run(const Stream& stream, const task::Sort& task) {
  const std::int64_t n = task.in.numel, length = task.in.shape[1], count = task.out.shape[1];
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
  visit_dtype<DType::boolean, DType::float64>(
      task.in.dtype, [&]<DType dtype, class T>(DTypeTag<dtype, T>) {
        write_keys<T>(stream, task, keys.Current(), positions.Current());
      });
  sort(element_size(task.in.dtype) == 8 ? 64 : 32);
  if (task.in.shape[0] > 1) {
    std::uint64_t* rows = keys.Current();
    const std::int64_t* by_value = positions.Current();
    for_each(stream, n, [=] __device__(std::int64_t i) { rows[i] = by_value[i] / length; });
    sort(static_cast<int>(std::bit_width(static_cast<std::uint64_t>(task.in.shape[0] - 1))));
  }
  const std::int64_t* sorted = positions.Current();
  auto* out = task.out.as<std::int64_t>();
  for_each(stream, task.out.numel, [=] __device__(std::int64_t i) {
    out[i] = sorted[i / count * length + i % count] - i / count * length;
  });
}

}  // namespace spool::detail::gpu
