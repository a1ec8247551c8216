#pragma once

#include <spool/optim/optimizers.hpp>

#include <cstdint>
#include <functional>
#include <memory>
#include <string_view>
#include <vector>

namespace spool::detail {
struct ScheduleState;
}

namespace spool::optim {

/// The base of learning-rate schedules. Each is a curve over its steps that starts from the rate
/// that a group was made with. `set_lr` rescales the curve to pass through the new rate. Making one
/// sets the rates of step 0, and retires the optimizer's earlier schedules. Copying one shares its
/// state.
class SPOOL_API LRScheduler {
 public:
  /// Sets each group's rate for the next step. With `capture`, call it between steps.
  void step();
  /// How often `step` has been called.
  std::int64_t last_epoch() const;

 protected:
  explicit LRScheduler(detail::ScheduleState state);

 private:
  friend struct detail::OptimAccess;
  detail::SharedState<detail::ScheduleState> state_;
};

/// Options of `StepLR`.
struct StepLROptions {
  double gamma = 0.1;  ///< What each drop multiplies the rate by.
};

/// A rate that drops in stairs.
class SPOOL_API StepLR : public LRScheduler {
 public:
  /// Drops every `step_size` steps.
  StepLR(Optimizer& optimizer, std::int64_t step_size, const StepLROptions& options = {});
};

/// Options of `CosineAnnealingLR`.
struct CosineAnnealingLROptions {
  double eta_min = 0;  ///< The lowest rate.
};

/// A rate that falls along a cosine.
class SPOOL_API CosineAnnealingLR : public LRScheduler {
 public:
  /// Reaches `eta_min` after `t_max` steps. As in PyTorch, it then rises again.
  CosineAnnealingLR(Optimizer& optimizer, std::int64_t t_max,
                    const CosineAnnealingLROptions& options = {});
};

/// Options of `LinearLR`.
struct LinearLROptions {
  double start_factor = 1.0 / 3;  ///< The share of the rate at step 0.
  double end_factor = 1;          ///< The share from `total_iters` on.
  std::int64_t total_iters = 5;   ///< The steps that it takes.
};

/// A rate that follows a line and then stays: a warm-up.
class SPOOL_API LinearLR : public LRScheduler {
 public:
  /// Schedules `optimizer`.
  explicit LinearLR(Optimizer& optimizer, const LinearLROptions& options = {});
};

/// A rate that follows a function of your own.
class SPOOL_API LambdaLR : public LRScheduler {
 public:
  /// `factor` gives the share of the rate at a step, and depends on nothing else.
  LambdaLR(Optimizer& optimizer, std::function<double(std::int64_t step)> factor);
};

/// Options of `ReduceLROnPlateau`.
struct ReduceLROnPlateauOptions {
  std::string_view mode = "min";            ///< Or "max", if a greater metric is better.
  double factor = 0.1;                      ///< What each drop multiplies the rate by.
  std::int64_t patience = 10;               ///< The steps with no improvement that it lets pass.
  double threshold = 1e-4;                  ///< The least that counts as an improvement.
  std::string_view threshold_mode = "rel";  ///< As a share of the best; or "abs".
  std::int64_t cooldown = 0;                ///< The steps after a drop that do not count.
  double min_lr = 0;                        ///< The lowest rate.
  double eps = 1e-8;                        ///< A smaller drop is not made.
};

/// A rate that drops when a metric has stopped improving.
class SPOOL_API ReduceLROnPlateau : public LRScheduler {
 public:
  /// Schedules `optimizer`.
  explicit ReduceLROnPlateau(Optimizer& optimizer, const ReduceLROnPlateauOptions& options = {});
  /// Takes the latest metric, and lowers each group's rate if that is due.
  void step(double metric);
};

/// Schedules in turn, such as a warm-up and then a cosine.
class SPOOL_API SequentialLR : public LRScheduler {
 public:
  /// At each of the rising `milestones`, the next of `schedulers` starts from its own step 0.
  SequentialLR(Optimizer& optimizer, const std::vector<LRScheduler>& schedulers,
               const std::vector<std::int64_t>& milestones);
};

}  // namespace spool::optim
