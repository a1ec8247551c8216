#pragma once

#include "program/kernel.hpp"
#include "tape/tensor_impl.hpp"

#include <span>

// Runs kernels on tensors, and puts them on the tape.

namespace spool::detail {

struct Invocation {
  const Kernel& kernel;
  /// By the graph's numbering. One that the kernel does not read may be null.
  std::span<const Tensor* const> inputs;
  std::span<const Scalar> scalars = {};
  /// The inputs that the caller gives up. One of them may be moved from, to become a result.
  Mask temporaries = 0;
  /// The results' shape, where it is more than the inputs broadcast to.
  const Shape* shape = nullptr;
  /// Results are contiguous, rather than laid out as an input is.
  bool packed = false;
  /// What owns the kernel, unless that lives for ever. A node that is recorded shares it.
  SharedKernel* owner = nullptr;
  /// The dimensions of `shape` that the kernel's folds run along.
  Mask folded = 0;
  /// A shape for each result, if any is reduced or is one of rows.
  const Shape* output_shapes = nullptr;
};

/// The shape to which some of the inputs broadcast.
Shape broadcast_shape(const Invocation& call, Mask inputs);

/// Whether an input of this dtype and shape was broadcast, so that the kernel sums its gradient.
/// `space` is the launch's shape, or for an input of rows their shape.
bool is_summed(const View& input, const Shape& space);

/// Runs the kernel into new tensors, and records one node if an input needs a gradient.
void evaluate(const Invocation& call, std::span<Tensor> outputs);

inline Tensor evaluate(const Invocation& call) {
  Tensor output;
  evaluate(call, {&output, 1});
  return output;
}

/// Runs the kernel into `targets`, off the tape. They have the results' dtypes and one shape, and
/// do not overlap each other. Inputs that a write would disturb are copied first.
void evaluate_into(const Invocation& call, std::span<const Tensor> targets);

}  // namespace spool::detail
