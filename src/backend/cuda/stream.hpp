#pragma once

#include "backend/backend.hpp"
#include "backend/cuda/runtime.hpp"

#include <algorithm>

namespace spool::detail::gpu {

/// As in sm_90.
int architecture_of(Device device);
/// The oldest that nvcc compiled this build's kernels for.
int oldest_architecture();

/// Throws unless the machine has this GPU, and this build can run on it.
void check_usable(Device device);

/// Each bit of `prelude::Fault` has a word of its own, so that one kernel's report leaves another's
/// standing. Atomics on host memory would not work on every system.
inline constexpr int fault_words = 32;

/// What a kernel launch needs of its device.
struct Stream {
  cudaStream_t handle = nullptr;
  Allocator* allocator = nullptr;
  unsigned* faults = nullptr;  ///< Host memory that kernels write, read after each synchronisation.
  unsigned* ticket = nullptr;  ///< Counts finished blocks, and is zero between kernels.
  int architecture = 0;        ///< As in sm_90.
  int processors = 0;

  /// Memory for kernels that are being enqueued. Work on one stream is ordered, so it can be
  /// dropped as soon as they are.
  Ref<Storage> scratch(std::size_t bytes) const {
    return Storage::allocate(*allocator, std::max<std::size_t>(bytes, 1));
  }
};

inline constexpr int block_threads = 256;

/// Blocks for a loop that strides by the size of the grid.
inline unsigned blocks_for(std::int64_t threads) {
  return static_cast<unsigned>(
      std::clamp<std::int64_t>(ceil_div(threads, block_threads), 1, 1 << 22));
}

// The kernels; backend.hpp says what each does.
/// Runs a launch through CUB if it is one common primitive on contiguous operands.
bool transform(const Stream& stream, const Launch& launch);
void iota(const Stream& stream, const View& out);
void random_bits(const Stream& stream, const View& out, const std::int64_t* state,
                 bool state_on_device);
void reduce(const Stream& stream, Fold fold, const View& in, Lanes lanes, const View& out);
void reduce_segments(const Stream& stream, Fold fold, const View& in, const View& offsets,
                     const View& out);
void moments(const Stream& stream, const View& in, const View* weights, Lanes lanes,
             const View& centres, const View& sums);
void scan(const Stream& stream, const View& in, Lanes lanes, const View& out);
void find_extreme(const Stream& stream, Fold fold, const View& in, Lanes lanes, const View& out);
void argsort(const Stream& stream, const View& in, bool descending, const View& out);
void find_true(const Stream& stream, const View& mask, const View& out);
void sum_exp(const Stream& stream, const View& in, std::int64_t rows, const View& peaks,
             const View& sums, const View* exps);
void max_pool(const Stream& stream, const Window& window, const View& in, const View& out,
              const View& pixels);
void gather(const Stream& stream, const View& in, Lanes lanes, const Picks& picks, const View& out);
void scatter_add(const Stream& stream, const View& in, Lanes lanes, const Picks& picks,
                 const View& out);

}  // namespace spool::detail::gpu
