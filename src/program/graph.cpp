#include "program/graph.hpp"

#include "core/dtype.hpp"

#include <algorithm>

namespace spool::detail {
namespace {

bool passes_gradient(const GraphNode& node) {
  if (!is_differentiable(node.dtype)) return false;
  return node.prim == Prim::input || node.prim == Prim::cast ||
         (node.op != nullptr && !node.op->info.no_gradient);
}

/// The inputs found by walking back from `root` through the nodes that `passes` accepts.
template <class Passes>
Mask inputs_behind(const Graph& graph, NodeId root, Passes passes) {
  std::vector<bool> found(graph.nodes.size());
  found[root] = true;
  Mask inputs = 0;
  for (NodeId id = root; id >= 0; --id) {
    const GraphNode& node = graph.nodes[id];
    if (!found[id] || !passes(node)) continue;
    if (node.prim == Prim::input) inputs |= bit(node.index);
    for (const NodeId arg : node.args) {
      if (arg != no_node) found[arg] = true;
    }
  }
  return inputs;
}

}  // namespace

DType Graph::output_type(std::size_t output) const {
  const DType dtype = nodes[outputs[output].node].dtype;
  return outputs[output].reduce != Reduce::none && dtype <= int64 ? int64 : dtype;
}

Mask Graph::reads(std::size_t output) const {
  return inputs_behind(*this, outputs[output].node, [](const GraphNode&) { return true; });
}

Mask Graph::differentiable(std::size_t output) const {
  return inputs_behind(*this, outputs[output].node, passes_gradient);
}

Mask Graph::row_inputs() const {
  Mask inputs = 0;
  for (const GraphNode& node : nodes) {
    if (node.prim == Prim::input && node.is_row) inputs |= bit(node.index);
  }
  return inputs;
}

std::vector<bool> Graph::reaches(Mask inputs) const {
  std::vector<bool> result(nodes.size());
  for (std::size_t id = 0; id < nodes.size(); ++id) {
    const GraphNode& node = nodes[id];
    const bool connected = node.prim == Prim::input
                               ? has(inputs, node.index)
                               : std::ranges::any_of(node.args, [&](NodeId arg) {
                                   return arg != no_node && result[arg];
                                 });
    result[id] = connected && passes_gradient(node);
  }
  return result;
}

std::uint64_t Graph::hash() const {
  std::uint64_t hash = outputs.size();
  for (const GraphNode& node : nodes) {
    hash = mix(hash, reinterpret_cast<std::uintptr_t>(node.op) +
                         static_cast<std::uint64_t>(node.dtype) +
                         (static_cast<std::uint64_t>(node.args[0]) << 48) +
                         (static_cast<std::uint64_t>(node.args[1]) << 32));
  }
  return hash;
}

}  // namespace spool::detail
