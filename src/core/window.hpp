#pragma once

#include "core/bits.hpp"

#include <spool/shape.hpp>

#include <algorithm>
#include <array>
#include <utility>

namespace spool::detail {

/// The range of k below `count` for which `start + k * step` is in [0, length). It may be empty.
[[gnu::always_inline]] constexpr std::pair<std::int64_t, std::int64_t> steps_inside(
    std::int64_t start, std::int64_t step, std::int64_t count, std::int64_t length) {
  if (start >= 0 && start + (count - 1) * step < length) [[likely]]
    return {0, count};
  return {std::clamp<std::int64_t>(ceil_div(-start, step), 0, count),
          std::clamp<std::int64_t>(ceil_div(length - start, step), 0, count)};
}

/// A window that slides over images of (batch, one dimension for each axis, channels).
struct Window {
  static constexpr std::size_t max_rank = Shape::max_rank - 2;

  struct Axis {
    std::int64_t size;
    std::int64_t stride;
    std::int64_t padding;
    std::int64_t dilation;
    /// For `task::Pool` alone. If not 0, so many windows of at most `size` cover the image evenly,
    /// and `stride` is its length.
    std::int64_t adaptive = 0;

    /// From the first element to the last.
    constexpr std::int64_t reach() const { return (size - 1) * dilation + 1; }
    /// How many windows there are along `length` elements.
    constexpr std::int64_t count(std::int64_t length) const {
      return adaptive != 0 ? adaptive : (length + 2 * padding - reach()) / stride + 1;
    }
    /// Where element k of a window lies; in the padding if that is outside the image.
    constexpr std::int64_t at(std::int64_t window, std::int64_t k) const {
      return (adaptive != 0 ? window * stride / adaptive : window * stride - padding) +
             k * dilation;
    }
    /// The range of elements of a window that are inside an image of `length`.
    [[gnu::always_inline]] constexpr auto inside(std::int64_t window, std::int64_t length) const {
      const std::int64_t end = adaptive != 0 ? ceil_div((window + 1) * length, adaptive) : length;
      return steps_inside(at(window, 0), dilation, size, end);
    }
  };

  Window(std::initializer_list<Axis> list = {}) : rank(list.size()) {
    std::copy(list.begin(), list.end(), axes.begin());
  }

  const Axis* begin() const { return axes.data(); }
  const Axis* end() const { return begin() + rank; }
  /// The shape of `images` with a position for each window in place of the pixels.
  Shape result_for(Shape images) const {
    for (std::size_t d = 0; d < rank; ++d) images[d + 1] = axes[d].count(images[d + 1]);
    return images;
  }

  std::array<Axis, max_rank> axes{};
  std::size_t rank;
};

/// The elements of one window that lie inside the image, in row-major order, over the first `rank`
/// axes. `place` counts the windows of the whole batch in that order too.
class Patch {
 public:
  struct Element {
    std::int64_t pixel;  ///< In the image.
    std::int64_t tap;    ///< In the window.
  };

  constexpr Patch(const Window& window, const std::int64_t* lengths, std::size_t rank,
                  std::int64_t place)
      : image(place), rank_(rank) {
    Element unit{1, 1};
    for (std::size_t d = rank; d-- > 0;) {
      const Window::Axis& axis = window.axes[d];
      const std::int64_t windows = axis.count(lengths[d]), position = image % windows;
      const auto [first, last] = axis.inside(position, lengths[d]);
      image /= windows;
      count *= last - first;
      if (count != 0) first_.pixel += axis.at(position, first) * unit.pixel;
      first_.tap += first * unit.tap;
      runs_[d] = {last - first, {axis.dilation * unit.pixel, unit.tap}};
      unit = {unit.pixel * lengths[d], unit.tap * axis.size};
    }
  }

  constexpr Element operator[](std::int64_t k) const {
    Element element = first_;
    for (std::size_t d = rank_; d-- > 0;) {
      const std::int64_t outer = d == 0 ? 0 : k / runs_[d].count;
      const std::int64_t steps = k - outer * runs_[d].count;
      element.pixel += steps * runs_[d].step.pixel;
      element.tap += steps * runs_[d].step.tap;
      k = outer;
    }
    return element;
  }

  std::int64_t image;  ///< Its number in the batch.
  std::int64_t count = 1;

 private:
  struct Run {
    std::int64_t count;
    Element step;
  };

  std::size_t rank_;
  Element first_{0, 0};
  std::array<Run, Window::max_rank> runs_;
};

}  // namespace spool::detail
