// The optimizers that update each element by itself.
#include "core/observer.hpp"
#include "optim/state.hpp"

#include <spool/elementwise.hpp>
#include <spool/operators.hpp>

namespace spool::optim {

using namespace detail;

namespace {

Expr decayed_gradient(const UpdateValues& values, double weight_decay) {
  return weight_decay == 0 ? values.gradient : values.gradient + weight_decay * values.parameter;
}

Rule rule_of(const SGDOptions& options) {
  if (options.nesterov && (options.momentum == 0 || options.dampening != 0))
    fail("SGD", "nesterov needs momentum, and no dampening");
  Rule rule{{{"momentum", options.momentum},
             {"dampening", options.dampening},
             {"weight_decay", options.weight_decay},
             {"nesterov", options.nesterov}}};
  if (options.momentum != 0) rule.moments = {"momentum_buffer"};
  rule.factors = [options](double lr, std::int64_t step) {
    return UpdateFactors{lr, step == 1 ? 1 : 1 - options.dampening};
  };
  rule.update = [options](UpdateValues& values) {
    const auto [rate, intake, unused] = values.factors;
    Expr move = decayed_gradient(values, options.weight_decay);
    if (options.momentum != 0) {
      Expr& velocity = values.moments[0];
      velocity = options.momentum * velocity + intake * move;
      move = options.nesterov ? move + options.momentum * velocity : velocity;
    }
    values.parameter = values.parameter - rate * move;
  };
  return rule;
}

Rule adam_rule(const AdamOptions& options, bool decoupled) {
  for (const double beta : options.betas)
    check_range(decoupled ? "AdamW" : "Adam", "each of betas", beta, 1);
  Rule rule{{{"beta1", options.betas[0]},
             {"beta2", options.betas[1]},
             {"eps", options.eps},
             {"weight_decay", options.weight_decay}},
            {"exp_avg", "exp_avg_sq"}};
  // Both bias corrections move into the rate and epsilon, which saves a division per element.
  rule.factors = [options](double lr, std::int64_t step) {
    const double root = std::sqrt(1 - std::pow(options.betas[1], step));
    return UpdateFactors{lr * root / (1 - std::pow(options.betas[0], step)), options.eps * root,
                         1 - lr * options.weight_decay};
  };
  rule.update = [options, decoupled](UpdateValues& values) {
    const auto [rate, eps, kept] = values.factors;
    auto& [mean, square, unused] = values.moments;
    const Expr g = decayed_gradient(values, decoupled ? 0 : options.weight_decay);
    mean = mean + (g - mean) * (1 - options.betas[0]);
    square = square * options.betas[1] + g * g * (1 - options.betas[1]);
    const Expr start = decoupled ? values.parameter * kept : values.parameter;
    values.parameter = start - rate * (mean / (sqrt(square) + eps));
  };
  return rule;
}

Rule rule_of(const AdamOptions& options) { return adam_rule(options, false); }

Rule rule_of(const AdamWOptions& options) {
  return adam_rule({options.lr, options.betas, options.eps, options.weight_decay}, true);
}

Rule rule_of(const RMSpropOptions& options) {
  check_range("RMSprop", "alpha", options.alpha, 1);
  Rule rule{{{"alpha", options.alpha},
             {"eps", options.eps},
             {"weight_decay", options.weight_decay},
             {"momentum", options.momentum},
             {"centered", options.centered}},
            {"square_avg"}};
  if (options.centered) rule.moments.emplace_back("grad_avg");
  if (options.momentum != 0) rule.moments.emplace_back("momentum_buffer");
  rule.factors = [](double lr, std::int64_t /*step*/) { return UpdateFactors{lr}; };
  rule.update = [options](UpdateValues& values) {
    const Expr g = decayed_gradient(values, options.weight_decay);
    Expr& square = values.moments[0];
    square = square * options.alpha + g * g * (1 - options.alpha);
    Expr spread = square;
    if (options.centered) {
      Expr& mean = values.moments[1];
      mean = mean + (g - mean) * (1 - options.alpha);
      // Under a steady gradient, rounding can take the variance below zero.
      spread = relu(square - mean * mean);
    }
    Expr move = g / (sqrt(spread) + options.eps);
    if (options.momentum != 0) {
      Expr& velocity = values.moments[options.centered ? 2 : 1];
      move = velocity = velocity * options.momentum + move;
    }
    values.parameter = values.parameter - values.factors[0] * move;
  };
  return rule;
}

std::shared_ptr<OptimizerState> state_for(std::string_view name,
                                          const std::vector<Tensor>& parameters,
                                          const auto& options) {
  return std::make_shared<OptimizerState>(name, parameters, options.lr, rule_of(options));
}

void add_group(const Optimizer& optimizer, const std::vector<Tensor>& parameters,
               const auto& options) {
  Observer::tell(&Observer::will_change_host_state, "add_param_group");
  OptimAccess::state(optimizer)->add_group(parameters, options.lr, rule_of(options));
}

}  // namespace

SGD::SGD(const std::vector<Tensor>& parameters, const SGDOptions& options)
    : Optimizer(state_for("SGD", parameters, options)) {}

void SGD::add_param_group(const std::vector<Tensor>& parameters, const SGDOptions& options) {
  add_group(*this, parameters, options);
}

Adam::Adam(const std::vector<Tensor>& parameters, const AdamOptions& options)
    : Optimizer(state_for("Adam", parameters, options)) {}

void Adam::add_param_group(const std::vector<Tensor>& parameters, const AdamOptions& options) {
  add_group(*this, parameters, options);
}

AdamW::AdamW(const std::vector<Tensor>& parameters, const AdamWOptions& options)
    : Optimizer(state_for("AdamW", parameters, options)) {}

void AdamW::add_param_group(const std::vector<Tensor>& parameters, const AdamWOptions& options) {
  add_group(*this, parameters, options);
}

RMSprop::RMSprop(const std::vector<Tensor>& parameters, const RMSpropOptions& options)
    : Optimizer(state_for("RMSprop", parameters, options)) {}

void RMSprop::add_param_group(const std::vector<Tensor>& parameters,
                              const RMSpropOptions& options) {
  add_group(*this, parameters, options);
}

}  // namespace spool::optim
