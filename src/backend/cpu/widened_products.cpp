// Products of narrow floats and small integers, with no wide copy of a whole operand.
#include "backend/cpu/kernels.hpp"
#include "backend/cpu/loops.hpp"
#include "backend/cpu/product.hpp"

namespace spool::detail::host {
namespace {

/// Up to so many rows, a product is bound by reading its other operand.
constexpr std::int64_t few_rows = 16;

/// A number for each of a product's dimensions.
struct Extent {
  std::int64_t batch, m, n, k;
};

/// The largest block whose three parts are small. It is deep, which is what the libraries like.
Extent block_of(const Product& product) {
  Extent block{product.batch, product.m, product.n, product.k};
  // Where a block is used only briefly, it has to be still in the cache.
  const std::int64_t most = std::min(block.m, block.n) <= few_rows ? 1 << 18 : 1 << 20;
  while (block.batch * std::max({block.m * block.k, block.k * block.n, block.m * block.n}) > most) {
    std::int64_t& side = block.m > block.n ? block.m : block.n;
    std::int64_t& longest = block.batch > 1 ? block.batch : block.k > 4 * side ? block.k : side;
    longest = ceil_div(longest, 2);
  }
  return block;
}

View transposed(const View& x) {
  return x.restrided(permuted(x.shape, {0, 2, 1}), permuted(x.strides, {0, 2, 1}));
}

/// As much of `size` as there is, from `start` on.
View part_of(const View& whole, const Shape& start, Shape size) {
  std::int64_t offset = 0;
  for (std::size_t d = 0; d < 3; ++d) {
    size[d] = std::min(size[d], whole.shape[d] - start[d]);
    offset += start[d] * whole.strides[d];
  }
  return whole.restrided(size, whole.strides, offset);
}

/// Uninitialised, wide and contiguous, in the shape of `model`.
View room_for(const View& model) {
  View room = model.repacked(model.shape);
  room.dtype = is_integer(model.dtype) ? int32 : float32;
  room.storage = Storage::allocate(cpu_backend().allocator(), room.bytes());
  room.data = room.storage->data();
  return room;
}

const View& convert(const View& from, const View& to) {
  run(task::Map{cast_kernel(from.dtype, to.dtype), to.shape, to.numel, std::array{&to, &from},
                nullptr});
  return to;
}

/// A wide copy, in the order that x has in memory.
View widened(const View& x) {
  if (MatrixLayout::of(x).transposed)
    return transposed(convert(transposed(x), room_for(transposed(x))));
  return convert(x, room_for(x));
}

/// Whether a is a few rows, and the columns of b are contiguous and fill some vectors.
bool takes_dot_products(const View& a, const View& b) {
  return loops().dot_products[b.dtype] != nullptr && a.shape[1] <= few_rows && b.strides[1] == 1 &&
         b.shape[1] >= 64;
}

/// sums += a b, reading b where it lies.
void add_dot_products(const View& a, const View& b, const View& sums) {
  const View rows = convert(a, room_for(a));
  const std::int64_t count = a.shape[1], depth = a.shape[2];
  parallel_strips({a.shape[0], depth, b.shape[2]}, 24, 1 + count / 2,
                  [&](std::int64_t matrix, std::int64_t first, std::int64_t width) {
                    const DotProducts products{
                        .rows = rows.as<float>() + matrix * count * depth,
                        .count = count,
                        .depth = depth,
                        .weights = b.as<std::uint16_t>() + matrix * b.strides[0],
                        .weight_stride = b.strides[2],
                        .out = sums.as<float>() + matrix * sums.strides[0],
                        .out_row = sums.strides[1],
                        .out_weight = sums.strides[2]};
                    loops().dot_products[b.dtype](products, first, first + width);
                  });
}

/// sums = a b, or sums += a b.
void multiply_block(const View& a, const View& b, const View& sums, bool accumulate) {
  const bool is_direct = takes_dot_products(a, b);
  if (!is_direct && !takes_dot_products(transposed(b), transposed(a)))
    return run(task::Matmul{widened(a), widened(b), sums, accumulate});
  if (!accumulate) std::fill_n(sums.as<float>(), sums.numel, 0);
  is_direct ? add_dot_products(a, b, sums)
            : add_dot_products(transposed(b), transposed(a), transposed(sums));
}

}  // namespace

void multiply_widened(const Product& product) {
  const Extent block = block_of(product);
  for (std::int64_t first = 0; first < product.batch; first += block.batch) {
    for (std::int64_t row = 0; row < product.m; row += block.m) {
      for (std::int64_t column = 0; column < product.n; column += block.n) {
        const View out =
            part_of(product.out, {first, row, column}, {block.batch, block.m, block.n});
        const View sums = room_for(out);
        if (product.accumulate) convert(out, sums);
        for (std::int64_t k = 0; k < product.k; k += block.k) {
          multiply_block(part_of(product.a, {first, row, k}, {block.batch, block.m, block.k}),
                         part_of(product.b, {first, k, column}, {block.batch, block.k, block.n}),
                         sums, product.accumulate || k != 0);
        }
        convert(sums, out);
      }
    }
  }
}

}  // namespace spool::detail::host
