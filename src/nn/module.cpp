#include "core/dtype.hpp"
#include "core/observer.hpp"
#include "nn/making.hpp"
#include "nn/names.hpp"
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

bool is_parameter(const Tensor& tensor) { return impl(tensor, "Module").is_parameter; }

Tensor ModuleAccess::add_member(const nn::Module& module, ModuleMember member) {
  Tensor& tensor = member.tensor;
  if (member.role == Role::parameter) {
    if (!is_parameter(tensor))
      tensor = (tensor.is_leaf() ? tensor : tensor.detach()).requires_grad_();
    impl(tensor).is_parameter = true;
  } else if (tensor.requires_grad()) {
    tensor = tensor.detach();
  }
  ModuleState& state = *module.instance_->state;
  claim_name(state, member.name);
  state.was_unallocated = state.was_unallocated || impl(tensor).is_unallocated;
  return state.members.emplace_back(std::move(member)).tensor;
}

}  // namespace detail

namespace nn {

using namespace detail;

namespace {

using Named = std::vector<std::pair<std::string, Tensor>>;

/// The parameters, or else the buffers, under each of their paths.
Named every_name(const Module& module, bool parameters) {
  Named found;
  for (const auto& [name, tensor, role, has_variable] : all_members(module)) {
    if ((role == Role::parameter) == parameters) found.emplace_back(name, tensor);
  }
  return found;
}

/// The same, each under its first name.
Named distinct(const Module& module, bool parameters) {
  Named found;
  std::set<const void*> seen;
  for (const auto& entry : every_name(module, parameters)) {
    if (seen.insert(&impl(entry.second)).second) found.push_back(entry);
  }
  return found;
}

template <class T>
std::vector<T> without_names(const std::vector<std::pair<std::string, T>>& named) {
  std::vector<T> values;
  values.reserve(named.size());
  for (const auto& entry : named) values.push_back(entry.second);
  return values;
}

using NamedModules = std::vector<std::pair<std::string, std::shared_ptr<Module>>>;

/// Finds the modules in and below one.
struct Walk {
  void visit(const std::shared_ptr<ModuleInstance>& module, const std::string& path) {
    if (!seen.insert(module->state.get()).second && !repeats) return;
    const std::shared_ptr<Module> handle = ModuleAccess::found(module);
    parents_first.emplace_back(path, handle);
    for (std::size_t i = 0; i < module->state->children.size(); ++i)
      visit(module->place(i)->occupant(),
            (path.empty() ? path : path + '.') + module->state->children[i].name);
    children_first.push_back(handle);
  }

  bool repeats = false;  ///< List a module under each of its paths.
  std::set<const ModuleState*> seen = {};
  NamedModules parents_first = {};
  std::vector<std::shared_ptr<Module>> children_first = {};
};

Walk walk(const std::shared_ptr<ModuleInstance>& root, bool repeats = false) {
  Walk result{repeats};
  result.visit(root, "");
  return result;
}

void convert(const Tensor& tensor, DType dtype, Device device) {
  tensor.set_data(impl(tensor).is_unallocated ? unallocated(tensor.shape(), dtype, device)
                                              : tensor.detach().to(device, dtype));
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
  return ModuleAccess::add_member(
      *this, {name, with_layer_defaults(value, Role::parameter), Role::parameter});
}

Tensor Module::register_parameter(const std::string& name, const Tensor& value,
                                  bool requires_grad) {
  return register_parameter(name, value).requires_grad_(requires_grad);
}

Tensor Module::register_buffer(const std::string& name, const Tensor& value,
                               const BufferOptions& options) {
  return ModuleAccess::add_member(*this,
                                  {name, with_layer_defaults(value, Role::buffer),
                                   options.persistent ? Role::buffer : Role::transient_buffer});
}

Named Module::named_parameters() const { return distinct(*this, true); }
Named Module::named_buffers() const { return distinct(*this, false); }
std::vector<Tensor> Module::parameters() const { return without_names(named_parameters()); }
std::vector<Tensor> Module::buffers() const { return without_names(named_buffers()); }

NamedModules Module::named_modules() const { return walk(instance_).parents_first; }
std::vector<std::shared_ptr<Module>> Module::modules() const {
  return without_names(named_modules());
}

Tensor Module::get_parameter(const std::string& path) const {
  return named("get_parameter", "parameter", path, every_name(*this, true));
}
Tensor Module::get_buffer(const std::string& path) const {
  return named("get_buffer", "buffer", path, every_name(*this, false));
}
std::shared_ptr<Module> Module::get_submodule(const std::string& path) const {
  return named("get_submodule", "module", path, walk(instance_, true).parents_first);
}

void Module::apply(const std::function<void(Module&)>& function) const {
  const NoGrad guard;
  for (const auto& module : walk(instance_).children_first) function(*module);
}

void Module::requires_grad_(bool required) const {
  for (const Tensor& parameter : parameters()) parameter.requires_grad_(required);
}

void Module::to(Device device) const {
  for (const auto& member : all_members(*this))
    convert(member.tensor, member.tensor.dtype(), device);
}

void Module::to(DType dtype) const {
  check_dtype("Module::to", dtype, inexact_types);
  for (const ModuleMember& member : all_members(*this)) {
    const Tensor& tensor = member.tensor;
    if (is_differentiable(tensor.dtype()))
      convert(tensor, is_complex(tensor.dtype()) ? complex_type(dtype) : dtype, tensor.device());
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

}  // namespace nn
}  // namespace spool
