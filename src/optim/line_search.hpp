#pragma once

#include <spool/tensor.hpp>

#include <functional>

namespace spool::detail {

/// The loss at some distance along a line.
struct Trial {
  double distance;
  double loss;
  double slope;
  Tensor gradient;
};

/// Dividing by it rounds nothing, and keeps products of numbers of this size from overflowing or
/// underflowing. It is 1 for a size that is zero or not finite.
double power_of_two_near(double size);

/// Looks for a distance that meets the strong Wolfe conditions, as in Nocedal and Wright's
/// algorithms 3.5 and 3.6. It tries `distance` and at most `retries` more, and tells no distances
/// apart that are closer than `resolution`. Failing that, it gives the best that it saw.
Trial search_strong_wolfe(const std::function<Trial(double distance)>& evaluate,
                          const Trial& origin, double distance, std::int64_t retries,
                          double resolution);

}  // namespace spool::detail
