#include "backend/cpu/kernels.hpp"
#include "backend/cpu/loops.hpp"
#include "backend/cpu/parallel.hpp"

namespace spool::detail::host {

void run(const task::Moments& task) {
  const Lanes lanes = task.lanes;
  const MomentLoop loop = loops().moments[task.weights != nullptr][task.in.dtype];
  const std::byte* factors = task.weights != nullptr ? task.weights->data : task.in.data;
  const std::int64_t size = element_size(task.in.dtype);
  const std::int64_t count = task.centres.numel;
  if (lanes.inner == 1 && lanes.outer >= 16) {
    double* first = task.sums.as<double>();
    return parallel_for(count, 2 * lanes.length, [&](std::int64_t begin, std::int64_t end) {
      for (std::int64_t row = begin; row < end; ++row) {
        first[row] = first[count + row] = 0;
        const std::int64_t offset = row * lanes.length * size;
        loop(task.in.data + offset, factors + offset, lanes.length, 1, 1,
             task.centres.as<double>() + row, first + row, first + count + row);
      }
    });
  }
  // Too few lanes to share out are cut along their length, and each piece has sums of its own.
  constexpr std::int64_t strip = 512;
  const int threads = threads_for(2 * task.in.numel);
  const std::int64_t pieces =
      lanes.outer * ceil_div(lanes.inner, strip) < 4L * threads ? threads : 1;
  const std::int64_t rows = ceil_div(lanes.length, pieces);
  Vector<double> partials(2 * count * (pieces - 1));
  parallel_strips(
      {pieces * lanes.outer, rows, lanes.inner}, strip, 2,
      [&](std::int64_t part, std::int64_t column, std::int64_t width) {
        const std::int64_t piece = part / lanes.outer;
        const std::int64_t outer = part % lanes.outer;
        const std::int64_t from = std::min(piece * rows, lanes.length);
        const std::int64_t lane = outer * lanes.inner + column;
        const std::int64_t offset = ((outer * lanes.length + from) * lanes.inner + column) * size;
        double* first =
            (piece == 0 ? task.sums.as<double>() : &partials[2 * count * (piece - 1)]) + lane;
        // Local sums, since those of other threads may lie in the same cache line.
        std::array<double, 2 * strip> local;
        std::fill_n(local.begin(), 2 * width, 0);
        loop(task.in.data + offset, factors + offset, std::min(rows, lanes.length - from), width,
             lanes.inner, task.centres.as<double>() + lane, local.data(), &local[width]);
        std::copy_n(local.begin(), width, first);
        std::copy_n(&local[width], width, first + count);
      });
  for (std::size_t i = 0; i < partials.size(); ++i)
    task.sums.as<double>()[i % (2 * count)] += partials[i];
}

}  // namespace spool::detail::host
