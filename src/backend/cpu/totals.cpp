#include "backend/cpu/totals.hpp"

#include <cmath>

namespace spool::detail::host {
namespace {

constexpr std::int64_t total_bytes = 8;

}  // namespace

void round_totals(std::byte* out, DType to, const std::byte* totals, std::int64_t count) {
  if (!is_narrow(to)) {
    loops().cast[total_type(to)][to](out, totals, nullptr, nullptr, nullptr, count);
    return;
  }
  std::array<float, max_tile> floats;
  for (std::int64_t i = 0; i < count; i += max_tile) {
    const std::int64_t n = std::min(max_tile, count - i);
    loops().cast[float64][float32](floats.data(), totals + i * total_bytes, nullptr, nullptr,
                                   nullptr, n);
    loops().cast[float32][to](out + i * element_size(to), floats.data(), nullptr, nullptr, nullptr,
                              n);
  }
}

void clear_totals(std::byte* totals, std::int64_t count, std::uint64_t identity) {
  loops().copy_block[int64](totals, 0, 1, &identity, 0, 0, 1, count);
}

// Only the offsets of `outputs` are set, and read.
Totals::Totals(const task::Map& launch, Mask outputs, int parts)
    : launch_(launch), outputs_(outputs), parts_(parts) {
  if (outputs == 0) return;
  const Program& program = launch.kernel.program;
  for (; outputs != 0; outputs &= outputs - 1) {
    const std::size_t k = lowest(outputs);
    const ProgramOutput& output = program.outputs[k];
    if (program.code[output.value].dtype == float64 && identity_of(output.reduce, float64) == 0)
      compensated_ |= bit(k);
    offsets_[k] = part_bytes_;
    part_bytes_ += ceil_div(launch.operands[k]->numel + errors(k), 8) * 8 * total_bytes;
  }
  // Threads share no cache line, nor a pair that is fetched together.
  if (parts > 1) part_bytes_ += 128;
  storage_ = Storage::allocate(cpu_backend().allocator(), parts * part_bytes_);
}

void Totals::clear(int part) const {
  for (Mask rest = outputs_; rest != 0; rest &= rest - 1) {
    const std::size_t k = lowest(rest);
    const ProgramOutput& output = launch_.kernel.program.outputs[k];
    clear_totals(of(k, part), launch_.operands[k]->numel + errors(k),
                 identity_of(output.reduce, output.dtype));
  }
}

void Totals::store() const {
  for (Mask rest = outputs_; rest != 0; rest &= rest - 1) {
    const std::size_t k = lowest(rest);
    const ProgramOutput& output = launch_.kernel.program.outputs[k];
    const View& view = *launch_.operands[k];
    const std::int64_t count = view.numel;
    const FoldLoop merge = loops().fold_tile[output.reduce][total_type(output.dtype)];
    for (int part = 1; part < parts_; ++part)
      merge({of(k, 0), 0, 1, 0, of(k, part), 1, count + errors(k)});
    auto* const sums = reinterpret_cast<double*>(of(k, 0));
    for (std::int64_t i = 0; i < errors(k); ++i)
      sums[i] += std::isfinite(sums[count + i]) ? sums[count + i] : 0;
    if (output.reduce == Reduce::mean)
      *sums /= static_cast<double>(output.is_row
                                       ? count_elements(kept_shape(launch_.shape, launch_.folded))
                                       : launch_.numel);
    if (count != 0) round_totals(view.data, view.dtype, of(k, 0), count);
  }
}

}  // namespace spool::detail::host
