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
}

namespace spool::detail {

struct ModuleAccess;
struct ModuleInstance;
struct ModuleLink;
template <class Self>
class Callable;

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

  /// Prints the tree: each module's label, each tensor's shape and count, and the totals.
  friend SPOOL_API std::ostream& operator<<(std::ostream& out, const Module& module);

 protected:
  /// A module that prints as "Module".
  Module();
  /// `label` is the kind and settings to print, such as "Linear(784, 256)".
  explicit Module(std::string label);

  /// Makes `value` a parameter that requires a gradient, and returns it.
  Tensor register_parameter(const std::string& name, const Tensor& value);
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
  void follow_variables(detail::TensorVariables (*read)(const Module&)) noexcept;

  std::shared_ptr<detail::ModuleInstance> instance_;
  std::shared_ptr<detail::ModuleLink> link_;
  bool is_direct_member_ = false;  ///< `register_module` initialised it, with no container between.
};

/// Layers applied in turn, named "0", "1" and so on.
class SPOOL_API Sequential : public Module {
 public:
  /// Each layer is a module with `operator()` or `forward`, or a function from Tensor to Tensor.
  template <detail::Layer... Layers>
  explicit Sequential(Layers... layers) : Module("Sequential") {
    (append(std::move(layers)), ...);
  }

  /// Adds a last layer.
  template <detail::Layer Layer>
  void append(Layer layer) {
    if constexpr (std::derived_from<Layer, Module>) {
      extend_chain(register_module(std::to_string(layers_->size()), std::move(layer)));
    } else {
      extend_chain(std::move(layer));
    }
  }

  /// Runs the layers.
  Tensor forward(Tensor x) const;
  Tensor operator()(Tensor x) const { return forward(std::move(x)); }

 private:
  template <class Layer>
  void extend_chain(Layer layer) {
    if constexpr (detail::HasForward<Layer> &&
                  (!std::invocable<Layer&, Tensor> || detail::InheritsCall<Layer>)) {
      layers_->emplace_back(
          [layer = std::move(layer)](Tensor x) mutable { return layer.forward(std::move(x)); });
    } else {
      layers_->emplace_back(std::move(layer));
    }
  }

  using Chain = std::vector<std::function<Tensor(Tensor)>>;
  detail::SharedState<Chain> layers_{std::make_shared<Chain>()};
};

}  // namespace spool::nn
