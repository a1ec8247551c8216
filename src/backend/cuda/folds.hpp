#pragma once

#include "backend/backend.hpp"
#include "core/iteration.hpp"

#include <optional>

// A generated kernel folds along one set of dimensions, into rows or into single numbers.

namespace spool::detail::gpu {

/// How a kernel shares out a launch that it runs row by row.
struct Rows {
  /// Nothing if the launch has no folds, or only sums of everything.
  static std::optional<Rows> of(const task::Map& launch, const Iteration& loops);

  Mask folded = 0;  ///< Of the loops.
  std::int64_t count = 1;
  std::int64_t length = 1;
  int group = 1;  ///< The threads that take a row together: one, a warp or a block.
  /// A reduced output that has one more dimension than the launch gets a total for each of so many
  /// parts of each row.
  std::int64_t parts = 1;
};

/// If one kernel cannot run the launch, or would leave most of the device idle, gives `backend`
/// other launches in its place. Those that may overwrite an input come after all that read it.
bool run_in_parts(const task::Map& launch, Backend& backend, int processors);
/// Whether it would.
bool needs_parts(const task::Map& launch, int processors);

}  // namespace spool::detail::gpu
