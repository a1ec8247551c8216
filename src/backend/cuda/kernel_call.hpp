#pragma once

#include "backend/cuda/codegen.hpp"
#include "backend/cuda/stream.hpp"

namespace spool::detail::gpu {

/// The most shared memory that a block keeps its rows in. More would leave a multiprocessor too few
/// blocks, and the rest of a longer row is read again.
inline int most_held_bytes(const Stream& stream) {
  return std::min(64 << 10, stream.most_shared_bytes - (4 << 10));
}

/// A launch as a generated kernel takes it. The kernel's one parameter is the array `words`, or a
/// list of such arrays and then, for each, the block after its last.
class KernelCall {
 public:
  KernelCall(const task::Map& launch, const Stream& stream);

  /// The words that come before the operands' addresses, the scalars, and the sizes and strides.
  /// By rows, `count` is their length; `teams` is a `prelude::Team`. In tiles, `count` includes
  /// the padding, and the next two are the true sizes of the two loops.
  enum Header : std::size_t { count, rows, teams, fault, tickets, partials, header_size };
  /// What `teams` grows by from one launch to the next.
  static constexpr std::uint64_t next_pass = std::uint64_t{1} << 48;

  Variant variant;
  Vector<std::uint64_t> words;  ///< The caller sets `fault`, `tickets` and `partials`.
  unsigned blocks = 1;
  int launches = 1;
  std::size_t shared_bytes = 0;
  std::size_t partial_count = 0;  ///< Each takes 8 bytes at `partials`.

 private:
  void choose_packs(const task::Map& launch, const Iteration& loops, Mask unmoving);
  void go_by_positions(const task::Map& launch, const Iteration& loops, const Stream& stream,
                       Shape& sizes);
  void go_by_rows(const task::Map& launch, const Iteration& loops, const Stream& stream,
                  std::size_t model);
};

}  // namespace spool::detail::gpu
