// What all optimizers share: groups, rates, and running a rule as one fused pass.
#include "dispatch/apply.hpp"
#include "optim/state.hpp"

#include <spool/autograd.hpp>
#include <spool/factories.hpp>
#include <spool/fuse.hpp>

namespace spool {
namespace detail {
namespace {

/// As in PyTorch, the two parts of a complex number are updated as two real parameters.
void update_parts(const Rule& rule, UpdateValues& values, std::size_t moment_count) {
  const auto updated = [&](auto part_of) {
    UpdateValues part{part_of(values.parameter), part_of(values.gradient), {}, values.factors};
    for (std::size_t k = 0; k < moment_count; ++k) part.moments[k] = part_of(values.moments[k]);
    rule.update(part);
    return part;
  };
  const UpdateValues re = updated([](const Expr& z) { return real(z); });
  const UpdateValues im = updated([](const Expr& z) { return imag(z); });
  values.parameter = call<"complex">(re.parameter, im.parameter);
  for (std::size_t k = 0; k < moment_count; ++k)
    values.moments[k] = call<"complex">(re.moments[k], im.moments[k]);
}

}  // namespace

OptimizerState::OptimizerState(std::string_view name, const std::vector<Tensor>& parameters,
                               double lr, Rule rule)
    : name(name) {
  add_group(parameters, lr, std::move(rule));
}

void OptimizerState::add_group(const std::vector<Tensor>& parameters, double lr, Rule rule) {
  check_range(name, "lr", lr);
  for (const auto& [option, value] : rule.settings) check_range(name, option, value);
  if (parameters.empty() && groups.empty()) fail(name, "there are no parameters");
  std::unordered_set<const TensorImpl*> added;
  for (std::size_t i = 0; i < parameters.size(); ++i) {
    const TensorImpl* parameter = &impl(parameters[i], name);
    if (known_parameters_.contains(parameter) || !added.insert(parameter).second)
      fail(name, "parameter ", i, " is listed twice, in one group or in two");
    if (!parameters[i].is_leaf())
      fail(name, "parameter ", i,
           " is the result of an op, not a leaf; call requires_grad_() after any to()");
    check_dtype(name, parameters[i].dtype(), inexact_types);
  }
  groups.push_back({std::move(rule), lr, lr});
  for (const Tensor& parameter : parameters) entries.push_back({parameter, groups.size() - 1});
  known_parameters_.insert(added.begin(), added.end());
}

OptimizerState::Group& OptimizerState::group_at(std::size_t index) {
  if (index >= groups.size()) fail(name, "there is no group ", index, " among ", groups.size());
  return groups[index];
}

/// Moments of narrow floats are float32, and all follow a parameter that has moved.
void OptimizerState::prepare_moments(Entry& entry) const {
  const Tensor& parameter = entry.parameter;
  const DType dtype = compute_type(parameter.dtype());
  while (entry.moments.size() < groups[entry.group].rule.moments.size())
    entry.moments.push_back(zeros_like(parameter, {.dtype = dtype}));
  for (Tensor& moment : entry.moments) moment = moment.to(parameter.device()).to(dtype);
}

void OptimizerState::update(Entry& entry, const Tensor& gradient) {
  const Group& group = groups[entry.group];
  UpdateFactors now{};
  Tensor fed;
  if (Observer::replaying() != nullptr) {
    fed = feed(gradient.device(), float64, now.size(),
               [self = shared_from_this(), count = groups.size(), &entry](void* out) {
                 if (self->groups.size() != count)
                   fail(self->name, "a group was added after the step was captured; capture anew");
                 const Group& own = self->groups[entry.group];
                 *static_cast<UpdateFactors*>(out) = own.rule.factors(own.lr, ++entry.steps);
               });
  } else {
    now = group.rule.factors(group.lr, entry.steps + 1);
  }

  const DType dtype = compute_type(entry.parameter.dtype());
  const std::size_t moment_count = std::min(entry.moments.size(), max_moments);
  Recording recording;
  UpdateValues values;
  values.parameter = recording.enter(entry.parameter).to(dtype);
  values.gradient = recording.enter(gradient).to(dtype);
  for (std::size_t k = 0; k < moment_count; ++k)
    values.moments[k] = recording.enter(entry.moments[k]);
  for (std::size_t k = 0; k < now.size(); ++k)
    values.factors[k] =
        (fed.defined() ? recording.enter(fed[k]) : Expr(now[k])).to(real_type(dtype));
  is_complex(dtype) ? update_parts(group.rule, values, moment_count) : group.rule.update(values);

  std::array<Expr, 1 + max_moments> results{values.parameter};
  std::array<Tensor, 1 + max_moments> targets{entry.parameter};
  for (std::size_t k = 0; k < moment_count; ++k) {
    results[1 + k] = values.moments[k];
    targets[1 + k] = entry.moments[k];
  }
  recording.assign({results.data(), 1 + moment_count}, {targets.data(), 1 + moment_count});
  if (!fed.defined()) ++entry.steps;
}

void OptimizerState::step() {
  const NoGrad guard;
  for (Entry& entry : entries) {
    if (entry.parameter.requires_grad() || entry.parameter.grad().defined()) prepare_moments(entry);
  }
  for (Entry& entry : entries) {
    if (const Tensor gradient = entry.parameter.grad(); gradient.defined()) update(entry, gradient);
  }
}

Tensor OptimizerState::run_closure(const std::function<Tensor()>& closure) const {
  if (!closure) fail(name, "the closure is empty");
  const GradMode mode(true);
  return closure();
}

Tensor OptimizerState::step(const std::function<Tensor()>& closure) {
  Tensor loss = run_closure(closure);
  step();
  return loss;
}

}  // namespace detail

namespace optim {

Optimizer::Optimizer(std::shared_ptr<detail::OptimizerState> state) : state_(std::move(state)) {}

void Optimizer::step() { state_->step(); }

Tensor Optimizer::step_with(const std::function<Tensor()>& closure) {
  return state_->step(closure);
}

void Optimizer::zero_grad() {
  for (const auto& entry : state_->entries) entry.parameter.zero_grad();
}

std::size_t Optimizer::group_count() const { return state_->groups.size(); }

double Optimizer::lr() const { return group_lr(0); }

double Optimizer::group_lr(std::size_t group) const { return state_->group_at(group).lr; }

void Optimizer::set_lr(double lr) {
  for (std::size_t group = 0; group < group_count(); ++group) set_group_lr(group, lr);
}

void Optimizer::set_group_lr(std::size_t group, double lr) {
  detail::check_range(state_->name, "lr", lr);
  detail::Observer::tell(&detail::Observer::will_change_host_state, "set_lr");
  auto& target = state_->group_at(group);
  target.lr = target.base_lr = lr;
  target.source = detail::RateSource::caller;
}

}  // namespace optim
}  // namespace spool
