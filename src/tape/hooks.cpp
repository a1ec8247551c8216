#include "tape/hooks.hpp"

#include "core/dtype.hpp"
#include "core/observer.hpp"
#include "tape/pass.hpp"
#include "tape/tensor_impl.hpp"

namespace spool {
namespace detail {
namespace {

/// For a tensor that requires a gradient.
Attachments& attachments_of(std::string_view op, TensorImpl& tensor) {
  required_edge(op, tensor);
  if (!tensor.attachments) tensor.attachments = std::make_unique<Attachments>();
  return *tensor.attachments;
}

void start_retaining(const TensorImpl& tensor) {
  tensor.edge.node->extend().retainers.push_back(
      {Ref<Node>::share(tensor.leaf.get()), tensor.edge.output});
}

}  // namespace

void check_gradient(std::string_view op, std::string_view what, const View& gradient,
                    const View& tensor) {
  const auto compare = [&](std::string_view property, const auto& given, const auto& wanted) {
    if (given != wanted) fail(op, what, " has ", property, " ", given, ", but must have ", wanted);
  };
  compare("shape", gradient.shape, tensor.shape);
  compare("dtype", gradient.dtype, tensor.dtype);
  compare("device", gradient.device, tensor.device);
}

void call_hooks(const Node& node, std::uint32_t output, Tensor& gradient) {
  const auto hooks = node.extras->hooks;  // A hook may add or remove hooks.
  for (const std::shared_ptr<Hook>& hook : hooks) {
    if (hook->output != output || hook->removed) continue;
    // Other tensors may be waiting for the same buffer, and the hook may write to it.
    gradient = with_own_buffer(std::move(gradient));
    Slot given;
    given.describe(impl(gradient));
    if (Tensor replacement = hook->function(gradient); replacement.defined())
      gradient = std::move(replacement);
    check_gradient("backward", "the gradient that a hook returned or changed", impl(gradient),
                   given.value);
    gradient = unshared(std::move(gradient));
  }
}

void replace_edge(TensorImpl& tensor, Edge edge) {
  const bool retains = tensor.attachments && tensor.attachments->retains_grad;
  if (retains) {
    std::erase_if(tensor.edge.node->extend().retainers,
                  [&](const Edge& each) { return each.node.get() == tensor.leaf.get(); });
  }
  tensor.edge = std::move(edge);
  if (retains) start_retaining(tensor);
}

}  // namespace detail

using namespace detail;

std::size_t Tensor::add_hook(std::function<Tensor(const Tensor&)> hook) const {
  static std::atomic<std::size_t> last_id{0};
  auto& own = attachments_of("register_hook", impl(*this, "register_hook")).hooks;
  if (!hook) fail("register_hook", "the function is empty");
  auto& hooks = impl_->edge.node->extend().hooks;
  hooks.emplace_back(new Hook{++last_id, impl_->edge.output, std::move(hook)});
  std::erase_if(own, [](const std::weak_ptr<Hook>& each) { return each.expired(); });
  own.push_back(hooks.back());
  Observer::tell(&Observer::added_hook, hooks.back());
  return hooks.back()->id;
}

void Tensor::remove_hook(std::size_t hook) const {
  const TensorImpl& self = impl(*this, "remove_hook");
  for (std::size_t i = 0; self.attachments && i < self.attachments->hooks.size(); ++i) {
    const std::shared_ptr<Hook> found = self.attachments->hooks[i].lock();
    if (!found || found->id != hook || found->removed.exchange(true)) continue;
    // If an in-place op has given the tensor another node, the mark has to do.
    for (const Node* node : {self.edge.node.get(), static_cast<Node*>(self.leaf.get())}) {
      if (node != nullptr && node->extras) std::erase(node->extras->hooks, found);
    }
    return;
  }
  fail("remove_hook", "the tensor has no hook number ", hook);
}

void Tensor::retain_grad() const {
  Attachments& attachments = attachments_of("retain_grad", impl(*this, "retain_grad"));
  if (impl_->edge.node->is_leaf() || attachments.retains_grad) return;
  if (!impl_->leaf) impl_->leaf = Ref(new Leaf(*impl_));
  impl_->leaf->set_frozen(false);
  start_retaining(*impl_);
  attachments.retains_grad = true;
}

void Tensor::set_grad(const Tensor& gradient) const {
  constexpr std::string_view op = "set_grad";
  TensorImpl& self = impl(*this, op);
  if (!is_leaf() && !self.leaf) fail(op, "the tensor is not a leaf; call retain_grad() first");
  if (!gradient.defined()) return zero_grad();
  check_dtype(op, self.dtype, inexact_types);
  check_gradient(op, "the gradient", impl(gradient), self);
  if (!self.leaf) self.leaf = Ref(new Leaf(self));
  self.leaf->exchange_grad(gradient.detach().clone());
}

}  // namespace spool
