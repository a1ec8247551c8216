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
/// Lets the current GPU, `device`, reach the memory of `peer` directly, if the machine can.
void enable_peer_access(Device device, Device peer);

/// Each bit of `prelude::Fault` has a word of its own, so that one kernel's report leaves another's
/// standing. Atomics on host memory would not work on every system.
inline constexpr int fault_words = 32;

/// The most launches that go as one, each with tickets of its own.
inline constexpr std::size_t longest_list = 128;
inline constexpr std::int64_t tickets_per_launch = 512;

/// What a kernel launch needs of its device.
struct Stream {
  cudaStream_t handle = nullptr;
  Allocator* allocator = nullptr;
  unsigned* faults = nullptr;  ///< Host memory that kernels write, read after each synchronisation.
  unsigned* tickets = nullptr;  ///< Each counts finished blocks, and is zero between kernels.
  int architecture = 0;         ///< As in sm_90.
  int processors = 0;
  int most_shared_bytes = 0;  ///< For a block that asks for them.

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

/// Whether it is one common primitive on contiguous operands, which `transform` gives to CUB.
bool is_transform(const task::Map& launch);
void transform(const Stream& stream, const task::Map& launch);

/// Writes the address of each matrix of three views of (outer, inner, rows, columns), view by view.
void list_matrices(const Stream& stream, std::array<const View*, 3> views, void** addresses);

// The kernel for each task that needs no more than the stream.
void run(const Stream& stream, const task::Iota& task);
void run(const Stream& stream, const task::RandomBits& task);
void run(const Stream& stream, const task::Drop& task);
void run(const Stream& stream, const task::ScoreLogits& task);
void run(const Stream& stream, const task::LogitSlopes& task);
void run(const Stream& stream, const task::FoldLanes& task);
void run(const Stream& stream, const task::FoldSegments& task);
void run(const Stream& stream, const task::Scan& task);
void run(const Stream& stream, const task::FindExtreme& task);
void run(const Stream& stream, const task::Sort& task);
void run(const Stream& stream, const task::Search& task);
void run(const Stream& stream, const task::Resample& task);
void run(const Stream& stream, const task::Select& task);
void run(const Stream& stream, const task::Gather& task);
void run(const Stream& stream, const task::Scatter& task);
void run(const Stream& stream, const task::Pool& task);
void run(const Stream& stream, const task::Unpool& task);
/// These two give a thread to each matrix, or each right side.
void run(const Stream& stream, const task::Factorize& task);
void run(const Stream& stream, const task::Substitute& task);

/// What is left of a Cholesky or LU factorisation after cuSOLVER's calls.
void conclude(const Stream& stream, const task::Factorize& task, const int* pivots);

/// Reports to another stream's `faults` those that this one has when it gets there.
void pass_on_faults(const Stream& stream, unsigned* target);

}  // namespace spool::detail::gpu
