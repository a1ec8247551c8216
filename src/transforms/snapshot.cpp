#include "transforms/snapshot.hpp"

#include "core/observer.hpp"
#include "dispatch/dispatch.hpp"

#include <algorithm>

namespace spool::detail {
namespace {

enum Aspect : std::uint8_t { binding = 1, history, gradient };

std::uint64_t key_of(const void* object, Aspect aspect) {
  return mix(aspect, reinterpret_cast<std::uintptr_t>(object));
}

}  // namespace

void Snapshot::keep_elements(const View& view) {
  storages_.insert(view.storage.get());
  if (view.numel == 0 || !is_first(footprint(view))) return;
  const Unobserved unobserved;
  const View distinct = distinct_elements(view);
  elements_.emplace_back(distinct, make_tensor(distinct).clone());
}

void Snapshot::keep_binding(const Tensor& tensor) {
  if (is_first(key_of(&impl(tensor), binding))) bindings_.emplace_back(tensor, tensor.detach());
}

void Snapshot::keep_history(const Tensor& tensor) {
  TensorImpl* whole = impl(tensor).base ? impl(tensor).base.get() : &impl(tensor);
  if (!is_first(key_of(whole, history))) return;
  whole->retain();
  Tensor handle = Access::adopt(whole);
  histories_.emplace_back(std::move(handle), edge_of(*whole));
}

void Snapshot::keep_gradient(Leaf& leaf) {
  if (is_first(key_of(&leaf, gradient)))
    gradients_.emplace_back(Ref<Leaf>::share(&leaf), leaf.grad());
}

void Snapshot::keep_all_of(const Snapshot& other) {
  for (const auto& [view, values] : other.elements_) keep_elements(view);
  for (const auto& [tensor, data] : other.bindings_) keep_binding(tensor);
}

bool Snapshot::has_new_history() const {
  return std::ranges::any_of(
      histories_, [](const auto& each) { return impl(each.first).edge.node != each.second.node; });
}

void Snapshot::drop_tape() {
  histories_.clear();
  gradients_.clear();
}

void Snapshot::restore() const {
  const Unobserved unobserved;
  // Latest first, as views may overlap.
  for (auto each = elements_.rbegin(); each != elements_.rend(); ++each)
    write("checkpoint", make_tensor(each->first), each->second);
  for (const auto& [tensor, data] : bindings_) tensor.set_data(data);
  for (const auto& [tensor, edge] : histories_) {
    if (!edge || impl(tensor).edge.node == edge.node) continue;
    replace_edge(impl(tensor), edge);
    ++impl(tensor).rewrites;
  }
  for (const auto& [leaf, value] : gradients_) leaf->exchange_grad(value);
}

}  // namespace spool::detail
