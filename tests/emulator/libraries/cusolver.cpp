// cuSOLVER's dense factorisations. They are documented as LAPACK's, which does the work here.
#include "libraries/elements.hpp"
#include "runtime/stream.hpp"

#include <cusolverDn.h>
#include <dlfcn.h>

using namespace emulator;

namespace {

constexpr cusolverStatus_t invalid = CUSOLVER_STATUS_INVALID_VALUE;

struct Context {
  int device;
  Word own_memory;
  cudaStream_t stream = nullptr;
};

Handles<cusolverDnHandle_t, Context, CUSOLVER_STATUS_NOT_INITIALIZED> contexts("cuSOLVER handle");

template <class Body>
cusolverStatus_t solver_call(const char* name, Body body) {
  return library_call(name, CUSOLVER_STATUS_EXECUTION_FAILED, body);
}

/// The elements that a workspace must have. The real library has formulas of its own.
int length_for(int m, int n) { return 2 * (m + 1) * (n + 1) + 64 * (m + n); }

/// A column-major matrix in device memory.
template <class T>
struct Matrix {
  Matrix(const T* data, int rows, int columns = 1, int leading = -1)
      : data(data), rows(rows), columns(columns), leading(leading < 0 ? rows : leading) {
    if (rows < 0 || columns < 0 || (leading >= 0 && leading < std::max(rows, 1)))
      fail(invalid, "a matrix of ", rows, " by ", columns, " with leading dimension ", leading);
  }
  T* resolved() const {
    return elements<T>(data, rows == 0 || columns == 0 ? 0 : Word(columns - 1) * leading + rows);
  }

  const T* data;
  int rows, columns, leading;
};

template <class T>
T* address(const Matrix<T>& matrix) {
  return matrix.resolved();
}
template <class T>
const T* address(const T& number) {
  return &number;
}

/// Queues a routine of LAPACK. It gets `args`, then `info`, then the lengths of two strings.
template <class T, class... Args>
void enqueue(cusolverDnHandle_t handle, const char* routine, int* info, Args... args) {
  static void* const library = dlopen("libopenblas.so.0", RTLD_NOW);
  void* const function =
      dlsym(library, text(std::is_same_v<T, float> ? 's' : 'd', routine, '_').c_str());
  if (function == nullptr) unsupported("cuSOLVER without OpenBLAS");
  const auto work = [=] {
    reinterpret_cast<void (*)(decltype(address(args))..., int*, size_t, size_t)>(function)(
        address(args)..., elements<int>(info, 1), 1, 1);
  };
  stream_for_kernel(contexts[handle]->stream).enqueue("cuSOLVER calls", {routine, work});
}

template <class T>
Matrix<T> workspace(T* work, int length, int m, int n) {
  if (length < length_for(m, n)) fail(invalid, "the workspace is too small");
  elements<T>(work, length);
  return {work, length};
}

char letter(cublasFillMode_t fill) {
  if (fill > CUBLAS_FILL_MODE_UPPER) fail(invalid, "a triangle must be upper or lower");
  return fill == CUBLAS_FILL_MODE_UPPER ? 'U' : 'L';
}

cusolverStatus_t give_length(cusolverDnHandle_t handle, int m, int n, int* length) {
  return solver_call("a bufferSize of cuSOLVER", [&] {
    contexts[handle];
    if (m < 0 || n < 0) fail(invalid, "a negative size");
    *length = length_for(m, n);
  });
}

template <class T>
void decompose(cusolverDnHandle_t handle, char job_u, char job_vt, int m, int n, T* a, int lda,
               T* values, T* u, int ldu, T* vt, int ldvt, T* work, int length, int* info) {
  if (m < n) fail(invalid, "gesvd takes no matrix that is wider than tall");
  if (job_vt != 'A' || (job_u != 'A' && job_u != 'S')) unsupported("gesvd without vectors");
  enqueue<T>(handle, "gesvd", info, job_u, job_vt, m, n, Matrix(a, m, n, lda), lda,
             Matrix(values, n), Matrix(u, m, job_u == 'A' ? m : n, ldu), ldu,
             Matrix(vt, n, n, ldvt), ldvt, workspace(work, length, m, n), length);
}

}  // namespace

// NOLINTBEGIN(bugprone-macro-parentheses): T is a type
#define ROUTINES(P, T)                                                                             \
  cusolverStatus_t cusolverDn##P##potrf_bufferSize(cusolverDnHandle_t handle, cublasFillMode_t,    \
                                                   int n, T*, int, int* length) {                  \
    return give_length(handle, n, n, length);                                                      \
  }                                                                                                \
  cusolverStatus_t cusolverDn##P##potrf(cusolverDnHandle_t handle, cublasFillMode_t fill, int n,   \
                                        T* a, int lda, T* work, int length, int* info) {           \
    return solver_call(__func__, [&] {                                                             \
      workspace(work, length, n, n);                                                               \
      enqueue<T>(handle, "potrf", info, letter(fill), n, Matrix(a, n, n, lda), lda);               \
    });                                                                                            \
  }                                                                                                \
  cusolverStatus_t cusolverDn##P##getrf_bufferSize(cusolverDnHandle_t handle, int m, int n, T*,    \
                                                   int, int* length) {                             \
    return give_length(handle, m, n, length);                                                      \
  }                                                                                                \
  cusolverStatus_t cusolverDn##P##getrf(cusolverDnHandle_t handle, int m, int n, T* a, int lda,    \
                                        T* work, int* pivots, int* info) {                         \
    return solver_call(__func__, [&] {                                                             \
      workspace(work, length_for(m, n), m, n);                                                     \
      enqueue<T>(handle, "getrf", info, m, n, Matrix(a, m, n, lda), lda,                           \
                 Matrix(pivots, std::min(m, n)));                                                  \
    });                                                                                            \
  }                                                                                                \
  cusolverStatus_t cusolverDn##P##getrs(cusolverDnHandle_t handle, cublasOperation_t op, int n,    \
                                        int count, const T* a, int lda, const int* pivots, T* b,   \
                                        int ldb, int* info) {                                      \
    return solver_call(__func__, [&] {                                                             \
      enqueue<T>(handle, "getrs", info, op == CUBLAS_OP_N ? 'N' : 'T', n, count,                   \
                 Matrix(a, n, n, lda), lda, Matrix(pivots, n), Matrix(b, n, count, ldb), ldb);     \
    });                                                                                            \
  }                                                                                                \
  cusolverStatus_t cusolverDn##P##geqrf_bufferSize(cusolverDnHandle_t handle, int m, int n, T*,    \
                                                   int, int* length) {                             \
    return give_length(handle, m, n, length);                                                      \
  }                                                                                                \
  cusolverStatus_t cusolverDn##P##geqrf(cusolverDnHandle_t handle, int m, int n, T* a, int lda,    \
                                        T* tau, T* work, int length, int* info) {                  \
    return solver_call(__func__, [&] {                                                             \
      enqueue<T>(handle, "geqrf", info, m, n, Matrix(a, m, n, lda), lda,                           \
                 Matrix(tau, std::min(m, n)), workspace(work, length, m, n), length);              \
    });                                                                                            \
  }                                                                                                \
  cusolverStatus_t cusolverDn##P##orgqr_bufferSize(cusolverDnHandle_t handle, int m, int n, int,   \
                                                   const T*, int, const T*, int* length) {         \
    return give_length(handle, m, n, length);                                                      \
  }                                                                                                \
  cusolverStatus_t cusolverDn##P##orgqr(cusolverDnHandle_t handle, int m, int n, int k, T* a,      \
                                        int lda, const T* tau, T* work, int length, int* info) {   \
    return solver_call(__func__, [&] {                                                             \
      if (n > m || k > n) fail(invalid, "orgqr needs m >= n >= k");                                \
      enqueue<T>(handle, "orgqr", info, m, n, k, Matrix(a, m, n, lda), lda, Matrix(tau, k),        \
                 workspace(work, length, m, n), length);                                           \
    });                                                                                            \
  }                                                                                                \
  cusolverStatus_t cusolverDn##P##syevd_bufferSize(cusolverDnHandle_t handle, cusolverEigMode_t,   \
                                                   cublasFillMode_t, int n, const T*, int,         \
                                                   const T*, int* length) {                        \
    return give_length(handle, n, n, length);                                                      \
  }                                                                                                \
  cusolverStatus_t cusolverDn##P##syevd(cusolverDnHandle_t handle, cusolverEigMode_t job,          \
                                        cublasFillMode_t fill, int n, T* a, int lda, T* values,    \
                                        T* work, int length, int* info) {                          \
    return solver_call(__func__, [&] {                                                             \
      enqueue<T>(handle, "syev", info, job == CUSOLVER_EIG_MODE_VECTOR ? 'V' : 'N', letter(fill),  \
                 n, Matrix(a, n, n, lda), lda, Matrix(values, n), workspace(work, length, n, n),   \
                 length);                                                                          \
    });                                                                                            \
  }                                                                                                \
  cusolverStatus_t cusolverDn##P##gesvd_bufferSize(cusolverDnHandle_t handle, int m, int n,        \
                                                   int* length) {                                  \
    return give_length(handle, m, n, length);                                                      \
  }                                                                                                \
  cusolverStatus_t cusolverDn##P##gesvd(                                                           \
      cusolverDnHandle_t handle, signed char job_u, signed char job_vt, int m, int n, T* a,        \
      int lda, T* values, T* u, int ldu, T* vt, int ldvt, T* work, int length, T*, int* info) {    \
    return solver_call(__func__, [&] {                                                             \
      decompose(handle, static_cast<char>(job_u), static_cast<char>(job_vt), m, n, a, lda, values, \
                u, ldu, vt, ldvt, work, length, info);                                             \
    });                                                                                            \
  }
// NOLINTEND(bugprone-macro-parentheses)

extern "C" {

cusolverStatus_t cusolverDnCreate(cusolverDnHandle_t* handle) {
  return library_call(__func__, CUSOLVER_STATUS_NOT_INITIALIZED, [&] {
    check_unsafe_call();  // The real one allocates.
    *handle = contexts.add({use_device(), allocate(handle_bytes, use_device()).address});
  });
}

cusolverStatus_t cusolverDnDestroy(cusolverDnHandle_t handle) {
  return solver_call(__func__, [&] {
    check_unsafe_call();
    run_all_streams(contexts[handle]->device);
    release(contexts[handle]->own_memory, true);
    contexts.remove(handle);
  });
}

cusolverStatus_t cusolverDnSetStream(cusolverDnHandle_t handle, cudaStream_t stream) {
  return solver_call(__func__, [&] {
    stream_of(stream);
    contexts[handle]->stream = stream;
  });
}

ROUTINES(S, float)
ROUTINES(D, double)
}
