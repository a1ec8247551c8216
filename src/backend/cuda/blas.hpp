#pragma once

#include "backend/cuda/epilogues.hpp"
#include "core/dtype.hpp"

#include <cublas_v2.h>

namespace spool::detail::gpu {

struct BlasLibrary : LateLibrary {
  BlasLibrary() : LateLibrary("libcublas", CUBLAS_VER_MAJOR) {}
  SPOOL_LATE(cublasCreate);
  SPOOL_LATE(cublasDestroy);
  SPOOL_LATE(cublasDtrsm);
  SPOOL_LATE(cublasStrsm);
  SPOOL_LATE(cublasGemmBatchedEx_64);
  SPOOL_LATE(cublasGemmStridedBatchedEx_64);
  SPOOL_LATE(cublasGetStatusString);
  SPOOL_LATE(cublasSetMathMode);
  SPOOL_LATE(cublasSetStream);
  SPOOL_LATE(cublasSetWorkspace);
};

cudaDataType blas_type(DType dtype);
cublasComputeType_t blas_arithmetic(DType dtype, int architecture);
inline cublasOperation_t blas_operation(MatrixLayout layout) {
  return layout.transposed ? CUBLAS_OP_T : CUBLAS_OP_N;
}

/// cuBLAS on one device's stream.
class Blas {
 public:
  explicit Blas(const Stream& stream);
  void matmul(const task::Matmul& task) const;
  /// With a call for each matrix.
  void substitute(const task::Substitute& task) const;
  /// They share its workspace.
  Epilogues& epilogues();

 private:
  void check(cublasStatus_t status) const;

  const Stream& stream_;
  BlasLibrary library_;
  Owned<void> workspace_;
  std::unique_ptr<cublasContext, decltype(&cublasDestroy)> handle_;
  std::optional<Epilogues> epilogues_;
};

}  // namespace spool::detail::gpu
