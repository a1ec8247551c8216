#include "core/observer.hpp"
#include "nn/module_state.hpp"
#include "tape/tensor_impl.hpp"

#include <algorithm>

namespace spool::nn {

using namespace detail;

std::size_t Module::add_hook(bool is_before, Hook hook) const {
  static std::atomic<std::size_t> hooks_made = 0;
  ModuleState& state = *instance_->state;
  if (!state.allows_hooks)
    fail("register_forward_hook", "Spool does not see the calls of ", state.label,
         "; derive it from nn::CallableModule, or put it in a container");
  Observer::tell(&Observer::will_change_host_state, "register_forward_hook");
  return state.hooks
      .emplace_back(
          ModuleState::Hook{++hooks_made, is_before, std::make_shared<Hook>(std::move(hook))})
      .number;
}

void Module::remove_hook(std::size_t hook) const {
  Observer::tell(&Observer::will_change_host_state, "remove_hook");
  if (std::erase_if(instance_->state->hooks,
                    [&](const auto& each) { return each.number == hook; }) == 0)
    fail("remove_hook", "the module has no hook ", hook);
}

void Module::allow_hooks() const {
  // Threads may put one layer into containers of their own.
  if (bool& allows = instance_->state->allows_hooks; !allows) allows = true;
}

bool Module::has_hooks() const {
  const ModuleState& state = *instance_->state;
  const auto is_unallocated = [](const ModuleMember& member) {
    return impl(member.tensor).is_unallocated;
  };
  if (state.was_unallocated && std::ranges::any_of(state.members, is_unallocated)) {
    for (const ModuleMember& member : instance_->members()) check_allocated(state.label, member);
  }
  return !state.hooks.empty();
}

Tensor Module::run_hooks(const Tensor& input, const Tensor* output) const {
  Tensor value = output != nullptr ? *output : input;
  // A hook may remove itself.
  for (const ModuleState::Hook& hook : std::vector(instance_->state->hooks)) {
    if (hook.is_before != (output == nullptr)) continue;
    Tensor replacement =
        hook.is_before ? (*hook.function)(value, {}) : (*hook.function)(input, value);
    if (replacement.defined()) value = std::move(replacement);
  }
  return value;
}

void Module::refuse_hooks_on_result() const {
  if (std::ranges::count(instance_->state->hooks, false, &ModuleState::Hook::is_before) != 0)
    fail(instance_->state->label,
         "a forward hook needs a result that is a Tensor, or has one named output");
}

}  // namespace spool::nn
