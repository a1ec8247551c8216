// What generated kernels need beyond the primitives. It follows prelude.hpp in their source, and
// in packs.cuh.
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

/// Told that it is not in shared memory, the compiler may start a load ahead of stores to that.
template <class T>
SPOOL_PRIM T* global(Word address) {
  T* const pointer = reinterpret_cast<T*>(address);
  __builtin_assume(__isGlobal(pointer));
  return pointer;
}

template <class T>
SPOOL_PRIM T copy_of(const T& value) {
  return value;
}

template <int Width, class T>
SPOOL_PRIM Pack<T, Width> load(const T* first) {
  return *reinterpret_cast<const Pack<T, Width>*>(first);
}

template <int Width, class T, class Index>
SPOOL_PRIM Pack<T, Width> load(const T* first, Index stride) {
  Pack<T, Width> pack;
#pragma unroll
  for (int lane = 0; lane < Width; ++lane) pack.at[lane] = first[lane * stride];
  return pack;
}

template <class T, int Width>
SPOOL_PRIM void store(const Pack<T, Width>& pack, T* first) {
  *reinterpret_cast<Pack<T, Width>*>(first) = pack;
}

template <class T, int Width, class Index>
SPOOL_PRIM void store(const Pack<T, Width>& pack, T* first, Index stride) {
#pragma unroll
  for (int lane = 0; lane < Width; ++lane) first[lane * stride] = pack.at[lane];
}

template <class To, class From, int Width>
SPOOL_PRIM Pack<To, Width> cast_pack(const Pack<From, Width>& from) {
#if __CUDA_ARCH__ >= 800
  if constexpr (same<To, Bfloat> && same<From, float> && Width > 1) {
    Pack<unsigned, Width / 2> pairs;
#pragma unroll
    for (int i = 0; i < Width / 2; ++i)
      asm("cvt.rn.bf16x2.f32 %0, %1, %2;"
          : "=r"(pairs.at[i])
          : "f"(from.at[2 * i + 1]), "f"(from.at[2 * i]));
    return from_bits<Pack<To, Width>>(pairs);
  } else
#endif
  {
    Pack<To, Width> to;
#pragma unroll
    for (int lane = 0; lane < Width; ++lane) to.at[lane] = cast<To>(from.at[lane]);
    return to;
  }
}

/// Divides `position` by a loop's size, and gives the remainder. Below 2^31 that takes a product
/// and a shift, with the multiplier in the upper half of `size`.
SPOOL_PRIM unsigned divide(unsigned& position, Word size) {
  const unsigned whole = position, divisor = static_cast<unsigned>(size);
  position =
      (__umulhi(whole, static_cast<unsigned>(size >> 32)) + whole) >> (32 - __clz(divisor - 1));
  return whole - position * divisor;
}

SPOOL_PRIM Word divide(Word& position, Word size) {
  const Word whole = position;
  position /= size;
  return whole - position * size;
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

/// A word for each thread of a block.
SPOOL_PRIM Word* exchange_words() {
  __shared__ Word words[256];
  return words;
}

/// The threads of a block that take one row. They stand `lanes` apart, with other teams between.
struct Team {
  /// From the lowest bits up, `layout` has the logarithms of `lanes` and `members` in a byte each,
  /// and then `slots`, `parts` and `pass` in 16 bits each.
  SPOOL_PRIM explicit Team(Word layout)
      : lanes(1U << (layout & 0xFF)),
        members(1U << (layout >> 8 & 0xFF)),
        slots(layout >> 16 & 0xFFFF),
        parts(layout >> 32 & 0xFFFF),
        pass(layout >> 48),
        per_block(256U >> (layout >> 8 & 0xFF)),
        member(threadIdx.x >> (layout & 0xFF) & (members - 1)),
        number((threadIdx.x & (lanes - 1)) +
               ((threadIdx.x & -(lanes * members)) >> (layout >> 8 & 0xFF))) {}

  /// Folds in a fixed order, and gives each member the result. The whole block must call it.
  template <auto op, class T>
  SPOOL_PRIM T fold(T value) const {
    const unsigned span = lanes * members;
#pragma unroll 1
    for (unsigned step = lanes; step < span && step < 32; step *= 2)
      value = op(value, __shfl_xor_sync(~0U, value, step));
    if (span <= 32) return value;
    T* const values = reinterpret_cast<T*>(exchange_words());
    values[threadIdx.x] = value;
    __syncthreads();
    const unsigned first = (threadIdx.x & -span) + (threadIdx.x & (lanes - 1));
    value = values[first];
#pragma unroll 1
    for (unsigned next = 32; next < span; next += 32) value = op(value, values[first + next]);
    __syncthreads();
    return value;
  }

  /// Folds the totals that the parts of a row have left, `step` apart.
  template <auto op, class T, class Index>
  SPOOL_PRIM T gather(const volatile T* totals, Index step, T identity) const {
    for (unsigned part = member; part < parts; part += members)
      identity = op(identity, T(totals[part * step]));
    return fold<op>(identity);
  }

  unsigned lanes, members;
  unsigned slots;  ///< The packs of an input that each thread keeps in shared memory.
  unsigned parts;  ///< The blocks that share a row,
  unsigned pass;   ///< and the one pass that they make in this launch.
  unsigned per_block, member, number;
};

template <class T>
SPOOL_PRIM T block_sum(T value) {
  return Team(8 << 8).fold<add<T>>(value);
}

/// Leaves this block's share of sum number `k` for the last block to find.
template <class T>
SPOOL_PRIM void publish(Grid grid, Word partials, unsigned k, T value) {
  value = block_sum(value);
  if (threadIdx.x == 0)
    reinterpret_cast<volatile T*>(partials)[k * grid.blocks + grid.block] = value;
}

/// True in the one of so many blocks that finds all others done. It leaves the ticket at zero.
SPOOL_PRIM bool is_last_block(unsigned blocks, Word tickets, unsigned ticket) {
  __shared__ bool last;
  __threadfence();
  __syncthreads();
  if (threadIdx.x == 0) {
    last = atomicInc(reinterpret_cast<unsigned*>(tickets) + ticket, blocks - 1) == blocks - 1;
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
