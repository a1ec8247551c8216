// cuBLAS: the general matrix product, and triangular systems.
#include "libraries/products.hpp"

using namespace emulator;

namespace {

Handles<cublasHandle_t, Context, CUBLAS_STATUS_NOT_INITIALIZED> contexts("cuBLAS handle");

template <class T>
void solve_triangular(const Context& context, cublasSideMode_t side, cublasFillMode_t fill,
                      cublasOperation_t op, cublasDiagType_t diagonal, Index m, Index n,
                      const T* alpha, const T* a, Index lda, T* b, Index ldb) {
  const bool is_left = side == CUBLAS_SIDE_LEFT;
  const Index order = is_left ? m : n;
  const Matrices triangle{a, {}, op, order, order, lda, 0}, sides{b, {}, CUBLAS_OP_N, m, n, ldb, 0};
  triangle.check("A");
  sides.check("B");
  if (fill > CUBLAS_FILL_MODE_UPPER) fail(invalid, "A must be upper or lower");
  if (context.pointer_mode != CUBLAS_POINTER_MODE_HOST) unsupported("alpha on the device in trsm");
  const T scale = host_scalar<T>(alpha, invalid);
  const auto solve = [=] {
    const T* const known = triangle.matrix<T>(0);
    T* const x = sides.matrix<T>(0);
    // From the right it is the transposed system, row by row.
    const auto factor = [&](Index i, Index k) {
      return known[is_left ? triangle.at(i, k) : triangle.at(k, i)];
    };
    const bool is_lower = ((fill == CUBLAS_FILL_MODE_LOWER) == (op == CUBLAS_OP_N)) == is_left;
    for (Index lane = 0; lane < (is_left ? n : m); ++lane) {
      const auto unknown = [&](Index i) -> T& {
        return x[is_left ? sides.at(i, lane) : sides.at(lane, i)];
      };
      const auto place = [&](Index turn) { return is_lower ? turn : order - 1 - turn; };
      for (Index turn = 0; turn < order; ++turn) {
        const Index i = place(turn);
        T rest = scale * unknown(i);
        for (Index k = 0; k < turn; ++k) rest -= factor(i, place(k)) * unknown(place(k));
        unknown(i) = diagonal == CUBLAS_DIAG_UNIT ? rest : rest / factor(i, i);
      }
    }
  };
  stream_for_kernel(context.stream).enqueue("cuBLAS calls", {"a cuBLAS triangular solve", solve});
}

}  // namespace

extern "C" {

cublasStatus_t cublasCreate(cublasHandle_t* handle) {
  return library_call(__func__, CUBLAS_STATUS_NOT_INITIALIZED, [&] {
    check_unsafe_call();  // The real one allocates.
    *handle = contexts.add({use_device(), allocate(handle_bytes, use_device()).address});
  });
}

cublasStatus_t cublasDestroy(cublasHandle_t handle) {
  return blas_call(__func__, [&] {
    check_unsafe_call();
    run_all_streams(contexts[handle]->device);
    release(contexts[handle]->own_memory, true);
    contexts.remove(handle);
  });
}

/// It also goes back to the default workspace.
cublasStatus_t cublasSetStream(cublasHandle_t handle, cudaStream_t stream) {
  return blas_call(__func__, [&] {
    stream_of(stream);
    contexts[handle]->stream = stream;
    contexts[handle]->workspace_bytes = 0;
  });
}

cublasStatus_t cublasSetWorkspace(cublasHandle_t handle, void* workspace, size_t bytes) {
  return blas_call(__func__, [&] {
    if (address_of(workspace) % 256 != 0)
      fail(invalid, "the workspace is not aligned to 256 bytes");
    elements<std::byte>(workspace, bytes);
    contexts[handle]->workspace = workspace;
    contexts[handle]->workspace_bytes = bytes;
  });
}

cublasStatus_t cublasSetPointerMode(cublasHandle_t handle, cublasPointerMode_t mode) {
  return blas_call(__func__, [&] { contexts[handle]->pointer_mode = mode; });
}

cublasStatus_t cublasSetMathMode(cublasHandle_t handle, cublasMath_t mode) {
  return blas_call(__func__, [&] {
    contexts[handle];
    const int base = mode & ~CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION;
    if (base != CUBLAS_DEFAULT_MATH && base != CUBLAS_PEDANTIC_MATH)
      unsupported("the cuBLAS math mode ", base);
  });
}

cublasStatus_t cublasGemmStridedBatchedEx_64(
    cublasHandle_t handle, cublasOperation_t op_a, cublasOperation_t op_b, int64_t m, int64_t n,
    int64_t k, const void* alpha, const void* a, cudaDataType type_a, int64_t lda,
    long long stride_a, const void* b, cudaDataType type_b, int64_t ldb, long long stride_b,
    const void* beta, void* c, cudaDataType type_c, int64_t ldc, long long stride_c, int64_t count,
    cublasComputeType_t compute, cublasGemmAlgo_t) {
  return blas_call(__func__, [&] {
    multiply_as({*contexts[handle],
                 {a, type_a, op_a, m, k, lda, stride_a},
                 {b, type_b, op_b, k, n, ldb, stride_b},
                 {c, type_c, CUBLAS_OP_N, m, n, ldc, stride_c},
                 alpha,
                 beta,
                 count},
                compute);
  });
}

cublasStatus_t cublasGemmBatchedEx_64(cublasHandle_t handle, cublasOperation_t op_a,
                                      cublasOperation_t op_b, int64_t m, int64_t n, int64_t k,
                                      const void* alpha, const void* const* a, cudaDataType type_a,
                                      int64_t lda, const void* const* b, cudaDataType type_b,
                                      int64_t ldb, const void* beta, void* const* c,
                                      cudaDataType type_c, int64_t ldc, int64_t count,
                                      cublasComputeType_t compute, cublasGemmAlgo_t) {
  return blas_call(__func__, [&] {
    multiply_as({*contexts[handle],
                 {a, type_a, op_a, m, k, lda, 0, true},
                 {b, type_b, op_b, k, n, ldb, 0, true},
                 {c, type_c, CUBLAS_OP_N, m, n, ldc, 0, true},
                 alpha,
                 beta,
                 count},
                compute);
  });
}

cublasStatus_t cublasStrsm(cublasHandle_t handle, cublasSideMode_t side, cublasFillMode_t fill,
                           cublasOperation_t op, cublasDiagType_t diagonal, int m, int n,
                           const float* alpha, const float* a, int lda, float* b, int ldb) {
  return blas_call(__func__, [&] {
    solve_triangular(*contexts[handle], side, fill, op, diagonal, m, n, alpha, a, lda, b, ldb);
  });
}

cublasStatus_t cublasDtrsm(cublasHandle_t handle, cublasSideMode_t side, cublasFillMode_t fill,
                           cublasOperation_t op, cublasDiagType_t diagonal, int m, int n,
                           const double* alpha, const double* a, int lda, double* b, int ldb) {
  return blas_call(__func__, [&] {
    solve_triangular(*contexts[handle], side, fill, op, diagonal, m, n, alpha, a, lda, b, ldb);
  });
}

const char* cublasGetStatusString(cublasStatus_t status) {
  static void* const real = real_function("libcublas.so", __func__);
  return reinterpret_cast<decltype(&cublasGetStatusString)>(real)(status);
}
}
