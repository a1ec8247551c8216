#pragma once

#include <spool/optim/optimizers.hpp>

#include <cstdint>
#include <memory>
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

/// Schedules in turn, such as a warm-up and then a cosine.
class SPOOL_API SequentialLR : public LRScheduler {
 public:
  /// At each of the rising `milestones`, the next of `schedulers` starts from its own step 0.
  SequentialLR(Optimizer& optimizer, const std::vector<LRScheduler>& schedulers,
               const std::vector<std::int64_t>& milestones);
};

}  // namespace spool::optim
