#pragma once

#include <bitset>
#include <span>

// How the ranks on one host divide its cores.

namespace spool::detail {

using Cores = std::bitset<4096>;

/// The cores that this process's threads may run on.
Cores allowed_cores();

/// The threads for a rank that may use `own`, if each core is split evenly between those of `all`
/// the host's ranks that may use it. At least one.
int fair_threads(const Cores& own, std::span<const Cores> all);

/// Lowers the number of threads to `count`, unless the user has chosen one.
void limit_default_threads(int count);

}  // namespace spool::detail
