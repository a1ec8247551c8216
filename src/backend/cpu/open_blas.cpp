#include "backend/cpu/open_blas.hpp"

#include "backend/cpu/parallel.hpp"
#include "core/fork.hpp"
#include "core/log.hpp"
#include "openblas_folder.hpp"

#include <cstdlib>

namespace spool::detail::host {
namespace {

/// Its code, with that of the Fortran runtime.
constexpr std::size_t code_bytes = 64 * megabyte;
/// For each of its threads, and each caller: 128 MB, and a little from malloc.
constexpr std::size_t buffer_bytes = 136 * megabyte;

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
              "cpu: products and factorisations run slowly, as there is no room to load OpenBLAS");
    return nullptr;
  }
  return loaded = &made_once([] { return OpenBlas(); });
}

/// OpenBLAS resizes its pool of buffers with no lock. Held within `call_library` alone.
constinit std::mutex pool_mutex;

}  // namespace

OpenBlas::OpenBlas() : LateLibrary("libopenblas", 0, SPOOL_OPENBLAS_FOLDER) {
  delay_fork_handlers();  // Its own handler takes back the buffers of a product that is running.
}

bool with_open_blas(int threads, bool may_share,
                    const std::function<void(const OpenBlas&, bool)>& work) {
  const OpenBlas* blas = open_blas();
  if (blas == nullptr) return false;
  const auto run = [&](bool is_capped) {
    // Callers that take turns need one buffer between them.
    const bool takes_turns = is_capped || !blas->follows_openmp;
    const bool shared = !takes_turns && may_share;
    std::unique_lock lock(pool_mutex, std::defer_lock);
    if (takes_turns || (threads > 1 && !shared)) lock.lock();
    const int previous = blas->follows_openmp ? threads : blas->openblas_get_num_threads();
    if (previous != threads) blas->openblas_set_num_threads(threads);
    work(*blas, shared);
    if (previous != threads) blas->openblas_set_num_threads(previous);
  };
  return call_library(threads, (1 + std::max(threads - blas->buffers, 0)) * buffer_bytes,
                      std::cref(run));
}

}  // namespace spool::detail::host
