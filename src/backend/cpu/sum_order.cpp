#include "backend/cpu/sum_order.hpp"

#include "backend/cpu/loops.hpp"
#include "core/iteration.hpp"

#include <algorithm>
#include <numeric>

namespace spool::detail::host {
namespace {

constexpr std::int64_t least_part = 4096;

bool is_completed(const View& out, const Shape& shape, const SumOrder& order) {
  std::int64_t packed = 1;
  for (std::size_t d = 0; d < order.dims.size(); ++d) {
    const std::int64_t size = shape[order.dims[d]];
    const std::int64_t stride = broadcast_stride(out, order.dims[d], shape.size());
    const bool is_whole = d < order.tile.cut || (d == order.tile.cut && order.tile.step == size);
    if (stride == 0 ? !is_whole : stride != packed) return false;
    if (stride != 0) packed *= size;
  }
  return true;
}

}  // namespace

Box::Box(const Shape& sizes, std::int64_t capacity) {
  if (sizes.empty()) return;
  std::int64_t inside = 1;
  while (cut + 1 < sizes.size() && inside * sizes[cut] <= capacity) inside *= sizes[cut++];
  if (inside * (step = sizes[cut]) <= capacity) return;
  // Boxes are about equal, and where they can be, whole vectors and cache lines.
  const std::int64_t most = capacity / inside;
  std::int64_t unit = 64 / std::gcd(inside, 64);
  while (unit > std::max<std::int64_t>(most / 2, 1)) unit /= 2;
  step = ceil_div(step, ceil_div(step, most / unit * unit) * unit) * unit;
}

SumOrder::SumOrder(const task::Map& launch)
    : dims(launch.loop_order()),
      tile(launch.numel == 0 ? Shape() : permuted(launch.shape, dims), max_tile),
      is_transposed(has_transposed_operand(launch.shape, dims, launch.operands)),
      parts(static_cast<int>(
          std::clamp<std::int64_t>(launch.numel / least_part, 1, get_num_threads()))) {
  const Program& program = launch.kernel.program;
  for (std::size_t k = 0; k < program.outputs.size(); ++k) {
    const Reduce reduce = program.outputs[k].reduce;
    if (reduce == Reduce::none) continue;
    const View& out = *launch.operands[k];
    reduced |= bit(k);
    if (out.numel > std::max(launch.numel / 64 / parts, least_part)) large |= bit(k);
    if (reduce != Reduce::mean && !is_transposed && launch.numel != 0 &&
        is_completed(out, launch.shape, *this))
      completed |= bit(k);
  }
}

}  // namespace spool::detail::host
