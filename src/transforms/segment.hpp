#pragma once

#include "tape/tensor_impl.hpp"
#include "transforms/recipe.hpp"

#include <unordered_map>

namespace spool::detail {

/// A hash of the op and of the shapes that it saved.
std::uint64_t outline_of(const Node& node);

/// One output of one of an Interior's nodes.
struct Port {
  std::size_t node;
  std::uint32_t output;
};

/// The nodes that one run of a checkpointed function made, and that lead to its outputs.
class Interior {
 public:
  /// `made` is oldest first, may have gaps, and has one count of each node.
  Interior(const Node& recipe, std::span<const Ref<Node>> made, const std::vector<Tensor>& outputs);

  /// A hash of the ops and their wiring. If two runs agree in it, a Port means the same in both.
  std::uint64_t structure() const;
  /// A hash of the C++ numbers that the ops were given.
  std::uint64_t numbers() const;
  /// Whether a node uses one that was made meanwhile, but not by this run.
  bool uses_foreign_node() const;
  Edge edge_at(Port port) const { return {Ref<Node>::share(nodes_[port.node]), port.output}; }

  /// Puts one node in place of all that nothing else can see, unless those are fewer than `least`.
  /// That node has `recipe` make them again when a pass reaches it. Gives it, or null, and sets
  /// `ports` to what its outputs stand for.
  Ref<Node> collapse(Node& recipe, std::size_t least, std::vector<Port>& ports);

 private:
  std::optional<std::size_t> index_of(const Node* node) const;
  /// Whether the edge leads to a node of another thread or run, which may lead back in.
  bool is_foreign(const Edge& edge) const;
  /// For each node, whether it has to stay on the tape.
  std::vector<bool> staying() const;

  std::uint64_t start_;
  std::vector<Node*> nodes_;  ///< Oldest first.
  std::unordered_map<const Node*, std::size_t> indices_;
  std::vector<TensorImpl*> outputs_;  ///< With their bases, each once, if one of the nodes made it.
};

}  // namespace spool::detail
