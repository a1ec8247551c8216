#pragma once

#include "backend/cuda/stream.hpp"
#include "core/late_library.hpp"

#include <cusolverDn.h>

namespace spool::detail::gpu {

// clang-format off
#define SPOOL_SOLVER_ROUTINES(X)                                                                   \
  X(potrf_bufferSize) X(potrf) X(getrf_bufferSize) X(getrf) X(getrs) X(geqrf_bufferSize) X(geqrf)  \
  X(orgqr_bufferSize) X(orgqr) X(syevd_bufferSize) X(syevd) X(gesvd_bufferSize) X(gesvd)
// clang-format on

/// cuSOLVER on one device's stream.
class Solver : LateLibrary {
 public:
  explicit Solver(const Stream& stream);
  /// With a few calls for each matrix.
  void factorize(const task::Factorize& task) const;

 private:
  template <class T>
  void factorize_as(const task::Factorize& task) const;

  SPOOL_LATE(cusolverDnCreate);
  SPOOL_LATE(cusolverDnDestroy);
  SPOOL_LATE(cusolverDnSetStream);
#define SPOOL_BOTH(routine)         \
  SPOOL_LATE(cusolverDnS##routine); \
  SPOOL_LATE(cusolverDnD##routine);
  SPOOL_SOLVER_ROUTINES(SPOOL_BOTH)
#undef SPOOL_BOTH

  const Stream& stream_;
  std::unique_ptr<cusolverDnContext, decltype(&::cusolverDnDestroy)> handle_;
};

}  // namespace spool::detail::gpu
