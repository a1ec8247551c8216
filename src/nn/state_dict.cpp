#include "core/dtype.hpp"
#include "nn/module_state.hpp"
#include "tape/tensor_impl.hpp"

#include <spool/autograd.hpp>

#include <set>

namespace spool::detail {
namespace {

/// Why `value` cannot be loaded into `target`; empty if it can.
std::string misfit(const Tensor& value, const Tensor& target) {
  detail::TextStream cause;
  if (!value.defined()) {
    cause << "is undefined";
  } else if (value.shape() != target.shape()) {
    cause << "has shape " << value.shape() << " and the module's has " << target.shape();
  } else if (is_complex(value.dtype()) && !is_complex(target.dtype())) {
    cause << "is " << value.dtype() << " and the module's is " << target.dtype();
  } else if (impl(target).repeats() && !impl(target).is_unallocated) {
    cause << "is an expanded view in the module, which cannot be written";
  }
  return cause.str();
}

std::string listing(std::string_view heading, const std::vector<std::string>& items) {
  std::string text;
  for (const std::string& item : items)
    text += (text.empty() ? "\n  " + std::string(heading) + " keys: " : ", ") + item;
  return text;
}

/// Those that a state dict has.
std::map<std::string, ModuleMember> persistent_members(const nn::Module& module) {
  std::map<std::string, ModuleMember> found;
  for (const ModuleMember& member : all_members(module)) {
    if (member.role != Role::transient_buffer) found.emplace(member.name, member);
  }
  return found;
}

void load_into(const Tensor& target, Tensor value) {
  if (!impl(target).is_unallocated) return void(target.detach().copy_(value));
  value = value.to(target.device(), target.dtype());
  target.set_data(is_exclusive(impl(value)) && value.is_contiguous() ? value : value.clone());
}

}  // namespace

nn::IncompatibleKeys check_state_dict(const nn::Module& module, const TensorMap& state,
                                      const nn::LoadStateOptions& options) {
  const auto targets = persistent_members(module);
  nn::IncompatibleKeys keys;
  std::vector<std::string> misshapen;
  for (const auto& [name, target] : targets) {
    if (!state.contains(name)) {
      if (!options.strict || target.role != Role::optional_buffer)
        keys.missing_keys.push_back(name);
    } else if (const std::string cause = misfit(state.at(name), target.tensor); !cause.empty()) {
      misshapen.push_back((name + ' ').append(cause));
    }
  }
  for (const auto& entry : state) {
    if (!targets.contains(entry.first)) keys.unexpected_keys.push_back(entry.first);
  }
  if (!misshapen.empty() ||
      (options.strict && !(keys.missing_keys.empty() && keys.unexpected_keys.empty()))) {
    fail("load_state_dict", "the tensors do not fit the module, which is unchanged",
         listing("missing", keys.missing_keys), listing("unexpected", keys.unexpected_keys),
         listing("misshapen", misshapen));
  }
  return keys;
}

}  // namespace spool::detail

namespace spool::nn {

using namespace detail;

TensorMap Module::state_dict() const {
  TensorMap state;
  for (const auto& [name, member] : persistent_members(*this)) {
    check_allocated("state_dict", member);
    state.emplace(name, member.tensor.detach());
  }
  return state;
}

IncompatibleKeys Module::load_state_dict(const TensorMap& state,
                                         const LoadStateOptions& options) const {
  return load_state_dict(TensorMap(state), options);
}

IncompatibleKeys Module::load_state_dict(TensorMap&& state, const LoadStateOptions& options) const {
  IncompatibleKeys keys = check_state_dict(*this, state, options);
  const auto targets = persistent_members(*this);
  std::set<const void*> storages;
  for (const auto& entry : targets) storages.insert(impl(entry.second.tensor).storage.get());
  const NoGrad guard;
  std::erase_if(state, [&](const auto& entry) { return !targets.contains(entry.first); });
  // Of a tied tensor's values the last wins. Without the others, it may be free to take over.
  std::map<const void*, std::string> last_names;
  for (const auto& entry : state) last_names[&impl(targets.at(entry.first).tensor)] = entry.first;
  std::erase_if(state, [&](const auto& entry) {
    return last_names[&impl(targets.at(entry.first).tensor)] != entry.first;
  });
  for (auto& [name, value] : state) {
    // A value that views the module's own memory could be overwritten before its turn.
    if (storages.contains(impl(value).storage.get())) value = value.clone();
  }
  for (auto& [name, value] : state) load_into(targets.at(name).tensor, std::move(value));
  state.clear();
  for (const auto& entry : targets) {
    if (TensorImpl& target = impl(entry.second.tensor); target.is_unallocated)
      target.is_left_out = true;
  }
  return keys;
}

}  // namespace spool::nn
