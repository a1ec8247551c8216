#include "core/access.hpp"
#include "core/check.hpp"
#include "core/dtype.hpp"
#include "ops/step.hpp"

#include <spool/spool.hpp>

#include <algorithm>
#include <cmath>

namespace spool {
namespace detail {

/// An optimizer's parameters and what it keeps for each. A subclass supplies the update.
class OptimizerState : public std::enable_shared_from_this<OptimizerState> {
 public:
  struct Entry {
    Tensor parameter;
    std::vector<Tensor> moments;
    std::int64_t steps = 0;
  };
  /// The numbers in an update that change from step to step.
  using Factors = std::array<double, 2>;

  OptimizerState(std::string_view name, const std::vector<Tensor>& parameters, double lr,
                 std::size_t moment_count)
      : name(name), lr(lr), moment_count_(moment_count) {
    check_range("lr", lr);
    if (parameters.empty()) fail(name, "there are no parameters");
    for (const Tensor& parameter : parameters) {
      const auto is_same = [&](const Entry& entry) {
        return same_tensor(entry.parameter, parameter);
      };
      if (!parameter.is_leaf())
        fail(name, "parameter ", entries.size(),
             " is the result of an op, not a leaf; call requires_grad_() after any to()");
      if (std::any_of(entries.begin(), entries.end(), is_same))
        fail(name, "parameter ", entries.size(), " is listed twice");
      check_dtype(name, parameter.dtype(), dtypes::floating);
      entries.push_back({parameter, {}});
    }
  }
  virtual ~OptimizerState() = default;

  void check_range(std::string_view option, double value, double limit = HUGE_VAL) const {
    if (!(value >= 0 && value < limit))
      fail(name, option, " must be in [0, ", limit, "), not ", value);
  }

  void step() {
    const NoGrad guard;
    for (Entry& entry : entries) {
      if (entry.parameter.requires_grad() || entry.parameter.grad().defined())
        prepare_moments(entry);
    }
    for (Entry& entry : entries) {
      const Tensor gradient = entry.parameter.grad();
      if (!gradient.defined()) continue;
      if (in_captured_step()) {
        const Tensor fed =
            feed(gradient.device(), float64, 2, [self = shared_from_this(), &entry](void* out) {
              *static_cast<Factors*>(out) = self->factors(++entry.steps);
            });
        update(entry, gradient, fed[0], fed[1]);
      } else {
        const Factors now = factors(entry.steps + 1);
        update(entry, gradient, now[0], now[1]);
        ++entry.steps;
      }
    }
  }

  std::string_view name;
  double lr;
  std::vector<Entry> entries;

 protected:
  virtual Factors factors(std::int64_t step) const = 0;
  /// Each factor is a number, or in a captured step a 0-d tensor that each replay refills.
  virtual void update(const Entry& entry, const Tensor& gradient, const Operand& a,
                      const Operand& b) const = 0;

  /// A factor inside a fused function, rounded to the dtype of `model` in either of its forms.
  static Expr traced(const Operand& factor, Expr model) {
    return (factor.tensor != nullptr ? *factor.tensor * Expr(1) : Expr(factor.scalar))
        .to(model.dtype());
  }
  static Expr widened(Expr value) { return value.to(compute_type(value.dtype())); }

 private:
  /// Moments of narrow floats are float32, and all follow a parameter that has moved.
  void prepare_moments(Entry& entry) const {
    const Tensor& parameter = entry.parameter;
    const DType dtype = compute_type(parameter.dtype());
    while (entry.moments.size() < moment_count_)
      entry.moments.push_back(zeros_like(parameter, {.dtype = dtype}));
    for (Tensor& moment : entry.moments) moment = moment.to(parameter.device()).to(dtype);
  }

  std::size_t moment_count_;
};

namespace {

class SgdState final : public OptimizerState {
 public:
  SgdState(const std::vector<Tensor>& parameters, const optim::SGDOptions& options)
      : OptimizerState("SGD", parameters, options.lr, options.momentum != 0 ? 1 : 0),
        options_(options) {
    check_range("momentum", options.momentum);
    check_range("dampening", options.dampening);
    check_range("weight_decay", options.weight_decay);
    if (options.nesterov && (options.momentum == 0 || options.dampening != 0))
      fail(name, "nesterov needs momentum, and no dampening");
  }

 private:
  Factors factors(std::int64_t step) const override {
    return {lr, step == 1 ? 1 : 1 - options_.dampening};
  }

  void update(const Entry& entry, const Tensor& gradient, const Operand& rate,
              const Operand& intake) const override {
    const auto decayed = [&](Expr p, Expr g) {
      return options_.weight_decay == 0 ? widened(g)
                                        : widened(g) + options_.weight_decay * widened(p);
    };
    const Tensor& parameter = entry.parameter;
    if (entry.moments.empty()) {
      fuse([&](Expr p, Expr g) {
        return p - traced(rate, widened(p)) * decayed(p, g);
      }).assign({parameter}, parameter, gradient);
      return;
    }
    const auto with_momentum = fuse([&](Expr p, Expr g, Expr velocity) {
      g = decayed(p, g);
      velocity = options_.momentum * velocity + traced(intake, g) * g;
      return std::array{
          p - traced(rate, g) * (options_.nesterov ? g + options_.momentum * velocity : velocity),
          velocity};
    });
    with_momentum.assign({parameter, entry.moments[0]}, parameter, gradient, entry.moments[0]);
  }

  optim::SGDOptions options_;
};

class AdamState final : public OptimizerState {
 public:
  AdamState(const std::vector<Tensor>& parameters, const optim::AdamOptions& options)
      : OptimizerState("Adam", parameters, options.lr, 2), options_(options) {
    for (const double beta : options.betas) check_range("each of betas", beta, 1);
    check_range("eps", options.eps);
    check_range("weight_decay", options.weight_decay);
  }

 private:
  // Both bias corrections move into the rate and epsilon, which saves a division per element.
  Factors factors(std::int64_t step) const override {
    const double root = std::sqrt(1 - std::pow(options_.betas[1], step));
    return {lr * root / (1 - std::pow(options_.betas[0], step)), options_.eps * root};
  }

  void update(const Entry& entry, const Tensor& gradient, const Operand& rate,
              const Operand& eps) const override {
    const auto adam = fuse([&](Expr p, Expr g, Expr mean, Expr square) {
      g = options_.weight_decay == 0 ? widened(g) : widened(g) + options_.weight_decay * widened(p);
      mean = mean + (g - mean) * (1 - options_.betas[0]);
      square = square * options_.betas[1] + g * g * (1 - options_.betas[1]);
      return std::array{p - traced(rate, g) * (mean / (sqrt(square) + traced(eps, g))), mean,
                        square};
    });
    adam.assign({entry.parameter, entry.moments[0], entry.moments[1]}, entry.parameter, gradient,
                entry.moments[0], entry.moments[1]);
  }

  optim::AdamOptions options_;
};

}  // namespace
}  // namespace detail

namespace optim {

Optimizer::Optimizer(std::shared_ptr<detail::OptimizerState> state) : state_(std::move(state)) {}

void Optimizer::step() { state_->step(); }

void Optimizer::zero_grad() {
  for (const auto& entry : state_->entries) entry.parameter.zero_grad();
}

double Optimizer::lr() const { return state_->lr; }

void Optimizer::set_lr(double lr) {
  state_->check_range("lr", lr);
  if (detail::in_captured_step())
    detail::fail("set_lr",
                 "replays of a captured step would skip this call; set the rate between steps");
  state_->lr = lr;
}

SGD::SGD(const std::vector<Tensor>& parameters, const SGDOptions& options)
    : Optimizer(std::make_shared<detail::SgdState>(parameters, options)) {}

Adam::Adam(const std::vector<Tensor>& parameters, const AdamOptions& options)
    : Optimizer(std::make_shared<detail::AdamState>(parameters, options)) {}

}  // namespace optim
}  // namespace spool
