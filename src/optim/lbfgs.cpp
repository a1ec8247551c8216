// L-BFGS sees all parameters as one real vector, on the device of the first.
#include "core/dtype.hpp"
#include "core/observer.hpp"
#include "optim/line_search.hpp"
#include "optim/state.hpp"
#include "tape/tensor_impl.hpp"

#include <spool/autograd.hpp>
#include <spool/factories.hpp>
#include <spool/fuse.hpp>

namespace spool {
namespace detail {
namespace {

using Closure = std::function<Tensor()>;
using optim::StopReason;

Tensor inner(const Tensor& a, const Tensor& b) {
  return fuse([](Expr x, Expr y) { return (x * y).sum(); })(a, b);
}

/// x + scale y, for a number or a 0-d tensor `scale`.
Tensor moved(const Tensor& x, const auto& scale, const Tensor& y) {
  return fuse([](Expr a, auto factor, Expr b) { return a + factor * b; })(x, scale, y);
}

double largest(const Tensor& x) { return x.numel() == 0 ? 0 : abs(x).amax().item<double>(); }

/// `numerator` over the sum of the squares of x, which need not be a number that a dtype holds.
double over_squares(double numerator, const Tensor& x) {
  const double unit = power_of_two_near(largest(x));
  const auto squares = fuse([&](Expr each) { return square(each / unit).sum(); });
  return numerator / unit / unit / squares(x).item<double>();
}

/// How many real numbers a parameter has.
std::int64_t real_count(const Tensor& parameter) {
  return parameter.numel() * (is_complex(parameter.dtype()) ? 2 : 1);
}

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
    Observer::tell(&Observer::will_change_host_state, "LBFGS::step");
    const NoGrad guard;
    evaluations_ = 0;
    stop_reason = StopReason::not_started;
    const Tensor first_loss = run_first(closure);
    Trial here = measure(first_loss);
    if (std::isnan(here.loss) || !std::isfinite(largest(here.gradient)))
      fail(name, "the loss is NaN at the start, or its gradient is NaN or infinite");
    follow(here.gradient);
    stop_reason = descend(closure, here);
    return first_loss;
  }

  StopReason descend(const Closure& closure, Trial here) {
    const auto is_flat = [&](const Trial& trial) {
      return trial.gradient.defined() && largest(trial.gradient) <= options_.tolerance_grad;
    };
    if (is_flat(here)) return StopReason::small_gradient;
    for (std::int64_t moves = 1;; ++moves) {
      const Tensor direction = next_direction(here.gradient);
      double distance = groups[0].lr;
      // Until the curvature is known, the direction has the gradient's scale and not a move's.
      double unit = 1;
      if (const bool is_first = memory_.iterations++ == 0; memory_.history.empty()) {
        unit = power_of_two_near(largest(direction));
        direction /= unit;
        distance *= blind_distance(here, direction, unit, is_first);
      }
      here.distance = 0;
      here.slope = inner(here.gradient, direction).item<double>();
      if (here.slope > -options_.tolerance_change / unit) return StopReason::small_change;

      const bool is_last = moves == options_.max_iter;
      const Trial next = advance(closure, here, direction, distance, is_last);
      memory_.last_move = direction * next.distance;
      memory_.last_gradient = here.gradient;
      if (is_flat(next)) return StopReason::small_gradient;
      const bool is_spent = evaluations_ >= evaluation_limit(options_);
      if (next.distance == 0 && !is_spent) return StopReason::no_progress;
      // A last move that is not searched for has no loss of its own.
      if (next.distance != 0 && (largest(memory_.last_move) <= options_.tolerance_change ||
                                 (next.gradient.defined() &&
                                  std::abs(next.loss - here.loss) < options_.tolerance_change)))
        return StopReason::small_change;
      if (is_last) return StopReason::max_iterations;
      if (is_spent) return StopReason::max_evaluations;
      here = next;
    }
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

  StopReason stop_reason = StopReason::not_started;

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
    for (const Entry& entry : entries) count += real_count(entry.parameter);
    return count;
  }

  /// Calls `visit` with each parameter and its real and imaginary parts in `flat`, which alternate.
  /// The last is undefined for a real parameter.
  void for_each_part(const Tensor& flat, const auto& visit) const {
    std::int64_t start = 0;
    for (const Entry& entry : entries) {
      const Tensor& parameter = entry.parameter;
      const std::int64_t end = start + real_count(parameter);
      const std::int64_t step = is_complex(parameter.dtype()) ? 2 : 1;
      const auto part = [&](std::int64_t first) {
        return flat.slice(0, first, end, step).reshape(parameter.shape());
      };
      visit(parameter, part(start), step == 2 ? part(start + 1) : Tensor());
      start = end;
    }
  }

  /// The parameters or their gradients as one vector. A missing gradient is zeros.
  Tensor flattened(Tensor (Tensor::*pick)() const) const {
    DType dtype = float32;
    for (const Entry& entry : entries)
      dtype = promote_types(dtype, real_type(entry.parameter.dtype()));
    const Tensor flat = empty({element_count()}, {dtype, entries[0].parameter.device()});
    for_each_part(flat, [&](const Tensor& parameter, const Tensor& re, const Tensor& im) {
      const Tensor value = (parameter.*pick)();
      value.defined() ? re.copy_(im.defined() ? real(value) : value) : re.zero_();
      if (im.defined()) value.defined() ? im.copy_(imag(value)) : im.zero_();
    });
    return flat;
  }

  void place(const Tensor& flat) const {
    for_each_part(flat, [](const Tensor& parameter, const Tensor& re, const Tensor& im) {
      parameter.copy_(im.defined() ? call<"complex">(re, im) : re);
    });
  }

  /// Runs the closure, and refuses one that makes no gradients. Later in a step it may well make
  /// none, beyond the function's domain.
  Tensor run_first(const Closure& closure) const {
    const auto version_of = [](const Tensor& x) {
      return x.defined() ? impl(x).storage->version() : 0;
    };
    std::vector<std::pair<Tensor, std::uint64_t>> before;
    for (const Entry& entry : entries)
      before.emplace_back(entry.parameter.grad(), version_of(entry.parameter.grad()));
    Tensor loss = run_closure(closure);
    check_loss(loss);
    for (std::size_t i = 0; i < entries.size(); ++i) {
      const Tensor gradient = entries[i].parameter.grad();
      const auto& [old, version] = before[i];
      if (!gradient.defined()) continue;
      // With a loss that is off the tape, the closure may write gradients through `data_ptr`.
      if (!loss.requires_grad() || !old.defined() ||
          impl(old).storage.get() != impl(gradient).storage.get() ||
          version != version_of(gradient))
        return loss;
    }
    fail(name, "the closure gave no parameter a gradient; it must call backward on the loss");
  }

  void check_loss(const Tensor& loss) const {
    if (!loss.defined() || loss.numel() != 1 || is_complex(loss.dtype()))
      fail(name, "the closure must return one number, which is real");
  }

  Trial measure(const Tensor& loss) {
    check_loss(loss);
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

  /// How far to go along the gradient over `unit`, before the learning rate. It is as far as
  /// PyTorch goes, unless that is out of all proportion to the loss and the parameters.
  double blind_distance(const Trial& here, const Tensor& direction, double unit,
                        bool is_first) const {
    const auto length = abs(direction).sum().item<double>();
    const double usual = is_first ? std::min(unit, 1 / length) : unit;
    const double size = largest(flattened(&Tensor::detach));
    // Where the loss would reach zero if it fell along its tangent.
    const double to_zero = std::abs(here.loss / inner(here.gradient, direction).item<double>());
    const double most = std::max(1.0, size) / length;
    const double fitting = to_zero > 0 ? std::clamp(to_zero, 1e-3 * size / length, most) : most;
    if (usual > 1e-5 * fitting && usual < 1e5 * fitting) return usual;
    // With no search to take it back, the move is only a probe of the curvature.
    return options_.line_search_fn == optim::LineSearch::none ? 1e-2 * fitting : fitting;
  }

  /// Adds a move to the history. Only positive curvature keeps the estimate positive definite.
  void learn(const Tensor& move, const Tensor& change) {
    const auto curvature = inner(change, move).item<double>();
    // PyTorch's bound, which must shrink with the tolerance for a loss of any scale to converge.
    constexpr double least = 1e-10;
    if (!(curvature > std::min(least, options_.tolerance_change / 10))) return;
    const double scale = over_squares(curvature, change);
    // The square of the cosine between the two, below which the curvature is only rounding.
    if (curvature <= least && scale * over_squares(curvature, move) <= 1e-16) return;
    const auto fits = [&](double x) {
      return move.dtype() == float64 ? x > 1e-300 && x < 1e300 : x > 1e-37 && x < 1e37;
    };
    if (!fits(curvature) || !fits(scale)) return;
    if (std::ssize(memory_.history) >= options_.history_size) memory_.history.pop_front();
    memory_.history.push_back({move, change, 1 / curvature});
    memory_.scale = scale;
  }

  /// Learns from the last move, and multiplies -gradient by the inverse Hessian's estimate.
  Tensor next_direction(const Tensor& gradient) {
    if (const Tensor move = std::exchange(memory_.last_move, Tensor()); move.defined())
      learn(move, gradient - std::exchange(memory_.last_gradient, Tensor()));
    const auto& history = memory_.history;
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
        const double smallest_move = std::min(options_.tolerance_change, 1e-9);
        next =
            search_strong_wolfe(evaluate, here, distance, evaluation_limit(options_) - evaluations_,
                                std::max(smallest_move / largest(direction), 1e-20 * distance));
      } else if (!is_last) {
        Trial trial = evaluate(distance);
        if (std::isnan(trial.slope))
          fail(name,
               "a move made the gradient NaN, and was taken back; lower lr, or use "
               "LineSearch::strong_wolfe");
        return trial;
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

optim::StopReason optim::LBFGS::stop_reason() const {
  return static_cast<const detail::LbfgsState&>(*detail::OptimAccess::state(*this)).stop_reason;
}

}  // namespace spool
