#include "core/access.hpp"
#include "core/check.hpp"

#include <spool/spool.hpp>

#include <algorithm>
#include <cmath>

namespace spool::nn {

using detail::fail;

struct Module::State {
  using Named = std::vector<std::pair<std::string, Tensor>>;

  void check_new_name(const std::string& name) const {
    const auto has_it = [&](const auto& entry) { return entry.first == name; };
    if (name.empty() || name.find('.') != std::string::npos)
      fail("Module", "the name \"", name, "\" must not be empty or contain a dot");
    if (std::any_of(parameters.begin(), parameters.end(), has_it) ||
        std::any_of(children.begin(), children.end(), has_it))
      fail("Module", "the name \"", name, "\" is taken");
  }

  bool contains(const State* other) const {
    return other == this || std::any_of(children.begin(), children.end(), [&](const auto& child) {
             return child.second->contains(other);
           });
  }

  void collect(const std::string& prefix, Named& found) const {
    for (const auto& parameter : parameters) {
      const auto is_same = [&](const auto& entry) {
        return detail::same_tensor(entry.second, parameter.second);
      };
      if (std::none_of(found.begin(), found.end(), is_same))
        found.emplace_back(prefix + parameter.first, parameter.second);
    }
    for (const auto& [name, child] : children) child->collect(prefix + name + '.', found);
  }

  Named parameters;
  std::vector<std::pair<std::string, std::shared_ptr<State>>> children;
};

Module::Module() : state_(std::make_shared<State>()) {}

Tensor Module::register_parameter(const std::string& name, const Tensor& value) {
  state_->check_new_name(name);
  return state_->parameters
      .emplace_back(name, (value.is_leaf() ? value : value.detach()).requires_grad_())
      .second;
}

void Module::adopt(const std::string& name, const Module& child) {
  state_->check_new_name(name);
  if (child.state_->contains(state_.get())) fail("Module", "a module cannot be part of itself");
  state_->children.emplace_back(name, child.state_);
}

std::vector<std::pair<std::string, Tensor>> Module::named_parameters() const {
  State::Named found;
  state_->collect("", found);
  return found;
}

std::vector<Tensor> Module::parameters() const {
  std::vector<Tensor> tensors;
  for (const auto& entry : named_parameters()) tensors.push_back(entry.second);
  return tensors;
}

void Module::to(Device device) const {
  for (const Tensor& parameter : parameters()) parameter.set_data(parameter.detach().to(device));
}

void Module::to(DType dtype) const {
  for (const Tensor& parameter : parameters()) parameter.set_data(parameter.detach().to(dtype));
}

void Module::zero_grad() const {
  for (const Tensor& parameter : parameters()) parameter.zero_grad();
}

Linear::Linear(std::int64_t in_features, std::int64_t out_features, const LinearOptions& options) {
  const double bound = in_features > 0 ? 1 / std::sqrt(static_cast<double>(in_features)) : 0;
  weight = register_parameter("weight", (rand({out_features, in_features}) * 2 - 1) * bound);
  if (options.bias) bias = register_parameter("bias", (rand({out_features}) * 2 - 1) * bound);
}

Tensor Linear::forward(const Tensor& x) const { return linear(x, weight, bias); }

Tensor ReLU::forward(Tensor x) const { return relu(std::move(x)); }

Tensor Sequential::forward(Tensor x) const {
  for (const auto& layer : *layers_) x = layer(std::move(x));
  return x;
}

}  // namespace spool::nn
