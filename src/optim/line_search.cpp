// The constants and safeguards have PyTorch's values, so that both take the same moves.
#include "optim/line_search.hpp"

#include <algorithm>
#include <cmath>

namespace spool::detail {
namespace {

/// Where the cubic through two trials is least, within bounds; their middle if it has no minimum.
double cubic_minimum(const Trial& near, const Trial& far, double least, double most) {
  const double width = far.distance - near.distance;
  // Each way to a NaN is turned aside, as the host program may trap on those.
  const double middle = (least + most) / 2;
  if (!std::isfinite(near.loss) || !std::isfinite(far.loss) || width == 0) return middle;
  const double bend = near.slope + far.slope - 3 * (far.loss - near.loss) / width;
  if (!std::isfinite(bend)) return middle;
  const double unit = power_of_two_near(std::max(std::abs(bend), std::abs(near.slope)));
  const double square = bend / unit * (bend / unit) - near.slope / unit * (far.slope / unit);
  if (!std::isfinite(square) || square < 0) return middle;
  const double root = unit * std::sqrt(square);
  const double rise = far.slope + root - bend, run = far.slope - near.slope + 2 * root;
  if (run == 0) return rise == 0 ? middle : (rise > 0) == (width > 0) ? least : most;
  return std::clamp(far.distance - width * (rise / run), least, most);
}

class Search {
 public:
  Search(const std::function<Trial(double)>& evaluate, const Trial& origin, std::int64_t retries)
      : evaluate_(evaluate), origin_(origin), retries_(retries) {}

  /// Goes further and further, until two trials enclose an acceptable distance.
  Trial expand(double distance, double resolution) {
    Trial previous = origin_;
    Trial trial = attempt(distance);
    for (; tried_ < retries_; ++tried_) {
      const bool went_up = !falls_enough(trial) || (tried_ > 1 && trial.loss >= previous.loss);
      if (!went_up && is_flat_enough(trial)) return trial;
      if (went_up || trial.slope >= 0) return zoom(previous, trial, resolution);
      const double least = trial.distance + 0.01 * (trial.distance - previous.distance);
      distance = cubic_minimum(previous, trial, least, 10 * trial.distance);
      previous = std::exchange(trial, attempt(distance));
    }
    return trial.loss < origin_.loss ? trial : origin_;
  }

 private:
  /// A loss or slope of NaN, as beyond a function's domain, counts as too high.
  Trial attempt(double distance) const {
    Trial trial = evaluate_(distance);
    if (std::isnan(trial.loss) || std::isnan(trial.slope)) trial.loss = HUGE_VAL;
    return trial;
  }

  bool falls_enough(const Trial& trial) const {
    return trial.loss <= origin_.loss + 1e-4 * trial.distance * origin_.slope;
  }
  bool is_flat_enough(const Trial& trial) const {
    return std::abs(trial.slope) <= -0.9 * origin_.slope;
  }

  Trial zoom(Trial best, Trial other, double resolution) {
    if (other.loss < best.loss) std::swap(best, other);
    for (bool was_at_edge = false; tried_ < retries_; ++tried_) {
      const bool best_is_near = best.distance <= other.distance;
      const Trial& near = best_is_near ? best : other;
      const Trial& far = best_is_near ? other : best;
      const double width = far.distance - near.distance;
      if (width < resolution || width <= 0x1p-50 * far.distance) break;

      // A trial at an end of the interval hardly shrinks it, so that is allowed only once in a row.
      double distance = cubic_minimum(near, far, near.distance, far.distance);
      const double room = std::min(distance - near.distance, far.distance - distance);
      const bool at_edge = room < 0.1 * width;
      const bool pushed_in = at_edge && (was_at_edge || room <= 0);
      if (pushed_in)
        distance = std::clamp(distance, near.distance + 0.1 * width, far.distance - 0.1 * width);
      was_at_edge = at_edge && !pushed_in;

      Trial trial = attempt(distance);
      if (!falls_enough(trial) || trial.loss >= best.loss) {
        other = trial;
        if (other.loss < best.loss) std::swap(best, other);
      } else if (is_flat_enough(trial)) {
        return trial;
      } else {
        if (trial.slope * (other.distance - best.distance) >= 0) other = best;
        best = trial;
      }
    }
    return best;
  }

  const std::function<Trial(double)>& evaluate_;
  const Trial& origin_;
  std::int64_t retries_;
  std::int64_t tried_ = 0;
};

}  // namespace

double power_of_two_near(double size) {
  return std::isnormal(size) ? std::ldexp(1.0, std::ilogb(size)) : 1;
}

Trial search_strong_wolfe(const std::function<Trial(double)>& evaluate, const Trial& origin,
                          double distance, std::int64_t retries, double resolution) {
  return Search(evaluate, origin, retries).expand(distance, resolution);
}

}  // namespace spool::detail
