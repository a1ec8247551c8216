#include "core/dtype.hpp"
#include "nn/module_state.hpp"
#include "tape/tensor_impl.hpp"

namespace spool::detail {
namespace {

/// Why `value` cannot be loaded into `target`; empty if it can.
std::string misfit(const Tensor& value, const Tensor& target) {
  detail::TextStream cause;
  if (!value.defined()) {
    cause << "is undefined";
  } else if (value.shape() != target.shape()) {
    cause << "has shape " << value.shape() << " and the module's has " << target.shape();
  } else if (is_complex(value.dtype()) && !is_complex(target.dtype())) {
    cause << "is " << value.dtype() << " and the module's is " << target.dtype();
  } else if (impl(target).repeats()) {
    cause << "is an expanded view in the module, which cannot be written";
  }
  return cause.str();
}

std::string listing(std::string_view heading, const std::vector<std::string>& items) {
  std::string text;
  for (const std::string& item : items)
    text += (text.empty() ? "\n  " + std::string(heading) + " keys: " : ", ") + item;
  return text;
}

}  // namespace

nn::IncompatibleKeys check_state_dict(const nn::Module& module, const TensorMap& state,
                                      const nn::LoadStateOptions& options) {
  std::map<std::string, ModuleMember> targets;
  for (const ModuleMember& member : all_members(module)) {
    if (member.role != Role::transient_buffer) targets.emplace(member.name, member);
  }
  nn::IncompatibleKeys keys;
  std::vector<std::string> misshapen;
  for (const auto& [name, target] : targets) {
    if (!state.contains(name)) {
      if (!options.strict || target.role != Role::optional_buffer)
        keys.missing_keys.push_back(name);
    } else if (const std::string cause = misfit(state.at(name), target.tensor); !cause.empty()) {
      misshapen.push_back((name + ' ').append(cause));
    }
  }
  for (const auto& entry : state) {
    if (!targets.contains(entry.first)) keys.unexpected_keys.push_back(entry.first);
  }
  if (!misshapen.empty() ||
      (options.strict && !(keys.missing_keys.empty() && keys.unexpected_keys.empty()))) {
    fail("load_state_dict", "the tensors do not fit the module, which is unchanged",
         listing("missing", keys.missing_keys), listing("unexpected", keys.unexpected_keys),
         listing("misshapen", misshapen));
  }
  return keys;
}

}  // namespace spool::detail
