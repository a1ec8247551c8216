#include "autograd/record.hpp"

namespace spool::detail {

void connect(Node& node, std::span<const Use> uses, const Tensor& out) {
  node.slots.resize(uses.size());
  for (std::size_t i = 0; i < uses.size(); ++i) {
    TensorImpl* tensor = Access::get(*uses[i].tensor);
    if (tensor == nullptr) continue;
    Slot& slot = node.slots[i];
    slot.is_output = tensor == Access::get(out);
    if (!slot.is_output) slot.edge = edge_of(*tensor);
    if (uses[i].saved) {
      slot.save(*tensor);
    } else {
      slot.describe(*tensor);
    }
  }
  node.enter_tape();
}

void announce(std::span<const Use> uses, const Tensor& out) {
  for (const Use& use : uses) {
    // Taking a view reads nothing.
    const TensorImpl* input = Access::get(*use.tensor);
    if (input != nullptr && input->storage != impl(out).storage)
      Observer::tell(&Observer::read, *input);
  }
  Observer::tell(&Observer::returned, out);
}

}  // namespace spool::detail
