#pragma once

#include "backend/cpu/loops.hpp"

#include <array>
#include <vector>

namespace spool::detail::host {

/// Names a tile of elements. The first registers are the launch's operands, in its order.
using Register = std::int32_t;

struct Step {
  Loop loop = nullptr;
  Register out = 0;
  std::array<Register, 4> in{};
};

/// Runs steps on `n` elements of each register, and returns any fault bits.
inline unsigned execute(std::span<const Step> steps, std::byte* const* r, std::int64_t n) {
  unsigned fault = 0;
  for (const Step& step : steps)
    fault |= step.loop(r[step.out], r[step.in[0]], r[step.in[1]], r[step.in[2]], r[step.in[3]], n);
  return fault;
}

/// A Program as calls of loops on tiles, with registers reused as soon as they are dead.
struct Schedule {
  explicit Schedule(const Program& program);

  /// Does the fills and the prologue, as `execute` does steps.
  unsigned prepare(std::byte* const* r, const Scalar* scalars, std::int64_t n) const {
    for (const Fill& fill : fills) {
      std::uint64_t element = fill.source.payload;
      if (fill.source.prim == Prim::scalar) store_scalar(fill.source, scalars, &element);
      loops().copy_block[fill.source.dtype](r[fill.target], 0, 1, &element, 0, 0, 1, n);
    }
    return execute(prologue, r, n);
  }

  struct Fill {
    Register target;
    Instruction source;  ///< A scalar or a constant.
  };

  /// How a reduced output takes its terms, once the body has run.
  struct FoldStep {
    FoldLoop loop;
    std::size_t output;
    Register terms;  ///< An operand's.
  };

  std::vector<Fill> fills;
  std::vector<Step> prologue;  ///< Uniform steps: run once per thread, on one tile.
  std::vector<Step> body;
  std::vector<FoldStep> folds;
  std::size_t registers = 0;
  /// For each output, the inputs that the body still reads after it has written that output.
  std::vector<Mask> read_after_write;
  Mask uniform_inputs = 0;
  int widest_element = 1;
  std::int64_t cost = 0;  ///< Per element, as `threads_for` counts.
  /// The loops over a tile that machine code would spare, less the worth of those it would call.
  std::int64_t passes_to_save = 0;
  /// One step on operands alone: it needs no tiles if they are all contiguous.
  bool single_loop = false;
  bool only_copies = false;  ///< That step is a copy, so its operand needs no tile of its own.
};

}  // namespace spool::detail::host
