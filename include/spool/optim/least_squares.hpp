#pragma once

#include <spool/optim/optimizers.hpp>

namespace spool::optim {

/// Options of `levenberg_marquardt`.
struct LevenbergMarquardtOptions {
  std::int64_t max_iter = 1000;  ///< The most moves.
  /// It stops once the residuals are this near to orthogonal to all that the parameters can change,
  /// as a cosine. Default: the dtype's epsilon to the power 2/3.
  std::optional<double> tolerance_grad = {};
  /// Or once a full step would change no parameter by more than this share. Default: 4 epsilon.
  std::optional<double> tolerance_change = {};
};

/// What `levenberg_marquardt` found. Its tensors are off the tape.
struct LeastSquaresFit {
  Tensor parameters;  ///< In the shape of the start.
  Tensor residuals;   ///< At those parameters.
  /// Of the flattened parameters, for independent errors whose one variance is estimated from the
  /// residuals. NaN unless there are more residuals than parameters.
  Tensor covariance;
  /// The roots of its diagonal, in the shape of the start. Infinite for a parameter that the
  /// residuals do not determine.
  Tensor standard_errors;
  double sum_of_squares = 0;     ///< Of the residuals.
  std::int64_t iterations = 0;   ///< The moves that it made.
  std::int64_t evaluations = 0;  ///< The calls of the function, for Jacobians too.
  StopReason stop_reason = StopReason::not_started;  ///< Why it stopped.

  /// Whether it stopped at a minimum, which may be a local one.
  bool converged() const {
    return stop_reason == StopReason::small_gradient || stop_reason == StopReason::small_change;
  }
};

/// Minimises the sum of the squares of `residuals(parameters)`, from a float32 or float64 `start`.
/// The Jacobian comes from the tape. It steps back from where a residual is NaN or infinite.
SPOOL_API LeastSquaresFit levenberg_marquardt(const std::function<Tensor(const Tensor&)>& residuals,
                                              const Tensor& start,
                                              const LevenbergMarquardtOptions& options = {});

}  // namespace spool::optim
