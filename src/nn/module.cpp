#include "autograd/tensor_impl.hpp"
#include "core/dtype.hpp"
#include "nn/state_dict.hpp"
#include "ops/step.hpp"

#include <spool/autograd.hpp>
#include <spool/nn/module.hpp>

#include <algorithm>
#include <set>

namespace spool {
namespace detail {

struct ModuleState {
  enum class Role : std::uint8_t { parameter, buffer, transient_buffer };
  struct Member {
    std::string name;
    Tensor tensor;
    Role role;
  };
  struct Child {
    std::string name;
    std::shared_ptr<ModuleState> state;
  };

  void check_new_name(const std::string& name) const {
    const auto has_it = [&](const auto& entry) { return entry.name == name; };
    if (name.empty() || name.find('.') != std::string::npos)
      fail("Module", "the name \"", name, "\" must not be empty or contain a dot");
    if (std::any_of(members.begin(), members.end(), has_it) ||
        std::any_of(children.begin(), children.end(), has_it))
      fail("Module", "the name \"", name, "\" is taken");
  }

  bool contains(const ModuleState* other) const {
    return other == this || std::any_of(children.begin(), children.end(), [&](const Child& child) {
             return child.state->contains(other);
           });
  }

  /// Every member here and below, under each of its dotted paths.
  std::vector<Member> all_members() const {
    std::vector<Member> found = members;
    for (const auto& [name, child] : children) {
      for (Member& member : child->all_members())
        found.push_back({name + '.' + member.name, std::move(member.tensor), member.role});
    }
    return found;
  }

  void set_training(bool mode) {
    training = mode;
    for (const Child& child : children) child.state->set_training(mode);
  }

  std::string label;
  bool training = true;
  std::vector<Member> members;
  std::vector<Child> children;
};

}  // namespace detail

namespace nn {
namespace {

using detail::fail;
using detail::impl;
using detail::ModuleState;
using Role = ModuleState::Role;
using Named = std::vector<std::pair<std::string, Tensor>>;

/// The parameters, or else the buffers, each under its first name.
Named distinct(const ModuleState& state, bool parameters) {
  Named found;
  std::set<const void*> seen;
  for (const auto& [name, tensor, role] : state.all_members()) {
    if ((role == Role::parameter) == parameters && seen.insert(&impl(tensor)).second)
      found.emplace_back(name, tensor);
  }
  return found;
}

std::vector<Tensor> without_names(const Named& named) {
  std::vector<Tensor> tensors;
  for (const auto& entry : named) tensors.push_back(entry.second);
  return tensors;
}

/// With commas between thousands, whatever the locale.
std::string grouped(std::int64_t count) {
  std::string digits = std::to_string(count);
  for (std::size_t end = digits.size(); end > 3; end -= 3) digits.insert(end - 3, 1, ',');
  return digits;
}

void print_tree(std::ostream& out, const ModuleState& state, const std::string& indent,
                std::map<const void*, std::string>& first_names, const std::string& path) {
  out << state.label << '\n';
  for (const auto& [name, tensor, role] : state.members) {
    out << indent << name << ' ' << tensor.shape() << ": ";
    const auto [first, is_new] = first_names.emplace(&impl(tensor), path + name);
    if (!is_new) {
      out << "tied to " << first->second << '\n';
    } else if (role != Role::parameter) {
      out << grouped(tensor.numel()) << ", buffer\n";
    } else {
      out << grouped(tensor.numel()) << (tensor.requires_grad() ? "\n" : ", frozen\n");
    }
  }
  for (const auto& [name, child] : state.children) {
    out << indent << name << ": ";
    print_tree(out, *child, indent + "  ", first_names, path + name + '.');
  }
}

}  // namespace

Module::Module() : Module("Module") {}

Module::Module(std::string label) : state_(std::make_shared<ModuleState>()) {
  state_->label = std::move(label);
}

Tensor Module::register_parameter(const std::string& name, const Tensor& value) {
  state_->check_new_name(name);
  const Tensor leaf = (value.is_leaf() ? value : value.detach()).requires_grad_();
  state_->members.push_back({name, leaf, Role::parameter});
  return leaf;
}

Tensor Module::register_buffer(const std::string& name, const Tensor& value,
                               const BufferOptions& options) {
  state_->check_new_name(name);
  const Tensor buffer = value.requires_grad() ? value.detach() : value;
  state_->members.push_back(
      {name, buffer, options.persistent ? Role::buffer : Role::transient_buffer});
  return buffer;
}

void Module::adopt(const std::string& name, const Module& child) {
  state_->check_new_name(name);
  if (child.state_->contains(state_.get())) fail("Module", "a module cannot be part of itself");
  state_->children.push_back({name, child.state_});
}

Named Module::named_parameters() const { return distinct(*state_, true); }
Named Module::named_buffers() const { return distinct(*state_, false); }
std::vector<Tensor> Module::parameters() const { return without_names(named_parameters()); }
std::vector<Tensor> Module::buffers() const { return without_names(named_buffers()); }

void Module::to(Device device) const {
  for (const auto& member : state_->all_members())
    member.tensor.set_data(member.tensor.detach().to(device));
}

void Module::to(DType dtype) const {
  detail::check_dtype("Module::to", dtype, detail::inexact_types);
  for (const auto& [name, tensor, role] : state_->all_members()) {
    if (role == Role::parameter || is_floating_point(tensor.dtype()))
      tensor.set_data(tensor.detach().to(dtype));
  }
}

void Module::zero_grad() const {
  for (const Tensor& parameter : parameters()) parameter.zero_grad();
}

void Module::train(bool mode) const {
  detail::check_between_steps(mode ? "train" : "eval");
  state_->set_training(mode);
}

bool Module::is_training() const {
  detail::note_step_flag({state_, &state_->training});
  return state_->training;
}

TensorMap Module::state_dict() const {
  TensorMap state;
  for (const auto& [name, tensor, role] : state_->all_members()) {
    if (role != Role::transient_buffer) state.emplace(name, tensor.detach());
  }
  return state;
}

IncompatibleKeys Module::load_state_dict(const TensorMap& state,
                                         const LoadStateOptions& options) const {
  IncompatibleKeys keys = detail::check_state_dict(*this, state, options);
  const TensorMap targets = state_dict();
  std::set<const void*> storages;
  for (const auto& entry : targets) storages.insert(impl(entry.second).storage.get());
  const NoGrad guard;
  std::vector<std::pair<Tensor, Tensor>> writes;
  for (const auto& [name, value] : state) {
    if (!targets.contains(name)) continue;
    // A value that views the module's own memory could be overwritten before its turn.
    const bool is_own = storages.contains(impl(value).storage.get());
    writes.emplace_back(targets.at(name), is_own ? value.clone() : value);
  }
  for (const auto& [target, value] : writes) target.copy_(value);
  return keys;
}

std::ostream& operator<<(std::ostream& out, const Module& module) {
  std::map<const void*, std::string> first_names;
  print_tree(out, *module.state_, "  ", first_names, "");
  std::int64_t all = 0;
  std::int64_t trainable = 0;
  std::int64_t buffered = 0;
  for (const Tensor& parameter : module.parameters()) {
    all += parameter.numel();
    trainable += parameter.requires_grad() ? parameter.numel() : 0;
  }
  for (const Tensor& buffer : module.buffers()) buffered += buffer.numel();
  out << "parameters: " << grouped(all);
  if (trainable != all) out << " (" << grouped(trainable) << " trainable)";
  if (buffered != 0) out << ", buffers: " << grouped(buffered);
  return out;
}

Tensor Sequential::forward(Tensor x) const {
  for (const auto& layer : *layers_) x = layer(std::move(x));
  return x;
}

}  // namespace nn
}  // namespace spool
