#pragma once

#include <spool/nn/module.hpp>

#include <atomic>
#include <cstdint>
#include <map>
#include <mutex>
#include <unordered_set>

// A module lists what its own variables hold. So beside the state that its copies share, each
// object has an Instance, and each child sits in a Place that follows one variable.

namespace spool::detail {

enum class Role : std::uint8_t {
  parameter,
  buffer,
  optional_buffer,   ///< Older files lack it.
  transient_buffer,  ///< No file has it.
};

struct ModuleMember {
  std::string name;
  Tensor tensor;
  Role role;
  bool has_variable = false;  ///< One of a built-in layer's public tensors holds it.
};

struct ModulePlace;

/// What the copies of a module share.
struct ModuleState {
  struct Child {
    std::string name;
    std::shared_ptr<ModulePlace> place;  ///< In the object that registered it.
  };

  struct Hook {
    std::size_t number;
    bool is_before;
    /// Shared, so that it outlives its removal during a call.
    std::shared_ptr<std::function<Tensor(const Tensor& input, const Tensor& output)>> function;
  };

  std::string label;
  bool training = true;
  std::vector<ModuleMember> members;
  std::vector<Child> children;
  std::unordered_set<std::string> names;
  std::vector<Hook> hooks;
  bool allows_hooks = false;
  bool was_unallocated = false;  ///< One of its own members was so at its making.
};

/// One module object, and those that it was moved to.
struct ModuleInstance {
  /// The tensors of this module alone, as its variables hold them now, but for any that is cleared.
  std::vector<ModuleMember> members() const;
  /// Those that a built-in layer has variables for, cleared or not.
  std::vector<ModuleMember> variables() const;
  const std::shared_ptr<ModulePlace>& place(std::size_t child) const;
  /// Whether `found` holds for this module or any below it.
  bool any_below(const std::function<bool(const ModuleInstance&)>& found) const;

  std::shared_ptr<ModuleState> state;
  /// The places of the children that were copied along with this object; null for the others.
  std::vector<std::shared_ptr<ModulePlace>> own_places = {};
  /// A built-in layer while it lives, and how to read its variables.
  const nn::Module* layer = nullptr;
  TensorVariables (*read_variables)(const nn::Module&) = nullptr;
  std::string_view layer_type = {};
  /// What those held when the layer was last copied or overwritten.
  std::vector<ModuleMember> last_variables = {};
};

/// Where a child sits in its parent. C++ does not say which variable ends up with the result of
/// `register_module`, so it is taken to be the oldest living one among that and its copies.
struct ModulePlace {
  /// The linked objects, oldest first.
  using Holders = std::map<std::uint64_t, std::shared_ptr<ModuleInstance>>;

  ModulePlace(const ModuleState* parent, std::size_t index);
  std::shared_ptr<ModuleInstance> occupant() const;

  const ModuleState* const parent;
  const std::size_t index;
  /// How many transfers of parents had begun when the variable arrived. It is part of none of them.
  std::atomic<std::uint64_t> settled_at;

  mutable std::mutex mutex;  ///< Threads may copy one module at once. It guards all below.
  std::shared_ptr<ModuleInstance> module;
  Holders holders;
  std::uint64_t links_made = 0;
  /// Those that were left with the child that the latest assignment replaced.
  Holders former_holders;
};

/// The library's way into a module.
struct ModuleAccess {
  static const ModuleInstance& instance(const nn::Module& module) { return *module.instance_; }
  /// Registers a tensor, and gives the handle for a variable to keep.
  static Tensor add_member(const nn::Module& module, ModuleMember member);
  static nn::Module handle_on(std::shared_ptr<ModuleInstance> instance) {
    return {std::in_place, std::move(instance)};
  }
  static nn::Module handle_on(const nn::Module& module) { return handle_on(module.instance_); }
  static std::shared_ptr<nn::Module> found(std::shared_ptr<ModuleInstance> instance) {
    std::shared_ptr<nn::Module> handle(new nn::Module(std::in_place, std::move(instance)));
    handle->is_found_ = true;
    return handle;
  }
  static nn::Module blank() { return {}; }
};

/// While this thread clones modules: the counterpart of an object, made on demand, and that of a
/// place, if its parent has one.
std::shared_ptr<ModuleInstance> cloned(const std::shared_ptr<ModuleInstance>& original);
std::shared_ptr<ModulePlace> cloned(const std::shared_ptr<ModulePlace>& original);

/// Whether some module has registered it as one.
bool is_parameter(const Tensor& tensor);

/// Throws in the name of `op` if the member has no memory yet.
void check_allocated(std::string_view op, const ModuleMember& member);

/// Every member in and below a module, under each of its dotted paths.
std::vector<ModuleMember> all_members(const nn::Module& module);

/// The checks of `Module::load_state_dict`, with none of its writes.
nn::IncompatibleKeys check_state_dict(const nn::Module& module, const TensorMap& state,
                                      const nn::LoadStateOptions& options = {});

/// Throws unless `name` can name a new part of the module, and reserves it.
void claim_name(ModuleState& state, const std::string& name);

}  // namespace spool::detail
