// Runs the cases that optimizers.py writes to stdin, and prints the parameters after each step.
#include <spool/spool.hpp>

#include <nlohmann/json.hpp>

#include <iostream>

using namespace spool;
using namespace spool::optim;
using nlohmann::json;

namespace spool::optim {

// An option that a case leaves out keeps Spool's default, which is thereby compared too.
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_WITH_DEFAULT(SGDOptions, lr, momentum, dampening, weight_decay,
                                                nesterov)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_WITH_DEFAULT(AdamOptions, lr, betas, eps, weight_decay)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_WITH_DEFAULT(AdamWOptions, lr, betas, eps, weight_decay)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_WITH_DEFAULT(RMSpropOptions, lr, alpha, eps, weight_decay,
                                                momentum, centered)
NLOHMANN_JSON_SERIALIZE_ENUM(LineSearch, {{LineSearch::none, nullptr},  // NOLINT: the macro's array
                                          {LineSearch::strong_wolfe, "strong_wolfe"}})
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_WITH_DEFAULT(LBFGSOptions, lr, max_iter, history_size,
                                                line_search_fn)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_WITH_DEFAULT(StepLROptions, gamma)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_WITH_DEFAULT(CosineAnnealingLROptions, eta_min)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_WITH_DEFAULT(LinearLROptions, start_factor, end_factor,
                                                total_iters)

}  // namespace spool::optim

namespace {

template <class Kind, class Options>
Optimizer grouped(const json& groups, const Tensor& x, const Tensor& y) {
  if (groups.size() == 1) return Kind({x, y}, groups[0].get<Options>());
  Kind optimizer({x}, groups[0].get<Options>());
  optimizer.add_param_group({y}, groups[1].get<Options>());
  return optimizer;
}

Optimizer optimizer_of(const json& kind, const json& groups, const Tensor& x, const Tensor& y) {
  if (kind == "SGD") return grouped<SGD, SGDOptions>(groups, x, y);
  if (kind == "Adam") return grouped<Adam, AdamOptions>(groups, x, y);
  if (kind == "AdamW") return grouped<AdamW, AdamWOptions>(groups, x, y);
  if (kind == "RMSprop") return grouped<RMSprop, RMSpropOptions>(groups, x, y);
  return LBFGS({x, y}, groups[0].get<LBFGSOptions>());
}

LRScheduler schedule_of(const json& kind, const json& options, Optimizer& optimizer) {
  if (kind == "StepLR")
    return StepLR(optimizer, options["step_size"], options.get<StepLROptions>());
  if (kind == "LinearLR") return LinearLR(optimizer, options.get<LinearLROptions>());
  return CosineAnnealingLR(optimizer, options["T_max"], options.get<CosineAnnealingLROptions>());
}

json run(const json& setup) {
  const TensorOptions leaf{.dtype = float64, .requires_grad = true};
  const Tensor x = from_vector(setup["x"].get<std::vector<double>>(), {3}, leaf);
  const Tensor y = from_vector(setup["y"].get<std::vector<double>>(), {3}, leaf);
  Optimizer optimizer = optimizer_of(setup["kind"], setup["groups"], x, y);
  std::vector<LRScheduler> parts;
  for (const json& part : setup["schedules"])
    parts.push_back(schedule_of(part[0], part[1], optimizer));
  if (parts.size() == 2) parts = {SequentialLR(optimizer, parts, {4})};
  json path;
  for (int step = 0; step < setup["steps"]; ++step) {
    optimizer.step_with([&] {
      optimizer.zero_grad();
      const Tensor loss = (pow(1 - x, 2) + 10 * pow(y - x * x, 2)).sum();
      loss.backward();
      if (setup["clip"] == "value") clip_grad_value_({x, y}, 2);
      if (setup["clip"] == "largest") clip_grad_norm_({x, y}, 2, {.norm_type = HUGE_VAL});
      if (setup["clip"].is_number()) clip_grad_norm_({x, y}, 2, {.norm_type = setup["clip"]});
      return loss;
    });
    for (LRScheduler& schedule : parts) schedule.step();
    path.push_back({x.to_vector<double>(), y.to_vector<double>()});
  }
  return path;
}

}  // namespace

int main() {
  json paths;
  for (const json& setup : json::parse(std::cin)) paths.push_back(run(setup));
  std::cout << paths << '\n';
}
