#include "backend/cpu/kernels.hpp"
#include "backend/cpu/loops.hpp"
#include "backend/cpu/parallel.hpp"
#include "core/check.hpp"

#include <cblas.h>
#include <dnnl.h>

#include <complex>

namespace spool::detail::host {
namespace {

struct Product {
  std::int64_t m, n, k;
  MatrixLayout left, right;
  bool accumulate;

  /// Whether Spool's own kernel beats oneDNN's. Each thread packs its own columns of b, which
  /// needs enough rows to pay for, and enough columns to go round.
  bool suits_own_kernel(int threads) const {
    return loops().gemm_block != nullptr && m >= 256 && k >= 32 && n >= 64L * threads;
  }

  void run_own_kernel(const float* a, const float* b, float* out, int threads) const {
    const Ref<Storage> room = Storage::allocate(cpu_backend().allocator(),
                                                threads * GemmBlock::packed_limit * sizeof(float));
    const std::int64_t depth_step =
        ceil_div(ceil_div(k, ceil_div(k, GemmBlock::depth_limit)), 4) * 4;
    parallel_parts(threads, ceil_div(n, 16), [&](int part, std::int64_t begin, std::int64_t end) {
      const std::int64_t column_step =
          16 *
          ceil_div(end - begin, ceil_div(end - begin, GemmBlock::packed_limit / depth_step / 16));
      const std::int64_t last = std::min(n, 16 * end);
      const auto [a_row, a_column] = strides_of(left);
      const auto [b_row, b_column] = strides_of(right);
      for (std::int64_t column = 16 * begin; column < last; column += column_step) {
        for (std::int64_t d = 0; d < k; d += depth_step) {
          loops().gemm_block(
              {m, std::min(column_step, last - column), std::min(depth_step, k - d),
               a + d * a_column, a_row, a_column, b + d * b_row + column * b_column, b_row,
               b_column, out + column, n, accumulate || d != 0},
              reinterpret_cast<float*>(room->data()) + part * GemmBlock::packed_limit);
        }
      }
    });
  }

  static std::array<std::int64_t, 2> strides_of(MatrixLayout layout) {
    return {layout.transposed ? 1 : layout.leading, layout.transposed ? layout.leading : 1};
  }

  /// False if oneDNN failed, which takes running out of memory.
  bool run(DType dtype, const void* a, const void* b, void* out) const {
    if (dtype == float32) {
      return dnnl_sgemm(left.transposed ? 'T' : 'N', right.transposed ? 'T' : 'N', m, n, k, 1,
                        static_cast<const float*>(a), left.leading, static_cast<const float*>(b),
                        right.leading, accumulate ? 1 : 0, static_cast<float*>(out),
                        n) == dnnl_success;
    }
    const auto blas = [&](auto gemm, auto alpha, auto beta, auto* x, auto* y, auto* result) {
      gemm(CblasRowMajor, left.transposed ? CblasTrans : CblasNoTrans,
           right.transposed ? CblasTrans : CblasNoTrans, static_cast<int>(m), static_cast<int>(n),
           static_cast<int>(k), alpha, x, static_cast<int>(left.leading), y,
           static_cast<int>(right.leading), beta, result, static_cast<int>(n));
    };
    const std::array<std::complex<double>, 2> wide{1, accumulate ? 1 : 0};
    const std::array<std::complex<float>, 2> single{1, accumulate ? 1 : 0};
    if (dtype == float64)
      blas(cblas_dgemm, 1.0, wide[1].real(), static_cast<const double*>(a),
           static_cast<const double*>(b), static_cast<double*>(out));
    if (dtype == complex64) blas(cblas_cgemm, single.data(), &single[1], a, b, out);
    if (dtype == complex128) blas(cblas_zgemm, wide.data(), &wide[1], a, b, out);
    return true;
  }
};

}  // namespace

void matmul(const View& a, const View& b, const View& out, bool accumulate) {
  const Product product{a.shape[1],          b.shape[2],          a.shape[2],
                        MatrixLayout::of(a), MatrixLayout::of(b), accumulate};
  const std::int64_t longest =
      std::max({product.m, product.n, product.k, product.left.leading, product.right.leading});
  if (a.dtype != float32 && longest > std::numeric_limits<int>::max())
    fail("matmul", "a size or stride of ", longest, " is beyond the 32 bits that CBLAS takes");

  const std::int64_t batch = out.shape[0];
  const std::int64_t size = element_size(a.dtype);
  std::atomic<bool> succeeded = true;
  const auto run = [&](std::int64_t begin, std::int64_t end) {
    for (std::int64_t i = begin; i < end; ++i) {
      if (!product.run(a.dtype, a.data + i * a.strides[0] * size, b.data + i * b.strides[0] * size,
                       out.data + i * out.strides[0] * size))
        succeeded = false;
    }
  };
  if (const int threads = threads_for(product.m * product.n * product.k / 4);
      batch == 1 && a.dtype == float32 && product.suits_own_kernel(threads)) {
    return product.run_own_kernel(a.as<float>(), b.as<float>(), out.as<float>(), threads);
  }
  const LibraryThreads threads;
  if (batch % get_num_threads() == 0 || batch >= 4L * get_num_threads()) {
    parallel_for(batch, product.m * product.n * product.k / 4 + 1024, run);
  } else {
    run(0, batch);
  }
  if (!succeeded) fail("matmul", "oneDNN failed; it may be out of memory");
}

}  // namespace spool::detail::host
