#pragma once

#include "backend/cpu/jit/tile_function.hpp"
#include "backend/cpu/schedule.hpp"
#include "backend/cpu/sum_order.hpp"
#include "backend/cpu/tile.hpp"
#include "core/iteration.hpp"

namespace spool::detail::host {

inline constexpr std::int64_t cache_line = 64;
/// An operand this large will not be found in any cache, or stay there for the next op.
inline constexpr std::size_t beyond_cache = std::size_t{16} << 20;

/// The outputs that are better written past the cache, which saves first reading their old content.
Mask streamed_outputs(const task::Map& launch);

/// Cuts a launch's loops into numbered tiles, and plans how a Worker reaches each operand. Machine
/// code gets the same tiles, so that sums keep their order.
struct Tiling {
  struct Request {
    const SumOrder* order = nullptr;  ///< Set if the launch has a reduced output.
    Mask completed = 0;               ///< Of the order's, those that tiles are to write themselves.
    Mask streamed = 0;                ///< It keeps those whose tiles are whole cache lines.
    std::int64_t positions = 0;       ///< One thread will run so many.
  };

  enum class Access : std::uint8_t {
    direct,
    buffered,
    streamed,
    uniform,
    folded  ///< Its terms are gathered, and then a loop adds them to the totals.
  };

  struct Operand {
    Access access;
    std::int64_t size;     ///< Of an element in memory, which for a reduced output may be a total.
    std::int64_t in_tile;  ///< Of an element in its register; 0 for a uniform one.
    std::int64_t buffer;   ///< This and the next are places in a Worker's scratch.
    std::int64_t totals;   ///< For a completed output.
  };

  Tiling(const task::Map& launch, const Schedule& schedule, const Request& request);

  auto strides_of(std::size_t operand) const {
    return [this, operand](std::size_t d) { return loops.stride(operand, d); };
  }
  /// An operand's part of a tile, as the target of what a buffer holds.
  Planes planes_of(std::size_t operand, const Tile& part) const {
    return {part, strides_of(operand), [&](std::size_t d) { return part.packed_stride(d); }};
  }

  Iteration loops;
  Tile tile;  ///< The last along a loop may be shorter.
  /// How many tiles lie along the tile's outermost loop, along its innermost if that is another,
  /// and in all.
  std::int64_t down, across = 1, count;
  std::int64_t run;  ///< The positions that the interpreter takes through all its steps at once.
  Mask completed;
  std::array<Operand, max_operands> operands;

  /// Where a Worker's scratch has the interpreter's own registers, or machine code's scalars.
  std::int64_t workspace;
  std::int64_t register_bytes;     ///< A multiple of the cache line.
  std::int64_t scratch_bytes = 0;  ///< Likewise.

  jit::TileFunction function = nullptr;
  jit::Forms forms;         ///< Set only with `function`.
  bool is_one_row = false;  ///< Rows are short, so `function` takes each tile as one.
  std::int64_t joins = 1;   ///< The most whole tiles of a way down that are run at once.

 private:
  bool bring_transposed_loop_in(std::size_t operand_count);
  void cut_into_tiles(const task::Map& launch, const Request& request);
  /// Whether an operand's tiles lie in memory as they would in a buffer.
  bool is_packed(std::size_t operand) const;
  bool can_stream(std::size_t output, const View& view) const;
  jit::Form form_of_totals(std::size_t output, const Program& program) const;
  jit::Form form_of(std::size_t operand, DType dtype, bool is_output) const;
  void find_machine_code(const task::Map& launch, const Schedule& schedule, std::int64_t positions);
  bool only_folds_rows(const Schedule& schedule) const;
  Access access_to(std::size_t operand, const task::Map& launch, const Schedule& schedule) const;
  void lay_out_scratch(const task::Map& launch, const Schedule& schedule);

  Mask streamed_ = 0;
};

}  // namespace spool::detail::host
