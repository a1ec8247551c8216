#pragma once

#include "backend/cpu/tiling.hpp"
#include "backend/cpu/totals.hpp"

#include <hwy/cache_control.h>

#include <algorithm>
#include <utility>

// Runs a Program tile by tile: as machine code, or else as a Schedule, all of whose intermediate
// values stay in the first-level cache.

namespace spool::detail::host {

/// One thread's registers, and its way through a range of tiles.
class Worker {
  using Access = Tiling::Access;

 public:
  // Members start uninitialised: only the operands in use are set.
  Worker(const task::Map& launch, const Schedule& schedule, const Tiling& tiling,
         std::byte* scratch)
      : launch_(launch),
        schedule_(schedule),
        tiling_(tiling),
        outputs_(launch.kernel.program.outputs),
        scratch_(scratch),
        registers_(reinterpret_cast<std::byte**>(scratch)) {
    for (std::size_t i = 0; i < count_; ++i) {
      cursors_[i] = {launch.operands[i]->data, 0, nullptr, nullptr, 0};
      if (access(i) == Access::streamed) streams_ = true;
    }
    tiling.function != nullptr ? prepare_call() : prepare_steps();
  }

  /// Has an operand start elsewhere, with the same strides. A reduced output that tiles do not
  /// complete must be pointed at its totals; see `TileFold` for `errors`.
  void point(std::size_t i, std::byte* start, std::int64_t errors = 0) {
    cursors_[i] = {start, errors, nullptr, nullptr, 0};
    if (tiling_.function != nullptr && tiling_.forms[i] == jit::Form::row_totals)
      strides_[i].column = errors;
  }

  /// Has machine code fetch an input's elements that are so far on, as it folds these.
  void look_ahead(std::size_t i, std::int64_t elements) { strides_[i].ahead = elements; }

  /// Returns the fault bits.
  unsigned run(std::int64_t begin, std::int64_t end) {
    const Iteration& loops = tiling_.loops;
    Tile tile = tiling_.tile;
    const std::size_t last = tile.depth - 1;
    const std::int64_t width = tile.columns(), step = tile.sizes[last];
    std::int64_t across = 0, down = 0, outer = 0;
    if (begin != 0) {
      across = begin % tiling_.across;
      down = begin / tiling_.across % tiling_.down;
      outer = begin / tiling_.across / tiling_.down;
    }
    enter(outer);
    while (begin < end) {
      const std::int64_t left = loops.size(last) - down * step;
      const std::int64_t joined = tiling_.joins > 1 && left >= 2 * step
                                      ? std::min({end - begin, left / step, tiling_.joins})
                                      : 1;
      tile.sizes[0] = std::min(width, loops.size(0) - across * width);
      tile.sizes[last] = std::min(step, left);
      move_to(down * step, across * width, tile);
      tiling_.function == nullptr&& joined > 1 ? fold_tiles(tile, joined) : run_tile(tile, joined);
      if ((begin += joined) == end || ++across < tiling_.across) continue;
      across = 0;
      if ((down += joined) < tiling_.down) continue;
      down = 0;
      enter(++outer);
    }
    if (streams_) hwy::FlushStream();
    return fault_;
  }

 private:
  /// Where an operand's elements are.
  struct Cursor {
    std::byte* start;
    std::int64_t errors;
    std::byte* outer;  ///< In this round of the loops outside the tiles.
    std::byte* tile;
    std::int64_t buffered;  ///< How large a tile from `tile` on an input's buffer holds.
  };

  Access access(std::size_t i) const { return tiling_.operands[i].access; }
  std::byte* buffer(std::size_t i) const { return scratch_ + tiling_.operands[i].buffer; }
  std::byte* workspace() const { return scratch_ + tiling_.workspace; }
  /// Where a reduced output's tile is folded into.
  std::byte* totals(std::size_t k) const {
    return has(tiling_.completed, k) ? scratch_ + tiling_.operands[k].totals : cursors_[k].tile;
  }
  /// What a kernel reads or writes for an operand.
  std::byte* place(std::size_t i) const {
    return access(i) == Access::direct ? totals(i) : buffer(i);
  }

  void prepare_call() {
    const Tile& tile = tiling_.tile;
    for (std::size_t i = 0; i < count_; ++i) {
      const std::int64_t column = tiling_.loops.stride(i, 0);
      // Tiles of one loop are joined as rows.
      strides_[i] = {tile.depth == 1 ? column * tile.columns() : tiling_.loops.stride(i, 1), column,
                     0};
    }
    std::byte* word = workspace();
    for (const Schedule::Fill& fill : schedule_.fills) {
      if (fill.source.prim == Prim::scalar)
        store_scalar(fill.source, launch_.scalars, std::exchange(word, word + 8));
    }
  }

  void prepare_steps() {
    std::int64_t bytes = 0;
    for (std::size_t i = 0; i < count_; ++i) {
      registers_[i] = buffer(i);
      if (access(i) == Access::uniform)
        loops().copy_block[launch_.operands[i]->dtype](buffer(i), 0, 1, cursors_[i].start, 0, 0, 1,
                                                       tiling_.run);
      if (access(i) == Access::direct) bytes += tiling_.operands[i].size;
    }
    for (std::size_t r = count_; r < schedule_.registers; ++r)
      registers_[r] = workspace() + (r - count_) * tiling_.register_bytes;
    fault_ = schedule_.prepare(registers_, launch_.scalars, tiling_.run);
    if (schedule_.body.size() >= 2 &&
        static_cast<std::size_t>(bytes * launch_.numel) >= beyond_cache)
      prefetches_ = ceil_div(bytes * tiling_.run, 4 * cache_line * std::ssize(schedule_.body));
  }

  void enter(std::int64_t outer) {
    const Iteration& loops = tiling_.loops;
    for (std::size_t i = 0; i < count_; ++i) cursors_[i].outer = cursors_[i].start;
    for (std::size_t d = tiling_.tile.depth; outer != 0; outer /= loops.size(d++)) {
      const std::int64_t position = outer % loops.size(d);
      for (std::size_t i = 0; i < count_; ++i)
        cursors_[i].outer += position * loops.stride(i, d) * tiling_.operands[i].size;
    }
  }

  /// Finds each operand's tile, and fills the inputs' buffers.
  void move_to(std::int64_t row, std::int64_t column, const Tile& tile) {
    const Iteration& loops = tiling_.loops;
    const std::int64_t extent = tile.sizes[tile.depth - 1] << 32 | tile.columns();
    for (std::size_t i = 0; i < count_; ++i) {
      Cursor& cursor = cursors_[i];
      std::byte* const before = std::exchange(
          cursor.tile,
          cursor.outer + (row * loops.stride(i, tile.depth - 1) + column * loops.stride(i, 0)) *
                             tiling_.operands[i].size);
      // A broadcast operand often has the same tile as last time.
      if (access(i) != Access::buffered || i < outputs_.size() || copies_directly() ||
          (cursor.tile == before && cursor.buffered == extent))
        continue;
      copy({tile, [&](std::size_t d) { return tile.packed_stride(d); }, tiling_.strides_of(i)}, i,
           buffer(i), cursor.tile);
      cursor.buffered = extent;
    }
  }

  bool copies_directly() const {
    return schedule_.only_copies && tiling_.loops.stride(0, 0) == 1 && !streams_;
  }

  void copy(Planes planes, std::size_t operand, std::byte* to, const std::byte* from) const {
    planes.lengthen_rows();
    const BlockCopy loop = loops().copy_block[launch_.operands[operand]->dtype];
    const std::int64_t size = tiling_.operands[operand].size;
    const Planes::Loop &rows = planes.rows(), &columns = planes.columns();
    planes.each([&](std::int64_t target, std::int64_t source) {
      loop(to + target * size, rows.to, columns.to, from + source * size, rows.from, columns.from,
           rows.size, columns.size);
    });
  }

  void run_tile(const Tile& tile, std::int64_t joined) {
    if (copies_directly())
      return copy({tile, tiling_.strides_of(0), tiling_.strides_of(1)}, 0, cursors_[0].tile,
                  cursors_[1].tile);
    if (schedule_.only_copies && streams_) return stream(0, place(1), tile);
    for (Mask rest = tiling_.completed; rest != 0; rest &= rest - 1) {
      const std::size_t k = lowest(rest);
      clear_totals(totals(k), totals_in(tile, k),
                   identity_of(outputs_[k].reduce, outputs_[k].dtype));
    }
    tiling_.function != nullptr ? call(tile, joined) : interpret(tile.positions());
    for (const Schedule::FoldStep& fold : schedule_.folds) finish_fold(fold, tile);
    for (std::size_t k = 0; k < outputs_.size(); ++k) {
      if (access(k) == Access::streamed) stream(k, buffer(k), tile);
      if (access(k) == Access::buffered)
        copy(tiling_.planes_of(k, tile), k, cursors_[k].tile, buffer(k));
    }
  }

  /// For a Program that only folds the rows of its input, to which more tiles are more rows.
  void fold_tiles(const Tile& tile, std::int64_t joined) const {
    const std::int64_t rows = tile.rows() * joined;
    const ProgramOutput& output = outputs_[0];
    if (tiling_.completed != 0)
      clear_totals(totals(0), rows, identity_of(output.reduce, output.dtype));
    schedule_.folds[0].loop({totals(0), tile.depth == 1 ? 0 : tiling_.loops.stride(0, 1), 0,
                             cursors_[0].errors, cursors_[1].tile, rows, tile.columns()});
    if (tiling_.completed != 0) round_totals(cursors_[0].tile, output.dtype, totals(0), rows);
  }

  void call(const Tile& tile, std::int64_t joined) {
    for (std::size_t i = 0; i < count_; ++i) registers_[i] = place(i);
    if (tiling_.is_one_row) return call_on(1, tile.positions());
    if (tile.depth <= 2) return call_on(tile.rows() * joined, tile.columns());
    call_on_planes(tile, tile.depth - 1);
  }

  void call_on(std::int64_t rows, std::int64_t columns) {
    fault_ |= tiling_.function(registers_, strides_.data(), workspace(), rows, columns);
  }

  /// Leaves the registers as it found them.
  void call_on_planes(const Tile& tile, std::size_t d) {
    if (d < 2) return call_on(tile.rows(), tile.columns());
    std::array<std::int64_t, max_operands> steps;
    for (std::size_t i = 0; i < count_; ++i) {
      const Tiling::Operand& operand = tiling_.operands[i];
      steps[i] = operand.access != Access::direct ? tile.packed_stride(d) * operand.in_tile
                 : has(tiling_.completed, i)      ? tiling_.loops.stride(i, d) * 8
                                                  : tiling_.loops.stride(i, d) * operand.size;
    }
    for (std::int64_t plane = 0; plane < tile.sizes[d]; ++plane) {
      call_on_planes(tile, d - 1);
      for (std::size_t i = 0; i < count_; ++i) registers_[i] += steps[i];
    }
    for (std::size_t i = 0; i < count_; ++i) registers_[i] -= steps[i] * tile.sizes[d];
  }

  void interpret(std::int64_t positions) {
    for (std::int64_t done = 0; done < positions && !schedule_.body.empty(); done += tiling_.run) {
      for (std::size_t i = 0; i < count_; ++i)
        registers_[i] = place(i) + done * tiling_.operands[i].in_tile;
      const std::int64_t n = std::min(tiling_.run, positions - done);
      prefetches_ != 0 ? execute_and_prefetch(n) : execute(schedule_.body, n);
    }
  }

  std::int64_t totals_in(const Tile& tile, std::size_t k) const {
    std::int64_t count = 1;
    for (std::size_t d = 0; d < tile.depth; ++d)
      count *= tiling_.loops.stride(k, d) != 0 ? tile.sizes[d] : 1;
    return count;
  }

  void finish_fold(const Schedule::FoldStep& fold, const Tile& tile) const {
    const std::size_t k = fold.output;
    if (access(k) == Access::folded) {
      const Planes planes = tiling_.planes_of(k, tile);
      const Planes::Loop &rows = planes.rows(), &columns = planes.columns();
      const std::byte* terms = place(tiling_.function != nullptr ? k : fold.terms);
      planes.each([&](std::int64_t total, std::int64_t term) {
        fold.loop({totals(k) + total * 8, rows.to, columns.to, cursors_[k].errors,
                   terms + term * tiling_.operands[k].in_tile, rows.size, columns.size});
      });
    }
    if (has(tiling_.completed, k))
      round_totals(cursors_[k].tile, outputs_[k].dtype, totals(k), totals_in(tile, k));
  }

  void stream(std::size_t k, const std::byte* values, const Tile& tile) const {
    const Planes planes = tiling_.planes_of(k, tile);
    const std::int64_t size = tiling_.operands[k].size;
    const Planes::Loop& rows = planes.rows();
    for (std::int64_t r = 0; r < rows.size; ++r)
      loops().stream(cursors_[k].tile + r * rows.to * size, values + r * rows.from * size,
                     planes.columns().size * size);
  }

  void execute(std::span<const Step> steps, std::int64_t n) {
    fault_ |= host::execute(steps, registers_, n);
  }

  /// A body reads memory in some steps and leaves it idle in the others, so the next run is fetched
  /// a little after each step.
  void execute_and_prefetch(std::int64_t n) {
    std::size_t operand = 0;
    const std::byte* next = nullptr;
    const std::byte* end = nullptr;
    for (const Step& step : schedule_.body) {
      execute({&step, 1}, n);
      for (std::int64_t budget = prefetches_; budget > 0;) {
        for (; next >= end && operand < count_; ++operand) {
          const std::int64_t bytes = n * tiling_.operands[operand].size;
          next = registers_[operand] + bytes;
          end = access(operand) == Access::direct ? next + bytes : next;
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
  std::size_t count_ = launch_.operands.size();
  std::byte* scratch_;
  std::byte** registers_;
  unsigned fault_ = 0;
  bool streams_ = false;
  std::array<Cursor, max_operands> cursors_;
  std::array<jit::Strides, max_operands> strides_;
};

}  // namespace spool::detail::host
