#pragma once

#include "tape/leaf.hpp"

#include <compare>
#include <map>
#include <span>
#include <unordered_set>

namespace spool::detail {

/// Lets a transform keep state with one pass, and follow its progress.
class PassPlugin {
 public:
  virtual ~PassPlugin() = default;
  /// In a pass that adds to leaves, after each node that is no leaf.
  virtual void ran_node(Pass& /*pass*/) {}
  /// The pass has ended. If this throws, the leaves get their old gradients back.
  virtual void finish() {}
};

/// One run of backward, and what a node sees of it.
///
/// Nodes run in falling order of `sequence`, which puts each after all that used its outputs. So
/// the pass counts no dependencies and writes nothing into the graph: it holds only the gradients
/// that are waiting. Leaves come last and together, so a pass that throws leaves their gradients
/// alone. One that a plugin runs sooner gets its old gradient back.
class Pass {
 public:
  Pass(bool retain_graph, bool create_graph);

  /// Makes `output` a starting point. An undefined `gradient` stands for 1.
  void seed(std::string_view op, const Tensor& output, const Tensor& gradient);
  /// Adds to the gradient of every leaf.
  void accumulate_into_leaves();
  /// Gives the gradient that reaches each of `targets`, and runs no more nodes than that takes.
  std::vector<Tensor> gradients_at(std::span<const Edge> targets, bool allow_unused);

  /// @name For the node that is running
  /// @{
  bool create_graph() const { return create_graph_; }
  bool retain_graph() const { return retain_graph_; }
  /// The gradient of one of its outputs; undefined if none arrived.
  const Tensor& grad(std::size_t output = 0) const { return grads_[output]; }
  std::span<const Tensor> grads() const { return grads_; }
  Tensor take_grad(std::size_t output = 0) { return std::move(grads_[output]); }
  bool needs(std::size_t slot) const {
    const Edge& edge = node_->slots[slot].edge;
    return edge && (!selective_ || needed_.contains(edge.node.get()));
  }
  /// This pass's gradient so far of a slot's tensor, if a kernel may add to it in place of a
  /// `send`.
  Tensor existing(std::size_t slot) { return existing(node_->slots[slot]); }
  /// Adds to the gradient of a slot's tensor, summing over any dimensions that it was broadcast to.
  void send(std::size_t slot, Tensor gradient);
  /// The same for a gradient that has these samples, whichever the node has.
  void send(std::size_t slot, Tensor gradient, const SampleAxes& axes);
  /// Those of `axes` whose calls of `vmap` this pass is outside of.
  SampleAxes outside_of(const SampleAxes& axes) const;
  /// Those of them over which `send` sums.
  SampleAxes summed_axes(std::size_t slot) const { return summed_axes(node_->slots[slot]); }
  /// For a node that `takes_part`: adds to that part of its input's gradient.
  void send_part(const Tensor& gradient);
  /// @}

  /// @name For plugins and observers
  /// @{
  Node& node() const { return *node_; }
  /// Checks what the running node saved, runs its backward, and frees that.
  void run_backward();
  /// Has new nodes run in place of this one: the gradient of each output goes to one of `results`.
  /// They are later than this node, and beyond each other lead only where it does. The pass holds
  /// them and `source` until they have run.
  void splice(const std::vector<Edge>& results, Ref<Node> source);
  /// Adds to the gradient of a leaf now, with what has arrived for it.
  void run_leaf(Node& leaf);
  std::span<const Edge> roots() const { return roots_; }
  /// The sequence of the next node to run; 0 if only leaves are left.
  std::uint64_t next_sequence() const {
    return waiting_.empty() ? 0 : waiting_.begin()->first.sequence;
  }
  /// Differs from this one if a node's backward or a hook started this one.
  Pass& outermost() const { return *outermost_; }
  /// Its plugin of that type, made if need be.
  template <class Plugin>
  Plugin& plugin() {
    for (const auto& each : plugins_) {
      if (auto* found = dynamic_cast<Plugin*>(each.get())) return *found;
    }
    return static_cast<Plugin&>(*plugins_.emplace_back(std::make_unique<Plugin>()));
  }
  /// The gradients so far of the running node's inputs, or of the running leaf.
  std::vector<Tensor> totals() const;
  /// @}

 private:
  struct Place {
    std::uint64_t sequence;
    Node* node;
    std::uint32_t output;

    explicit Place(const Edge& edge)
        : sequence(edge.node->sequence), node(edge.node.get()), output(edge.output) {}
    auto operator<=>(const Place&) const = default;
  };

  /// Keeps spliced nodes until they have run.
  struct Splice {
    std::uint64_t sequence;  ///< Of the node that they replace.
    Ref<Node> source;
    std::vector<Edge> results;
    std::vector<const Node*> needed = {};
  };

  class Running;

  void deliver(const Edge& edge, Tensor gradient);
  Tensor existing(const Slot& slot);
  SampleAxes summed_axes(const Slot& slot) const;
  /// Whether the gradient of a part of this may go straight to what this is a part of.
  bool can_bypass(const Edge& edge) const;
  /// Makes the latest waiting node the running one, and moves its gradients to `grads_`.
  void advance();
  /// Calls the running node's hooks, and unless the pass is selective serves `retain_grad`.
  void apply_hooks();
  void run_node();
  bool leads_to_target(const Node& node) const;
  void accumulate(std::span<Share> shares);
  void run_leaves();
  void finish();

  bool retain_graph_;
  bool create_graph_;
  /// Those of the nodes whose backward started this pass. It works for each of their samples.
  SampleAxes inherited_;
  Vector<Edge> roots_;
  std::map<Place, Tensor, std::greater<>, PoolAllocator<std::pair<const Place, Tensor>>> waiting_;
  Node* node_ = nullptr;
  Vector<Tensor> grads_;

  bool selective_ = false;
  std::unordered_set<const Node*> needed_;
  std::unordered_set<const Node*> targets_;  ///< Of those, the ones whose gradient is asked for.
  const Share* share_ = nullptr;             ///< If the running node is a leaf.
  /// With plugins: the leaves that have run, and the gradients that they had.
  std::vector<Share> replaced_;

  Vector<Ref<Node>> retainers_;
  std::vector<std::unique_ptr<PassPlugin>> plugins_;
  std::vector<Splice> splices_;
  Pass* outermost_ = this;
};

/// Every node that `roots` lead to, each once, latest first; with `after`, those that are later
/// than it.
std::vector<Node*> reachable_nodes(std::span<const Edge> roots, const Node* after = nullptr);

/// total += gradient, in place only if nothing else holds the buffer.
void add_gradient(Tensor& total, Tensor gradient);
/// `gradient`, or a copy if it is not contiguous or shares its buffer.
Tensor with_own_buffer(Tensor gradient);
/// A gradient from a user's code, or a copy if that code could still change it.
Tensor unshared(Tensor gradient);
/// Sums `gradient` down to a shape that broadcasts to its own.
Tensor sum_to(Tensor gradient, const Shape& shape);

}  // namespace spool::detail
