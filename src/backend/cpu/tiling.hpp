#pragma once

#include "backend/cpu/jit/tile_function.hpp"
#include "backend/cpu/schedule.hpp"
#include "core/iteration.hpp"

namespace spool::detail::host {

inline constexpr std::int64_t cache_line = 64;
/// An operand this large will not be found in any cache, or stay there for the next op.
inline constexpr std::size_t beyond_cache = std::size_t{16} << 20;

/// The outputs that are better written past the cache, which saves first reading their old content.
Mask streamed_outputs(const task::Map& launch);

/// Cuts the two innermost loops into blocks of `rows` x `columns`, and numbers the blocks. Machine
/// code gets the same blocks, so that sums keep their order.
struct Tiling {
  /// Of the `streamed` outputs, it keeps those whose tiles are whole cache lines.
  Tiling(const task::Map& launch, const Schedule& schedule, Mask streamed);

  /// Sets `function`, if the kernel is hot. One thread will run so many `positions` with it.
  void find_machine_code(const task::Map& launch, const Schedule& schedule, std::int64_t positions);

  /// Whether an operand's tiles lie in memory as they would in a buffer.
  bool is_packed(std::size_t operand) const {
    return loops.stride(operand, 0) == 1 &&
           (rows == 1 || (across == 1 && loops.stride(operand, 1) == columns));
  }

  Iteration loops;
  Mask streamed = 0;
  std::int64_t capacity, rows, columns, across, down, count;
  std::size_t register_bytes;  ///< A multiple of the cache line.
  std::size_t scratch_bytes;   ///< For a Worker; likewise.

  jit::TileFunction function = nullptr;
  jit::Forms forms;           ///< Set only with `function`.
  bool is_one_row = false;    ///< Rows are short, so `function` takes each tile as one.
  bool joins_rows = false;    ///< It can take the tiles down a plane in one call.
  bool joins_across = false;  ///< Likewise those across a row.

 private:
  bool bring_transposed_loop_in(std::size_t operands);
  jit::Form form_of_totals(std::size_t output, DType terms) const;
  jit::Form form_of(std::size_t operand, DType dtype, bool is_output) const;
};

}  // namespace spool::detail::host
