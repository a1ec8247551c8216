// Shares a launch out among threads and blocks.
#include "backend/cuda/kernel_call.hpp"

#include "backend/cuda/passes.hpp"
#include "backend/split.hpp"

#include <optional>

namespace spool::detail::gpu {
namespace {

/// The operand that has a place for each row; nothing if there are only sums of everything.
std::optional<std::size_t> row_model(const task::Map& launch) {
  const Program& program = launch.kernel.program;
  if (program.is_staged) return launch.operands.size();
  for (std::size_t k = 0; k < program.outputs.size(); ++k) {
    const Reduce reduce = program.outputs[k].reduce;
    if (reduce == Reduce::max || reduce == Reduce::min ||
        (reduce != Reduce::none && launch.operands[k]->numel != 1))
      return k;
  }
  return {};
}

/// A size below 2^31, and above it the multiplier with which `prelude::divide` divides by it.
std::uint64_t with_reciprocal(std::uint64_t size) {
  if (size == 0) return 0;
  return size | (((std::bit_ceil(size) - size) << 32) / size + 1) << 32;
}

std::int64_t power_from(std::int64_t least, std::int64_t most) {
  return static_cast<std::int64_t>(std::bit_ceil<std::uint64_t>(std::min(least, most)));
}

/// The threads of a block that take one row, `members`, stand `lanes` apart. Neighbouring threads
/// then read neighbouring elements: of one row, or else of one each.
struct Teams {
  std::int64_t lanes = 1;
  std::int64_t members = 1;
};

/// `spare` is how many threads each row may have before the device is full.
Teams teams_along(std::int64_t packs, std::int64_t spare) {
  const std::int64_t wanted = std::max({ceil_div(packs, 4), spare, std::int64_t{8}});
  return {1, power_from(std::min(wanted, packs), block_threads)};
}

Teams teams_across(std::int64_t neighbours, std::int64_t length, std::int64_t spare, bool holds) {
  // Sixteen lanes still read whole sectors of narrow floats, and leave each member less to hold.
  const std::int64_t lanes = power_from(neighbours, holds && length > 128 ? 16 : 32);
  const std::int64_t wanted =
      std::max({32 / lanes, std::min(spare, length / 4), holds ? length / 8 : 0});
  return {lanes, power_from(std::min(wanted, length), block_threads / lanes)};
}

}  // namespace

/// Takes the widest packs that lie within the innermost loop.
void KernelCall::choose_packs(const task::Map& launch, const Iteration& loops, Mask unmoving) {
  const std::size_t count = launch.operands.size();
  int largest = 1;
  for (std::size_t i = 0; i < count; ++i) {
    if (has(unmoving, i) || loops.stride(i, 0) == 0) {
      variant.repeated |= bit(i);
      continue;
    }
    if (loops.stride(i, 0) != 1) variant.strided |= bit(i);
    largest = std::max(largest, element_size(launch.operands[i]->dtype));
  }
  // A pack of two instructions would have each of them use half of its sectors.
  const int width = 16 / largest;
  // One loop by positions ends in single elements.
  const bool has_tail = loops.rank() == 1 && !variant.by_rows;
  if (!has_tail && loops.size(0) % width != 0) return;
  Mask unpacked = variant.strided;
  // With no whole pack, it can share the kernel of those that have some.
  for (std::size_t i = 0; i < count && launch.numel >= width; ++i) {
    const View& view = *launch.operands[i];
    const int pack_bytes = width * element_size(view.dtype);
    bool is_aligned = reinterpret_cast<std::uintptr_t>(view.data) % pack_bytes == 0;
    for (std::size_t d = 1; d < loops.rank(); ++d)
      is_aligned = is_aligned && loops.stride(i, d) % width == 0;
    if (!is_aligned && !has(variant.repeated, i)) unpacked |= bit(i);
  }
  if (unpacked != 0 && (unpacked | variant.repeated) == first(count)) return;
  variant.width = static_cast<std::uint8_t>(width);
  variant.strided = unpacked;
}

void KernelCall::go_by_positions(const task::Map& launch, const Iteration& loops,
                                 const Stream& stream, Shape& sizes) {
  Mask sums = 0;
  for (std::size_t k = 0; k < launch.writes().size(); ++k)
    sums |= launch.kernel.program.outputs[k].reduce != Reduce::none ? bit(k) : 0;
  choose_packs(launch, loops, sums);
  // Of a thinner transpose, the caches hold what neighbouring threads will want.
  constexpr std::int64_t least_tiled = 16;
  for (std::size_t d = 1; d < loops.rank() && sums == 0 && sizes[0] >= least_tiled; ++d) {
    for (Mask rest = variant.strided; rest != 0 && sizes[d] >= least_tiled; rest &= rest - 1) {
      if (loops.stride(lowest(rest), d) == 1) variant.across = static_cast<std::uint8_t>(d);
    }
  }
  std::int64_t positions = launch.numel;
  if (variant.across != 0) {
    words[rows] = std::exchange(sizes[0], ceil_div(sizes[0], variant.tile_length()));
    words[teams] =
        std::exchange(sizes[variant.across], ceil_div(sizes[variant.across], Variant::tile_height));
    positions = count_elements(sizes) * variant.tile_length() * Variant::tile_height;
    variant.wide_index = variant.wide_index || positions >= INT32_MAX;
  }
  words[count] = positions;
  blocks = blocks_for(ceil_div(positions, variant.width));
  if (sums != 0) blocks = std::min(blocks, 8U * stream.processors);
  partial_count = std::size_t{blocks} * std::popcount(sums);
}

void KernelCall::go_by_rows(const task::Map& launch, const Iteration& loops, const Stream& stream,
                            std::size_t model) {
  const Passes& passes = launch.kernel.prepared<Passes>();
  variant.by_rows = true;
  std::int64_t length = 1, row_count = 1;
  for (std::size_t d = 0; d < loops.rank(); ++d) {
    if (loops.stride(model, d) == 0) variant.folded |= bit(d);
    (has(variant.folded, d) ? length : row_count) *= loops.size(d);
  }
  const bool is_along = has(variant.folded, 0);
  if (is_along) choose_packs(launch, loops, 0);
  if (!is_along) variant.strided = first(launch.operands.size());
  // What is the same for all rows stays in the caches.
  for (Mask rest = passes.reread; rest != 0; rest &= rest - 1) {
    if (launch.operands[lowest(rest)]->numel > length || row_count == 1)
      variant.held |= bit(lowest(rest));
  }

  const std::int64_t packs = length / variant.width,
                     filling = std::int64_t{stream.processors} * 1024;
  const std::int64_t spare = filling / std::max<std::int64_t>(row_count, 1);
  const auto [lanes, members] = is_along
                                    ? teams_along(packs, spare / 2)
                                    : teams_across(loops.size(0), length, spare, variant.held != 0);
  const std::int64_t tiles = ceil_div(row_count, block_threads / members),
                     turns = ceil_div(packs, members);
  std::int64_t pack_bytes = 0;
  for (Mask rest = variant.held; rest != 0; rest &= rest - 1) {
    pack_bytes += std::int64_t{has(variant.repeated, lowest(rest)) ? 1 : variant.width} *
                  element_size(launch.operands[lowest(rest)]->dtype);
  }
  std::int64_t slots =
      pack_bytes == 0 ? 0 : std::min(turns, most_held_bytes(stream) / (pack_bytes * block_threads));
  // Few long rows are cut up, until the device is full or each thread has little left to do.
  std::int64_t parts = std::min({spare / members, turns / 32, filling / block_threads});
  if (parts < 2 || slots == turns || tiles > tickets_per_launch || passes.each.empty()) parts = 1;
  if (parts != 1) {
    variant.has_parts = true;
    variant.held = slots = 0;
    launches = static_cast<int>(passes.each.size());
    partial_count = passes.total_count * parts * row_count;
  }
  shared_bytes = slots * pack_bytes * block_threads;
  blocks = blocks_for(tiles * parts * block_threads);
  words[count] = length;
  words[rows] = row_count;
  words[teams] = std::countr_zero<std::uint64_t>(lanes) |
                 std::countr_zero<std::uint64_t>(members) << 8 | slots << 16 | parts << 32;
}

KernelCall::KernelCall(const task::Map& launch, const Stream& stream) {
  const Iteration loops = loops_with_rows(launch);
  variant.rank = static_cast<std::uint8_t>(loops.rank());
  variant.wide_index = loops.needs_wide_index();
  words.reserve(64);
  words.resize(header_size);
  Shape sizes;
  for (std::size_t d = 0; d < loops.rank(); ++d) sizes.push_back(loops.size(d));
  const std::optional<std::size_t> model = row_model(launch);
  model ? go_by_rows(launch, loops, stream, *model) : go_by_positions(launch, loops, stream, sizes);

  for (const View* view : launch.operands)
    words.push_back(reinterpret_cast<std::uintptr_t>(view->data));
  for (const Instruction& instruction : launch.kernel.program.code) {
    if (instruction.prim == Prim::scalar)
      store_scalar(instruction, launch.scalars, &words.emplace_back(0));
  }
  for (std::size_t d = 0; d < loops.rank(); ++d) {
    words.push_back(variant.wide_index ? sizes[d] : with_reciprocal(sizes[d]));
    for (std::size_t i = 0; i < launch.operands.size(); ++i) words.push_back(loops.stride(i, d));
  }
}

}  // namespace spool::detail::gpu
