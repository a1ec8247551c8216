#pragma once

#include "dispatch/apply.hpp"

#include <spool/derivatives.hpp>
#include <spool/factories.hpp>

namespace spool::detail {

struct Alias {
  static constexpr Info info{"alias"};
  static View forward(const View& x) { return x; }
  static void backward(Tensor g, Input x) { x.send(std::move(g)); }
};

/// A view of all of x, with a node of its own. So a function that is given it cannot mistake it for
/// another argument, or for a tensor that it captured.
inline Tensor alias(const Tensor& x) { return apply(Alias(), x); }

inline OfTensors of_first(const OfTensor& f) {
  return [&f](const Tensors& x) { return f(x[0]); };
}

/// The gradients of `inputs`, given those of `outputs`; zeros where none arrives. It keeps the
/// tape.
Tensors pull_back(const Tensors& outputs, const Tensors& seeds, const Tensors& inputs,
                  bool create_graph);

/// f(x), all of whose tensors must be defined.
Tensors defined_outputs(std::string_view op, const OfTensors& f, const Tensors& x);

}  // namespace spool::detail
