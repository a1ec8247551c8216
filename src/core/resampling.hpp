#pragma once

#include "core/bits.hpp"

#include <algorithm>
#include <array>

namespace spool::detail {

/// A linear map from one length to another, in which each result mixes a run of neighbours. Both
/// ends of the run rise with the result's position.
struct Resampling {
  enum Kind : std::uint8_t { nearest, nearest_exact, linear, cubic, area };

  struct Band {
    std::int64_t first;
    std::int64_t count;
    std::array<double, 4> weights;  ///< In a longer band, the rest are as the last.

    constexpr double weight(std::int64_t k) const { return weights[k < 3 ? k : 3]; }
  };

  constexpr Band band(std::int64_t position) const {
    if (kind == area) {
      const std::int64_t first = position * from / to,
                         count = ceil_div((position + 1) * from, to) - first;
      const double share = 1 / static_cast<double>(count);
      return {first, count, {share, share, share, share}};
    }
    const auto at = static_cast<double>(position);
    if (kind == nearest || kind == nearest_exact) {
      const double source = kind == nearest ? at : at + 0.5;
      // PyTorch rounds these in float32, and so picks another pixel at some edges.
      const double scaled = std::max(from, to) < 1 << 23
                                ? static_cast<float>(source) * static_cast<float>(step)
                                : source * step;
      return {std::min(static_cast<std::int64_t>(scaled), from - 1), 1, {1}};
    }
    const double centre = align_corners ? at * step : (at + 0.5) * step - 0.5;
    const double source = kind == linear ? std::max(centre, 0.0) : centre;
    const auto before = static_cast<std::int64_t>(source + 1) - 1;
    const double t = source - static_cast<double>(before);
    return kind == linear
               ? within_edges(before, 2, {1 - t, t})
               : within_edges(before - 1, 4, {far(1 + t), near(t), near(1 - t), far(2 - t)});
  }

  Kind kind;
  std::int64_t from;
  std::int64_t to;
  double step;  ///< Between two results, in the source.
  bool align_corners;

 private:
  // Keys' cubic, with a = -0.75, within 1 of its centre and beyond.
  static constexpr double near(double x) { return (1.25 * x - 2.25) * x * x + 1; }
  static constexpr double far(double x) { return ((-0.75 * x + 3.75) * x - 6) * x + 3; }

  /// The edge stands in for what lies beyond it.
  constexpr Band within_edges(std::int64_t start, int count, std::array<double, 4> weights) const {
    const auto inside = [&](std::int64_t i) { return std::clamp<std::int64_t>(i, 0, from - 1); };
    Band result{inside(start), inside(start + count - 1) - inside(start) + 1, {}};
    for (int k = 0; k < count; ++k) result.weights[inside(start + k) - result.first] += weights[k];
    return result;
  }
};

}  // namespace spool::detail
