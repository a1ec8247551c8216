#include "backend/cuda/blas.hpp"

#include "core/dtype.hpp"

#include <complex>

namespace spool::detail::gpu {
namespace {

constexpr std::size_t workspace_bytes = std::size_t{32} << 20;

}  // namespace

cudaDataType blas_type(DType dtype) {
  constexpr std::array types{CUDA_R_16F, CUDA_R_16BF, CUDA_R_32F,
                             CUDA_R_64F, CUDA_C_32F,  CUDA_C_64F};
  return types.at(static_cast<std::size_t>(dtype) - static_cast<std::size_t>(float16));
}

cublasComputeType_t blas_arithmetic(DType dtype, int architecture) {
  if (real_type(dtype) == float64) return CUBLAS_COMPUTE_64F;
  return dtype == float32 && allows_tf32 && architecture >= 80 ? CUBLAS_COMPUTE_32F_FAST_TF32
                                                               : CUBLAS_COMPUTE_32F;
}

Epilogues& Blas::epilogues() {
  return epilogues_ ? *epilogues_ : epilogues_.emplace(stream_, workspace_.get(), workspace_bytes);
}

void Blas::check(cublasStatus_t status) const {
  if (status != CUBLAS_STATUS_SUCCESS)
    fail("matmul", "cuBLAS failed: ", library_.cublasGetStatusString(status));
}

Blas::Blas(const Stream& stream)
    : stream_(stream),
      workspace_(device_memory(workspace_bytes)),
      handle_(nullptr, library_.cublasDestroy) {
  cublasHandle_t handle = nullptr;
  check(library_.cublasCreate(&handle));
  handle_.reset(handle);
  check(library_.cublasSetStream(handle, stream.handle));
  // With a workspace of ours, set after the stream, cuBLAS allocates nothing inside a graph.
  check(library_.cublasSetWorkspace(handle, workspace_.get(), workspace_bytes));
  check(library_.cublasSetMathMode(handle, CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION));
}

// By columns everything is transposed: the sides change places, and so do the triangles.
void Blas::substitute(const task::Substitute& task) const {
  const View &triangles = task.triangles, &sides = task.sides;
  const auto solve = [&]<class T>(auto trsm, T one) {
    const auto n = static_cast<int>(triangles.shape[1]), rows = static_cast<int>(sides.shape[1]),
               columns = static_cast<int>(sides.shape[2]);
    for (std::int64_t i = 0; i < sides.shape[0]; ++i)
      check(trsm(handle_.get(), task.form.left ? CUBLAS_SIDE_RIGHT : CUBLAS_SIDE_LEFT,
                 task.form.upper ? CUBLAS_FILL_MODE_LOWER : CUBLAS_FILL_MODE_UPPER,
                 task.form.transposed ? CUBLAS_OP_T : CUBLAS_OP_N,
                 task.form.unit ? CUBLAS_DIAG_UNIT : CUBLAS_DIAG_NON_UNIT, columns, rows, &one,
                 triangles.as<T>() + i * n * n, n, sides.as<T>() + i * rows * columns, columns));
  };
  sides.dtype == float32 ? solve(library_.cublasStrsm, 1.0F) : solve(library_.cublasDtrsm, 1.0);
}

// cuBLAS is column-major, so it is asked for the transpose: out' = b' a'.
void Blas::matmul(const task::Matmul& task) const {
  const auto& [a, b, out, accumulate] = task;
  const MatrixLayout left = MatrixLayout::of(a);
  const MatrixLayout right = MatrixLayout::of(b);
  const std::size_t last = out.rank() - 1;
  const std::int64_t m = out.shape[last - 1], n = out.shape[last], k = a.shape[last];
  const cudaDataType type = blas_type(out.dtype);
  const cublasComputeType_t compute = blas_arithmetic(out.dtype, stream_.architecture);
  alignas(16) std::array<std::complex<double>, 2> factors;
  store_scalar(1, compute_type(out.dtype), factors.data());
  store_scalar(accumulate, compute_type(out.dtype), &factors[1]);
  if (out.rank() == 3)
    return check(library_.cublasGemmStridedBatchedEx_64(
        handle_.get(), blas_operation(right), blas_operation(left), n, m, k, factors.data(), b.data,
        type, right.leading, b.strides[0], a.data, type, left.leading, a.strides[0], &factors[1],
        out.data, type, n, out.strides[0], out.shape[0], compute, CUBLAS_GEMM_DEFAULT));
  const std::int64_t count = out.shape[0] * out.shape[1];
  const Ref<Storage> table = stream_.scratch(3 * count * sizeof(void*));
  auto** const addresses = reinterpret_cast<void**>(table->data());
  list_matrices(stream_, {&b, &a, &out}, addresses);
  check(library_.cublasGemmBatchedEx_64(
      handle_.get(), blas_operation(right), blas_operation(left), n, m, k, factors.data(),
      addresses, type, right.leading, addresses + count, type, left.leading, &factors[1],
      addresses + 2 * count, type, n, count, compute, CUBLAS_GEMM_DEFAULT));
}

}  // namespace spool::detail::gpu
