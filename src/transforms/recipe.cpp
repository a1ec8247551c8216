#include "transforms/recipe.hpp"

namespace spool::detail {
namespace {

/// What recipes made for one pass, and their nodes have yet to take.
struct Recomputations final : PassPlugin {
  std::map<std::pair<std::uint64_t, const Node*>, Recomputed> by_recipe;
};

/// While it lives, a node that has a recipe has its saved tensors.
class Restored : Pinned {
 public:
  Restored(Node& node, Pass& pass) : node_(recipe_of(node) != nullptr ? &node : nullptr) {
    if (node_ == nullptr) return;
    Recomputed& made = static_cast<Recipe*>(recipe_of(node))->made_for(pass);
    Vector<Slot> fresh = std::move(made.saved[*FromRecipe::of(node)->position]);
    for (std::size_t i = 0; i < fresh.size(); ++i) {
      if (!fresh[i].saved) continue;
      node.slots[i].value = std::move(fresh[i].value);
      node.slots[i].version = fresh[i].version;
    }
  }
  ~Restored() {
    if (node_ != nullptr) node_->free_saved();
  }

 private:
  Node* node_;
};

}  // namespace

Recomputed& Recipe::made_for(Pass& pass) {
  auto& made = pass.plugin<Recomputations>().by_recipe;
  const std::pair key(sequence, static_cast<const Node*>(this));
  if (const auto entry = made.find(key); entry != made.end()) return entry->second;
  // A recipe that is later than the running node has no node left to run.
  std::erase_if(made, [&](auto& each) { return each.first.first > pass.node().sequence; });
  const Restored inputs(*this, pass);
  return made.emplace(key, recompute()).first->second;
}

void FromRecipe::tie(Node& node, Node& recipe, std::optional<std::size_t> position) {
  auto plugin = std::make_unique<FromRecipe>();
  plugin->recipe = Ref<Node>::share(&recipe);
  plugin->position = position;
  node.extend().plugin = std::move(plugin);
}

void FromRecipe::run(Pass& pass) {
  if (!position) return pass.node().backward(pass);
  const Restored restored(pass.node(), pass);
  pass.run_backward();
  if (!pass.retain_graph()) recipe = {};
}

}  // namespace spool::detail
