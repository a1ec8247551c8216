#pragma once

#include "backend/backend.hpp"

// The CPU's kernel for each task.

namespace spool::detail::host {

void run(const task::Map& task);
void run(const task::Upload& task);
void run(const task::Download& task);
void run(const task::FindOutlier& task);
void run(const task::Iota& task);
void run(const task::RandomBits& task);
void run(const task::FoldLanes& task);
void run(const task::FoldSegments& task);
void run(const task::Scan& task);
void run(const task::FindExtreme& task);
void run(const task::Sort& task);
void run(const task::Search& task);
void run(const task::Resample& task);
void run(const task::Select& task);
void run(const task::Gather& task);
void run(const task::Scatter& task);
void run(const task::Matmul& task);
void run(const task::Factorize& task);
void run(const task::Substitute& task);
/// Every further buffer that oneDNN is handed comes from `scratch`.
void run(const task::Convolve& task, Allocator& scratch = cpu_backend().allocator());
void run(const task::Pool& task);
void run(const task::Attend& task);

Deferral deferral_of(const task::Map& task);

/// Slow, but it needs no library.
void convolve_plainly(const task::Convolve& task);

}  // namespace spool::detail::host
