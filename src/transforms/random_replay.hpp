#pragma once

#include "ops/random_stream.hpp"

#include <vector>

namespace spool::detail {

/// After a thread had drawn `drawn` blocks, it went on at `position`.
struct RandomJump {
  std::int64_t drawn;
  RandomPosition position;
};

/// Notes which parts of the stream this thread draws. Other threads may take those between.
class RandomLog final : public RandomScope {
 public:
  RandomPosition reserve(std::int64_t count) override {
    const RandomPosition position = RandomScope::reserve(count);
    if (count == 0) return position;
    has_gaps_ = has_gaps_ || position != next_;
    if (jumps.empty() || position != next_) jumps.push_back({drawn_, position});
    drawn_ += count;
    next_ = advanced(position, count);
    return position;
  }

  /// Whether anything but this thread's draws has moved the stream.
  bool has_gaps() const { return has_gaps_ || random_position() != next_; }

  std::vector<RandomJump> jumps;  ///< Empty if it drew nothing.

 private:
  std::int64_t drawn_ = 0;
  RandomPosition next_ = RandomScope::reserve(0);
  bool has_gaps_ = false;
};

/// Gives this thread a stream of its own. The process's does not move.
class RandomReplay final : public RandomScope {
 public:
  /// With `jumps`, it draws what a RandomLog saw drawn, which includes the effect of any new seed.
  explicit RandomReplay(RandomPosition start, std::vector<RandomJump> jumps = {})
      : jumps_(std::move(jumps)), position_(start) {}

  RandomPosition reserve(std::int64_t count) override {
    for (; taken_ < jumps_.size() && jumps_[taken_].drawn <= drawn_; ++taken_)
      position_ = jumps_[taken_].position;
    drawn_ += count;
    return std::exchange(position_, advanced(position_, count));
  }
  void set(RandomPosition position) noexcept override {
    if (jumps_.empty()) position_ = position;
  }
  bool repeats() const override { return true; }

 private:
  std::vector<RandomJump> jumps_;
  RandomPosition position_;
  std::size_t taken_ = 0;
  std::int64_t drawn_ = 0;
};

}  // namespace spool::detail
