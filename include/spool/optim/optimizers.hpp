#pragma once

#include <spool/detail/shared_state.hpp>
#include <spool/tensor.hpp>

#include <array>
#include <functional>
#include <memory>
#include <optional>
#include <vector>

namespace spool::detail {
class OptimizerState;
struct OptimAccess;
}  // namespace spool::detail

namespace spool::optim {

/// The base of optimizers. Copying one shares its state. The constructor's parameters are group 0.
class SPOOL_API Optimizer {
 public:
  /// Updates each parameter that has a gradient, in one pass over its memory.
  void step();
  /// Steps with `closure`, which drops the gradients, computes the loss, calls `backward` and
  /// returns the loss. Gives the first loss. `LBFGS` calls it many times, and the others once.
  Tensor step_with(const std::function<Tensor()>& closure);
  /// Drops the parameters' gradients.
  void zero_grad();
  /// The number of parameter groups.
  std::size_t group_count() const;
  /// The learning rate of group 0.
  double lr() const;
  /// The learning rate of one group.
  double group_lr(std::size_t group) const;
  /// Sets every group's learning rate, from which a schedule goes on. With `capture`, call it
  /// between steps.
  void set_lr(double lr);
  /// Sets one group's learning rate.
  void set_group_lr(std::size_t group, double lr);

 protected:
  explicit Optimizer(std::shared_ptr<detail::OptimizerState> state);

 private:
  friend struct detail::OptimAccess;
  detail::SharedState<detail::OptimizerState> state_;
};

/// Options of `SGD`.
struct SGDOptions {
  double lr = 1e-3;         ///< The learning rate.
  double momentum = 0;      ///< The share of the last update that the next one keeps.
  double dampening = 0;     ///< The share of each gradient that momentum leaves out.
  double weight_decay = 0;  ///< Adds this multiple of a parameter to its gradient.
  bool nesterov = false;    ///< Use Nesterov's momentum.
};

/// Stochastic gradient descent, by PyTorch's formulas.
class SPOOL_API SGD : public Optimizer {
 public:
  /// Optimizes `parameters`, which are distinct floating-point or complex leaves.
  explicit SGD(const std::vector<Tensor>& parameters, const SGDOptions& options = {});
  /// Optimizes more parameters, with options of their own. None comes from another group.
  void add_param_group(const std::vector<Tensor>& parameters, const SGDOptions& options);
};

/// Options of `Adam`.
struct AdamOptions {
  double lr = 1e-3;  ///< The learning rate.
  std::array<double, 2> betas = {0.9,
                                 0.999};  ///< The decay of the gradient's mean and mean square.
  double eps = 1e-8;                      ///< Added to the root of the mean square.
  double weight_decay = 0;                ///< Adds this multiple of a parameter to its gradient.
};

/// Adam, by PyTorch's formulas.
class SPOOL_API Adam : public Optimizer {
 public:
  /// Optimizes `parameters`, which are distinct floating-point or complex leaves.
  explicit Adam(const std::vector<Tensor>& parameters, const AdamOptions& options = {});
  /// Optimizes more parameters, with options of their own. None comes from another group.
  void add_param_group(const std::vector<Tensor>& parameters, const AdamOptions& options);
};

/// Options of `AdamW`.
struct AdamWOptions {
  double lr = 1e-3;                            ///< The learning rate.
  std::array<double, 2> betas = {0.9, 0.999};  ///< As Adam's.
  double eps = 1e-8;                           ///< As Adam's.
  double weight_decay = 1e-2;                  ///< Each step shrinks a parameter by this, times lr.
};

/// Adam with its weight decay kept out of the moments, by PyTorch's formulas.
class SPOOL_API AdamW : public Optimizer {
 public:
  /// Optimizes `parameters`, which are distinct floating-point or complex leaves.
  explicit AdamW(const std::vector<Tensor>& parameters, const AdamWOptions& options = {});
  /// Optimizes more parameters, with options of their own. None comes from another group.
  void add_param_group(const std::vector<Tensor>& parameters, const AdamWOptions& options);
};

/// Options of `RMSprop`.
struct RMSpropOptions {
  double lr = 1e-2;         ///< The learning rate.
  double alpha = 0.99;      ///< The decay of the gradient's mean square.
  double eps = 1e-8;        ///< Added to the root of the mean square.
  double weight_decay = 0;  ///< Adds this multiple of a parameter to its gradient.
  double momentum = 0;      ///< The share of the last update that the next one keeps.
  bool centered = false;    ///< Use the gradient's variance for its mean square.
};

/// RMSprop, by PyTorch's formulas.
class SPOOL_API RMSprop : public Optimizer {
 public:
  /// Optimizes `parameters`, which are distinct floating-point or complex leaves.
  explicit RMSprop(const std::vector<Tensor>& parameters, const RMSpropOptions& options = {});
  /// Optimizes more parameters, with options of their own. None comes from another group.
  void add_param_group(const std::vector<Tensor>& parameters, const RMSpropOptions& options);
};

/// How `LBFGS` picks the length of a move.
enum class LineSearch : std::uint8_t {
  none,          ///< It is the learning rate.
  strong_wolfe,  ///< It starts there, and is refined until the strong Wolfe conditions hold.
};

/// Why a solver stopped.
enum class StopReason : std::uint8_t {
  not_started,      ///< It has not run, or its last run threw.
  small_gradient,   ///< The gradient is within its tolerance.
  small_change,     ///< The last move, or what it gained, is within its tolerance.
  no_progress,      ///< It found no move that lowers the loss.
  max_iterations,   ///< It used up its moves.
  max_evaluations,  ///< It used up its calls of the function.
};

/// The reason, as a phrase such as "the gradient is small".
SPOOL_API std::string_view to_string(StopReason reason);
/// Prints that phrase.
SPOOL_API std::ostream& operator<<(std::ostream& out, StopReason reason);

/// Options of `LBFGS`.
struct LBFGSOptions {
  double lr = 1;                                 ///< The learning rate.
  std::int64_t max_iter = 20;                    ///< The most moves in one step.
  std::optional<std::int64_t> max_eval = {};     ///< Ends a step by its losses; 1.25 max_iter.
  double tolerance_grad = 1e-7;                  ///< A step ends if no gradient exceeds this.
  double tolerance_change = 1e-9;                ///< Or if the loss or a move changes less.
  std::int64_t history_size = 100;               ///< How many moves estimate the curvature.
  LineSearch line_search_fn = LineSearch::none;  ///< How far each move goes.
};

/// Limited-memory BFGS, by PyTorch's formulas. It has one group, and `step` needs a closure.
class SPOOL_API LBFGS : public Optimizer {
 public:
  /// Optimizes `parameters`, which are distinct floating-point or complex leaves.
  explicit LBFGS(const std::vector<Tensor>& parameters, const LBFGSOptions& options = {});
  /// As `step_with`.
  Tensor step(const std::function<Tensor()>& closure) { return step_with(closure); }
  using Optimizer::step;
  /// Why the last step ended.
  StopReason stop_reason() const;
};

}  // namespace spool::optim
