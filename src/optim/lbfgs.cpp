// L-BFGS sees all parameters as one vector, on the device of the first.
#include "core/dtype.hpp"
#include "ops/step.hpp"
#include "optim/line_search.hpp"
#include "optim/saved_state.hpp"
#include "optim/state.hpp"

#include <spool/autograd.hpp>
#include <spool/factories.hpp>
#include <spool/fuse.hpp>

namespace spool {
namespace detail {
namespace {

using Closure = std::function<Tensor()>;

Tensor inner(const Tensor& a, const Tensor& b) {
  return fuse([](Expr x, Expr y) { return (x * y).sum(); })(a, b);
}

/// x + scale y, for a number or a 0-d tensor `scale`.
Tensor moved(const Tensor& x, const auto& scale, const Tensor& y) {
  return fuse([](Expr a, auto factor, Expr b) { return a + factor * b; })(x, scale, y);
}

double largest(const Tensor& x) { return x.numel() == 0 ? 0 : abs(x).amax().item<double>(); }

std::int64_t evaluation_limit(const optim::LBFGSOptions& options) {
  const std::int64_t moves = std::min(options.max_iter, std::int64_t{1} << 62);
  return options.max_eval.value_or(moves + moves / 4);
}

Rule rule_of(const optim::LBFGSOptions& options) {
  check_positive("LBFGS", "max_iter", options.max_iter);
  check_positive("LBFGS", "max_eval", evaluation_limit(options));
  check_positive("LBFGS", "history_size", options.history_size);
  return {{{"max_iter", options.max_iter},
           {"max_eval", evaluation_limit(options)},
           {"tolerance_grad", options.tolerance_grad},
           {"tolerance_change", options.tolerance_change},
           {"history_size", options.history_size},
           {"strong_wolfe", options.line_search_fn == optim::LineSearch::strong_wolfe}}};
}

class LbfgsState final : public OptimizerState {
 public:
  LbfgsState(const std::vector<Tensor>& parameters, const optim::LBFGSOptions& options)
      : OptimizerState("LBFGS", parameters, options.lr, rule_of(options)), options_(options) {}

  void step() override { fail(name, "step needs a closure that computes the loss again"); }

  Tensor step(const Closure& closure) override {
    check_between_steps("LBFGS::step");
    const NoGrad guard;
    evaluations_ = 0;
    const Tensor first_loss = run_closure(closure);
    Trial here = measure(first_loss);
    follow(here.gradient);
    for (std::int64_t moves = 1; !(largest(here.gradient) <= options_.tolerance_grad); ++moves) {
      const Tensor direction = next_direction(here.gradient);
      double distance = groups[0].lr;
      if (memory_.iterations++ == 0)
        distance *= std::min(1.0, 1 / abs(here.gradient).sum().item<double>());
      here.distance = 0;
      here.slope = inner(here.gradient, direction).item<double>();
      if (here.slope > -options_.tolerance_change) break;

      const bool is_last = moves == options_.max_iter;
      const Trial next = advance(closure, here, direction, distance, is_last);
      memory_.last_move = direction * next.distance;
      memory_.last_gradient = here.gradient;
      if (is_last || evaluations_ >= evaluation_limit(options_) ||
          largest(memory_.last_move) <= options_.tolerance_change ||
          std::abs(next.loss - here.loss) < options_.tolerance_change)
        break;
      here = next;
    }
    return first_loss;
  }

  TensorMap save(const std::vector<std::string>& names) const override {
    TensorMap saved = OptimizerState::save(names);
    for (std::size_t i = 0; i < entries.size(); ++i)
      saved[key_of(names, i) + "position"] = tensor(static_cast<std::int64_t>(i));
    saved["iterations"] = tensor(memory_.iterations);
    saved["scale"] = saved_real(memory_.scale);
    saved["has_last_move"] = tensor(memory_.last_move.defined() ? 1 : 0);
    if (memory_.last_move.defined())
      saved.insert({{"last_move", memory_.last_move}, {"last_gradient", memory_.last_gradient}});
    saved["history_length"] = tensor(static_cast<std::int64_t>(memory_.history.size()));
    for (std::size_t i = 0; i < memory_.history.size(); ++i) {
      saved[history_key(i) + "move"] = memory_.history[i].move;
      saved[history_key(i) + "change"] = memory_.history[i].change;
      saved[history_key(i) + "weight"] = saved_real(memory_.history[i].weight);
    }
    return saved;
  }

  void restore(Restoration& saved, const std::vector<std::string>& names) override {
    OptimizerState::restore(saved, names);
    for (std::size_t i = 0; i < entries.size(); ++i)
      saved.expect(key_of(names, i) + "position", static_cast<double>(i));
    const Shape shape{element_count()};
    Memory memory;
    memory.iterations = saved.take_count("iterations");
    memory.scale = saved.take_real("scale");
    if (saved.take_count("has_last_move") != 0) {
      memory.last_move = saved.take("last_move", shape);
      memory.last_gradient = saved.take("last_gradient", shape);
    }
    for (std::int64_t i = 0, length = saved.take_count("history_length"); i < length; ++i) {
      const std::string key = history_key(i);
      memory.history.push_back({saved.take(key + "move", shape), saved.take(key + "change", shape),
                                saved.take_real(key + "weight")});
    }
    saved.plan([this, memory] { memory_ = memory; });
  }

 private:
  /// A move, the change of the gradient over it, and one over their product.
  struct Secant {
    Tensor move;
    Tensor change;
    double weight;
  };
  struct Memory {
    std::int64_t iterations = 0;
    std::deque<Secant> history;
    double scale = 1;  ///< The inverse Hessian's first guess is this times the identity.
    /// The latest move and the gradient before it, until the gradient after it is known.
    Tensor last_move;
    Tensor last_gradient;
  };

  static std::string history_key(std::size_t i) { return "history." + std::to_string(i) + '.'; }

  std::int64_t element_count() const {
    std::int64_t count = 0;
    for (const Entry& entry : entries) count += entry.parameter.numel();
    return count;
  }

  /// Calls `visit` with each parameter and its part of `flat`.
  void for_each_part(const Tensor& flat, const auto& visit) const {
    std::int64_t start = 0;
    for (const Entry& entry : entries) {
      const Tensor& parameter = entry.parameter;
      visit(parameter, flat.slice(0, start, start + parameter.numel()).reshape(parameter.shape()));
      start += parameter.numel();
    }
  }

  /// The parameters or their gradients as one vector. A missing gradient is zeros.
  Tensor flattened(Tensor (Tensor::*pick)() const) const {
    DType dtype = float32;
    for (const Entry& entry : entries) dtype = promote_types(dtype, entry.parameter.dtype());
    const Tensor flat = empty({element_count()}, {dtype, entries[0].parameter.device()});
    for_each_part(flat, [&](const Tensor& parameter, const Tensor& part) {
      const Tensor value = (parameter.*pick)();
      value.defined() ? part.copy_(value) : part.zero_();
    });
    return flat;
  }

  void place(const Tensor& flat) const {
    for_each_part(flat, [](const Tensor& parameter, const Tensor& part) { parameter.copy_(part); });
  }

  Trial measure(const Tensor& loss) {
    if (!loss.defined() || loss.numel() != 1) fail(name, "the closure must return one number");
    ++evaluations_;
    return {0, loss.item<double>(), 0, flattened(&Tensor::grad)};
  }

  /// Takes the memory to the device and dtype that the parameters have now.
  void follow(const Tensor& model) {
    const auto convert = [&](Tensor& vector) {
      if (vector.defined()) vector = vector.to(model.device(), model.dtype());
    };
    convert(memory_.last_move);
    convert(memory_.last_gradient);
    for (Secant& secant : memory_.history) {
      convert(secant.move);
      convert(secant.change);
    }
  }

  /// Learns from the last move, and multiplies -gradient by the inverse Hessian's estimate.
  Tensor next_direction(const Tensor& gradient) {
    auto& history = memory_.history;
    if (const Tensor move = std::exchange(memory_.last_move, Tensor()); move.defined()) {
      const Tensor change = gradient - std::exchange(memory_.last_gradient, Tensor());
      // Only positive curvature keeps the estimate positive definite.
      if (const auto curvature = inner(change, move).item<double>(); curvature > 1e-10) {
        if (std::ssize(history) >= options_.history_size) history.pop_front();
        history.push_back({move, change, 1 / curvature});
        memory_.scale = curvature / inner(change, change).item<double>();
      }
    }
    Tensor direction = -gradient;
    std::vector<Tensor> shares(history.size());
    for (std::size_t i = history.size(); i-- > 0;) {
      shares[i] = inner(history[i].move, direction) * history[i].weight;
      direction = moved(direction, -shares[i], history[i].change);
    }
    direction *= memory_.scale;
    for (std::size_t i = 0; i < history.size(); ++i) {
      const Tensor share = inner(history[i].change, direction) * history[i].weight;
      direction = moved(direction, shares[i] - share, history[i].move);
    }
    return direction;
  }

  /// Moves the parameters along `direction`; if the closure throws, they go back. A step's last
  /// move needs no loss, unless it is searched for.
  Trial advance(const Closure& closure, const Trial& here, const Tensor& direction, double distance,
                bool is_last) {
    const Tensor origin = flattened(&Tensor::detach);
    const auto evaluate = [&](double length) {
      place(moved(origin, length, direction));
      Trial trial = measure(run_closure(closure));
      trial.distance = length;
      trial.slope = inner(trial.gradient, direction).item<double>();
      return trial;
    };
    Trial next{distance, here.loss, 0, {}};
    try {
      if (options_.line_search_fn == optim::LineSearch::strong_wolfe) {
        constexpr double smallest_move = 1e-9;
        next =
            search_strong_wolfe(evaluate, here, distance, evaluation_limit(options_) - evaluations_,
                                smallest_move / largest(direction));
      } else if (!is_last) {
        return evaluate(distance);
      }
    } catch (...) {
      place(origin);
      throw;
    }
    place(next.distance == 0 ? origin : moved(origin, next.distance, direction));
    return next;
  }

  optim::LBFGSOptions options_;
  Memory memory_;
  std::int64_t evaluations_ = 0;  ///< In this step.
};

}  // namespace
}  // namespace detail

optim::LBFGS::LBFGS(const std::vector<Tensor>& parameters, const LBFGSOptions& options)
    : Optimizer(std::make_shared<detail::LbfgsState>(parameters, options)) {}

}  // namespace spool
