#pragma once

#include "core/check.hpp"
#include "nn/module_state.hpp"

#include <spool/nn/functional.hpp>

// What the constructors of the built-in layers are written with.

namespace spool::detail {

/// Builds what a layer prints as, such as "Conv2d(1, 16, 3, padding=1)".
class Label {
 public:
  template <class... Arguments>
  explicit Label(std::string_view kind, const Arguments&... arguments) : kind_(kind) {
    settings_ << std::boolalpha;
    (add("", arguments), ...);
  }

  /// Adds a setting, unless it has its usual value.
  template <class T>
  Label& with(const std::string& name, const T& value, const std::type_identity_t<T>& usual) {
    if (value != usual) add(name + '=', value);
    return *this;
  }

  operator std::string() const {
    return kind_ + (settings_.str().empty() ? "" : '(' + settings_.str().substr(2) + ')');
  }

 private:
  void add(const std::string& prefix, const auto& value) { settings_ << ", " << prefix << value; }
  void add(const std::string& prefix, const Size2d& size) {
    size.height == size.width ? add(prefix, size.height)
                              : add(prefix, Shape{size.height, size.width});
  }
  void add(const std::string& prefix, const Size3d& size) {
    size == size.depth ? add(prefix, size.depth)
                       : add(prefix, Shape{size.depth, size.height, size.width});
  }
  void add(const std::string& prefix, const Dims& shape) {
    shape.size() == 1 ? add(prefix, shape[0]) : add(prefix, Shape(shape));
  }

  std::string kind_;
  TextStream settings_;
};

/// Makes and registers a layer's tensors, as its options and this thread's `LayerDefaults` say.
class Maker {
 public:
  /// With `has_variables`, the layer's public tensors are to hold them.
  Maker(const nn::Module& layer, const auto& options, bool has_variables = true)
      : Maker(layer, options.dtype, options.device, has_variables) {}

  /// `draw` gives float32 on the CPU, so that a seed gives one model everywhere.
  Tensor drawn(const std::string& name, const Shape& shape,
               const std::function<Tensor()>& draw) const;
  /// Within 1 / sqrt(fan_in) of zero.
  Tensor uniform(const std::string& name, const Shape& shape, std::int64_t fan_in) const;
  /// An integer `value` makes int64.
  Tensor filled(const std::string& name, const Shape& shape, Scalar value,
                Role role = Role::parameter) const;

 private:
  Maker(const nn::Module& layer, std::optional<DType> dtype, std::optional<Device> device,
        bool has_variables);

  const nn::Module& layer_;
  DType dtype_;
  Device device_;
  bool has_variables_;
};

/// A user's tensor, as this thread's `LayerDefaults` would have it.
Tensor with_layer_defaults(const Tensor& value, Role role);

/// A tensor that has a shape, and no memory for it.
Tensor unallocated(const Shape& shape, DType dtype, Device device);

inline double checked_probability(std::string_view op, std::string_view name, double p) {
  if (!(p >= 0 && p <= 1)) fail(op, name, " must be from 0 to 1, not ", p);
  return p;
}

/// Whether this thread's new layers are unallocated.
bool makes_unallocated();

}  // namespace spool::detail
