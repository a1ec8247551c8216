#pragma once

#include "core/scoped.hpp"
#include "program/graph.hpp"

#include <spool/tensor.hpp>

#include <span>

namespace spool::detail {

/// What one call passes to a kernel.
struct Arguments {
  Vector<Tensor> tensors;
  Vector<Scalar> scalars;
  std::size_t apart = 0;  ///< So many tensors come first whose input a later use does not share.
};

/// While it lives, ops on Expr values in this thread append to its Graph.
class Trace : Pinned {
 public:
  /// With `arguments`, the numbers and tensors that ops meet are put there and become the graph's
  /// scalars and inputs. Without, numbers become constants and tensors are refused.
  explicit Trace(Graph& graph, Arguments* arguments = nullptr);
  ~Trace();
  static Trace& current();

  NodeId id(Expr value) const;
  Expr expr(NodeId id) const;
  GraphNode node(Expr value) const { return graph_.nodes[id(value)]; }
  static bool defined(Expr value) { return value.node_ != no_node; }

  Expr append(GraphNode node);
  Expr input(DType dtype, Kind kind, bool is_row = false);
  /// A scalar whose value only a launch knows.
  Expr scalar(DType dtype);
  Expr number(const Scalar& value);
  /// The input that stands for `value`, made if there is none yet.
  Expr tensor(const Tensor& value);
  Expr new_input(const Tensor& value);

  /// Promotes the operands as the op asks, and applies it.
  Expr call(const OpDef& op, std::span<const Expr> operands);
  Expr cast(Expr value, DType dtype, bool rounds = false);
  Expr primitive(Prim prim, DType dtype, std::span<const Expr> operands);
  /// A fused function's fold of some dimensions. `Pieces` finds it a launch.
  Expr note_fold(const OpDef& op, Expr value, const Dims& dims, bool keepdim);
  /// @name Along the folded axes of the launch.
  /// @{
  Expr fold_call(const OpDef& op, Expr value);
  Expr fold(Reduce reduce, Expr value);
  /// @}
  /// Ends the graph in `value`, which takes the place of the node in `output`.
  void output(Expr value, GraphOutput output = {});

  /// Runs the forward functor of a `call` node.
  Expr forward(const GraphNode& call);
  /// Runs the backward functor of the node `call`, whose result is `out`.
  std::array<Expr, max_arity> backward(const GraphNode& call, Expr g, Expr out);

 private:
  Expr as_tensor(Expr value);
  std::size_t rank_of(NodeId id);
  Expr widened(Expr value);
  std::array<Expr, max_arity> operands_of(const GraphNode& call);
  DType promoted_type(std::span<const Expr> operands, bool all_scalars) const;
  bool exceeds(Expr operand, DType dtype) const;

  Graph& graph_;
  Arguments* arguments_;
  Trace* outer_;
  std::uint32_t serial_;
  /// For real numbers that meet no real tensor. A functor's follows its operands and no setting,
  /// as it may run at any later time.
  DType default_real_;
  Vector<std::uint8_t> ranks_;  ///< Of the nodes up to the last fold.
};

/// Applies a primitive inside a forward functor.
Expr primitive(Prim prim, std::span<const Expr> operands);

template <class... Exprs>
Expr prim(Prim which, Exprs... operands) {
  return primitive(which, std::array{operands...});
}

}  // namespace spool::detail
