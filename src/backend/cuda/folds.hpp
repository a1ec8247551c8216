#pragma once

#include "backend/backend.hpp"

// A generated kernel folds along one set of dimensions, into rows or into single numbers.

namespace spool::detail::gpu {

/// If one kernel cannot run the launch, gives `backend` other launches in its place. Those that may
/// overwrite an input come after all that read it.
bool run_in_slices(const task::Map& launch, Backend& backend);
/// Whether it would.
bool needs_slices(const task::Map& launch);

}  // namespace spool::detail::gpu
