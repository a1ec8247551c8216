#include "backend/cpu/headroom.hpp"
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
  const Product product(a, b, out, accumulate);
  if (product.batch == 1 && a.dtype == float32 && is_deep(product))
    return multiply_deep(product, a.as<float>(), b.as<float>(), out.as<float>());
  const bool for_onednn = onednn_multiplies && a.dtype == float32;
  if (!(for_onednn ? multiply_with_onednn(product) : multiply_with_blas(product)))
    multiply_plainly(product);
}

}  // namespace spool::detail::host
