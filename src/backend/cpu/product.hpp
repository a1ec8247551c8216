#pragma once

#include "backend/cpu/parallel.hpp"

namespace spool::detail::host {

/// A `task::Matmul` with its sizes: a batch of (m, k) matrices times a batch of (k, n) ones.
struct Product : task::Matmul {
  std::int64_t batch = out.shape[0], m = a.shape[1], n = b.shape[2], k = a.shape[2];
  MatrixLayout left = MatrixLayout::of(a), right = MatrixLayout::of(b);

  /// In multiplications, with the overhead of a call for each matrix.
  std::int64_t cost() const { return batch * (m * n * k + 4096); }

  /// Whether threads are better spent on whole matrices than within each.
  bool shares_batch(int threads) const {
    return threads > 1 && (batch % threads == 0 || batch >= 4L * threads);
  }

  /// Calls `multiply(a, b, out)` with the addresses of each three matrices; if `shared`, from
  /// several threads, on each of which a library must then start no more.
  template <class Multiply>
  void each_matrix(bool shared, const Multiply& multiply) const {
    const auto run = [&](std::int64_t begin, std::int64_t end) {
      const std::int64_t size = element_size(out.dtype);
      for (std::int64_t i = begin; i < end; ++i)
        multiply(a.data + i * a.strides[0] * size, b.data + i * b.strides[0] * size,
                 out.data + i * out.strides[0] * size);
    };
    if (!shared) return run(0, batch);
    parallel_for(batch, cost() / batch / 4, [&](std::int64_t begin, std::int64_t end) {
      const ExactThreads alone(1);
      run(begin, end);
    });
  }
};

/// False, with nothing written, if OpenBLAS cannot run now.
bool multiply_with_blas(const Product& product);
/// For elements of under four bytes, as float32 or int32. It converts a block at a time.
void multiply_widened(const Product& product);
/// Slow, but it needs no library and no memory.
void multiply_plainly(const task::Matmul& task);

}  // namespace spool::detail::host
