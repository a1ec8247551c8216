#pragma once

#include "backend/layers.hpp"

#include <algorithm>
#include <utility>

namespace spool::detail {

/// The range of k below `count` for which `start + k * step` is in [0, length). It may be empty.
[[gnu::always_inline]] constexpr std::pair<std::int64_t, std::int64_t> steps_inside(
    std::int64_t start, std::int64_t step, std::int64_t count, std::int64_t length) {
  if (start >= 0 && start + (count - 1) * step < length) [[likely]]
    return {0, count};
  const auto first_from = [&](std::int64_t edge) {
    return std::clamp<std::int64_t>(ceil_div(edge - start, step), 0, count);
  };
  return {first_from(0), first_from(length)};
}

/// The range of elements of a window that are inside an image of `length`.
[[gnu::always_inline]] constexpr std::pair<std::int64_t, std::int64_t> inside(Window::Axis axis,
                                                                              std::int64_t window,
                                                                              std::int64_t length) {
  return steps_inside(axis.at(window, 0), axis.dilation, axis.size, length);
}

}  // namespace spool::detail
