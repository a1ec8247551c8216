#include "backend/cuda/solver.hpp"

#include "backend/small_matrices.hpp"

namespace spool::detail::gpu {
namespace {

void check_solver(cusolverStatus_t status) {
  if (status != CUSOLVER_STATUS_SUCCESS)
    fail("linalg", "cuSOLVER failed with status ", static_cast<int>(status),
         status == CUSOLVER_STATUS_ALLOC_FAILED ? ", as it is out of memory" : "");
}

}  // namespace

Solver::Solver(const Stream& stream)
    : LateLibrary("libcusolver", CUSOLVER_VER_MAJOR),
      stream_(stream),
      handle_(nullptr, cusolverDnDestroy) {
  cusolverDnHandle_t handle = nullptr;
  check_solver(cusolverDnCreate(&handle));
  handle_.reset(handle);
  check_solver(cusolverDnSetStream(handle, stream.handle));
}

#define SPOOL_SOLVE(routine, ...)                          \
  check_solver(std::get<std::is_same_v<T, float> ? 0 : 1>( \
      std::pair(cusolverDnS##routine, cusolverDnD##routine))(handle_.get(), __VA_ARGS__))

// cuSOLVER goes by columns, so a matrix that lies by rows is its transpose.
template <class T>
void Solver::factorize_as(const task::Factorize& task) const {
  const Factoring<T> first(task);
  const std::int64_t batch = task.matrices.shape[0];
  const auto n = static_cast<int>(first.n), m = static_cast<int>(first.m),
             count = static_cast<int>(first.count);
  // The pivots, and then a status that nothing reads.
  const Ref<Storage> integers = stream_.scratch((batch * n + 1) * sizeof(int));
  int* const pivots = reinterpret_cast<int*>(integers->data());
  constexpr cublasFillMode_t upper = CUBLAS_FILL_MODE_UPPER;
  constexpr cusolverEigMode_t vectors = CUSOLVER_EIG_MODE_VECTOR;
  int length = 0;
  Ref<Storage> workspace;
  const auto work = [&] {
    if (!workspace || workspace->bytes() < length * sizeof(T))
      workspace = stream_.scratch(length * sizeof(T));
    return reinterpret_cast<T*>(workspace->data());
  };
  for (std::int64_t i = 0; i < batch; ++i) {
    const Factoring<T> job = first.at(i);
    const auto copy_to_left = [&] {
      check(cudaMemcpyAsync(job.left, job.a, job.n * m * sizeof(T), cudaMemcpyDeviceToDevice,
                            stream_.handle),
            "copying a matrix");
    };
    if (job.method == Factors::cholesky) {
      SPOOL_SOLVE(potrf_bufferSize, upper, n, job.a, n, &length);
      SPOOL_SOLVE(potrf, upper, n, job.a, n, work(), length, job.status);
    } else if (job.method == Factors::lu) {
      SPOOL_SOLVE(getrf_bufferSize, n, n, job.a, n, &length);
      SPOOL_SOLVE(getrf, n, n, job.a, n, work(), pivots + i * n, job.status);
      if (count != 0)
        SPOOL_SOLVE(getrs, CUBLAS_OP_T, n, count, job.a, n, pivots + i * n, job.sides, n,
                    pivots + batch * n);
    } else if (job.method == Factors::qr) {
      SPOOL_SOLVE(geqrf_bufferSize, m, n, job.a, m, &length);
      SPOOL_SOLVE(geqrf, m, n, job.a, m, job.values, work(), length, job.status);
      copy_to_left();
      SPOOL_SOLVE(orgqr_bufferSize, m, count, n, job.left, m, job.values, &length);
      SPOOL_SOLVE(orgqr, m, count, n, job.left, m, job.values, work(), length, job.status);
    } else if (job.method == Factors::eigen) {
      copy_to_left();
      SPOOL_SOLVE(syevd_bufferSize, vectors, upper, n, job.left, n, job.values, &length);
      SPOOL_SOLVE(syevd, vectors, upper, n, job.left, n, job.values, work(), length, job.status);
    } else {
      SPOOL_SOLVE(gesvd_bufferSize, m, n, &length);
      const signed char columns = count == n ? 'S' : 'A';
      SPOOL_SOLVE(gesvd, columns, 'A', m, n, job.a, m, job.values, job.left, m, job.right, n,
                  work(), length, nullptr, job.status);
    }
  }
  if (first.method <= Factors::lu) conclude(stream_, task, pivots);
}

#undef SPOOL_SOLVE

void Solver::factorize(const task::Factorize& task) const {
  task.matrices.dtype == float32 ? factorize_as<float>(task) : factorize_as<double>(task);
}

}  // namespace spool::detail::gpu
