#pragma once

#include "program/program.hpp"

namespace spool::detail::gpu {

/// What one visit to a launch's positions does.
struct ProgramPass {
  struct Total {
    std::string name;
    Reduce reduce;
    ValueId terms;
  };

  std::vector<Total> totals;        ///< A fold is `v<value>`, and a reduced output `total<output>`.
  std::vector<std::size_t> stored;  ///< Of the outputs.
  std::vector<bool> computed;       ///< By value. Only those of elements are.
  Mask reads = 0;                   ///< Of the operands.
};

/// A pass for each depth of a Program's folds.
struct Passes {
  explicit Passes(const Program& program);

  std::vector<ProgramPass> each;
  Mask reread = 0;  ///< The operands that several passes read.
  std::size_t total_count = 0;
};

}  // namespace spool::detail::gpu
