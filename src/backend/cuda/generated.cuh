// What generated kernels need beyond the primitives. It follows prelude.hpp in their source.
namespace spool::detail::prelude {

using Word = unsigned long long;

/// This block's number among those of its launch, and how many that has.
struct Grid {
  unsigned block, blocks;
};

/// Which launch of a list this block belongs to. `end` rises, and `Room` is a power of two.
template <int Room>
SPOOL_PRIM int find_launch(const Word (&end)[Room], Grid& grid) {
  int launch = 0;
#pragma unroll
  for (int step = Room / 2; step > 0; step /= 2)
    launch += end[launch + step - 1] <= blockIdx.x ? step : 0;
  const unsigned first = launch == 0 ? 0 : end[launch - 1];
  grid = {blockIdx.x - first, static_cast<unsigned>(end[launch]) - first};
  return launch;
}

/// Neighbouring elements that one instruction moves.
template <class T, int Width>
struct alignas(Width == 1 ? alignof(T) : (Width * sizeof(T) < 16 ? Width * sizeof(T) : 16)) Pack {
  T at[Width];
};

template <class T, int Width, class Index>
SPOOL_PRIM Pack<T, Width>& pack_at(Word address, Index offset) {
  return *reinterpret_cast<Pack<T, Width>*>(reinterpret_cast<T*>(address) + offset);
}

/// The value in the low bytes of a word.
template <class T>
SPOOL_PRIM T from_word(Word word) {
  if constexpr (is_real<T>) {
    return from_bits<T>(static_cast<typename UnsignedOfSize<sizeof(T)>::type>(word));
  } else {
    return static_cast<T>(word);
  }
}

/// Sets the word of each bit of `fault`.
SPOOL_PRIM void report(Word faults, unsigned fault) {
  for (; fault != 0; fault &= fault - 1)
    reinterpret_cast<unsigned*>(faults)[__ffs(fault) - 1] = fault & -fault;
}

/// CUDA's may round up to infinity what is just below it. There the excess is added on instead.
template <class T>
SPOOL_PRIM T hypot(T a, T b) {
  const T result = ::hypot(a, b), longer = ::fmax(::fabs(a), ::fabs(b));
  if (!::isinf(result) || ::isinf(longer)) return result;
  const T ratio = ::fmin(::fabs(a), ::fabs(b)) / longer, square = ratio * ratio;
  return ::fma(longer, square / (1 + ::sqrt(1 + square)), longer);
}

/// Folds over a group of threads, in a fixed order, and gives each of them the result. A group is
/// one thread, a warp or a block.
template <int Group, auto op, class T>
SPOOL_PRIM T fold_group(T value) {
  for (int step = 1; step < Group && step < 32; step *= 2)
    value = op(value, __shfl_xor_sync(~0U, value, step));
  if constexpr (Group > 32) {
    __shared__ T warps[Group / 32];
    if (threadIdx.x % 32 == 0) warps[threadIdx.x / 32] = value;
    __syncthreads();
    value = warps[0];
    for (int warp = 1; warp < Group / 32; ++warp) value = op(value, warps[warp]);
    __syncthreads();
  }
  return value;
}

template <class T>
SPOOL_PRIM T block_sum(T value) {
  return fold_group<256, add<T>>(value);
}

/// Leaves this block's share of sum number `k` for the last block to find.
template <class T>
SPOOL_PRIM void publish(Grid grid, Word partials, unsigned k, T value) {
  value = block_sum(value);
  if (threadIdx.x == 0)
    reinterpret_cast<volatile T*>(partials)[k * grid.blocks + grid.block] = value;
}

/// True in the one block that finds all others done. It leaves the ticket at zero.
SPOOL_PRIM bool is_last_block(Grid grid, Word ticket) {
  __shared__ bool last;
  if (threadIdx.x == 0) {
    __threadfence();
    last = atomicInc(reinterpret_cast<unsigned*>(ticket), grid.blocks - 1) == grid.blocks - 1;
    __threadfence();
  }
  __syncthreads();
  return last;
}

template <class T>
SPOOL_PRIM T collect(Grid grid, Word partials, unsigned k) {
  T total = 0;
  for (unsigned block = threadIdx.x; block < grid.blocks; block += blockDim.x) {
    total = add(total, T(reinterpret_cast<volatile T*>(partials)[k * grid.blocks + block]));
  }
  return block_sum(total);
}

}  // namespace spool::detail::prelude
