#pragma once

#include "autograd/observe.hpp"
#include "autograd/pass.hpp"
#include "autograd/tensor_impl.hpp"
#include "core/dtype.hpp"

#include <algorithm>
#include <span>

// How an op that is not elementwise joins the tape.

namespace spool::detail {

/// A tensor that an op was given, or its result. It may be undefined.
struct Use {
  Use(const Tensor& tensor, bool saved = false) : tensor(&tensor), saved(saved) {}

  const Tensor* tensor;
  bool saved;
};

/// Keeps the tensor's values for backward, if `needed`.
inline Use save(const Tensor& tensor, bool needed = true) { return {tensor, needed}; }

inline bool wants_grad(const Tensor& tensor) {
  return grad_enabled && tensor.defined() && edge_of(impl(tensor));
}

template <class Backward>
class ClosureNode final : public Node {
 public:
  ClosureNode(std::string_view name, Backward closure) : Node(name), closure_(std::move(closure)) {}
  void backward(Pass& pass) override { closure_(pass); }

 private:
  Backward closure_;
};

/// Gives `node` a slot for each use, and puts it on the tape. `out` may be one of the uses.
void connect(Node& node, std::span<const Use> uses, const Tensor& out = {});

/// A node whose `backward(Pass&)` is written in Tensor ops, so that it has gradients of its own. It
/// reads tensors through the Pass alone: one that it captured could own the node.
template <class Backward>
Edge make_edge(std::string_view name, std::span<const Use> uses, Backward backward,
               const Tensor& out = {}) {
  Edge edge{Ref<Node>(new ClosureNode(name, std::move(backward)))};
  connect(*edge.node, uses, out);
  return edge;
}

/// Tells the observers what an op used and made.
void announce(std::span<const Use> uses, const Tensor& out);

/// Makes such a node the history of `out`, if one of the uses needs a gradient. Returns `out`.
template <class Backward>
Tensor record(std::string_view name, Tensor out, std::span<const Use> uses, Backward backward) {
  if (observers != nullptr) [[unlikely]]
    announce(uses, out);
  const bool needed =
      std::any_of(uses.begin(), uses.end(), [](const Use& use) { return wants_grad(*use.tensor); });
  if (needed && is_differentiable(impl(out).dtype))
    impl(out).edge = make_edge(name, uses, std::move(backward), out);
  return out;
}

template <class Backward>
Tensor record(std::string_view name, Tensor out, std::initializer_list<Use> uses,
              Backward backward) {
  return record(name, std::move(out), std::span(uses), std::move(backward));
}

/// For an op that ends in a fused function: messages about that node then name the op.
inline Tensor named(std::string_view op, Tensor result) {
  if (const Edge& edge = impl(result).edge) edge.node->name = op;
  return result;
}

/// Runs an op's forward computation, whose own steps must stay off the tape.
template <class Forward>
auto off_tape(Forward forward) {
  const GradMode mode(false);
  return forward();
}

/// A tensor on `view`, which is part of `source`, with no history yet.
Tensor make_view(const Tensor& source, View view);

/// For an op that ends by taking a view of its own temporary. The caller sees a new tensor, so the
/// rules for writing through a view must not apply to it.
Tensor as_result(Tensor view);

/// Whether the tape has to know of a write to `target`, whatever is written.
bool write_changes_history(TensorImpl& target);
/// Throws unless an in-place op on `target` can be recorded.
void check_rewritable(std::string_view op, TensorImpl& target);
/// After `target` was written: makes `value`, which has its shape, the history of its elements.
void rewrite_history(const Tensor& target, const Edge& value);

}  // namespace spool::detail
