#pragma once

#include <cstddef>

// OpenMP, oneDNN and OpenBLAS crash, spin or exit when an allocation of their own fails. So under a
// cap on memory, Spool looks before it lets them allocate.

namespace spool::detail::host {

inline constexpr std::size_t megabyte = std::size_t{1} << 20;

/// Whether allocations fail at some limit: `ulimit -v`, `ulimit -d`, or no overcommitting.
bool memory_is_capped();
/// Whether `bytes` more could be allocated now, if need be once the cache of tensors has yielded.
bool make_room(std::size_t bytes);

}  // namespace spool::detail::host
