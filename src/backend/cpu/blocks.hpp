#pragma once

#include "backend/cpu/sum_order.hpp"

namespace spool::detail::host {

/// A smaller launch fits the cache whole.
inline constexpr std::int64_t least_for_blocks = 1 << 16;

/// Runs all the stages of a Program on one block of rows after another, while that is in the cache.
/// A large reduced output is finished block by block too. False, with nothing done, if the rows do
/// not make good blocks.
bool run_in_blocks(const task::Map& launch, const SumOrder& order);

}  // namespace spool::detail::host
