#pragma once

#include <spool/tensor.hpp>

#include <array>
#include <memory>
#include <vector>

namespace spool::detail {
class OptimizerState;
}

namespace spool::optim {

/// The base of optimizers. Copying one shares its state.
class SPOOL_API Optimizer {
 public:
  /// Updates each parameter that has a gradient, in one pass over its memory.
  void step();
  /// Drops the parameters' gradients.
  void zero_grad();
  /// The learning rate.
  double lr() const;
  /// Sets the learning rate. With `capture`, call it between steps.
  void set_lr(double lr);

 protected:
  explicit Optimizer(std::shared_ptr<detail::OptimizerState> state);

 private:
  std::shared_ptr<detail::OptimizerState> state_;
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
  /// Optimizes `parameters`, which are distinct floating-point leaves.
  explicit SGD(const std::vector<Tensor>& parameters, const SGDOptions& options = {});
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
  /// Optimizes `parameters`, which are distinct floating-point leaves.
  explicit Adam(const std::vector<Tensor>& parameters, const AdamOptions& options = {});
};

}  // namespace spool::optim
