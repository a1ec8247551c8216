// Levenberg-Marquardt, with Moré's scaling of the parameters and Nielsen's rule for the damping.
#include "core/check.hpp"
#include "core/dtype.hpp"
#include "tape/tensor_impl.hpp"

#include <spool/spool.hpp>

#include <cfloat>
#include <cmath>
#include <ostream>

namespace spool::optim {
namespace {

using detail::fail;
using Residuals = std::function<Tensor(const Tensor&)>;

constexpr std::string_view op = "levenberg_marquardt";
constexpr double first_damping = 1e-2;

double length_of(const Tensor& x) { return norm(x).item<double>(); }

/// The Jacobian with its columns over `scales`, as U diag(S) Vh in float64. Singular values that
/// are only rounding are 0.
struct Linearisation : linalg::SvdResult {
  Linearisation(const Tensor& slopes, const Tensor& scales, double epsilon)
      : SvdResult(linalg::svd(slopes / scales, {.full_matrices = false})) {
    S = where(S > S[0] * (4 * epsilon), S, 0);
  }

  /// The scaled move for residuals that have these `parts` along U.
  Tensor move(const Tensor& parts, double damping) const {
    return -matmul(where(S > 0, S / (S * S + damping), 0) * parts, Vh);
  }
  /// The share of their squares that the move removes, if the model is linear.
  double predicted_gain(const Tensor& unit_parts, double damping) const {
    const Tensor share = where(S > 0, S * S / (S * S + damping), 0);
    return sum(square(unit_parts) * share * (2 - share)).item<double>();
  }
};

class Fitting {
 public:
  Fitting(const Residuals& function, const Tensor& start)
      : function_(function), epsilon_(start.dtype() == float32 ? FLT_EPSILON : DBL_EPSILON) {
    fit_.parameters = start.detach().clone();
    fit_.residuals = evaluate(fit_.parameters);
    if (fit_.residuals.dtype() != float64) epsilon_ = FLT_EPSILON;
    if (!std::isfinite(length_of(flat(fit_.residuals))))
      fail(op, "a residual is NaN or infinite at the start");
  }

  LeastSquaresFit run(const LevenbergMarquardtOptions& options) {
    const double usual = std::pow(epsilon_, 2.0 / 3);
    while (fit_.stop_reason == StopReason::not_started) {
      linearise();
      fit_.stop_reason =
          step(options.tolerance_grad.value_or(usual),
               options.tolerance_change.value_or(4 * epsilon_), fit_.iterations < options.max_iter);
      if (fit_.stop_reason != StopReason::not_started && forget_stale_scales())
        fit_.stop_reason = StopReason::not_started;
    }
    fit_.sum_of_squares = std::pow(length_of(flat(fit_.residuals)), 2);
    estimate_errors();
    return fit_;
  }

 private:
  static Tensor flat(const Tensor& x) { return x.flatten().to(float64); }

  Tensor evaluate(const Tensor& parameters) {
    ++fit_.evaluations;
    const Tensor residuals = function_(parameters.clone());
    if (!residuals.defined() || residuals.numel() == 0 || !is_floating_point(residuals.dtype()))
      fail(op, "the function must give real floating-point residuals, and at least one");
    if (fit_.residuals.defined() && residuals.shape() != fit_.residuals.shape())
      fail(op, "the residuals changed shape, from ", fit_.residuals.shape(), " to ",
           residuals.shape());
    return residuals.detach();
  }

  void linearise() {
    ++fit_.evaluations;
    const auto on_tape = [&](const Tensor& parameters) {
      Tensor residuals = function_(parameters);
      if (!residuals.requires_grad())
        fail(op,
             "the tape does not lead from the residuals to the parameters; compute them with "
             "tensor ops, not from item or to_vector");
      return residuals;
    };
    slopes_ = jacobian(on_tape, fit_.parameters).reshape({-1, fit_.parameters.numel()}).to(float64);
    if (!isfinite(slopes_).all().item<bool>())
      fail(op, "the Jacobian is NaN or infinite after ", fit_.iterations, " moves, at ",
           fit_.parameters);
    const Tensor lengths = column_lengths();
    scales_ = scales_.defined() ? maximum(scales_, norm(slopes_, 2, 0)) : lengths;
  }

  Tensor column_lengths() const {
    const Tensor lengths = norm(slopes_, 2, 0);
    return where(lengths > 0, lengths, 1);
  }

  /// A column that was once far longer would now pass for rounding. True if there was one.
  bool forget_stale_scales() {
    const Tensor lengths = column_lengths();
    if (!(scales_ > 1e3 * lengths).any().item<bool>()) return false;
    scales_ = lengths;
    damping_ = first_damping;
    last_reducible_ = HUGE_VAL;
    return true;
  }

  /// Makes one move, or says why there is none to make.
  StopReason step(double tolerance_grad, double tolerance_change, bool may_move) {
    const Linearisation model(slopes_, scales_, epsilon_);
    const Tensor here = flat(fit_.parameters), residuals = flat(fit_.residuals);
    const Tensor parts = where(model.S > 0, matmul(residuals, model.U), 0);
    const double length = length_of(residuals), reducible = length_of(parts);
    if (reducible <= tolerance_grad * length) return StopReason::small_gradient;
    const Tensor full_step = model.move(parts, 0) / scales_;
    if ((abs(full_step) <= tolerance_change * abs(here)).all().item<bool>())
      return StopReason::small_change;
    // So near a minimum the sum cannot tell a gain from its rounding, but the steps still shrink.
    const double noise = 16 * epsilon_ * (1 + length_of(matmul(abs(slopes_), abs(here))) / length);
    const bool is_at_floor = std::pow(reducible / length, 2) <= noise;
    if (is_at_floor && reducible >= last_reducible_) return StopReason::small_change;
    if (!may_move) return StopReason::max_iterations;
    last_reducible_ = is_at_floor ? reducible : HUGE_VAL;

    for (double growth = 2; std::isfinite(damping_); damping_ *= growth, growth *= 2) {
      const Tensor move = model.move(parts, damping_) / scales_;
      const Tensor trial =
          (here + move).reshape(fit_.parameters.shape()).to(fit_.parameters.dtype());
      if ((trial == fit_.parameters).all().item<bool>()) break;
      const Tensor found = evaluate(trial);
      const double gain = 1 - std::pow(length_of(flat(found)) / length, 2);
      const double quality =
          is_at_floor && gain >= -noise ? 1 : gain / model.predicted_gain(parts / length, damping_);
      if (!(quality > 1e-4)) continue;
      damping_ = std::max(damping_ * std::max(1.0 / 3, 1 - std::pow(2 * quality - 1, 3)), 1e-40);
      fit_.parameters = trial;
      fit_.residuals = found;
      ++fit_.iterations;
      return StopReason::not_started;
    }
    return is_at_floor ? StopReason::small_change : StopReason::no_progress;
  }

  void estimate_errors() {
    const Tensor lengths = column_lengths();
    const Linearisation model(slopes_, lengths, epsilon_);
    const std::int64_t freedom = slopes_.size(0) - slopes_.size(1);
    const Tensor is_seen = (model.S > 0).unsqueeze(1);
    const Tensor spread = where(is_seen, model.Vh / model.S.unsqueeze(1), 0) / lengths;
    // A parameter with a part in a direction that changes no residual can be anything.
    const Tensor is_free = sum(where(is_seen, 0, square(model.Vh)), 0) > std::sqrt(epsilon_);
    const Tensor covariance =
        where(is_free && is_free.unsqueeze(1), HUGE_VAL,
              matmul(spread.transpose(0, 1), spread) * (fit_.sum_of_squares / freedom));
    const DType dtype = fit_.parameters.dtype();
    const Tensor known = freedom > 0 ? covariance : full_like(covariance, NAN);
    fit_.covariance = known.to(dtype);
    fit_.standard_errors = sqrt(diagonal(known)).reshape(fit_.parameters.shape()).to(dtype);
  }

  const Residuals& function_;
  double epsilon_;
  LeastSquaresFit fit_;
  Tensor slopes_;
  Tensor scales_;  ///< The greatest length that each column of the Jacobian has had.
  double damping_ = first_damping;
  double last_reducible_ = HUGE_VAL;
};

}  // namespace

LeastSquaresFit levenberg_marquardt(const Residuals& residuals, const Tensor& start,
                                    const LevenbergMarquardtOptions& options) {
  detail::check_dtype(op, detail::impl(start, op).dtype, {float32, float64});
  if (start.numel() == 0) fail(op, "there are no parameters");
  if (options.max_iter < 0 || !(options.tolerance_grad.value_or(0) >= 0) ||
      !(options.tolerance_change.value_or(0) >= 0))
    fail(op, "max_iter and the tolerances must not be negative");
  const NoGrad guard;
  return Fitting(residuals, start).run(options);
}

std::string_view to_string(StopReason reason) {
  constexpr std::array<std::string_view, 6> phrases{
      "it has not run",          "the gradient is small",  "the change is small",
      "no move lowers the loss", "the iterations ran out", "the evaluations ran out"};
  return phrases.at(static_cast<std::size_t>(reason));
}

std::ostream& operator<<(std::ostream& out, StopReason reason) { return out << to_string(reason); }

}  // namespace spool::optim
