#include "dispatch/apply.hpp"

namespace spool::detail {

void take_ownership(const Tensor& result) {
  TensorImpl& tensor = impl(result);
  if (!tensor.unique()) return;
  if (tensor.base && tensor.base->unique()) {
    edge_of(tensor);
    tensor.base = {};
  }
  if (tensor.untracked != Untracked::no && tensor.storage->exclusive())
    tensor.untracked = Untracked::no;
}

bool Saver::needs_grad(const Tensor& input) const {
  return node_ != nullptr &&
         node_->slots[std::ranges::find(inputs_, &input) - inputs_.begin()].edge;
}

void Saver::save(const Tensor& input, bool needed) const {
  for (std::size_t i = 0; node_ != nullptr && needed && i < inputs_.size(); ++i) {
    if (inputs_[i] == &input && input.defined()) node_->slots[i].save(impl(input));
  }
}

void attach(const Ref<Node>& node, Tensor& result, bool saves_result) {
  if (!node || !is_differentiable(impl(result).dtype)) return;
  if (!impl(result).unique()) result = result.detach();
  if (saves_result) node->slots.emplace_back(Slot::of(result, true)).is_output = true;
  node->enter_tape({&result, 1});
}

}  // namespace spool::detail
