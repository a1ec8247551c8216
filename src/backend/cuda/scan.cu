// Kernels that carry a running total along a lane.
#include "backend/cuda/launch.cuh"

#include <thrust/iterator/counting_iterator.h>
#include <cub/block/block_scan.cuh>
#include <cub/device/device_select.cuh>

namespace spool::detail::gpu {
namespace {

// cub::DeviceScan adds in an order that depends on timing. Here a lane is cut into fixed pieces:
// one round totals them, the totals are scanned, and a second round starts each piece from those.

/// Piece `p` of a lane starts from `before[p - 1]`. Only one of `totals` and `out` is written.
template <class T, class Sum>
struct Pieces {
  const T* in;
  Lanes lanes;
  std::int64_t size;
  std::int64_t count;  ///< Per lane.
  const Sum* before;
  Sum* totals;
  T* out;
  Folding<Sum> op;

  __device__ Sum identity() const { return op.fold == Fold::prod ? 1 : 0; }

  /// One thread for each piece, where neighbouring threads read neighbouring lanes.
  __device__ void operator()(std::int64_t task) const {
    const std::int64_t piece = task / lanes.inner % count;
    const std::int64_t outer = task / lanes.inner / count;
    Sum total = before != nullptr && piece != 0 ? before[task - lanes.inner] : identity();
    for (std::int64_t k = piece * size; k < (piece + 1) * size && k < lanes.length; ++k) {
      const std::int64_t i = (outer * lanes.length + k) * lanes.inner + task % lanes.inner;
      total = op(total, in[i]);
      if (out != nullptr) out[i] = static_cast<T>(total);
    }
    if (totals != nullptr) totals[task] = total;
  }
};

/// One block for each piece of a row.
template <class T, class Sum>
__global__ void __launch_bounds__(block_threads) scan_rows(Pieces<T, Sum> pieces) {
  using Scan = cub::BlockScan<Sum, block_threads>;
  __shared__ typename Scan::TempStorage shared;
  const std::int64_t length = pieces.lanes.length;
  for (std::int64_t task = blockIdx.x; task < pieces.lanes.outer * pieces.count;
       task += gridDim.x) {
    const std::int64_t row = task / pieces.count * length;
    const std::int64_t start = task % pieces.count * pieces.size;
    Sum total =
        pieces.before != nullptr && start != 0 ? pieces.before[task - 1] : pieces.identity();
    for (std::int64_t at = start; at < start + pieces.size && at < length; at += block_threads) {
      const std::int64_t k = at + threadIdx.x;
      Sum value = k < length ? pieces.in[row + k] : pieces.identity();
      Sum of_block;
      Scan(shared).InclusiveScan(value, value, pieces.op, of_block);
      if (pieces.out != nullptr && k < length)
        pieces.out[row + k] = static_cast<T>(pieces.op(total, value));
      total = pieces.op(total, of_block);
      __syncthreads();
    }
    if (pieces.totals != nullptr && threadIdx.x == 0) pieces.totals[task] = total;
  }
}

template <class T, class Sum>
void scan_as(const Stream& stream, Fold fold, const T* in, Lanes lanes, T* out) {
  const bool by_blocks = lanes.inner == 1 && lanes.length > 32;
  const std::int64_t size = by_blocks ? 16 * block_threads : 256;
  const std::int64_t count = ceil_div(lanes.length, size);
  const std::int64_t tasks = lanes.outer * count * lanes.inner;
  const auto round = [&](const Sum* before, Sum* totals, T* result) {
    const Pieces<T, Sum> pieces{in, lanes, size, count, before, totals, result, {fold}};
    if (!by_blocks) return for_each(stream, tasks, pieces);
    scan_rows<<<blocks_for(tasks * block_threads), block_threads, 0, stream.handle>>>(pieces);
    check(cudaGetLastError(), "launching a kernel");
  };
  if (count == 1) return round(nullptr, nullptr, out);
  const Ref<Storage> scratch = stream.scratch(tasks * sizeof(Sum));
  auto* totals = reinterpret_cast<Sum*>(scratch->data());
  round(nullptr, totals, nullptr);
  scan_as<Sum, Sum>(stream, fold, totals, {lanes.outer, count, lanes.inner}, totals);
  round(totals, nullptr, out);
}

}  // namespace

void run(const Stream& stream, const task::Scan& task) {
  const auto& [in, lanes, out, fold] = task;
  using Word = std::uint64_t;
  if (in.dtype == DType::float32)
    return scan_as<float, double>(stream, fold, in.as<float>(), lanes, out.as<float>());
  if (in.dtype == DType::float64)
    return scan_as<double, double>(stream, fold, in.as<double>(), lanes, out.as<double>());
  scan_as<Word, Word>(stream, fold, in.as<Word>(), lanes, out.as<Word>());
}

void run(const Stream& stream, const task::Select& task) {
  const Ref<Storage> found = stream.scratch(sizeof(std::int64_t));
  with_workspace(stream, [&](void* workspace, std::size_t& bytes) {
    return cub::DeviceSelect::Flagged(workspace, bytes, thrust::counting_iterator<std::int64_t>(0),
                                      task.mask.as<const bool>(), task.out.as<std::int64_t>(),
                                      reinterpret_cast<std::int64_t*>(found->data()),
                                      task.mask.numel, stream.handle);
  });
}

}  // namespace spool::detail::gpu
