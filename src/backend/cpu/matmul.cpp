#include "backend/cpu/kernels.hpp"
#include "backend/cpu/libraries.hpp"
#include "backend/cpu/loops.hpp"
#include "backend/cpu/product.hpp"
#include "core/check.hpp"

#include <dnnl.h>

namespace spool::detail::host {
namespace {

// Elsewhere `dnnl_sgemm` is oneDNN's reference loop.
#ifdef __x86_64__
constexpr bool onednn_multiplies = true;
#else
constexpr bool onednn_multiplies = false;
#endif

/// For float32. False, with nothing written, if oneDNN cannot run now.
bool multiply_with_onednn(const Product& product) {
  const int threads = library_threads(product.cost());
  std::atomic<bool> succeeded = true;
  const auto multiply = [&](const void* a, const void* b, void* out) {
    if (dnnl_sgemm(product.left.transposed ? 'T' : 'N', product.right.transposed ? 'T' : 'N',
                   product.m, product.n, product.k, 1, static_cast<const float*>(a),
                   product.left.leading, static_cast<const float*>(b), product.right.leading,
                   product.accumulate ? 1 : 0, static_cast<float*>(out), product.n) != dnnl_success)
      succeeded = false;
  };
  const auto run = [&](bool /*is_capped*/) {
    product.each_matrix(product.shares_batch(threads), multiply);
  };
  // Its generated code, and for each thread packed blocks of the operands and partial results.
  const std::size_t matrices =
      sizeof(float) * (product.k * (product.m + product.n) + product.m * product.n);
  const std::size_t bytes = 32 * megabyte + threads * std::min(matrices, 24 * megabyte);
  if (!call_library(threads, bytes, std::cref(run))) return false;
  if (!succeeded) fail("matmul", "oneDNN failed; it may be out of memory");
  return true;
}

/// False, with nothing written, unless this is a batch of small matrices.
bool multiply_small(const Product& product) {
  const auto loop = loops().small_products[product.out.dtype];
  const std::int64_t m = product.m, n = product.n, k = product.k;
  if (loop == nullptr || product.batch < 8 || std::max({m * k, k * n, m * n}) > small_matrix)
    return false;
  constexpr std::int64_t run = 16;  // Whole vectors on every target.
  parallel_for(ceil_div(product.batch, run), run * 4 * (m * k + k * n + m * n),
               [&](std::int64_t begin, std::int64_t end) {
                 loop(product, begin * run, std::min(end * run, product.batch));
               });
  return true;
}

/// False, with nothing written, unless this is a few rows by a small weight, for which the way into
/// a library would cost as much as the work.
bool multiply_few_rows(const Product& product) {
  const auto loop = loops().dot_products[product.out.dtype];
  const auto& [a, b, out, accumulate] = static_cast<const task::Matmul&>(product);
  if (loop == nullptr || product.batch != 1 || product.m > 4 || product.k < 8 ||
      product.cost() > 64 << 10 || !a.contiguous || b.strides[1] != 1)
    return false;
  if (!accumulate) std::fill_n(out.as<float>(), out.numel, 0);
  loop({a.as<float>(), product.m, product.k, b.data, b.strides[2], out.as<float>(), product.n, 1},
       0, product.n);
  return true;
}

/// False, with nothing written, unless so few rows use each element of `b` that packing it would
/// not pay, and it stays in the cache.
bool multiply_unpacked(const Product& product) {
  const std::int64_t lanes = loops().vector_bytes / 4, strip = 4 * lanes;
  if (loops().unpacked_product == nullptr || product.out.dtype != float32 || product.batch != 1 ||
      product.m > 64 || product.b.strides[2] != 1 || product.n % lanes != 0 || product.k > 1024 ||
      product.k * product.n > 1 << 18)
    return false;
  parallel_for(ceil_div(product.n, strip), (product.m + 3) * product.k * strip / 8,
               [&](std::int64_t begin, std::int64_t end) {
                 loops().unpacked_product(product, begin * strip, std::min(end * strip, product.n));
               });
  return true;
}

void multiply_integers(const Product& product) {
  constexpr std::int64_t band = 256;  // Rows that share a packed panel.
  const std::int64_t bands = ceil_div(product.m, band);
  parallel_strips({product.batch * bands, product.k, product.n}, panel_width,
                  std::min(band, product.m),
                  [&](std::int64_t outer, std::int64_t column, std::int64_t /*width*/) {
                    const std::int64_t first = outer % bands * band;
                    loops().integer_panel[product.out.dtype](
                        product, outer / bands, first, std::min(first + band, product.m), column);
                  });
}

}  // namespace

void run(const task::Matmul& task) {
  const Product product{task};
  const DType dtype = task.out.dtype;
  if (element_size(dtype) < 4) return multiply_widened(product);
  if (multiply_small(product) || multiply_few_rows(product) || multiply_unpacked(product)) return;
  if (is_integer(dtype)) return multiply_integers(product);
  const bool for_onednn = onednn_multiplies && dtype == float32;
  if (!(for_onednn ? multiply_with_onednn(product) : multiply_with_blas(product)))
    multiply_plainly(task);
}

}  // namespace spool::detail::host
