#include "core/dtype.hpp"
#include "core/observer.hpp"
#include "nn/module_state.hpp"
#include "tape/tensor_impl.hpp"

#include <spool/autograd.hpp>

#include <set>

namespace spool {
namespace detail {

namespace {

void collect(const ModuleInstance& module, std::string& path, std::vector<ModuleMember>& found) {
  for (ModuleMember& member : module.members())
    found.push_back({path + member.name, std::move(member.tensor), member.role});
  const std::size_t length = path.size();
  for (std::size_t i = 0; i < module.state->children.size(); ++i) {
    collect(*module.place(i)->occupant(), path.append(module.state->children[i].name) += '.',
            found);
    path.resize(length);
  }
}

}  // namespace

std::vector<ModuleMember> all_members(const nn::Module& module) {
  std::vector<ModuleMember> found;
  std::string path;
  collect(ModuleAccess::instance(module), path, found);
  return found;
}

void claim_name(ModuleState& state, const std::string& name) {
  if (name.empty() || name.find('.') != std::string::npos)
    fail("Module", "the name \"", name, "\" must not be empty or contain a dot");
  if (!state.names.insert(name).second) fail("Module", "the name \"", name, "\" is taken");
}

Tensor ModuleAccess::add_member(const nn::Module& module, ModuleMember member) {
  Tensor& tensor = member.tensor;
  if (member.role == Role::parameter) {
    tensor = (tensor.is_leaf() ? tensor : tensor.detach()).requires_grad_();
  } else if (tensor.requires_grad()) {
    tensor = tensor.detach();
  }
  ModuleState& state = *module.instance_->state;
  claim_name(state, member.name);
  return state.members.emplace_back(std::move(member)).tensor;
}

}  // namespace detail

namespace nn {

using namespace detail;

namespace {

using Named = std::vector<std::pair<std::string, Tensor>>;

/// The parameters, or else the buffers, each under its first name.
Named distinct(const Module& module, bool parameters) {
  Named found;
  std::set<const void*> seen;
  for (const auto& [name, tensor, role, has_variable] : all_members(module)) {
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

void print_tree(std::ostream& out, const ModuleInstance& module, const std::string& indent,
                std::map<const void*, std::string>& first_names, const std::string& path) {
  out << module.state->label << '\n';
  for (const auto& [name, tensor, role, has_variable] : module.members()) {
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
  for (std::size_t i = 0; i < module.state->children.size(); ++i) {
    const std::string& name = module.state->children[i].name;
    out << indent << name << ": ";
    print_tree(out, *module.place(i)->occupant(), indent + "  ", first_names, path + name + '.');
  }
}

}  // namespace

Module::Module() : Module("Module") {}

Module::Module(std::string label)
    : instance_(std::make_shared<ModuleInstance>(ModuleInstance{std::make_shared<ModuleState>()})) {
  instance_->state->label = std::move(label);
}

Tensor Module::register_parameter(const std::string& name, const Tensor& value) {
  return ModuleAccess::add_member(*this, {name, value, Role::parameter});
}

Tensor Module::register_buffer(const std::string& name, const Tensor& value,
                               const BufferOptions& options) {
  return ModuleAccess::add_member(
      *this, {name, value, options.persistent ? Role::buffer : Role::transient_buffer});
}

Named Module::named_parameters() const { return distinct(*this, true); }
Named Module::named_buffers() const { return distinct(*this, false); }
std::vector<Tensor> Module::parameters() const { return without_names(named_parameters()); }
std::vector<Tensor> Module::buffers() const { return without_names(named_buffers()); }

void Module::to(Device device) const {
  for (const auto& member : all_members(*this))
    member.tensor.set_data(member.tensor.detach().to(device));
}

void Module::to(DType dtype) const {
  check_dtype("Module::to", dtype, inexact_types);
  for (const ModuleMember& member : all_members(*this)) {
    const Tensor& tensor = member.tensor;
    if (is_differentiable(tensor.dtype()))
      tensor.set_data(tensor.detach().to(is_complex(tensor.dtype()) ? complex_type(dtype) : dtype));
  }
}

void Module::zero_grad() const {
  for (const Tensor& parameter : parameters()) parameter.zero_grad();
}

void Module::train(bool mode) const {
  Observer::tell(&Observer::will_change_host_state, mode ? "train" : "eval");
  instance_->any_below([&](const ModuleInstance& module) {
    module.state->training = mode;
    return false;
  });
}

bool Module::is_training() const {
  const std::shared_ptr<ModuleState>& state = instance_->state;
  Observer::tell(&Observer::read_flag, std::shared_ptr<const bool>(state, &state->training));
  return state->training;
}

TensorMap Module::state_dict() const {
  TensorMap state;
  for (const auto& [name, tensor, role, has_variable] : all_members(*this)) {
    if (role != Role::transient_buffer) state.emplace(name, tensor.detach());
  }
  return state;
}

IncompatibleKeys Module::load_state_dict(const TensorMap& state,
                                         const LoadStateOptions& options) const {
  IncompatibleKeys keys = check_state_dict(*this, state, options);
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
  print_tree(out, *module.instance_, "  ", first_names, "");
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
