#pragma once

#include "backend/cpu/libraries.hpp"
#include "core/late_library.hpp"

#include <cblas.h>

// OpenBLAS, with its LAPACK. It is loaded late because it maps a buffer for each core as it starts,
// and tries for ever if there is no room.

namespace spool::detail::host {

struct OpenBlas : LateLibrary {
  OpenBlas();
  using LateLibrary::find;

  SPOOL_LATE(cblas_sgemm);
  SPOOL_LATE(cblas_dgemm);
  SPOOL_LATE(cblas_cgemm);
  SPOOL_LATE(cblas_zgemm);
  SPOOL_LATE(cblas_strsm);
  SPOOL_LATE(cblas_dtrsm);
  SPOOL_LATE(openblas_get_parallel);
  SPOOL_LATE(openblas_get_num_threads);
  SPOOL_LATE(openblas_set_num_threads);
  /// The other builds have one count of threads for the process, or are not safe for threads.
  bool follows_openmp = openblas_get_parallel() == OPENBLAS_OPENMP;
  int buffers = openblas_get_num_threads();
};

/// Runs `work` with up to `threads` for OpenBLAS. If it `may_share` a batch between them, `work` is
/// told whether to. False, with nothing run, if OpenBLAS cannot run now.
bool with_open_blas(int threads, bool may_share,
                    const std::function<void(const OpenBlas& blas, bool shared)>& work);

}  // namespace spool::detail::host
