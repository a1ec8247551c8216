#include "backend/cpu/kernels.hpp"
#include "backend/cpu/loops.hpp"
#include "backend/cpu/parallel.hpp"

namespace spool::detail::host {

void moments(const View& in, const View* weights, Lanes lanes, const View& centres,
             const View& sums) {
  const MomentLoop loop = loops().moments[weights != nullptr][in.dtype];
  const std::byte* factors = weights != nullptr ? weights->data : in.data;
  const std::int64_t size = element_size(in.dtype);
  const std::int64_t count = centres.numel;
  if (lanes.inner == 1 && lanes.outer >= 16) {
    double* first = sums.as<double>();
    return parallel_for(count, 2 * lanes.length, [&](std::int64_t begin, std::int64_t end) {
      for (std::int64_t row = begin; row < end; ++row) {
        first[row] = first[count + row] = 0;
        const std::int64_t offset = row * lanes.length * size;
        loop(in.data + offset, factors + offset, lanes.length, 1, 1, centres.as<double>() + row,
             first + row, first + count + row);
      }
    });
  }
  // Too few lanes to share out are cut along their length, and each piece has sums of its own.
  constexpr std::int64_t strip = 512;
  const int threads = threads_for(2 * in.numel);
  const std::int64_t pieces =
      lanes.outer * ceil_div(lanes.inner, strip) < 4L * threads ? threads : 1;
  const std::int64_t rows = ceil_div(lanes.length, pieces);
  Vector<double> partials(2 * count * (pieces - 1));
  parallel_strips(
      {pieces * lanes.outer, rows, lanes.inner}, strip, 2,
      [&](std::int64_t task, std::int64_t column, std::int64_t width) {
        const std::int64_t piece = task / lanes.outer;
        const std::int64_t outer = task % lanes.outer;
        const std::int64_t from = std::min(piece * rows, lanes.length);
        const std::int64_t lane = outer * lanes.inner + column;
        const std::int64_t offset = ((outer * lanes.length + from) * lanes.inner + column) * size;
        double* first =
            (piece == 0 ? sums.as<double>() : &partials[2 * count * (piece - 1)]) + lane;
        // Local sums, since those of other threads may lie in the same cache line.
        std::array<double, 2 * strip> local;
        std::fill_n(local.begin(), 2 * width, 0);
        loop(in.data + offset, factors + offset, std::min(rows, lanes.length - from), width,
             lanes.inner, centres.as<double>() + lane, local.data(), &local[width]);
        std::copy_n(local.begin(), width, first);
        std::copy_n(&local[width], width, first + count);
      });
  for (std::size_t i = 0; i < partials.size(); ++i)
    sums.as<double>()[i % (2 * count)] += partials[i];
}

}  // namespace spool::detail::host
