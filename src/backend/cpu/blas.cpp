// Products through OpenBLAS.
#include "backend/cpu/open_blas.hpp"
#include "backend/cpu/product.hpp"

#include <complex>

namespace spool::detail::host {
namespace {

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

}  // namespace

bool multiply_with_blas(const Product& product) {
  if (std::max({product.m, product.n, product.k, product.left.leading, product.right.leading}) >
      std::numeric_limits<int>::max())
    return false;
  const int threads = library_threads(product.cost());
  const auto run = [&](const OpenBlas& blas, bool shared) {
    product.each_matrix(shared, [&](const void* a, const void* b, void* out) {
      multiply(blas, product, a, b, out);
    });
  };
  return with_open_blas(threads, product.shares_batch(threads), std::cref(run));
}

}  // namespace spool::detail::host
