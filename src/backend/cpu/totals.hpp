#pragma once

#include "backend/cpu/loops.hpp"
#include "core/iteration.hpp"

namespace spool::detail::host {

/// Sets `count` totals of `total_type` to what their fold starts from.
void clear_totals(std::byte* totals, std::int64_t count, std::uint64_t identity);

/// For some of a launch's reduced outputs, a copy in `total_type` for each thread to fold into.
class Totals {
 public:
  Totals(const task::Map& launch, Mask outputs, int threads);

  /// Each thread starts with this.
  void clear(int thread) const;
  std::byte* of(std::size_t output, int thread) const {
    return storage_->data() + thread * thread_bytes_ + offsets_[output];
  }
  /// As `TileFold` takes it. Only a sum of float64 has no digits to spare.
  std::int64_t errors(std::size_t output) const {
    return has(compensated_, output) ? launch_.operands[output]->numel : 0;
  }
  /// Folds the threads' totals together, in order, and writes the outputs.
  void store() const;

 private:
  const task::Map& launch_;
  Mask outputs_;
  Mask compensated_ = 0;
  int threads_;
  std::int64_t thread_bytes_ = 0;
  std::array<std::int64_t, max_operands> offsets_;
  Ref<Storage> storage_;
};

}  // namespace spool::detail::host
