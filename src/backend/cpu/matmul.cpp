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

/// out = a b for a deep product with a small result, such as a weight's gradient, where `a` is
/// transposed and `b` is not. oneDNN reads those in place, and rows a power of two apart then evict
/// each other from the cache. Here each thread copies a slab of terms at a time.
void multiply_deep(const Product& product, const float* a, const float* b, float* out) {
  constexpr std::int64_t slab = 128;
  const std::int64_t m = product.m, n = product.n, k = product.k;
  const std::int64_t width = ceil_div(n, panel_width) * panel_width;
  const std::int64_t row = ceil_div(m, 32) * 32 + 16;
  const std::int64_t floats = m * width + slab * (row + panel_width);
  const auto parts = static_cast<int>(std::min<std::int64_t>(get_num_threads(), k / slab));
  const Ref<Storage> scratch =
      Storage::allocate(cpu_backend().allocator(), parts * floats * sizeof(float));
  auto* const room = reinterpret_cast<float*>(scratch->data());
  const BlockCopy copy = loops().copy_block[float32];
  parallel_parts(parts, k, [&](int part, std::int64_t begin, std::int64_t end) {
    float* sums = room + part * floats;  // A panel of m rows for each `panel_width` columns.
    float* left = sums + m * width;
    float* panel = left + slab * row;
    std::fill_n(panel, slab * panel_width, 0);
    for (std::int64_t start = begin; start < end; start += slab) {
      const std::int64_t depth = std::min(slab, end - start);
      copy(left, row, 1, a + start * product.left.leading, product.left.leading, 1, depth, m);
      for (std::int64_t c = 0; c < n; c += panel_width) {
        copy(panel, panel_width, 1, b + start * product.right.leading + c, product.right.leading, 1,
             depth, std::min(panel_width, n - c));
        loops().multiply_panel(left, row, m, depth, panel, sums + c * m, start != begin);
      }
    }
  });
  parallel_for(m, n * parts, [&](std::int64_t begin, std::int64_t end) {
    for (int part = 0; part < parts; ++part) {
      const Loop merge = part != 0 || product.accumulate ? loops().primitive[Prim::add][float32]
                                                         : loops().cast[float32][float32];
      for (std::int64_t c = 0; c < n; c += panel_width) {
        for (std::int64_t r = begin; r < end; ++r)
          merge(out + r * n + c, room + part * floats + c * m + r * panel_width, out + r * n + c,
                nullptr, nullptr, std::min(panel_width, n - c));
      }
    }
  });
}

bool is_deep(const Product& product) {
  return product.left.transposed && !product.right.transposed && product.k >= 1024 &&
         std::min(product.m, product.n) >= 32 && product.m * product.n <= 80 << 10 &&
         loops().multiply_panel != nullptr;
}

}  // namespace

void matmul(const View& a, const View& b, const View& out, bool accumulate) {
  const Product product{a.shape[1],          b.shape[2],          a.shape[2],
                        MatrixLayout::of(a), MatrixLayout::of(b), accumulate};
  const std::int64_t longest =
      std::max({product.m, product.n, product.k, product.left.leading, product.right.leading});
  if (a.dtype != float32 && longest > std::numeric_limits<int>::max())
    fail("matmul", "a size or stride of ", longest, " is beyond the 32 bits that CBLAS takes");

  const std::int64_t batch = out.shape[0];
  if (batch == 1 && a.dtype == float32 && is_deep(product))
    return multiply_deep(product, a.as<float>(), b.as<float>(), out.as<float>());
  const std::int64_t size = element_size(a.dtype);
  std::atomic<bool> succeeded = true;
  const auto run = [&](std::int64_t begin, std::int64_t end) {
    for (std::int64_t i = begin; i < end; ++i) {
      if (!product.run(a.dtype, a.data + i * a.strides[0] * size, b.data + i * b.strides[0] * size,
                       out.data + i * out.strides[0] * size))
        succeeded = false;
    }
  };
  const LibraryThreads threads;
  if (batch % get_num_threads() == 0 || batch >= 4L * get_num_threads()) {
    parallel_for(batch, product.m * product.n * product.k / 4 + 1024, run);
  } else {
    run(0, batch);
  }
  if (!succeeded) fail("matmul", "oneDNN failed; it may be out of memory");
}

}  // namespace spool::detail::host
