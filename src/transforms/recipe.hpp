#pragma once

#include "tape/pass.hpp"

// How the nodes of a checkpointed function get back, in backward, what they did not keep.

namespace spool::detail {

/// What a checkpointed function made when it ran again.
struct Recomputed {
  /// The slots of each node that stayed on the tape, by `FromRecipe::position`.
  std::vector<Vector<Slot>> saved;
  /// Where each output of its segment leads, among the new nodes.
  std::vector<Edge> results;
};

/// A checkpointed function, which can make its nodes again. No edge leads to it, but it enters the
/// tape just before those nodes, and saves the function's inputs.
class Recipe : public Node {
 public:
  using Node::Node;
  /// What it makes. It runs once for all the nodes of a pass that ask.
  Recomputed& made_for(Pass& pass);

 private:
  virtual Recomputed recompute() = 0;
  void backward(Pass& /*pass*/) final {}
};

/// Ties a node to the Recipe that makes its saved tensors again.
struct FromRecipe final : NodePlugin {
  /// Without a position the node is a segment: it stands for nodes that the recipe makes again.
  static void tie(Node& node, Node& recipe, std::optional<std::size_t> position);
  /// Null if the node has none.
  static FromRecipe* of(const Node& node) { return node.plugin<FromRecipe>(); }

  void run(Pass& pass) override;

  Ref<Node> recipe;  ///< Null once a pass has freed the graph.
  std::optional<std::size_t> position;
};

inline Node* recipe_of(const Node& node) {
  return FromRecipe::of(node) != nullptr ? FromRecipe::of(node)->recipe.get() : nullptr;
}
inline bool is_segment(const Node& node) {
  return FromRecipe::of(node) != nullptr && !FromRecipe::of(node)->position;
}

}  // namespace spool::detail
