#pragma once

#include <spool/tensor.hpp>

#include <vector>

namespace spool::optim {

/// Options of `clip_grad_norm_`.
struct ClipNormOptions {
  double norm_type = 2;  ///< The p of the p-norm: positive, or infinity.
};

/// Scales the gradients so that their joint norm is at most `max_norm`. Gives the norm that they
/// had, as a 0-d tensor on their device. It reads nothing on the host, so `capture` can record it.
SPOOL_API Tensor clip_grad_norm_(const std::vector<Tensor>& parameters, double max_norm,
                                 const ClipNormOptions& options = {});

/// Clamps each element of the gradients, or both its parts, to [-clip_value, clip_value].
SPOOL_API void clip_grad_value_(const std::vector<Tensor>& parameters, double clip_value);

}  // namespace spool::optim
