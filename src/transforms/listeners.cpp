#include "transforms/listeners.hpp"

#include "tape/tensor_impl.hpp"

#include <limits>

namespace spool::detail {
namespace {

struct Listener final : NodePlugin {
  explicit Listener(std::function<void(Reports&)> function) : function(std::move(function)) {}

  void reached(Pass& pass) override { pass.outermost().plugin<Reports>(); }
  void run(Pass& pass) override { pass.outermost().plugin<Reports>().owe(pass.node()); }

  std::function<void(Reports&)> function;
};

}  // namespace

void listen_for_gradient(const Tensor& leaf, std::function<void(Reports&)> listener) {
  const TensorImpl& tensor = impl(leaf, "listen_for_gradient");
  if (!tensor.leaf || !leaf.is_leaf())
    fail("listen_for_gradient", "the tensor is not a leaf that requires a gradient");
  tensor.leaf->extend().plugin =
      listener ? std::make_unique<Listener>(std::move(listener)) : nullptr;
}

bool has_listener(const Tensor& leaf) { return impl(leaf).leaf->plugin<Listener>() != nullptr; }

void Reports::schedule(std::span<const Edge> roots) {
  constexpr std::uint64_t at_once = std::numeric_limits<std::uint64_t>::max();
  std::uint64_t last_custom = at_once;
  std::map<const Node*, std::uint64_t> last_use;
  for (Node* node : reachable_nodes(roots)) {
    if (node->extras && node->extras->runs_user_code) last_custom = node->sequence;
    for (const Slot& slot : node->slots) {
      if (slot.edge && slot.edge.node->plugin<Listener>() != nullptr)
        last_use[slot.edge.node.get()] = node->sequence;
    }
    // Leaves come last in this order.
    if (const auto use = last_use.find(node); use != last_use.end())
      incomplete_.emplace(std::min(use->second, last_custom), node);
  }
}

void Reports::ran_node(Pass& pass) {
  if (!std::exchange(scheduled_, true)) schedule(pass.roots());
  const std::uint64_t next = pass.next_sequence();
  while (!incomplete_.empty() && incomplete_.begin()->first > next) {
    Node& leaf = *incomplete_.extract(incomplete_.begin()).mapped();
    pass.run_leaf(leaf);
    report(leaf);
  }
}

void Reports::owe(Node& leaf) {
  const auto [entry, is_new] = reported_.emplace(&leaf, false);
  if (is_new) reached_.push_back(Ref<Node>::share(&leaf));
  if (entry->second)
    fail("backward",
         "a backward that a hook started reached a leaf whose gradient had been reported as "
         "complete; use grad() in the hook");
}

void Reports::report(Node& leaf) {
  const auto entry = reported_.find(&leaf);
  if (entry == reported_.end() || std::exchange(entry->second, true)) return;
  // A copy, as it may remove itself.
  if (const auto* listener = leaf.plugin<Listener>()) std::function(listener->function)(*this);
}

void Reports::finish() {
  for (const Ref<Node>& leaf : reached_) report(*leaf);
  while (!callbacks_.empty()) {
    for (const auto& callback : std::exchange(callbacks_, {})) callback();
  }
}

}  // namespace spool::detail
