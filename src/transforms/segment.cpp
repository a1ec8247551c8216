// Folds the nodes of a checkpointed function into one. Backward makes them again and splices them
// into the running pass, so they see the same gradients in the same order as without a checkpoint.
#include "transforms/segment.hpp"

#include <algorithm>
#include <set>

namespace spool::detail {
namespace {

using EdgeKey = std::pair<const Node*, std::uint32_t>;

EdgeKey key_of(const Edge& edge) { return {edge.node.get(), edge.output}; }

/// Calls `visit` with each slot of `nodes` that leads to a node from before `segment`.
template <class Visit>
void for_each_exit(const std::vector<Node*>& nodes, const Node& segment, Visit visit) {
  for (Node* node : nodes) {
    for (Slot& slot : node->slots) {
      if (slot.edge && slot.edge.node->sequence < segment.sequence) visit(slot);
    }
  }
}

/// Slots: the tensors from outside that the nodes behind `results` used.
class Segment final : public Node {
 public:
  Segment(Node& recipe, const std::vector<Edge>& results)
      : Node(recipe.name), is_spent_(results.size()) {
    sequence = recipe.sequence;
    output_count = static_cast<std::uint32_t>(results.size());
    FromRecipe::tie(*this, recipe, {});
    const std::vector<Node*> nodes = reachable_nodes(results, this);
    for (const Node* node : nodes) {
      if (node->extras && node->extras->runs_user_code) extras->runs_user_code = true;
      saves_ =
          saves_ || recipe_of(*node) != nullptr || std::ranges::any_of(node->slots, &Slot::saved);
    }
    std::set<EdgeKey> seen;
    for_each_exit(nodes, *this, [&](const Slot& exit) {
      if (!seen.insert(key_of(exit.edge)).second) return;
      slots.emplace_back().edge = exit.edge;
      slots.back().describe(exit.value);
    });
  }

  void backward(Pass& pass) override {
    Ref<Node>& recipe = FromRecipe::of(*this)->recipe;
    if (!recipe) fail_second_backward();
    const std::vector<Edge> results =
        std::move(static_cast<Recipe&>(*recipe).made_for(pass).results);
    match_exits(results);
    for (std::size_t k = 0; k < output_count; ++k) {
      if (!pass.retain_graph() && pass.grad(k).defined()) is_spent_[k] = true;
    }
    pass.splice(results, recipe);
    if (pass.create_graph()) claim_saved_outputs(results);
    // As ever, a graph that saved nothing can be run again.
    if (saves_ && std::ranges::all_of(is_spent_, std::identity())) recipe = {};
  }

 private:
  /// Has the new nodes lead where the old ones did. Leaves may have been frozen or thawed since.
  void match_exits(const std::vector<Edge>& results) {
    constexpr const char* problem =
        "a tensor that the function uses has another history in backward than in forward; pass it "
        "as an argument";
    std::map<EdgeKey, bool> is_used;
    for (const Slot& slot : slots) is_used[key_of(slot.edge)] = false;
    for_each_exit(reachable_nodes(results, this), *this, [&](Slot& exit) {
      if (const auto entry = is_used.find(key_of(exit.edge)); entry != is_used.end()) {
        entry->second = true;
      } else if (exit.edge.node->is_leaf()) {
        exit.edge = {};
      } else {
        fail(name, problem);
      }
    });
    for (const auto& [edge, used] : is_used) {
      const Node& node = *edge.first;
      if (!used && (!node.is_leaf() || static_cast<const Leaf&>(node).takes_gradient()))
        fail(name, problem);
    }
  }

  /// A derivative that uses a saved result then depends on the tensor that the caller has.
  void claim_saved_outputs(const std::vector<Edge>& results) {
    for (std::uint32_t k = 0; k < output_count; ++k) {
      for (Slot& slot : results[k].node->slots) {
        if (!slot.is_output || slot.edge.output != results[k].output) continue;
        slot.is_output = false;
        slot.edge = {Ref<Node>::share(this), k};
      }
    }
  }

  std::vector<bool> is_spent_;  ///< For each output, whether a pass has freed its graph.
  bool saves_ = false;
};

std::uint64_t hash_of(const View& view) {
  std::uint64_t hash = mix(view.rank(), static_cast<std::uint64_t>(view.dtype));
  for (const std::int64_t size : view.shape) hash = mix(hash, size);
  return mix(hash, view.device.is_cpu() ? 0 : view.device.index() + 1);
}

}  // namespace

std::uint64_t outline_of(const Node& node) {
  std::uint64_t hash = mix(std::hash<std::string_view>()(node.name), node.output_count);
  for (const Slot& slot : node.slots) hash = mix(hash, slot.saved ? hash_of(slot.value) : 1);
  return hash;
}

Interior::Interior(const Node& recipe, std::span<const Ref<Node>> made,
                   const std::vector<Tensor>& outputs)
    : start_(recipe.sequence) {
  std::vector<TensorImpl*> tensors;
  std::unordered_set<const TensorImpl*> seen;
  std::unordered_set<const Node*> reached;
  for (const Tensor& output : outputs) {
    for (TensorImpl* each = Access::get(output); each != nullptr; each = each->base.get()) {
      if (!seen.insert(each).second) continue;
      tensors.push_back(each);
      reached.insert(each->edge.node.get());
    }
  }
  for (auto node = made.rbegin(); node != made.rend(); ++node) {
    if (!*node || !reached.contains(node->get())) continue;
    nodes_.push_back(node->get());
    reached.insert(recipe_of(**node));
    for (const Slot& slot : (*node)->slots) reached.insert(slot.edge.node.get());
  }
  std::ranges::reverse(nodes_);
  for (const Node* node : nodes_) indices_.emplace(node, indices_.size());
  std::ranges::copy_if(tensors, std::back_inserter(outputs_), [&](const TensorImpl* each) {
    return indices_.contains(each->edge.node.get());
  });
}

std::optional<std::size_t> Interior::index_of(const Node* node) const {
  const auto entry = indices_.find(node);
  return entry != indices_.end() ? std::optional(entry->second) : std::nullopt;
}

bool Interior::is_foreign(const Edge& edge) const {
  return edge && edge.node->sequence >= start_ && !indices_.contains(edge.node.get());
}

bool Interior::uses_foreign_node() const {
  return std::ranges::any_of(nodes_, [&](const Node* node) {
    return std::ranges::any_of(node->slots,
                               [&](const Slot& slot) { return is_foreign(slot.edge); });
  });
}

std::uint64_t Interior::structure() const {
  std::uint64_t hash = 0;
  const auto add = [&](const Edge& edge, const View& tensor) {
    const auto index = index_of(edge.node.get());
    hash = mix(hash, index              ? mix(mix(hash_of(tensor), *index), edge.output)
                     : is_foreign(edge) ? 1
                                        : 2);
  };
  for (const Node* node : nodes_) {
    hash = mix(hash, outline_of(*node));
    for (const Slot& slot : node->slots) add(slot.edge, slot.value);
  }
  for (const TensorImpl* output : outputs_) add(output->edge, *output);
  return hash;
}

std::uint64_t Interior::numbers() const {
  std::uint64_t hash = 0;
  for (const Node* node : nodes_) hash = mix(hash, node->hash_of_numbers());
  return hash;
}

// An output's node stays if it can get a gradient from elsewhere, or has a hook; so do those that
// lead to it. If the function gave away any other, it may not make that one again, and all stay.
std::vector<bool> Interior::staying() const {
  std::vector<std::size_t> uses(nodes_.size());
  std::vector<std::size_t> outputs(nodes_.size());
  std::vector<bool> all(nodes_.size(), true);
  if (uses_foreign_node()) return all;
  for (const TensorImpl* output : outputs_) ++outputs[*index_of(output->edge.node.get())];
  for (const Node* node : nodes_) {
    if (const auto recipe = index_of(recipe_of(*node))) ++uses[*recipe];
    for (const Slot& slot : node->slots) {
      if (const auto used = index_of(slot.edge.node.get())) ++uses[*used];
    }
  }
  std::vector<bool> stays(nodes_.size());
  const auto leads_to_staying = [&](const Slot& slot) {
    const auto used = index_of(slot.edge.node.get());
    return used && stays[*used];
  };
  for (std::size_t i = 0; i < nodes_.size(); ++i) {
    const Node& node = *nodes_[i];
    const bool is_watched =
        node.extras && !(node.extras->hooks.empty() && node.extras->retainers.empty());
    const bool is_seen = is_watched || !has_only_owners(node, 1 + uses[i] + outputs[i]);
    if (is_seen && outputs[i] == 0) return all;
    stays[i] = is_seen || (outputs[i] != 0 && uses[i] != 0) ||
               std::ranges::any_of(node.slots, leads_to_staying);
  }
  for (std::size_t i = nodes_.size(); i-- > 0;) {
    if (const auto recipe = index_of(recipe_of(*nodes_[i])); recipe && stays[i])
      stays[*recipe] = true;
  }
  return stays;
}

Ref<Node> Interior::collapse(Node& recipe, std::size_t least, std::vector<Port>& ports) {
  const std::vector<bool> stays = staying();
  if (static_cast<std::size_t>(std::ranges::count(stays, false)) < least) return {};
  std::vector<Edge> results;
  std::map<EdgeKey, std::uint32_t> numbers;
  std::vector<std::pair<Edge*, std::uint32_t>> entries;
  const auto enter = [&](Edge& edge) {
    const auto index = index_of(edge.node.get());
    if (!index || stays[*index]) return;
    const auto [entry, is_new] = numbers.emplace(key_of(edge), results.size());
    entries.emplace_back(&edge, entry->second);
    if (!is_new) return;
    results.push_back(edge);
    ports.push_back({*index, edge.output});
  };
  for (TensorImpl* output : outputs_) enter(output->edge);
  for (std::size_t i = 0; i < nodes_.size(); ++i) {
    if (stays[i]) std::ranges::for_each(nodes_[i]->slots, enter, &Slot::edge);
  }
  Ref<Node> segment(new Segment(recipe, results));
  for (const auto& [edge, output] : entries) *edge = {segment, output};
  return segment;
}

}  // namespace spool::detail
