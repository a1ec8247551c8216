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

/// A Program as calls of loops on tiles, with registers reused as soon as they are dead.
struct Schedule {
  explicit Schedule(const Program& program);

  struct Fill {
    Register target;
    Instruction source;  ///< A scalar or a constant.
  };

  /// How a reduced output takes its terms, once the body has run.
  struct FoldStep {
    FoldLoop loop;
    std::size_t output;
    Register terms;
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
