#pragma once

#include "ops/factories.hpp"

#include <utility>

namespace spool::detail {

inline RandomPosition advanced(RandomPosition position, std::int64_t blocks) {
  return {position[0], static_cast<std::int64_t>(position[1] + static_cast<std::uint64_t>(blocks))};
}

struct GeneratorState : std::enable_shared_from_this<GeneratorState> {
  RandomPosition position;
};

/// The stream that this thread draws from now, if that is not the process's.
SPOOL_THREAD_LOCAL inline GeneratorState* chosen_generator = nullptr;

struct DrawingFrom : ScopedValue<GeneratorState*> {
  explicit DrawingFrom(GeneratorState* generator) : ScopedValue(chosen_generator, generator) {}
};

/// `produce`, drawing from the same stream as now even if it is called later.
auto with_present_stream(auto produce) {
  return [produce, generator = chosen_generator != nullptr ? chosen_generator->shared_from_this()
                                                           : nullptr](void* out) {
    const DrawingFrom source(generator.get());
    produce(out);
  };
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
