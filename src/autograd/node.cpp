#include "autograd/node.hpp"

#include "autograd/observe.hpp"
#include "autograd/pass.hpp"
#include "autograd/tensor_impl.hpp"

#include <spool/operators.hpp>

#include <algorithm>

namespace spool::detail {
namespace {

SPOOL_THREAD_LOCAL std::uint64_t last_sequence = 0;
SPOOL_THREAD_LOCAL Node* waiting_to_be_destroyed = nullptr;
SPOOL_THREAD_LOCAL bool destroying = false;

}  // namespace

void Node::destroy(Node* node) noexcept {
  node->next_to_destroy_ = std::exchange(waiting_to_be_destroyed, node);
  if (std::exchange(destroying, true)) return;
  while (Node* next = waiting_to_be_destroyed) {
    waiting_to_be_destroyed = next->next_to_destroy_;
    delete next;
  }
  destroying = false;
}

void Node::enter_tape() {
  for (const Slot& slot : slots) {
    if (slot.edge) last_sequence = std::max(last_sequence, slot.edge.node->sequence);
  }
  sequence = ++last_sequence;
  Observer::tell(&Observer::entered_tape, *this);
}

NodeExtras& Node::extend() {
  if (!extras) extras = std::make_unique<NodeExtras>();
  return *extras;
}

void Node::fail_second_backward() const {
  fail("backward", "a second backward reached ", name,
       ", whose graph the first one freed; pass {.retain_graph = true} to the first");
}

void Node::check_saved() const {
  for (const Slot& slot : slots) {
    if (!slot.is_stale()) continue;
    if (!slot.value.storage) fail_second_backward();
    fail("backward", "a tensor of shape ", slot.value.shape, " that ", name,
         " saved has since been modified in place; clone it before writing, or use the "
         "out-of-place op");
  }
}

bool Node::is_intact() const {
  return std::ranges::none_of(slots, [](const Slot& slot) {
    return slot.is_stale() || (slot.edge && slot.edge.node->is_leaf() &&
                               !static_cast<Leaf&>(*slot.edge.node).accepts(slot.value.shape));
  });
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

void Leaf::backward(Pass& pass) { accumulate(pass.take_grad()); }

std::unique_lock<std::mutex> Leaf::lock_gradient(bool replaces) {
  std::unique_lock lock(mutex_);
  if (watch_gradient != nullptr) watch_gradient(*this, grad_, replaces);
  return lock;
}

bool Leaf::accepts(const Shape& shape) {
  const std::lock_guard lock(mutex_);
  return !takes_gradient_ || shape == shape_;
}

void Leaf::refuse(const Shape& shape) const {
  fail("backward", "a leaf's shape changed from ", shape, " to ", shape_, " after it was used");
}

void Leaf::accumulate(Tensor gradient) {
  const auto lock = lock_gradient();
  if (!takes_gradient_) return;
  if (impl(gradient).shape != shape_) refuse(gradient.shape());
  if (impl(gradient).dtype != dtype_ || impl(gradient).device != device_)
    gradient = gradient.to(dtype_).to(device_);
  if (grad_.defined()) {
    add_gradient(grad_, std::move(gradient));
    gradient = grad_;
    if (impl(gradient).contiguous) return;
  }
  grad_ = with_own_buffer(std::move(gradient));
}

Tensor Leaf::grad() {
  const auto lock = lock_gradient();
  return grad_;
}

Tensor Leaf::exchange_grad(Tensor replacement) {
  const auto lock = lock_gradient(true);
  return std::exchange(grad_, std::move(replacement));
}

Tensor Leaf::lend_grad() {
  const auto lock = lock_gradient();
  return takes_gradient_ && grad_.defined() && is_scratch(impl(grad_)) ? std::move(grad_)
                                                                       : Tensor();
}

void Leaf::describe(const View& tensor) {
  const std::lock_guard lock(mutex_);
  shape_ = tensor.shape;
  dtype_ = tensor.dtype;
  device_ = tensor.device;
}

void Leaf::set_frozen(bool frozen) {
  const std::lock_guard lock(mutex_);
  takes_gradient_ = !frozen;
}

void Leaf::orphan() {
  Tensor dropped;
  const std::lock_guard lock(mutex_);
  takes_gradient_ = false;
  dropped = std::move(grad_);
}

}  // namespace spool::detail
