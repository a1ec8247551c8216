// A rate is a pure function of the base rate and the step, so a schedule has only the step to save.
// One that follows a metric sets rates as a caller would, and saves its memory too.
#include "core/observer.hpp"
#include "optim/state.hpp"

#include <algorithm>
#include <numbers>

double spool::detail::ScheduleState::rate(double base_lr) const {
  const auto [share, floor] = curve(steps);
  return std::max(std::lerp(floor, base_lr, share), 0.0);
}

namespace spool::optim {

using namespace detail;

namespace {

void follow_curve(OptimizerState::Group& group, const ScheduleState& schedule) {
  group.lr = schedule.rate(group.base_lr);
  group.source = RateSource::schedule;
}

/// Scales the curve to pass through the rate that the caller set at `step`. No scale does where the
/// curve is at its floor: then that rate is the base, and false means that the curve stays there.
bool rescale(OptimizerState::Group& group, const ScheduleState& schedule, std::int64_t step) {
  const auto base_at = [&](std::int64_t at) {
    const auto [share, floor] = schedule.curve(at);
    if (share == 1) return group.lr;
    return share == 0 ? HUGE_VAL : floor + (group.lr - floor) / share;
  };
  const double base = base_at(step);
  if (!std::isfinite(base)) return std::isfinite(base_at(step + 1));
  group.base_lr = base;
  return true;
}

ScheduleState stairs(const Optimizer& optimizer, std::int64_t step_size, double gamma) {
  check_positive("StepLR", "step_size", step_size);
  check_range("StepLR", "gamma", gamma);
  return {"StepLR", OptimAccess::state(optimizer), [=](std::int64_t step) {
            const std::int64_t drops = step / step_size;
            return CurvePoint{std::pow(gamma, drops)};
          }};
}

ScheduleState cosine(const Optimizer& optimizer, std::int64_t t_max, double eta_min) {
  check_positive("CosineAnnealingLR", "t_max", t_max);
  check_range("CosineAnnealingLR", "eta_min", eta_min);
  return {"CosineAnnealingLR", OptimAccess::state(optimizer), [=](std::int64_t step) {
            const double angle = std::numbers::pi * step / t_max;
            return CurvePoint{(1 + std::cos(angle)) / 2, eta_min};
          }};
}

ScheduleState line(const Optimizer& optimizer, const LinearLROptions& options) {
  check_range("LinearLR", "start_factor", options.start_factor);
  check_range("LinearLR", "end_factor", options.end_factor);
  check_range("LinearLR", "total_iters", static_cast<double>(options.total_iters));
  return {"LinearLR", OptimAccess::state(optimizer), [=](std::int64_t step) {
            const double done =
                step >= options.total_iters ? 1 : static_cast<double>(step) / options.total_iters;
            return CurvePoint{std::lerp(options.start_factor, options.end_factor, done)};
          }};
}

ScheduleState of_function(const Optimizer& optimizer, std::function<double(std::int64_t)> factor) {
  if (!factor) fail("LambdaLR", "the function is empty");
  return {"LambdaLR", OptimAccess::state(optimizer),
          [factor = std::move(factor)](std::int64_t step) {
            const double share = factor(step);
            check_range("LambdaLR", "the factor", share);
            return CurvePoint{share};
          }};
}

ScheduleState plateau(const Optimizer& optimizer, const ReduceLROnPlateauOptions& options) {
  constexpr std::string_view op = "ReduceLROnPlateau";
  if (options.mode != "min" && options.mode != "max")
    fail(op, "the mode \"", options.mode, "\" is neither min nor max");
  if (options.threshold_mode != "rel" && options.threshold_mode != "abs")
    fail(op, "the threshold_mode \"", options.threshold_mode, "\" is neither rel nor abs");
  if (!(options.factor >= 0 && options.factor < 1))
    fail(op, "the factor must be from 0 to less than 1, not ", options.factor);
  for (const auto& [name, value] :
       std::initializer_list<std::pair<const char*, double>>{{"patience", options.patience},
                                                             {"threshold", options.threshold},
                                                             {"cooldown", options.cooldown},
                                                             {"min_lr", options.min_lr},
                                                             {"eps", options.eps}})
    check_range(op, name, value);
  const double sign = options.mode == "min" ? 1 : -1;
  const auto observe = [options, sign, is_relative = options.threshold_mode == "rel"](
                           ScheduleState& state, double metric) {
    double &best = state.memory["best"], &bad_steps = state.memory["bad_steps"],
           &cooldown = state.memory["cooldown"];
    const double bar =
        is_relative ? best * (1 - sign * options.threshold) : best - sign * options.threshold;
    const bool is_better = sign * metric < sign * bar;
    if (is_better) best = metric;
    bad_steps = is_better || cooldown > 0 ? 0 : bad_steps + 1;
    cooldown = std::max(cooldown - 1, 0.0);
    if (bad_steps <= static_cast<double>(options.patience)) return;
    bad_steps = 0;
    cooldown = static_cast<double>(options.cooldown);
    for (auto& group : state.optimizer->groups) {
      const double lower = std::max(group.lr * options.factor, options.min_lr);
      if (group.lr - lower > options.eps) group.lr = lower;
      group.source = RateSource::caller;
    }
  };
  return {std::string(op),
          OptimAccess::state(optimizer),
          {},
          observe,
          {{"best", sign * HUGE_VAL}, {"bad_steps", 0}, {"cooldown", 0}}};
}

/// Gives the number of the step that it leaves.
std::int64_t advance(ScheduleState& state) {
  Observer::tell(&Observer::will_change_host_state, state.kind);
  if (!state.is_latest())
    fail(state.kind,
         "a later schedule has taken over the optimizer; join them in a SequentialLR, and step "
         "that");
  if (state.curve) state.curve(state.steps + 1);  // A function of the user's may throw.
  return state.steps++;
}

ScheduleState sequence(const Optimizer& optimizer, const std::vector<LRScheduler>& parts,
                       const std::vector<std::int64_t>& milestones) {
  constexpr std::string_view op = "SequentialLR";
  if (parts.size() != milestones.size() + 1)
    fail(op, "there must be one more scheduler than milestones, not ", parts.size(), " and ",
         milestones.size());
  std::vector<std::int64_t> starts{0};
  starts.insert(starts.end(), milestones.begin(), milestones.end());
  if (!std::is_sorted(starts.begin(), starts.end())) fail(op, "the milestones must rise from 0");
  std::string kinds;
  for (const LRScheduler& part : parts) {
    if (OptimAccess::state(part).optimizer != OptimAccess::state(optimizer))
      fail(op, "one of the schedulers belongs to another optimizer");
    if (!OptimAccess::state(part).curve)
      fail(op, "a ReduceLROnPlateau needs a metric; make it when its turn comes");
    kinds.append(kinds.empty() ? "" : ", ").append(OptimAccess::state(part).kind);
  }
  return {"SequentialLR(" + kinds + ')', OptimAccess::state(optimizer), [=](std::int64_t step) {
            const auto i =
                std::upper_bound(starts.begin(), starts.end(), step) - starts.begin() - 1;
            return OptimAccess::state(parts[i]).curve(step - starts[i]);
          }};
}

}  // namespace

LRScheduler::LRScheduler(ScheduleState state)
    : state_(std::make_shared<ScheduleState>(std::move(state))) {
  Observer::tell(&Observer::will_change_host_state, state_->kind);
  state_->serial = ++state_->optimizer->schedules_made;
  for (auto& group : state_->optimizer->groups) {
    if (state_->curve)
      follow_curve(group, *state_);
    else if (group.source == RateSource::schedule)
      group.source = RateSource::caller;
  }
}

void LRScheduler::step() {
  if (!state_->curve) fail(state_->kind, "its step takes a metric");
  const std::int64_t previous = advance(*state_);
  for (auto& group : state_->optimizer->groups) {
    if (group.source != RateSource::caller || rescale(group, *state_, previous))
      follow_curve(group, *state_);
  }
}

std::int64_t LRScheduler::last_epoch() const { return state_->steps; }

StepLR::StepLR(Optimizer& optimizer, std::int64_t step_size, const StepLROptions& options)
    : LRScheduler(stairs(optimizer, step_size, options.gamma)) {}

CosineAnnealingLR::CosineAnnealingLR(Optimizer& optimizer, std::int64_t t_max,
                                     const CosineAnnealingLROptions& options)
    : LRScheduler(cosine(optimizer, t_max, options.eta_min)) {}

LinearLR::LinearLR(Optimizer& optimizer, const LinearLROptions& options)
    : LRScheduler(line(optimizer, options)) {}

LambdaLR::LambdaLR(Optimizer& optimizer, std::function<double(std::int64_t)> factor)
    : LRScheduler(of_function(optimizer, std::move(factor))) {}

ReduceLROnPlateau::ReduceLROnPlateau(Optimizer& optimizer, const ReduceLROnPlateauOptions& options)
    : LRScheduler(plateau(optimizer, options)) {}

void ReduceLROnPlateau::step(double metric) {
  ScheduleState& state = OptimAccess::state(*this);
  advance(state);
  state.observe(state, metric);
}

SequentialLR::SequentialLR(Optimizer& optimizer, const std::vector<LRScheduler>& schedulers,
                           const std::vector<std::int64_t>& milestones)
    : LRScheduler(sequence(optimizer, schedulers, milestones)) {}

}  // namespace spool::optim
