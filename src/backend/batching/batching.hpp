#pragma once

#include "backend/task.hpp"

namespace spool::detail::batching {

/// Runs the task for all samples, unless none of its views is batched. What it writes comes to
/// differ along every axis that any of its views does.
bool run_if_batched(Task task);

}  // namespace spool::detail::batching
