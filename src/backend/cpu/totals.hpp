#pragma once

#include "backend/cpu/loops.hpp"
#include "core/iteration.hpp"

namespace spool::detail::host {

/// Sets `count` totals of `total_type` to what their fold starts from.
void clear_totals(std::byte* totals, std::int64_t count, std::uint64_t identity);
/// Writes them as `to`.
void round_totals(std::byte* out, DType to, const std::byte* totals, std::int64_t count);

/// For some of a launch's reduced outputs, a copy in `total_type` for each part to fold into.
class Totals {
 public:
  Totals(const task::Map& launch, Mask outputs, int parts);

  /// Each part starts with this.
  void clear(int part) const;
  std::byte* of(std::size_t output, int part) const {
    return storage_->data() + part * part_bytes_ + offsets_[output];
  }
  /// As `TileFold` takes it. Only a sum of float64 has no digits to spare.
  std::int64_t errors(std::size_t output) const {
    return has(compensated_, output) ? launch_.operands[output]->numel : 0;
  }
  /// Folds the parts' totals together, in order, and writes the outputs.
  void store() const;

 private:
  const task::Map& launch_;
  Mask outputs_;
  Mask compensated_ = 0;
  int parts_;
  std::int64_t part_bytes_ = 0;
  std::array<std::int64_t, max_operands> offsets_;
  Ref<Storage> storage_;
};

}  // namespace spool::detail::host
