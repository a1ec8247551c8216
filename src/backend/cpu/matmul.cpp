#include "backend/cpu/kernels.hpp"
#include "backend/cpu/libraries.hpp"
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

}  // namespace

void run(const task::Matmul& task) {
  const Product product{task};
  const bool for_onednn = onednn_multiplies && task.a.dtype == float32;
  if (!(for_onednn ? multiply_with_onednn(product) : multiply_with_blas(product)))
    multiply_plainly(task);
}

}  // namespace spool::detail::host
