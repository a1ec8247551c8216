#pragma once

#include <spool/detail/shared_state.hpp>
#include <spool/tensor_map.hpp>

#include <concepts>
#include <functional>
#include <iosfwd>
#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace spool::nn {
class Sequential;
template <class Self>
class CallableModule;
}  // namespace spool::nn

namespace spool::detail {

struct ModuleAccess;
struct ModuleInstance;
struct ModuleLink;
template <class Self>
class Callable;
class Container;
class StoredLayer;

/// The public tensors of a built-in layer, by name.
using TensorVariables = std::vector<std::pair<std::string_view, const Tensor*>>;

void is_library_call(Tensor (nn::Sequential::*)(Tensor) const);
template <class Self>
void is_library_call(Tensor (Callable<Self>::*)(Tensor) const);

/// Whether its `operator()` is one of Spool's, which would miss the `forward` of a derived class.
template <class T>
concept InheritsCall = requires {
  is_library_call(&T::operator());
};

template <class T>
concept HasForward = requires(T& layer, Tensor x) {
  { layer.forward(std::move(x)) } -> std::convertible_to<Tensor>;
};

/// What `Sequential` can run.
template <class T>
concept Layer = std::invocable<T&, Tensor> || HasForward<T>;

/// As the compiler spells it, with no need of RTTI.
template <class T>
constexpr std::string_view name_of_type() {
  const std::string_view function = __PRETTY_FUNCTION__;
  const std::size_t start = function.find("T = ") + 4;
  return function.substr(start, function.find_first_of(";]", start) - start);
}

/// While it lives, a module that this thread copies gets tensors of its own.
class SPOOL_API CloningScope {
 public:
  CloningScope();
  CloningScope(const CloningScope&) = delete;
  CloningScope& operator=(const CloningScope&) = delete;
  ~CloningScope();
  /// Throws if the copy still uses a child of the original.
  void check_complete() const;
};

}  // namespace spool::detail

namespace spool::nn {

/// Options of `Module::register_buffer`.
struct BufferOptions {
  bool persistent = true;  ///< Whether the buffer is part of `state_dict()`.
};

/// Options of `Module::load_state_dict`.
struct LoadStateOptions {
  bool strict = true;  ///< Whether missing and unexpected keys are errors.
};

/// The keys that `Module::load_state_dict` passed over.
struct IncompatibleKeys {
  std::vector<std::string> missing_keys;     ///< In the module, and not in the map.
  std::vector<std::string> unexpected_keys;  ///< In the map, and not in the module.
};

/// The base of layers and models: a tree of named parameters and buffers. Copying a module shares
/// them, and its mode.
class SPOOL_API Module {
 public:
  /// @name Assigning to the variable that holds a registered module replaces it in its parent.
  /// @{
  Module(const Module& other);
  Module(Module&& other) noexcept;
  Module& operator=(const Module& other);
  Module& operator=(Module&& other);  // NOLINT(*-noexcept-move-*): it refuses a cycle
  ~Module();
  /// @}

  /// Every parameter here and below, once each, in order of registration.
  std::vector<Tensor> parameters() const;
  /// As `parameters`, each with its dotted path, such as "0.weight".
  std::vector<std::pair<std::string, Tensor>> named_parameters() const;
  /// Every buffer here and below, once each, in order of registration.
  std::vector<Tensor> buffers() const;
  /// As `buffers`, each with its dotted path.
  std::vector<std::pair<std::string, Tensor>> named_buffers() const;
  /// This module and all below it, once each, parents first.
  std::vector<std::shared_ptr<Module>> modules() const;
  /// As `modules`, each with its dotted path; that of this one is empty.
  std::vector<std::pair<std::string, std::shared_ptr<Module>>> named_modules() const;
  /// @name What has that dotted path. If nothing does, the Error names it and the nearest.
  /// @{
  Tensor get_parameter(const std::string& path) const;
  Tensor get_buffer(const std::string& path) const;
  std::shared_ptr<Module> get_submodule(const std::string& path) const;
  /// @}
  /// Calls `function` on each of `modules`, children first, under `NoGrad`.
  void apply(const std::function<void(Module&)>& function) const;
  /// The built-in layer that this module is, such as a `Linear`; null if it is another. For those
  /// that do not map one tensor to another or have no tensors of their own, use `named_parameters`.
  template <class Layer>
  requires std::derived_from<Layer, detail::Callable<Layer>>
  const Layer* as() const {
    return static_cast<const Layer*>(layer_of_type(detail::name_of_type<Layer>()));
  }

  /// Freezes the parameters, or lets them train again.
  void requires_grad_(bool required = true) const;
  /// Moves the parameters and buffers to a device. Layers and optimizers that hold them follow.
  void to(Device device) const;
  /// Casts the parameters, and all buffers but integer and boolean ones, to a floating-point or
  /// complex dtype. A complex tensor stays complex, and takes that dtype's precision.
  void to(DType dtype) const;
  /// Drops the parameters' gradients.
  void zero_grad() const;

  /// Puts this module and those below it in training mode, where they start, or out of it. With
  /// `capture`, call it between steps.
  void train(bool mode = true) const;
  /// As `train(false)`.
  void eval() const { train(false); }
  /// Whether this module is in training mode.
  bool is_training() const;

  /// The parameters and persistent buffers by dotted path, off the tape and not copied. A tied
  /// tensor appears under each of its names.
  TensorMap state_dict() const;
  /// Copies `state` into the parameters and persistent buffers, which keep their memory, dtype and
  /// device. If a key is misshapen, or when strict missing or unexpected, it lists them all in an
  /// Error and changes nothing.
  IncompatibleKeys load_state_dict(const TensorMap& state,
                                   const LoadStateOptions& options = {}) const;

  /// The same, but it uses `state` up, and unallocated parameters take over its memory.
  IncompatibleKeys load_state_dict(TensorMap&& state, const LoadStateOptions& options = {}) const;

  /// Calls `hook(input, output)` after each call of this module, with its first argument and
  /// result. If that returns a defined tensor, it replaces the output. Gives a number for
  /// `remove_hook`.
  template <std::invocable<const Tensor&, const Tensor&> Hook>
  std::size_t register_forward_hook(Hook hook) const {
    return add_hook(false, [hook = std::move(hook)](const Tensor& x, const Tensor& y) mutable {
      return replacement(hook, x, y);
    });
  }
  /// The same before each call, for `hook(input)`, which may replace the input.
  template <std::invocable<const Tensor&> Hook>
  std::size_t register_forward_pre_hook(Hook hook) const {
    return add_hook(true, [hook = std::move(hook)](const Tensor& x, const Tensor& /*y*/) mutable {
      return replacement(hook, x);
    });
  }
  /// Undoes the registration of a hook.
  void remove_hook(std::size_t hook) const;

  /// Prints the tree: each module's label, each tensor's shape and count, and the totals.
  friend SPOOL_API std::ostream& operator<<(std::ostream& out, const Module& module);

 protected:
  /// A module that prints as "Module".
  Module();
  /// `label` is the kind and settings to print, such as "Linear(784, 256)".
  explicit Module(std::string label);

  /// Makes `value` a parameter, and returns it. It requires a gradient, unless it is a frozen
  /// parameter already, which is then tied.
  Tensor register_parameter(const std::string& name, const Tensor& value);
  /// The same, frozen or not as it says.
  Tensor register_parameter(const std::string& name, const Tensor& value, bool requires_grad);
  /// Makes `value` state that has no gradient, such as a running mean, and returns it. Update it in
  /// place, as assigning to a variable only rebinds that variable.
  Tensor register_buffer(const std::string& name, const Tensor& value,
                         const BufferOptions& options = {});
  /// @name Makes `child` part of this module, and returns it for a variable to keep.
  /// @{
  template <std::derived_from<Module> M>
  M register_module(const std::string& name, M&& child) requires(!std::is_const_v<M>) {
    return adopted_child<M>(name, std::forward<M>(child), nullptr);
  }
  template <std::derived_from<Module> M>
  M register_module(const std::string& name, const M& child) {
    return adopted_child<std::remove_const_t<M>>(name, child, nullptr);
  }
  template <std::derived_from<Module> M>
  M register_module(const std::string& name, M& child) requires(!std::is_const_v<M>) {
    return adopted_child<M>(name, child, &child);
  }
  /// @}

 private:
  friend struct detail::ModuleAccess;
  template <class Self>
  friend class detail::Callable;
  template <class Self>
  friend class CallableModule;
  friend class Sequential;
  friend class detail::Container;
  friend class detail::StoredLayer;

  using Hook = std::function<Tensor(const Tensor& input, const Tensor& output)>;
  static Tensor replacement(auto& hook, const auto&... tensors) {
    if constexpr (std::is_void_v<decltype(hook(tensors...))>) {
      return hook(tensors...), Tensor();
    } else {
      return hook(tensors...);
    }
  }
  std::size_t add_hook(bool is_before, Hook hook) const;
  /// Notes that its calls pass `call_with_hooks`.
  void allow_hooks() const;
  /// Whether a call has to run any. It throws if a parameter is unallocated.
  bool has_hooks() const;
  /// With no output, those that come before the call.
  Tensor run_hooks(const Tensor& input, const Tensor* output) const;
  template <class Forward>
  auto call_with_hooks(Tensor x, const Forward& forward) const {
    if (!has_hooks()) return forward(std::move(x));
    x = run_hooks(x, nullptr);
    auto result = forward(Tensor(x));
    if constexpr (std::is_same_v<decltype(result), Tensor>) {
      result = run_hooks(x, &result);
    } else if constexpr (requires { result.output; }) {
      result.output = run_hooks(x, &result.output);
    } else {
      refuse_hooks_on_result();
    }
    return result;
  }
  void refuse_hooks_on_result() const;

  /// Another handle on that very object.
  Module(std::in_place_t /*tag*/, std::shared_ptr<detail::ModuleInstance> instance)
      : instance_(std::move(instance)) {}
  const Module* layer_of_type(std::string_view type) const;

  template <class M, class Argument>
  M adopted_child(const std::string& name, Argument&& argument, Module* variable) {
    M child(std::forward<Argument>(argument));
    adopt(name, child, variable);
    return child;
  }
  void adopt(const std::string& name, Module& child, Module* argument);
  void assign_module(const Module& other, bool is_move);
  /// Whether this transfer is part of the parent's. If so, this becomes that parent's variable.
  bool join_parent(const Module& other, bool is_move, bool is_assignment);
  void link_as_copy(const Module& other);
  void follow_variables(detail::TensorVariables (*read)(const Module&),
                        std::string_view type) noexcept;

  std::shared_ptr<detail::ModuleInstance> instance_;
  std::shared_ptr<detail::ModuleLink> link_;
  bool is_direct_member_ = false;  ///< `register_module` initialised it, with no container between.
  bool is_found_ = false;          ///< It came from a search of the tree, and no variable holds it.
};

/// A copy of a module that shares no parameter, buffer or mode with it. Ties within it stay.
template <std::derived_from<Module> M>
M clone(const M& module) {
  const detail::CloningScope scope;
  M copy(module);
  scope.check_complete();
  return copy;
}

/// A base for a module of your own that defines `forward`, whose first argument is a tensor. Called
/// as a function, it runs that and its hooks.
template <class Self>
class CallableModule : public Module {
 public:
  /// Gives what `forward` does.
  template <class... Rest>
  auto operator()(Tensor x, Rest&&... rest) const {
    return call_with_hooks(std::move(x), [&](Tensor input) {
      return static_cast<const Self&>(*this).forward(std::move(input), std::forward<Rest>(rest)...);
    });
  }
  /// The same for a `forward` that is not const.
  template <class... Rest>
  auto operator()(Tensor x, Rest&&... rest) {
    return call_with_hooks(std::move(x), [&](Tensor input) {
      return static_cast<Self&>(*this).forward(std::move(input), std::forward<Rest>(rest)...);
    });
  }
  /// As `nn::clone`.
  Self clone() const { return nn::clone(static_cast<const Self&>(*this)); }

 protected:
  /// `label` is what it prints as.
  explicit CallableModule(std::string label = "Module") : Module(std::move(label)) {
    allow_hooks();
  }
};

/// Options of `LayerDefaults`.
struct LayerDefaultOptions {
  std::optional<DType> dtype = {};    ///< Of parameters, and of built-in layers' statistics.
  std::optional<Device> device = {};  ///< Of parameters and buffers.
  /// Weights that would be drawn at random get no memory until `load_state_dict`.
  bool unallocated = false;
};

/// Sets how this thread makes modules, until the guard's scope ends. A layer's own options come
/// first.
class SPOOL_API LayerDefaults {
 public:
  explicit LayerDefaults(const LayerDefaultOptions& options);
  LayerDefaults(const LayerDefaults&) = delete;
  LayerDefaults& operator=(const LayerDefaults&) = delete;
  ~LayerDefaults();

 private:
  LayerDefaultOptions outer_;
};

}  // namespace spool::nn

// Programs find `Sequential` through this header too.
#include <spool/nn/containers.hpp>
