#pragma once

#include <spool/tensor.hpp>

#include <optional>
#include <vector>

namespace spool {

/// Whether this thread records ops on the tape.
SPOOL_API bool is_grad_enabled();

/// Stops this thread recording ops, until the guard's scope ends.
class SPOOL_API NoGrad {
 public:
  NoGrad();
  NoGrad(const NoGrad&) = delete;
  NoGrad& operator=(const NoGrad&) = delete;
  ~NoGrad();

 private:
  bool was_enabled_;
};

/// Has this thread record ops, even inside a `NoGrad`, until the guard's scope ends.
class SPOOL_API EnableGrad {
 public:
  EnableGrad();
  EnableGrad(const EnableGrad&) = delete;
  EnableGrad& operator=(const EnableGrad&) = delete;
  ~EnableGrad();

 private:
  bool was_enabled_;
};

/// Options of `grad`.
struct GradOptions {
  std::vector<Tensor> grad_outputs = {};  ///< A gradient per output; one element needs none.
  std::optional<bool> retain_graph =
      {};                     ///< Keep the tape for another pass. Default: `create_graph`.
  bool create_graph = false;  ///< Record the pass, so that its gradients have gradients.
  bool allow_unused = false;  ///< An unreached input gets an undefined tensor, not an error.
};

/// The gradients of the sum of `outputs` with respect to each of `inputs`. No `grad()` changes.
SPOOL_API std::vector<Tensor> grad(const std::vector<Tensor>& outputs,
                                   const std::vector<Tensor>& inputs,
                                   const GradOptions& options = {});

}  // namespace spool
