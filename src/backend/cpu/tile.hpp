#pragma once

#include <spool/shape.hpp>

#include <algorithm>
#include <array>
#include <cstdint>

namespace spool::detail::host {

/// How many rounds of each of the innermost loops are run at once. Only `depth` sizes are set.
struct Tile {
  std::int64_t positions() const { return packed_stride(depth); }
  /// In a buffer.
  std::int64_t packed_stride(std::size_t loop) const {
    std::int64_t stride = 1;
    for (std::size_t d = 0; d < loop; ++d) stride *= sizes[d];
    return stride;
  }
  std::int64_t columns() const { return sizes[0]; }
  std::int64_t rows() const { return depth > 1 ? sizes[1] : 1; }

  std::size_t depth = 1;
  std::array<std::int64_t, Shape::max_rank> sizes;
};

/// A tile as planes of rows and columns, in two layouts. Loops that are even in both count as one.
class Planes {
 public:
  struct Loop {
    std::int64_t size;
    std::int64_t to;  ///< This and the next are strides, in elements.
    std::int64_t from;
  };

  /// `to` and `from` give the stride of each of the tile's loops.
  // Only `count_` loops are read.
  Planes(const Tile& tile, const auto& to, const auto& from) {
    loops_[0] = {tile.sizes[0], to(0), from(0)};
    loops_[1] = {1, 0, 0};
    for (std::size_t d = 1; d < tile.depth; ++d) {
      Loop& inner = loops_[count_ - 1];
      if (to(d) == inner.to * inner.size && from(d) == inner.from * inner.size) {
        inner.size *= tile.sizes[d];
      } else {
        loops_[count_++] = {tile.sizes[d], to(d), from(d)};
      }
    }
  }

  const Loop& columns() const { return loops_[0]; }
  const Loop& rows() const { return loops_[1]; }

  /// Makes the planes as few as can be, for work that may be done in any order.
  void lengthen_rows() {
    for (std::size_t d = 2; d < count_; ++d) {
      if (loops_[d].size > loops_[1].size) std::swap(loops_[1], loops_[d]);
    }
  }

  /// Calls `visit` with each plane's two offsets, in order.
  void each(const auto& visit) const { each_within(count_ - 1, 0, 0, visit); }

 private:
  void each_within(std::size_t d, std::int64_t to, std::int64_t from, const auto& visit) const {
    if (d < 2) return visit(to, from);
    for (std::int64_t i = 0; i < loops_[d].size; ++i)
      each_within(d - 1, to + i * loops_[d].to, from + i * loops_[d].from, visit);
  }

  std::size_t count_ = 1;
  std::array<Loop, Shape::max_rank> loops_;
};

}  // namespace spool::detail::host
