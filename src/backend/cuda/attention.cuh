// Attention that holds no more than a tile of scores. NVRTC compiles this after the prelude, the
// arguments, and these constants: `pass`, `arithmetic`, `warps`, `width` (the features, rounded up
// to 16), `pack` (how many of them one load takes) and `drops`, with the types `Element` and `Cell`
// of global and shared memory.
//
// Each warp keeps 16 queries, or for the keys' gradient 16 keys. No two write one element, so
// results are the same from run to run.
namespace spool::detail::attention {

using Index = long long;

constexpr int threads = 32 * warps, block_rows = own_rows * warps;
constexpr int pitch = width + padding_bytes / sizeof(Cell);
constexpr int weight_pitch = other_rows + padding_bytes / sizeof(Cell);

SPOOL_PRIM float minus_infinity() { return p::from_bits<float>(0xFF800000U); }
SPOOL_PRIM int lane() { return threadIdx.x % 32; }
SPOOL_PRIM int warp() { return threadIdx.x / 32; }

/// A thread's share of a warp's 16 rows, as the mma instructions lay it out.
template <int Columns>
struct Tile {
  static constexpr int size = Columns / 2;
  /// Element i is in the thread's first row or its second.
  static SPOOL_PRIM int half(int i) { return i / 2 % 2; }
  static SPOOL_PRIM int row(int i) { return lane() / 4 + 8 * half(i); }
  static SPOOL_PRIM int column(int i) { return i / 4 * 8 + lane() % 4 * 2 + i % 2; }

  float at[size] = {};
};
using Scores = Tile<other_rows>;

/// Folds over the four threads that share a row.
template <auto op>
SPOOL_PRIM float across_row(float value) {
  value = op(value, __shfl_xor_sync(~0U, value, 1));
  return op(value, __shfl_xor_sync(~0U, value, 2));
}

SPOOL_PRIM Cell to_cell(float value) {
  // Tensor cores would cut the last 13 bits off, rather than round.
  if constexpr (arithmetic == Arithmetic::tf32)
    value = p::from_bits<float>(
        p::is_nan(value) ? 0x7FFFE000U : (p::from_bits<unsigned>(value) + 0x1000) & ~0x1FFFU);
  return p::cast<Cell>(value);
}

/// What one register of an mma instruction holds, from `cell` on, whose neighbours are `step`
/// apart.
template <int Step, class T>
SPOOL_PRIM unsigned fragment(const T* cell) {
  if constexpr (sizeof(T) == 4 || Step == 1) {
    return *reinterpret_cast<const unsigned*>(cell);
  } else {
    return cell[0].bits | unsigned{cell[Step].bits} << 16;
  }
}

/// sums += a b. Row k of b, and its column n, are `KStep` k + `NStep` n cells on.
template <int Depth, int APitch, int KStep, int NStep, int Columns>
SPOOL_PRIM void multiply(Tile<Columns>& sums, const Cell* a, const Cell* b) {
  const int group = lane() / 4, member = lane() % 4;
  a += group * APitch;
  if constexpr (arithmetic == Arithmetic::float32) {
#pragma unroll 4
    for (int k = 0; k < Depth; ++k) {
#pragma unroll
      for (int i = 0; i < sums.size; ++i)
        sums.at[i] = ::fmaf(p::cast<float>(a[sums.half(i) * 8 * APitch + k]),
                            p::cast<float>(b[k * KStep + sums.column(i) * NStep]), sums.at[i]);
    }
  } else {
    constexpr int per_register = 4 / sizeof(Cell), half = 4 * per_register;
#pragma unroll
    for (int first = 0; first < Depth; first += 2 * half) {
      const int k = first + member * per_register;
      const unsigned a0 = fragment<1>(a + k), a1 = fragment<1>(a + 8 * APitch + k),
                     a2 = fragment<1>(a + k + half), a3 = fragment<1>(a + 8 * APitch + k + half);
#pragma unroll
      for (int n = 0; n < Columns; n += 8) {
        const Cell* column = b + k * KStep + (n + group) * NStep;
        const unsigned b0 = fragment<KStep>(column), b1 = fragment<KStep>(column + half * KStep);
        float* c = sums.at + n / 2;
#define SPOOL_MMA(shape, type)                                                        \
  asm volatile("mma.sync.aligned." shape ".row.col.f32." type "." type                \
               ".f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};" \
               : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])                       \
               : "r"(a0), "r"(a1), "r"(a2), "r"(a3), "r"(b0), "r"(b1))
        if (arithmetic == Arithmetic::tf32) SPOOL_MMA("m16n8k8", "tf32");
        if (arithmetic == Arithmetic::bfloat16) SPOOL_MMA("m16n8k16", "bf16");
      }
    }
  }
}

/// The dot products of a warp's rows with each of the others.
SPOOL_PRIM Scores dot_products(const Cell* own, const Cell* others) {
  Scores products;
  multiply<width, pitch, 1, pitch>(products, own + warp() * own_rows * pitch, others);
  return products;
}

/// Shared memory. Backward has a second operand on each side.
struct Shared {
  static constexpr int operands = pass == Pass::forward ? 1 : 2;
  Cell own[operands][block_rows * pitch];
  Cell others[operands][other_rows * pitch];
  Cell weights[warps][own_rows * weight_pitch];

  /// sums += factors x rows
  SPOOL_PRIM void add_weighted(Tile<width>& sums, const Scores& factors, const Cell* rows) {
    Cell* const mine = weights[warp()];
    __syncwarp();
#pragma unroll
    for (int i = 0; i < factors.size; ++i)
      mine[factors.row(i) * weight_pitch + factors.column(i)] = to_cell(factors.at[i]);
    __syncwarp();
    multiply<other_rows, weight_pitch, pitch, 1>(sums, mine, rows);
  }
};

/// One head of an operand.
template <class T>
struct Matrix {
  SPOOL_PRIM Matrix(const Operand& operand, Index batch, Index head)
      : operand(operand),
        data(static_cast<T*>(operand.data) + batch * operand.batch + head * operand.head) {}
  SPOOL_PRIM T& operator()(Index row, Index column) const {
    return data[row * operand.row + column * operand.column];
  }

  const Operand& operand;
  T* data;
};

/// The block copies rows from `first` on, with zeros beyond the matrix.
template <int Rows>
SPOOL_PRIM void load(Cell* cells, Matrix<Element> from, Index first, Index rows, int columns,
                     float scale = 1) {
  for (int i = threadIdx.x * pack; i < Rows * width; i += threads * pack) {
    const int row = i / width, column = i % width;
    p::Pack<Element, pack> elements = {};
    if (first + row < rows && column < columns)
      elements = reinterpret_cast<const p::Pack<Element, pack>&>(from(first + row, column));
    p::Pack<Cell, pack> converted;
#pragma unroll
    for (int k = 0; k < pack; ++k)
      converted.at[k] = to_cell(p::cast<float>(elements.at[k]) * scale);
    reinterpret_cast<p::Pack<Cell, pack>&>(cells[row * pitch + column]) = converted;
  }
}

/// A warp writes its rows, from `first` on, each times its factor.
SPOOL_PRIM void store(Matrix<Element> to, const Tile<width>& values, Index first, Index rows,
                      int columns, float upper_factor, float lower_factor) {
#pragma unroll
  for (int i = 0; i < values.size; ++i) {
    if (first + values.row(i) < rows && values.column(i) < columns)
      to(first + values.row(i), values.column(i)) =
          p::cast<Element>(values.at[i] * (values.half(i) == 0 ? upper_factor : lower_factor));
  }
}

/// A bit for each of 16 words of Philox4x32-10's stream, from `word` on: whether dropout keeps it.
SPOOL_PRIM unsigned kept_bits(const Arguments& args, Index word) {
  unsigned bits = 0;
#pragma unroll 1
  for (int block = 0; 4 * block < word % 4 + 16; ++block) {
    const unsigned long long counter = args.counter + word / 4 + block;
    unsigned state[4] = {unsigned(counter), unsigned(counter >> 32), 0, 0};
#pragma unroll
    for (unsigned round = 0; round < 10; ++round) {
      const unsigned long long a = 0xD2511F53ULL * state[0], b = 0xCD9E8D57ULL * state[2];
      state[0] = unsigned(b >> 32) ^ state[1] ^ (unsigned(args.seed) + round * 0x9E3779B9U);
      state[2] = unsigned(a >> 32) ^ state[3] ^ (unsigned(args.seed >> 32) + round * 0xBB67AE85U);
      state[1] = unsigned(b);
      state[3] = unsigned(a);
    }
#pragma unroll
    for (int k = 0; k < 4; ++k)
      bits |= unsigned{float(state[k] & 0xFF'FFFF) * 0x1p-24F >= args.dropout_p} << (4 * block + k);
  }
  return bits >> word % 4 & 0xFFFF;
}

/// Where a warp's tile of scores lies. For the keys' gradient its rows are keys.
struct Position {
  static constexpr bool is_transposed = pass == Pass::key_gradient;

  SPOOL_PRIM Index query(int i) const {
    return first_query + (is_transposed ? Scores::column(i) : Scores::row(i));
  }
  SPOOL_PRIM Index key(int i) const {
    return first_key + (is_transposed ? Scores::row(i) : Scores::column(i));
  }
  /// The number of a query among those of all heads.
  SPOOL_PRIM Index serial(Index query) const {
    return (batch * args.heads + head) * args.queries + query;
  }

  /// Turns products into scores, with -inf for what a query does not see.
  SPOOL_PRIM void score(Scores& tile) const {
#pragma unroll
    for (int i = 0; i < tile.size; ++i) {
      bool sees =
          query(i) < args.queries && key(i) < args.keys && key(i) <= query(i) + args.diagonal;
      tile.at[i] *= args.score_scale;
      if (sees && args.mask.data != nullptr) {
        if (args.has_boolean_mask) {
          sees = Matrix<unsigned char>(args.mask, batch, head)(query(i), key(i)) != 0;
        } else {
          tile.at[i] += Matrix<float>(args.mask, batch, head)(query(i), key(i));
        }
      }
      if (!sees) tile.at[i] = minus_infinity();
    }
  }

  /// A bit for each of the thread's scores: whether `dropout` of all the weights would keep it.
  SPOOL_PRIM unsigned draw() const {
    if constexpr (!drops) return 0;
    // Each thread draws for 16 keys of one query.
    const unsigned drawn =
        kept_bits(args, serial(first_query + (is_transposed ? lane() : lane() / 2)) * args.keys +
                            first_key + (is_transposed ? 0 : lane() % 2 * 16));
    unsigned kept = 0;
#pragma unroll
    for (int i = 0; i < Scores::size; ++i) {
      const int row = Scores::row(i), column = Scores::column(i);
      const unsigned bits = __shfl_sync(~0U, drawn, is_transposed ? column : 2 * row + column / 16);
      kept |= (bits >> (is_transposed ? row : column % 16) & 1) << i;
    }
    return kept;
  }
  SPOOL_PRIM float thinned(float value, unsigned kept, int i) const {
    if constexpr (!drops) return value;
    return value * ((kept >> i & 1) != 0 ? args.dropout_scale : 0);
  }

  /// Turns products into weights, by the norms that forward left.
  SPOOL_PRIM void weigh(Scores& tile) const {
    score(tile);
    const Matrix<float> norms(args.norms, batch, head);
#pragma unroll
    for (int i = 0; i < tile.size; ++i)
      tile.at[i] = query(i) < args.queries && key(i) < args.keys
                       ? ::expf(tile.at[i] - norms(0, query(i))) * norms(1, query(i))
                       : 0;
  }

  const Arguments& args;
  Index batch, head, first_query, first_key;
};

/// The queries of one block, on their way through the keys that any of them sees.
struct QueryBlock : Position {
  SPOOL_PRIM QueryBlock(const Arguments& args, Shared& shared) : Position{args}, shared(shared) {
    const unsigned blocks = (args.queries + block_rows - 1) / block_rows;
    // Under a causal mask the last queries have the most to do, so they start first.
    first = Index{blocks - 1 - blockIdx.x % blocks} * block_rows;
    first_query = first + warp() * own_rows;
    batch = blockIdx.x / blocks / unsigned(args.heads);
    head = blockIdx.x / blocks % unsigned(args.heads);
    load<block_rows>(shared.own[0], {args.query, batch, head}, first, args.queries, args.features,
                     args.query_scale);
  }

  /// Calls `visit` with each tile's products, once its keys and values are in shared memory.
  /// Forward has room for only one of them, and asks for the values itself.
  template <class Visit>
  SPOOL_PRIM void each_tile(Visit visit) {
    const Index seen = p::min(args.keys, first + block_rows + args.diagonal);
    for (first_key = 0; first_key < seen; first_key += other_rows) {
      __syncthreads();
      load_others(0, args.key, args.features);
      if constexpr (pass != Pass::forward) load_others(1, args.value, args.outputs);
      __syncthreads();
      visit(dot_products(shared.own[0], shared.others[0]));
    }
  }
  SPOOL_PRIM void load_others(int slot, const Operand& operand, int columns) const {
    load<other_rows>(shared.others[slot], {operand, batch, unsigned(head) / unsigned(args.group)},
                     first_key, args.keys, columns);
  }

  Shared& shared;
  Index first;
};

SPOOL_PRIM void forward(const Arguments& args, Shared& shared) {
  QueryBlock block(args, shared);
  Tile<width> sums;
  // Until a query has seen a key, its terms are taken from 0.
  float peak[2] = {minus_infinity(), minus_infinity()}, base[2] = {}, total[2] = {};
  block.each_tile([&](Scores tile) {
    block.score(tile);
    float highest[2] = {peak[0], peak[1]}, decay[2];
#pragma unroll
    for (int i = 0; i < tile.size; ++i)
      highest[tile.half(i)] = ::fmaxf(highest[tile.half(i)], tile.at[i]);
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      highest[half] = across_row<p::max<float>>(highest[half]);
      base[half] = highest[half] == minus_infinity() ? 0 : highest[half];
      decay[half] = ::expf(peak[half] - base[half]);
      peak[half] = highest[half];
      total[half] *= decay[half];
    }
#pragma unroll
    for (int i = 0; i < sums.size; ++i) sums.at[i] *= decay[sums.half(i)];
    const unsigned kept = block.draw();
#pragma unroll
    for (int i = 0; i < tile.size; ++i) {
      const float term = ::expf(tile.at[i] - base[tile.half(i)]);
      total[tile.half(i)] += term;
      tile.at[i] = block.thinned(term, kept, i);
    }
    __syncthreads();
    block.load_others(0, args.value, args.outputs);
    __syncthreads();
    shared.add_weighted(sums, tile, shared.others[0]);
  });
  const Matrix<float> norms(args.norms, block.batch, block.head);
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    total[half] = across_row<p::add<float>>(total[half]);
    total[half] = total[half] == 0 ? args.blind_share : 1 / total[half];
    if (const Index query = block.query(2 * half); query < args.queries && lane() % 4 == 0) {
      norms(0, query) = base[half];
      norms(1, query) = total[half];
    }
  }
  store({args.out, block.batch, block.head}, sums, block.first_query, args.queries, args.outputs,
        total[0], total[1]);
}

/// It goes through the keys twice, first for the means. Those are also the dot products of the
/// result and its gradient, but the caller is free to overwrite the result.
SPOOL_PRIM void query_gradient(const Arguments& args, Shared& shared) {
  QueryBlock block(args, shared);
  load<block_rows>(shared.own[Shared::operands - 1], {args.out, block.batch, block.head},
                   block.first, args.queries, args.outputs);
  Tile<width> sums;
  float mean[2] = {};
#pragma unroll 1
  for (int round = 0; round < 2; ++round) {
    block.each_tile([&](Scores weights) {
      block.weigh(weights);
      Scores slopes =
          dot_products(shared.own[Shared::operands - 1], shared.others[Shared::operands - 1]);
      const unsigned kept = block.draw();
#pragma unroll
      for (int i = 0; i < slopes.size; ++i) {
        const float slope = block.thinned(slopes.at[i], kept, i);
        if (round == 0) mean[slopes.half(i)] += weights.at[i] * slope;
        slopes.at[i] =
            weights.at[i] * (args.query_scale * args.score_scale) * (slope - mean[slopes.half(i)]);
      }
      if (round == 1) shared.add_weighted(sums, slopes, shared.others[0]);
    });
#pragma unroll
    for (int half = 0; half < 2 && round == 0; ++half) {
      mean[half] = across_row<p::add<float>>(mean[half]);
      if (const Index query = block.query(2 * half); query < args.queries && lane() % 4 == 0)
        args.means[block.serial(query)] = mean[half];
    }
  }
  store({args.query_gradient, block.batch, block.head}, sums, block.first_query, args.queries,
        args.features, 1, 1);
}

/// A block's keys and values go through all the queries of the heads that share them.
SPOOL_PRIM void key_gradient(const Arguments& args, Shared& shared) {
  constexpr int second = Shared::operands - 1;
  const unsigned blocks = (args.keys + block_rows - 1) / block_rows,
                 heads = args.heads / args.group;
  const Index first = Index{blockIdx.x % blocks} * block_rows;
  const Index batch = blockIdx.x / blocks / heads, head = blockIdx.x / blocks % heads;
  load<block_rows>(shared.own[0], {args.key, batch, head}, first, args.keys, args.features);
  load<block_rows>(shared.own[second], {args.value, batch, head}, first, args.keys, args.outputs);
  Position at{args, batch, head * args.group, 0, first + warp() * own_rows};
  Tile<width> key_sums, value_sums;
  for (; at.head < (head + 1) * args.group; ++at.head) {
    for (at.first_query = p::max(first - args.diagonal, Index{0}); at.first_query < args.queries;
         at.first_query += other_rows) {
      __syncthreads();
      load<other_rows>(shared.others[0], {args.query, batch, at.head}, at.first_query, args.queries,
                       args.features, args.query_scale);
      load<other_rows>(shared.others[second], {args.out, batch, at.head}, at.first_query,
                       args.queries, args.outputs);
      __syncthreads();
      Scores weights = dot_products(shared.own[0], shared.others[0]);
      at.weigh(weights);
      Scores slopes = dot_products(shared.own[second], shared.others[second]);
      const unsigned kept = at.draw();
#pragma unroll
      for (int i = 0; i < slopes.size; ++i) {
        const float mean = at.query(i) < args.queries ? args.means[at.serial(at.query(i))] : 0;
        slopes.at[i] =
            weights.at[i] * args.score_scale * (at.thinned(slopes.at[i], kept, i) - mean);
        weights.at[i] = at.thinned(weights.at[i], kept, i);
      }
      shared.add_weighted(value_sums, weights, shared.others[second]);
      shared.add_weighted(key_sums, slopes, shared.others[0]);
    }
  }
  store({args.key_gradient, batch, head}, key_sums, at.first_key, args.keys, args.features, 1, 1);
  store({args.value_gradient, batch, head}, value_sums, at.first_key, args.keys, args.outputs, 1,
        1);
}

extern "C" __global__ void __launch_bounds__(threads)
    spool_kernel(const __grid_constant__ Arguments args) {
  extern __shared__ __align__(16) unsigned char memory[];
  Shared& shared = *reinterpret_cast<Shared*>(memory);
  if (pass == Pass::forward) forward(args, shared);
  if (pass == Pass::query_gradient) query_gradient(args, shared);
  if (pass == Pass::key_gradient) key_gradient(args, shared);
}

}  // namespace spool::detail::attention
