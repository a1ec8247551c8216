// The parameter of attention's kernels. NVRTC reads this file too, so it includes nothing.
#ifndef SPOOL_BACKEND_CUDA_ATTENTION_ARGUMENTS_HPP
#define SPOOL_BACKEND_CUDA_ATTENTION_ARGUMENTS_HPP

namespace spool::detail::attention {

enum class Pass { forward, query_gradient, key_gradient };
/// How products are taken. The last two are on tensor cores.
enum class Arithmetic { float32, tf32, bfloat16 };

/// A warp keeps so many rows, and goes through the other operand so many at a time.
inline constexpr int own_rows = 16, other_rows = 32;
/// Rows in shared memory are this much longer, so that a warp's reads meet different banks.
inline constexpr int padding_bytes = 16;

/// A tensor of (batch, heads, rows, columns). Strides count elements.
struct Operand {
  void* data;
  long long batch, head, row, column;
};

struct Arguments {
  Operand query, key, value, mask, out, norms;
  Operand query_gradient, key_gradient, value_gradient;
  float* means;  ///< For each query, the mean of its weights' gradients under those weights.
  long long heads, group, queries, keys;
  long long diagonal;  ///< Query i sees no key beyond i + diagonal.
  unsigned long long seed, counter;
  int features, outputs;
  float query_scale;  ///< A power of two, applied first, so that no product overflows needlessly.
  float score_scale;
  float dropout_p, dropout_scale;
  float blind_share;  ///< Stands for 1 / 0 where a query sees no key.
  bool has_boolean_mask;
};

}  // namespace spool::detail::attention

#endif
