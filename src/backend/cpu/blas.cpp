// Products through OpenBLAS. It is loaded late because it maps a buffer for each core as it starts,
// and tries for ever if there is no room.
#include "backend/cpu/libraries.hpp"
#include "backend/cpu/product.hpp"
#include "core/fork.hpp"
#include "core/late_library.hpp"
#include "core/log.hpp"
#include "openblas_folder.hpp"

#include <cblas.h>

#include <complex>
#include <cstdlib>

namespace spool::detail::host {
namespace {

/// Its code, with that of the Fortran runtime.
constexpr std::size_t code_bytes = 64 * megabyte;
/// For each of its threads, and each caller: 128 MB, and a little from malloc.
constexpr std::size_t buffer_bytes = 136 * megabyte;

struct OpenBlas : LateLibrary {
  OpenBlas() : LateLibrary("libopenblas", 0, SPOOL_OPENBLAS_FOLDER) {
    delay_fork_handlers();  // Its own handler takes back the buffers of a product that is running.
  }

  SPOOL_LATE(cblas_sgemm);
  SPOOL_LATE(cblas_dgemm);
  SPOOL_LATE(cblas_cgemm);
  SPOOL_LATE(cblas_zgemm);
  SPOOL_LATE(openblas_get_parallel);
  SPOOL_LATE(openblas_get_num_threads);
  SPOOL_LATE(openblas_set_num_threads);
  /// The other builds have one count of threads for the process, or are not safe for threads.
  bool follows_openmp = openblas_get_parallel() == OPENBLAS_OPENMP;
  int buffers = openblas_get_num_threads();
};

/// At least the number of threads for which OpenBLAS makes buffers as it starts.
int starting_threads() {
  const auto setting = [](const char* name) {
    const char* text = std::getenv(name);
    return text != nullptr ? std::atoi(text) : 0;
  };
  const int cores = omp_get_num_procs(), openmp = setting("OMP_NUM_THREADS");
  return std::max({omp_get_max_threads(), openmp > 0 ? openmp : cores,
                   std::min(cores, setting("OPENBLAS_NUM_THREADS"))});
}

/// Null if it cannot be used now.
const OpenBlas* open_blas() {
  static constinit std::atomic<const OpenBlas*> loaded = nullptr;
  if (const OpenBlas* blas = loaded) return blas;
  const ForkDelay delay;
  if (is_exiting()) return nullptr;
  // Recent releases never use more threads than OpenMP offered at their start.
  const ExactThreads offer(std::max(get_num_threads(), omp_get_max_threads()));
  const std::size_t bytes = code_bytes + starting_threads() * (buffer_bytes + stack_bytes());
  if (memory_is_capped() && !make_room(bytes + buffer_bytes)) {
    log_event(LogLevel::warning,
              "cpu: a product runs slowly, as there is no room to load OpenBLAS");
    return nullptr;
  }
  return loaded = &made_once([] { return OpenBlas(); });
}

void multiply(const OpenBlas& blas, const Product& product, const void* a, const void* b,
              void* out) {
  const auto call = [&]<class T>(auto gemm, auto alpha, auto beta, T* result) {
    const auto size = [](std::int64_t value) { return static_cast<int>(value); };
    gemm(CblasRowMajor, product.left.transposed ? CblasTrans : CblasNoTrans,
         product.right.transposed ? CblasTrans : CblasNoTrans, size(product.m), size(product.n),
         size(product.k), alpha, static_cast<const T*>(a), size(product.left.leading),
         static_cast<const T*>(b), size(product.right.leading), beta, result, size(product.n));
  };
  const std::array<std::complex<double>, 2> wide{1, product.accumulate ? 1 : 0};
  const std::array<std::complex<float>, 2> single{1, product.accumulate ? 1 : 0};
  const DType dtype = product.out.dtype;
  if (dtype == float32) call(blas.cblas_sgemm, 1.0F, single[1].real(), static_cast<float*>(out));
  if (dtype == float64) call(blas.cblas_dgemm, 1.0, wide[1].real(), static_cast<double*>(out));
  if (dtype == complex64) call(blas.cblas_cgemm, single.data(), &single[1], out);
  if (dtype == complex128) call(blas.cblas_zgemm, wide.data(), &wide[1], out);
}

/// OpenBLAS resizes its pool of buffers with no lock. Held within `call_library` alone.
constinit std::mutex pool_mutex;

}  // namespace

bool multiply_with_blas(const Product& product) {
  if (std::max({product.m, product.n, product.k, product.left.leading, product.right.leading}) >
      std::numeric_limits<int>::max())
    return false;
  const OpenBlas* blas = open_blas();
  if (blas == nullptr) return false;
  const int threads = library_threads(product.cost());
  const auto run = [&](bool is_capped) {
    // Callers that take turns need one buffer between them.
    const bool takes_turns = is_capped || !blas->follows_openmp;
    const bool shared = !takes_turns && product.shares_batch(threads);
    std::unique_lock lock(pool_mutex, std::defer_lock);
    if (takes_turns || (threads > 1 && !shared)) lock.lock();
    const int previous = blas->follows_openmp ? threads : blas->openblas_get_num_threads();
    if (previous != threads) blas->openblas_set_num_threads(threads);
    product.each_matrix(shared, [&](const void* a, const void* b, void* out) {
      multiply(*blas, product, a, b, out);
    });
    if (previous != threads) blas->openblas_set_num_threads(previous);
  };
  return call_library(threads, (1 + std::max(threads - blas->buffers, 0)) * buffer_bytes,
                      std::cref(run));
}

}  // namespace spool::detail::host
