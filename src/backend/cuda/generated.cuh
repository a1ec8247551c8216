// What generated kernels need beyond the primitives. It follows prelude.hpp in their source.
namespace spool::detail::prelude {

using Word = unsigned long long;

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

/// The sum over the block's threads, in a fixed order. Their number is a power of two up to 256.
template <class T>
SPOOL_PRIM T block_sum(T value) {
  __shared__ T parts[256];
  parts[threadIdx.x] = value;
  __syncthreads();
  for (unsigned half = blockDim.x / 2; half > 0; half /= 2) {
    if (threadIdx.x < half) parts[threadIdx.x] = add(parts[threadIdx.x], parts[threadIdx.x + half]);
    __syncthreads();
  }
  value = parts[0];
  __syncthreads();
  return value;
}

/// Leaves this block's share of sum number `k` for the last block to find.
template <class T>
SPOOL_PRIM void publish(Word partials, unsigned k, T value) {
  value = block_sum(value);
  if (threadIdx.x == 0) reinterpret_cast<volatile T*>(partials)[k * gridDim.x + blockIdx.x] = value;
}

/// True in the one block that finds all others done. It leaves the ticket at zero.
SPOOL_PRIM bool is_last_block(Word ticket) {
  __shared__ bool last;
  if (threadIdx.x == 0) {
    __threadfence();
    last = atomicInc(reinterpret_cast<unsigned*>(ticket), gridDim.x - 1) == gridDim.x - 1;
    __threadfence();
  }
  __syncthreads();
  return last;
}

template <class T>
SPOOL_PRIM T collect(Word partials, unsigned k) {
  T total = 0;
  for (unsigned block = threadIdx.x; block < gridDim.x; block += blockDim.x) {
    total = add(total, T(reinterpret_cast<volatile T*>(partials)[k * gridDim.x + block]));
  }
  return block_sum(total);
}

}  // namespace spool::detail::prelude
