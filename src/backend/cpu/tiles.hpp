#pragma once

#include "backend/cpu/tiling.hpp"

#include <hwy/cache_control.h>

#include <algorithm>
#include <utility>

// Runs a Program tile by tile: as machine code, or else as a Schedule, all of whose intermediate
// values stay in the first-level cache.

namespace spool::detail::host {

/// One thread's registers, and its way through a range of tiles.
class Worker {
 public:
  // Members start uninitialised: only the operands in use are set.
  Worker(const task::Map& launch, const Schedule& schedule, const Tiling& tiling,
         std::byte* scratch)
      : launch_(launch),
        schedule_(schedule),
        tiling_(tiling),
        outputs_(launch.kernel.program.outputs),
        scratch_(scratch),
        registers_(reinterpret_cast<std::byte**>(buffer(schedule.registers))) {
    for (std::size_t r = 0; r < schedule.registers; ++r) registers_[r] = buffer(r);
    for (std::size_t i = 0; i < launch.operands.size(); ++i) describe_operand(i);
    if (tiling.function != nullptr) {
      store_scalars();
      return;
    }
    for (const Schedule::Fill& fill : schedule.fills) {
      std::uint64_t element = fill.source.payload;
      if (fill.source.prim == Prim::scalar) store_scalar(fill.source, launch.scalars, &element);
      spread(fill.target, fill.source.dtype, &element);
    }
    execute(schedule.prologue, tiling.capacity);
    std::int64_t bytes = 0;
    for (std::size_t i = 0; i < launch.operands.size(); ++i)
      bytes += operands_[i].access == Access::direct ? operands_[i].size * tiling.capacity : 0;
    if (schedule.body.size() >= 2 &&
        static_cast<std::size_t>(bytes / tiling.capacity * launch.numel) >= beyond_cache)
      prefetches_ = ceil_div(bytes, 4 * cache_line * std::ssize(schedule.body));
  }

  /// Has an operand start elsewhere, with the same strides. A reduced output must be pointed at its
  /// totals; see `TileFold` for `errors`.
  void point(std::size_t i, std::byte* start, std::int64_t errors = 0) {
    operands_[i].start = start;
    operands_[i].errors = errors;
    operands_[i].tile = nullptr;
    if (tiling_.function != nullptr && tiling_.forms[i] == jit::Form::row_totals)
      strides_[i].column = errors;
  }

  /// Has machine code fetch an input's elements that are so far on, as it folds these.
  void look_ahead(std::size_t i, std::int64_t elements) { strides_[i].ahead = elements; }

  /// Returns the fault bits.
  unsigned run(std::int64_t begin, std::int64_t end) {
    const Iteration& loops = tiling_.loops;
    std::int64_t across = begin % tiling_.across;
    std::int64_t down = begin / tiling_.across % tiling_.down;
    std::int64_t plane = begin / tiling_.across / tiling_.down;
    enter_plane(plane);
    for (std::int64_t tile = begin; tile < end; ++tile) {
      const std::int64_t row = down * tiling_.rows;
      const std::int64_t column = across * tiling_.columns;
      const std::int64_t more_down =
          tiling_.joins_rows ? std::min(end - tile, tiling_.down - down) - 1 : 0;
      const std::int64_t more_across =
          tiling_.joins_across ? std::min(end - tile, tiling_.across - across) - 1 : 0;
      run_tile(row, column, std::min((1 + more_down) * tiling_.rows, loops.size(1) - row),
               std::min((1 + more_across) * tiling_.columns, loops.size(0) - column));
      tile += more_down + more_across;
      down += more_down;
      across += more_across;
      if (++across < tiling_.across) continue;
      across = 0;
      if (++down < tiling_.down) continue;
      down = 0;
      enter_plane(++plane);
    }
    if (std::any_of(operands_.begin(), operands_.begin() + outputs_.size(),
                    [](const Operand& each) { return each.access == Access::streamed; }))
      hwy::FlushStream();
    return fault_;
  }

 private:
  enum class Access : std::uint8_t { direct, buffered, streamed, reduced, uniform };

  struct Operand {
    Access access;
    std::int64_t size;
    std::int64_t row_stride;
    std::int64_t column_stride;
    BlockCopy copy;
    std::byte* start;
    std::int64_t errors;
    std::byte* plane;
    std::byte* tile;
    std::int64_t buffered;  ///< The rows and columns from `tile` on that an input's buffer holds.
  };

  std::byte* buffer(std::size_t r) const { return scratch_ + r * tiling_.register_bytes; }

  /// Machine code needs no registers beyond the operands', and its scalars take their place.
  std::byte* scalars() const { return buffer(launch_.operands.size()); }

  void store_scalars() const {
    std::byte* word = scalars();
    for (const Schedule::Fill& fill : schedule_.fills) {
      if (fill.source.prim == Prim::scalar)
        store_scalar(fill.source, launch_.scalars, std::exchange(word, word + 8));
    }
  }

  void spread(std::size_t r, DType dtype, const void* element) {
    loops().copy_block[dtype](buffer(r), 0, 1, element, 0, 0, 1, tiling_.capacity);
  }

  /// Whether writing output `k` in place would destroy an input that is still to be read.
  bool clobbers(std::size_t k) const {
    if (launch_.operands[k]->data == nullptr) return false;  // A block's buffer.
    for (Mask rest = schedule_.read_after_write[k]; rest != 0; rest &= rest - 1) {
      if (launch_.operands[outputs_.size() + lowest(rest)]->data == launch_.operands[k]->data)
        return true;
    }
    return false;
  }

  void describe_operand(std::size_t i) {
    const View& view = *launch_.operands[i];
    Operand& operand = operands_[i];
    operand = {Access::buffered,
               element_size(view.dtype),
               tiling_.loops.stride(i, 1),
               tiling_.loops.stride(i, 0),
               loops().copy_block[view.dtype],
               view.data,
               0,
               nullptr,
               nullptr,
               0};
    const bool is_output = i < outputs_.size();
    const bool is_reduced = is_output && outputs_[i].reduce != Reduce::none;
    if (is_reduced) operand.size = sizeof(double);
    if (tiling_.function != nullptr && tiling_.forms[i] != jit::Form::tile) {
      operand.access = Access::direct;
      strides_[i] = {operand.row_stride, operand.column_stride, 0};
    } else if (is_reduced) {
      operand.access = Access::reduced;
    } else if (has(tiling_.streamed, i)) {
      operand.access = Access::streamed;
    } else if (!is_output && has(schedule_.uniform_inputs, i - outputs_.size())) {
      operand.access = Access::uniform;
      spread(i, view.dtype, view.data);
    } else if (tiling_.is_packed(i) && !(is_output && clobbers(i))) {
      operand.access = Access::direct;
    }
  }

  void enter_plane(std::int64_t plane) {
    const Iteration& loops = tiling_.loops;
    for (std::size_t i = 0; i < launch_.operands.size(); ++i)
      operands_[i].plane = operands_[i].start;
    for (std::size_t d = 2; d < loops.rank(); plane /= loops.size(d++)) {
      const std::int64_t position = plane % loops.size(d);
      for (std::size_t i = 0; i < launch_.operands.size(); ++i)
        operands_[i].plane += position * loops.stride(i, d) * operands_[i].size;
    }
  }

  void run_tile(std::int64_t row, std::int64_t column, std::int64_t rows, std::int64_t columns) {
    const std::int64_t n = rows * columns;
    const std::int64_t extent = rows << 32 | columns;
    for (std::size_t i = 0; i < launch_.operands.size(); ++i) {
      Operand& operand = operands_[i];
      std::byte* tile = operand.plane +
                        (row * operand.row_stride + column * operand.column_stride) * operand.size;
      if (operand.access == Access::direct) registers_[i] = tile;
      if (i == 1 && schedule_.only_copies && operands_[0].column_stride == 1 &&
          operands_[0].access != Access::streamed) {
        return operand.copy(operands_[0].tile, operands_[0].row_stride, 1, tile, operand.row_stride,
                            operand.column_stride, rows, columns);
      }
      // A broadcast operand often has the same tile as last time.
      if (operand.access == Access::buffered && i >= outputs_.size() &&
          (tile != operand.tile || extent != operand.buffered)) {
        operand.copy(buffer(i), columns, 1, tile, operand.row_stride, operand.column_stride, rows,
                     columns);
        operand.buffered = extent;
      }
      operand.tile = tile;
    }
    if (schedule_.only_copies && operands_[0].access == Access::streamed)
      return stream(operands_[0], registers_[1], rows, columns);
    if (tiling_.function != nullptr) {
      fault_ |= tiling_.function(registers_, strides_.data(), scalars(),
                                 tiling_.is_one_row ? 1 : rows, tiling_.is_one_row ? n : columns);
    } else if (prefetches_ != 0 && n == tiling_.capacity) {
      execute_and_prefetch(n);
    } else {
      execute(schedule_.body, n);
    }
    for (const Schedule::FoldStep& fold : schedule_.folds) fold_tile(fold, rows, columns);
    for (std::size_t k = 0; k < outputs_.size(); ++k) {
      const Operand& operand = operands_[k];
      if (operand.access == Access::streamed) stream(operand, buffer(k), rows, columns);
      if (operand.access == Access::buffered)
        operand.copy(operand.tile, operand.row_stride, operand.column_stride, buffer(k), columns, 1,
                     rows, columns);
    }
  }

  void fold_tile(const Schedule::FoldStep& fold, std::int64_t rows, std::int64_t columns) const {
    const Operand& totals = operands_[fold.output];
    if (totals.access != Access::reduced) return;
    fold.loop({totals.tile, totals.row_stride, totals.column_stride, totals.errors,
               tiling_.function != nullptr ? buffer(fold.output) : registers_[fold.terms], rows,
               columns});
  }

  static void stream(const Operand& output, const std::byte* tile, std::int64_t rows,
                     std::int64_t columns) {
    if (output.row_stride == columns) columns *= std::exchange(rows, 1);
    for (std::int64_t r = 0; r < rows; ++r)
      loops().stream(output.tile + r * output.row_stride * output.size,
                     tile + r * columns * output.size, columns * output.size);
  }

  void execute(std::span<const Step> steps, std::size_t n) {
    std::byte* const* r = registers_;
    for (const Step& step : steps)
      fault_ |=
          step.loop(r[step.out], r[step.in[0]], r[step.in[1]], r[step.in[2]], r[step.in[3]], n);
  }

  /// A body reads memory in some steps and leaves it idle in the others, so the next tile is
  /// fetched a little after each step.
  void execute_and_prefetch(std::int64_t n) {
    std::size_t operand = 0;
    const std::byte* next = nullptr;
    const std::byte* end = nullptr;
    for (const Step& step : schedule_.body) {
      execute({&step, 1}, n);
      for (std::int64_t budget = prefetches_; budget > 0;) {
        for (; next >= end && operand < launch_.operands.size(); ++operand) {
          const Operand& each = operands_[operand];
          next = each.tile + n * each.size;
          end = each.access == Access::direct ? next + n * each.size : next;
        }
        if (next >= end) break;
        for (; next < end && budget > 0; next += 4 * cache_line, --budget) {
          for (int line = 0; line < 4; ++line) __builtin_prefetch(next + line * cache_line, 0, 2);
        }
      }
    }
  }

  std::int64_t prefetches_ = 0;  ///< Per step, in fours of cache lines.
  const task::Map& launch_;
  const Schedule& schedule_;
  const Tiling& tiling_;
  std::span<const ProgramOutput> outputs_;
  std::byte* scratch_;
  std::byte** registers_;
  unsigned fault_ = 0;
  std::array<Operand, max_operands> operands_;
  std::array<jit::Strides, max_operands> strides_;
};

}  // namespace spool::detail::host
