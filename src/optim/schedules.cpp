// A rate is a pure function of the base rate and the step, so a schedule has only the step to save.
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
  for (auto& group : state_->optimizer->groups) follow_curve(group, *state_);
}

void LRScheduler::step() {
  Observer::tell(&Observer::will_change_host_state, state_->kind);
  if (!state_->is_latest())
    fail(state_->kind,
         "a later schedule has taken over the optimizer; join them in a SequentialLR, and step "
         "that");
  const std::int64_t previous = state_->steps++;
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

SequentialLR::SequentialLR(Optimizer& optimizer, const std::vector<LRScheduler>& schedulers,
                           const std::vector<std::int64_t>& milestones)
    : LRScheduler(sequence(optimizer, schedulers, milestones)) {}

}  // namespace spool::optim
