#include "nn/making.hpp"

#include "core/dtype.hpp"
#include "tape/tensor_impl.hpp"

#include <spool/factories.hpp>
#include <spool/operators.hpp>

#include <cmath>

namespace spool {
namespace detail {
namespace {

SPOOL_THREAD_LOCAL nn::LayerDefaultOptions defaults;

}  // namespace

Maker::Maker(const nn::Module& layer, std::optional<DType> dtype, std::optional<Device> device,
             bool has_variables)
    : layer_(layer),
      dtype_(dtype.value_or(defaults.dtype.value_or(default_type()))),
      device_(device.value_or(defaults.device.value_or(cpu))),
      has_variables_(has_variables) {
  check_dtype(ModuleAccess::instance(layer).state->label, dtype_, inexact_types);
}

Tensor Maker::drawn(const std::string& name, const Shape& shape,
                    const std::function<Tensor()>& draw) const {
  return ModuleAccess::add_member(
      layer_,
      {name,
       defaults.unallocated ? unallocated(shape, dtype_, device_) : draw().to(dtype_).to(device_),
       Role::parameter, has_variables_});
}

Tensor Maker::uniform(const std::string& name, const Shape& shape, std::int64_t fan_in) const {
  return drawn(name, shape, [&] {
    return (rand(shape) * 2 - 1) * (fan_in > 0 ? 1 / std::sqrt(static_cast<double>(fan_in)) : 0);
  });
}

Tensor Maker::filled(const std::string& name, const Shape& shape, Scalar value, Role role) const {
  return ModuleAccess::add_member(
      layer_, {name, full(shape, value, {value.dtype() == int64 ? int64 : dtype_, device_}), role,
               has_variables_});
}

Tensor with_layer_defaults(const Tensor& value, Role role) {
  if (is_parameter(value)) return value;  // It is being tied.
  const bool is_cast =
      role == Role::parameter && defaults.dtype && is_floating_point(value.dtype());
  return value.to(defaults.device.value_or(value.device()),
                  is_cast ? *defaults.dtype : value.dtype());
}

bool makes_unallocated() { return defaults.unallocated; }

Tensor unallocated(const Shape& shape, DType dtype, Device device) {
  count_elements(shape);
  Tensor placeholder = full({}, NAN, {dtype, device}).expand(shape).detach();
  impl(placeholder).is_unallocated = placeholder.numel() != 0;
  return placeholder;
}

void check_allocated(std::string_view op, const ModuleMember& member) {
  if (impl(member.tensor).is_unallocated)
    fail(op, "the parameter ", member.name,
         " was made unallocated, and load_state_dict has not given it a value");
}

}  // namespace detail

nn::LayerDefaults::LayerDefaults(const LayerDefaultOptions& options) : outer_(detail::defaults) {
  if (options.dtype) detail::check_dtype("LayerDefaults", *options.dtype, detail::inexact_types);
  detail::defaults = {options.dtype ? options.dtype : outer_.dtype,
                      options.device ? options.device : outer_.device,
                      options.unallocated || outer_.unallocated};
}

nn::LayerDefaults::~LayerDefaults() { detail::defaults = outer_; }

}  // namespace spool
