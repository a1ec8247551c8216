#pragma once

#include "backend/backend.hpp"
#include "core/iteration.hpp"

// What both devices do with a staged Program.

namespace spool::detail {

/// Runs each stage over all rows, as a launch of its own.
void run_split(const task::Map& task, Backend& backend);

/// The loops of a launch. If it is staged, none is both folded and kept, and there is one more
/// operand, whose stride is 0 along those that are folded.
Iteration loops_with_rows(const task::Map& task);

}  // namespace spool::detail
