#pragma once

#include "core/bits.hpp"
#include "core/pool.hpp"
#include "program/primitive.hpp"

#include <spool/expr.hpp>

#include <array>

namespace spool::detail {

/// An operand's say in promotion: a lower kind matters only if its dtype is of a higher category.
enum class Kind : std::uint8_t { scalar, zero_dim, tensor };

using NodeId = std::int32_t;
inline constexpr NodeId no_node = -1;

struct GraphNode {
  const OpDef* op = nullptr;  ///< For `Prim::call` and `Prim::fold_call`.
  Prim prim = Prim::call;
  DType dtype = float32;
  Kind kind = Kind::tensor;
  bool rounds = false;  ///< A cast to a narrow float that rounds here, not only when stored.
  bool is_row = false;  ///< It does not span the folded axes, so its gradient is summed along them.
  bool keepdim = false;  ///< For a fold as a fused function notes it.
  /// Which input, scalar or constant; the dimensions of such a fold; or the Reduce of `Prim::fold`.
  std::int32_t index = 0;
  std::array<NodeId, max_arity> args{no_node, no_node, no_node, no_node, no_node, no_node};

  bool operator==(const GraphNode&) const = default;
};

struct GraphOutput {
  NodeId node = no_node;
  Reduce reduce = Reduce::none;  ///< A sum is down to any shape, and a mean to one element.
  bool is_row = false;
  bool is_0d = false;  ///< Its gradient is one number.

  bool operator==(const GraphOutput&) const = default;
};

/// A function of elementwise ops and folds as a list of ops, each after its operands. It is
/// differentiated at this level, where each op has its own backward functor, and lowered to a
/// Program to be run.
struct Graph {
  Vector<GraphNode> nodes;
  Vector<GraphOutput> outputs;
  Vector<Scalar> constants;
  std::size_t input_count = 0;
  std::size_t scalar_count = 0;

  DType output_type(std::size_t output) const;
  /// The inputs that an output depends on.
  Mask reads(std::size_t output) const;
  /// The inputs to which an output's gradient can flow.
  Mask differentiable(std::size_t output) const;
  Mask row_inputs() const;
  /// For each node, whether a gradient can flow from it to one of `inputs`.
  std::vector<bool> reaches(Mask inputs) const;

  /// Identity for graphs without constants, which is what recording a fused function gives.
  std::uint64_t hash() const;
  bool operator==(const Graph& other) const {
    return nodes == other.nodes && outputs == other.outputs;
  }
};

}  // namespace spool::detail
