#pragma once

#include "backend/launch.hpp"

#include <list>

namespace spool::detail::batching {

/// Uninitialised and contiguous.
View new_view(const Shape& shape, DType dtype, Device device);
/// Between views of plain memory.
void copy(const View& from, const View& to);

/// Makes a view that is about to be written differ along all of `axes`. Unless its elements are
/// `overwritten`, each sample starts with those that it had.
void spread(const View& view, const SampleAxes& axes, bool overwritten);

/// The views of one task, with all their samples, in plain memory.
class Operands {
 public:
  explicit Operands(SampleAxes axes) : axes(std::move(axes)) {}

  /// Contiguous, and with the samples merged into its first dimension. Null stays null.
  const View& read(const View& view) { return stacked(view, true, false); }
  const View* read(const View* view) { return view != nullptr ? &read(*view) : nullptr; }
  /// The same for a result, which may need `finish`.
  const View& written(const View& view) { return stacked(view, false, true); }
  const View* written(const View* view) { return view != nullptr ? &written(*view) : nullptr; }
  const View& updated(const View& view) { return stacked(view, true, true); }
  /// Copies the results that had to be made elsewhere.
  void finish() const;

  /// With one leading dimension for the samples, and any strides.
  View strided(const View& view) const;
  Lanes widened(Lanes lanes) const { return {lanes.outer * count, lanes.length, lanes.inner}; }

  const SampleAxes axes;
  const std::int64_t count = sample_count(axes);

 private:
  const View& stacked(const View& view, bool is_read, bool is_written);

  std::list<View> views_;
  Vector<std::pair<View, View>> copies_;
};

/// @name Each runs one task that stands for those of all samples. False if there is none.
/// @{
bool run_together(const task::Map& task, const SampleAxes& axes);
bool run_together(const task::Matmul& task, Operands& all);
/// @}

}  // namespace spool::detail::batching
