#pragma once

#include <spool/activations.hpp>
#include <spool/nn/module.hpp>

#include <iterator>

namespace spool::nn {
class AnyModule;
}

namespace spool::detail {

template <class Self>
void is_built_in(const Callable<Self>*);

/// Whether its `operator()` is one that sees to the hooks.
template <class T>
concept RunsHooks = std::derived_from<T, nn::Sequential> || std::is_same_v<T, nn::AnyModule> ||
    requires(T* layer) {
  is_built_in(layer);
};

template <class Self>
void is_callable_module(const nn::CallableModule<Self>*);

template <class T>
concept CallsForward = requires(T* layer) {
  is_callable_module(layer);
};

/// A module or a function in a container, whatever its type.
class SPOOL_API StoredLayer {
 public:
  virtual ~StoredLayer() = default;
  virtual Tensor call(Tensor x) = 0;
  /// Null for a function.
  virtual nn::Module* module() = 0;
  virtual std::shared_ptr<StoredLayer> copy() const = 0;

  const void* tag = nullptr;  ///< Each type has its own.
  std::string_view type;

 protected:
  template <class Forward>
  static Tensor with_hooks(const nn::Module& module, Tensor x, const Forward& forward) {
    return module.call_with_hooks(std::move(x), forward);
  }
  [[noreturn]] void refuse_call() const;
};

template <class T>
class StoredAs final : public StoredLayer {
 public:
  explicit StoredAs(T&& given) : layer(std::move(given)) {
    tag = &own_tag;
    type = name_of_type<T>();
  }

  Tensor call(Tensor x) override {
    constexpr bool is_callable = std::is_invocable_r_v<Tensor, T&, Tensor>;
    if constexpr (!std::derived_from<T, nn::Module> && !is_callable) {
      return layer.forward(std::move(x));
    } else if constexpr (!std::derived_from<T, nn::Module> ||
                         (RunsHooks<T> && !takes_forward() && takes_call())) {
      return layer(std::move(x));
    } else if constexpr (takes_forward()) {
      return with_hooks(layer, std::move(x),
                        [&](Tensor input) -> Tensor { return layer.forward(std::move(input)); });
    } else if constexpr (!takes_call()) {
      refuse_call();
    } else {
      return with_hooks(layer, std::move(x),
                        [&](Tensor input) -> Tensor { return layer(std::move(input)); });
    }
  }
  nn::Module* module() override {
    if constexpr (std::derived_from<T, nn::Module>) return &layer;
    return nullptr;
  }
  std::shared_ptr<StoredLayer> copy() const override { return std::make_shared<StoredAs>(*this); }

  static inline char own_tag = 0;
  T layer;

 private:
  /// The call of a CallableModule takes any arguments, so only its `forward` can be asked.
  static constexpr bool takes_call() {
    if constexpr (CallsForward<T>)
      return false;
    else
      return std::is_invocable_r_v<Tensor, T&, Tensor>;
  }
  static constexpr bool takes_forward() {
    return HasForward<T> && (!takes_call() || InheritsCall<T>);
  }
};

}  // namespace spool::detail

namespace spool::nn {

/// One entry of a container, which it does not copy. A function has no parameters.
class SPOOL_API AnyModule : public Module {
 public:
  AnyModule(const AnyModule& other);
  AnyModule(AnyModule&& other) noexcept = default;
  /// @name They rebind a variable. To replace a container's entry, assign to its `at<T>`.
  /// @{
  AnyModule& operator=(const AnyModule& other) & = default;
  AnyModule& operator=(AnyModule&& other) & = default;  // NOLINT(*-noexcept-move-*): as Module's
  /// @}
  ~AnyModule() = default;

  /// @name Runs it, if it maps one tensor to another.
  /// @{
  Tensor forward(Tensor x) const { return stored_->call(std::move(x)); }
  Tensor operator()(Tensor x) const { return forward(std::move(x)); }
  /// @}
  /// The entry as the type that it was added as; null if that is another.
  template <class T>
  T* as() const {
    using Stored = detail::StoredAs<std::remove_const_t<T>>;
    return stored_->tag == &Stored::own_tag ? &static_cast<Stored&>(*stored_).layer : nullptr;
  }

 private:
  friend class detail::Container;
  AnyModule(Module&& handle, std::shared_ptr<detail::StoredLayer> stored)
      : Module(std::move(handle)), stored_(std::move(stored)) {}

  std::shared_ptr<detail::StoredLayer> stored_;
};

}  // namespace spool::nn

namespace spool::detail {

/// Layers of any types, in order, under names. Copies share them.
class SPOOL_API Container : public nn::Module {
 public:
  class Iterator {
   public:
    using value_type = nn::AnyModule;
    using difference_type = std::ptrdiff_t;

    // NOLINTNEXTLINE(readability-const-return-type): so that `auto&` binds to it
    const nn::AnyModule operator*() const { return owner->entry(index); }
    Iterator& operator++() { return ++index, *this; }
    void operator++(int) { ++index; }
    bool operator==(const Iterator&) const = default;

    const Container* owner = nullptr;
    std::int64_t index = 0;
  };

  std::int64_t size() const { return static_cast<std::int64_t>(entries_->size()); }
  Iterator begin() const { return {this, 0}; }
  Iterator end() const { return {this, size()}; }

 protected:
  explicit Container(std::string label) : Module(std::move(label)) {}
  Container(const Container& other);
  Container(Container&& other) noexcept = default;
  Container& operator=(const Container& other) = default;
  Container& operator=(Container&& other) = default;  // NOLINT(*-noexcept-move-*): as Module's
  ~Container() = default;

  template <class T>
  void add_entry(std::string name, T layer) {
    if constexpr (std::derived_from<T, Module>) {
      auto stored = std::make_shared<StoredAs<T>>(register_module(name, std::move(layer)));
      stored->layer.Module::allow_hooks();
      entries_->emplace_back(std::move(name), std::move(stored));
    } else {
      entries_->emplace_back(std::move(name), std::make_shared<StoredAs<T>>(std::move(layer)));
    }
  }
  /// A negative index counts from the end.
  nn::AnyModule entry(std::int64_t index) const;
  std::int64_t index_of(const std::string& name) const;
  template <class T>
  T& entry_as(std::int64_t index) const {
    T* const layer = entry(index).as<T>();
    if (layer == nullptr) refuse_type(index, name_of_type<T>());
    return *layer;
  }

  using Entries = std::vector<std::pair<std::string, std::shared_ptr<StoredLayer>>>;
  SharedState<Entries> entries_{std::make_shared<Entries>()};

 private:
  [[noreturn]] void refuse_type(std::int64_t index, std::string_view wanted) const;
};

/// An argument of `Sequential` beside a function whose name is overloaded, and so has no type.
struct AnyLayer {
  AnyLayer() = default;
  AnyLayer(Tensor (*function)(const Tensor&)) { hold(function); }
  AnyLayer(Tensor (*function)(const Tensor&, const GeluOptions&)) {
    hold([function](const Tensor& x) { return function(x, {}); });
  }
  template <Layer T>
  requires(!std::is_same_v<T, AnyLayer>) AnyLayer(T layer) { hold(std::move(layer)); }

  template <class T>
  void hold(T layer) {
    append_to = [layer = std::move(layer)](auto& owner) mutable { owner.append(std::move(layer)); };
  }

  std::function<void(nn::Sequential&)> append_to;
};

}  // namespace spool::detail

namespace spool::nn {

/// Layers applied in turn, named "0", "1" and so on. It has `size()`, and a range-for gives each as
/// an AnyModule.
class SPOOL_API Sequential : public detail::Container {
 public:
  /// Each layer is a module with `operator()` or `forward`, or a function from Tensor to Tensor.
  template <detail::Layer... Layers>
  explicit Sequential(Layers... layers) : Container("Sequential") {
    Module::allow_hooks();
    (append(std::move(layers)), ...);
  }
  using AnyLayer = detail::AnyLayer;
  /// The same, with functions such as `spool::relu` among up to 16 layers.
  explicit Sequential(AnyLayer a, AnyLayer b = {}, AnyLayer c = {}, AnyLayer d = {},
                      AnyLayer e = {}, AnyLayer f = {}, AnyLayer g = {}, AnyLayer h = {},
                      AnyLayer i = {}, AnyLayer j = {}, AnyLayer k = {}, AnyLayer l = {},
                      AnyLayer m = {}, AnyLayer n = {}, AnyLayer o = {}, AnyLayer p = {});

  /// Adds a last layer.
  template <detail::Layer Layer = Tensor (*)(const Tensor&)>
  void append(Layer layer) {
    add_entry(std::to_string(size()), std::move(layer));
  }
  /// The same for `spool::gelu`.
  template <class = void>
  void append(Tensor (*function)(const Tensor&, const GeluOptions&)) {
    append([function](const Tensor& x) { return function(x, {}); });
  }
  /// One layer. A negative index counts from the end.
  AnyModule operator[](std::int64_t index) const { return entry(index); }
  /// The same as the type that it was added as, which may be assigned to.
  template <class T>
  T& at(std::int64_t index) const {
    return entry_as<T>(index);
  }

  /// Runs the layers.
  Tensor forward(Tensor x) const;
  Tensor operator()(Tensor x) const {
    return call_with_hooks(std::move(x), [&](Tensor input) { return forward(std::move(input)); });
  }
  /// As `nn::clone`.
  Sequential clone() const { return nn::clone(*this); }
};

/// Modules of any types, named "0", "1" and so on, for your own code to call. It has `size()`, and
/// a range-for gives each as an AnyModule.
class SPOOL_API ModuleList : public detail::Container {
 public:
  template <std::derived_from<Module>... Modules>
  explicit ModuleList(Modules... modules) : Container("ModuleList") {
    (append(std::move(modules)), ...);
  }

  /// Adds a last module.
  template <std::derived_from<Module> M>
  void append(M module) {
    add_entry(std::to_string(size()), std::move(module));
  }
  /// One module. A negative index counts from the end.
  AnyModule operator[](std::int64_t index) const { return entry(index); }
  /// The same as the type that it was added as, which may be assigned to.
  template <class T>
  T& at(std::int64_t index) const {
    return entry_as<T>(index);
  }
};

/// Modules of any types by name, in the order of their adding. It has `size()`, and a range-for
/// gives each as an AnyModule.
class SPOOL_API ModuleDict : public detail::Container {
 public:
  ModuleDict() : Container("ModuleDict") {}

  /// Adds a module under a new name.
  template <std::derived_from<Module> M>
  void insert(const std::string& name, M module) {
    add_entry(name, std::move(module));
  }
  /// The names.
  std::vector<std::string> keys() const;
  /// Whether a module has that name.
  bool contains(const std::string& name) const;
  /// One module. If there is none, the Error names it and the nearest.
  AnyModule operator[](const std::string& name) const { return entry(index_of(name)); }
  /// The same as the type that it was added as, which may be assigned to.
  template <class T>
  T& at(const std::string& name) const {
    return entry_as<T>(index_of(name));
  }
};

}  // namespace spool::nn
