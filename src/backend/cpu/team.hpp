#pragma once

#include <cstddef>

namespace spool::detail::host {

/// The OpenMP threads that work for the calling thread, itself included.
struct Team {
  /// What a region that asks for this many is sure to get, unless OpenMP's dynamic mode is on.
  int size = 1;
  /// Whether the workers need no QuietFloats to compute as the calling thread does within one.
  bool is_quiet = true;
};

/// As many as `set_num_threads` says, but for OpenMP's limits and the room for their stacks. It is
/// the caller alone inside a parallel region, and after a fork that left its workers behind.
Team team();

/// What a worker's stack takes.
std::size_t stack_bytes();

/// For a scope, a region that names no size has exactly `size` threads, if `team()` has as many.
class ExactThreads {
 public:
  explicit ExactThreads(int size);
  ExactThreads(const ExactThreads&) = delete;
  ExactThreads& operator=(const ExactThreads&) = delete;
  ~ExactThreads();

 private:
  int previous_size_;
  int was_dynamic_;
};

}  // namespace spool::detail::host
