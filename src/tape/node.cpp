#include "tape/node.hpp"

#include "core/observer.hpp"
#include "tape/tensor_impl.hpp"

#include <algorithm>

namespace spool::detail {
namespace {

SPOOL_THREAD_LOCAL std::uint64_t last_sequence = 0;
SPOOL_THREAD_LOCAL Node* waiting_to_be_destroyed = nullptr;
SPOOL_THREAD_LOCAL bool destroying = false;

}  // namespace

Slot Slot::of(const Tensor& tensor, bool saved) {
  Slot slot;
  if (!tensor.defined()) return slot;
  slot.edge = edge_of(impl(tensor));
  saved ? slot.save(impl(tensor)) : slot.describe(impl(tensor));
  return slot;
}

void Node::destroy(Node* node) noexcept {
  node->next_to_destroy_ = std::exchange(waiting_to_be_destroyed, node);
  if (std::exchange(destroying, true)) return;
  while (Node* next = waiting_to_be_destroyed) {
    waiting_to_be_destroyed = next->next_to_destroy_;
    delete next;
  }
  destroying = false;
}

void Node::enter_tape(std::span<const Tensor> results) {
  for (const Slot& slot : slots) {
    if (slot.edge) last_sequence = std::max(last_sequence, slot.edge.node->sequence);
  }
  sequence = ++last_sequence;
  if (!results.empty()) output_count = static_cast<std::uint32_t>(results.size());
  for (std::uint32_t k = 0; k < results.size(); ++k) {
    note_result(impl(results[k]));
    impl(results[k]).edge = {Ref<Node>::share(this), k};
  }
  Observer::tell(&Observer::entered_tape, *this);
}

void Node::precede_new_nodes() const { last_sequence = std::max(last_sequence, sequence); }

NodeExtras& Node::extend() {
  if (!extras) extras = std::make_unique<NodeExtras>();
  return *extras;
}

void Node::fail_second_backward() const {
  fail("backward", "a second backward reached ", name, ", whose graph the first one freed",
       spent
           ? "; "
           : ". If a tensor such as a hidden state is carried over from an earlier step, detach() "
             "it. If the passes are meant to share the graph, ",
       "pass {.retain_graph = true} to the first");
}

void Node::check_saved() const {
  for (const Slot& slot : slots) {
    if (!slot.is_stale()) continue;
    if (!slot.value.storage) fail_second_backward();
    const bool is_parameter = slot.edge && slot.edge.node->is_leaf();
    fail("backward", "a tensor of shape ", slot.value.shape, " that ", name,
         " saved has since been modified in place; ",
         is_parameter ? "if an optimizer's step did that, detach() what is carried over from "
                        "before the step; else "
                      : "",
         "clone it before writing, or use the out-of-place op");
  }
}

void Node::free_saved() {
  for (Slot& slot : slots) {
    if (slot.saved) slot.value.storage = {};
  }
}

void Node::unshare(const Storage& storage) {
  for (Slot& slot : slots) {
    if (slot.value.storage.get() == &storage) slot.save(impl(make_tensor(slot.value).clone()));
  }
}

Tensor Node::unpack(std::size_t slot) {
  const Slot& source = slots[slot];
  if (!source.saved) return {};
  Tensor tensor = make_tensor(source.value);
  if (!grad_enabled) return tensor;
  impl(tensor).edge = source.edge;
  if (source.is_output) impl(tensor).edge.node = Ref<Node>::share(this);
  return tensor;
}

}  // namespace spool::detail
