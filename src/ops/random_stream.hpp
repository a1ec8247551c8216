#pragma once

#include "ops/factories.hpp"

#include <utility>

namespace spool::detail {

inline RandomPosition advanced(RandomPosition position, std::int64_t blocks) {
  return {position[0], static_cast<std::int64_t>(position[1] + static_cast<std::uint64_t>(blocks))};
}

/// Takes `count` blocks of the stream, and gives where they start.
RandomPosition reserve_random_blocks(std::int64_t count);

/// While it lives, it stands between its thread and the process's random stream.
class RandomScope : Pinned {
 public:
  RandomScope() : outer_(std::exchange(innermost, this)) {}
  virtual ~RandomScope() { innermost = outer_; }

  /// Takes `count` blocks, and gives where they start. By default both calls are passed on.
  virtual RandomPosition reserve(std::int64_t count);
  virtual void set(RandomPosition position) noexcept;

  SPOOL_THREAD_LOCAL static inline RandomScope* innermost = nullptr;

 private:
  RandomScope* outer_;
};

}  // namespace spool::detail
