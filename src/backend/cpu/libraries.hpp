#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>

// The one way into oneDNN and OpenBLAS. Both take for granted that OpenMP gives them every thread
// that they ask for, that their allocations succeed, and that no fork or exit is under way.

namespace spool::detail::host {

/// How many threads a library may have for so many multiplications.
int library_threads(std::int64_t multiplications);

/// Runs `call`, whose OpenMP regions then get exactly `threads`, and tells it whether memory is
/// capped. Returns false instead if the process is exiting, or has no room for the `bytes` that the
/// library may allocate for itself. The caller must then do without it.
bool call_library(int threads, std::size_t bytes, const std::function<void(bool is_capped)>& call);

/// Has an exit from any thread wait for calls under way, before it destroys the statics made so
/// far.
bool watch_for_exit();
/// Whether the libraries' statics may have been destroyed. Ask within a ForkDelay.
bool is_exiting();

// OpenMP, oneDNN and OpenBLAS crash, spin or exit when an allocation of their own fails. So under a
// cap on memory, Spool looks before it lets them allocate.

inline constexpr std::size_t megabyte = std::size_t{1} << 20;

/// Whether allocations fail at some limit: `ulimit -v`, `ulimit -d`, or no overcommitting.
bool memory_is_capped();
/// Whether `bytes` more could be allocated now, if need be once the cache of tensors has yielded.
bool make_room(std::size_t bytes);

}  // namespace spool::detail::host
