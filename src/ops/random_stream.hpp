#pragma once

#include "ops/factories.hpp"

#include <utility>

namespace spool::detail {

inline RandomPosition advanced(RandomPosition position, std::int64_t blocks) {
  return {position[0], static_cast<std::int64_t>(position[1] + static_cast<std::uint64_t>(blocks))};
}

struct GeneratorState : Pinned, std::enable_shared_from_this<GeneratorState> {
  explicit GeneratorState(RandomPosition start) : position(start) {}
  ~GeneratorState();

  RandomPosition position;
  std::uint64_t serial = 0;
};

/// While it lives, this thread draws from a generator; or if there is none, from the process's
/// stream.
class DrawingFrom : Pinned {
 public:
  /// Throws if the generator is gone.
  explicit DrawingFrom(GeneratorReference reference);
  explicit DrawingFrom(std::shared_ptr<GeneratorState> source) : generator_(std::move(source)) {}

  static std::shared_ptr<GeneratorState> present() {
    return chosen != nullptr ? chosen->shared_from_this() : nullptr;
  }

 private:
  SPOOL_THREAD_LOCAL static inline GeneratorState* chosen = nullptr;

  std::shared_ptr<GeneratorState> generator_;
  ScopedValue<GeneratorState*> scope_{chosen, generator_.get()};
};

/// `produce`, drawing from the same stream as now even if it is called later.
auto with_present_stream(auto produce) {
  return [produce, generator = DrawingFrom::present()](void* out) {
    const DrawingFrom source(generator);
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
  /// Whether code is running for a second time, and so must move no generator.
  virtual bool repeats() const { return outer_ != nullptr && outer_->repeats(); }

  SPOOL_THREAD_LOCAL static inline RandomScope* innermost = nullptr;

 private:
  RandomScope* outer_;
};

}  // namespace spool::detail
