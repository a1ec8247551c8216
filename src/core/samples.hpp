#pragma once

#include "core/pool.hpp"
#include "core/scoped.hpp"
#include "core/view.hpp"

#include <optional>

// Under `vmap` a view keeps the shape of one sample, and its storage is batched: it says where each
// sample's copy lies. So ops and the tape work as ever, and `launch` runs a task for all samples.

namespace spool::detail {

/// The samples of one call of a mapped function.
struct SampleAxis {
  std::uint64_t id;  ///< A later call has a greater one.
  std::int64_t size;

  auto operator<=>(const SampleAxis&) const = default;
};

/// Sorted, each once.
using SampleAxes = Vector<SampleAxis>;

SampleAxes united(const SampleAxes& a, const SampleAxes& b);
SampleAxes without(const SampleAxes& all, const SampleAxes& dropped);
std::int64_t sample_count(const SampleAxes& axes);

/// Where the samples of a batched storage lie. The target may be batched in turn.
struct Batching {
  struct Step {
    SampleAxis axis;
    std::int64_t bytes;
  };

  Ref<Storage> target;
  std::byte* origin;  ///< In the target, the first sample's copy of the storage's first byte.
  Vector<Step> steps;
  bool is_argument = false;  ///< The target is the memory of an argument of `vmap`.
};

/// A call of a mapped function that is under way on this thread.
class MappedCall : Pinned {
 public:
  MappedCall(std::int64_t size, std::optional<bool> draws_apart)
      : axis{++mapped_calls, size}, draws_apart(draws_apart) {}
  ~MappedCall() { innermost = outer; }

  /// Those of `axes` whose calls have returned.
  static SampleAxes ended(SampleAxes axes);
  /// The axes along which random numbers differ. Throws if some call has not said.
  static SampleAxes drawing_axes();

  SPOOL_THREAD_LOCAL static inline const MappedCall* innermost = nullptr;

  const SampleAxis axis;
  const std::optional<bool> draws_apart;  ///< Whether samples get random numbers of their own.
  const MappedCall* const outer = std::exchange(innermost, this);
};

inline bool is_batched(const View& view) { return view.storage && view.storage->is_batched(); }
SampleAxes axes_of(const View& view);

/// All samples of a view in plain memory, with a leading dimension for each of `axes`. Those must
/// include its own; along the others it is expanded.
View all_samples(const View& view, const SampleAxes& axes);
/// The inverse: the leading dimensions of `view` become these axes.
View as_samples(const View& view, const SampleAxes& axes, bool is_argument = false);
/// The samples along one axis as a leading dimension. Other axes stay.
View unbatched(const View& view, SampleAxis axis);
/// One sample in plain memory, counting in row-major order through `axes`.
View sample_of(const View& view, const SampleAxes& axes, std::int64_t position);

/// The storage that has the elements of a view.
Storage& memory_behind(const View& view);
/// Throws unless what was made at this count of `mapped_calls` may come to differ along `axes`.
void check_may_vary(std::string_view op, std::uint64_t birth, const SampleAxes& axes);
/// For `cause`, which needs the elements of one tensor.
[[noreturn]] void fail_batched(std::string_view cause);

}  // namespace spool::detail
