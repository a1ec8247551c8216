// A clone is an ordinary C++ copy, during which each registered tensor and module that is copied is
// swapped for a counterpart. So a class of the user's needs no code for it.
#include "nn/module_state.hpp"
#include "tape/tensor_impl.hpp"

namespace spool::detail {
namespace {

template <class T>
using Counterparts = std::map<std::shared_ptr<T>, std::shared_ptr<T>>;

struct Cloner {
  std::vector<ModuleMember> clone(std::vector<ModuleMember> members) {
    for (ModuleMember& member : members) {
      Tensor& tensor = member.tensor;
      if (!tensor.defined()) continue;
      const auto [entry, is_new] = tensors.try_emplace(&impl(tensor));
      if (is_new) {
        const bool is_unallocated = impl(tensor).is_unallocated;
        entry->second = is_unallocated ? tensor.detach() : tensor.detach().clone();
        impl(entry->second).is_unallocated = is_unallocated;
        impl(entry->second).is_parameter = is_parameter(tensor);
        entry->second.requires_grad_(tensor.requires_grad());
      }
      tensor = entry->second;
    }
    return members;
  }

  std::shared_ptr<ModuleInstance> clone(const std::shared_ptr<ModuleInstance>& original) {
    if (const auto known = instances.find(original); known != instances.end()) return known->second;
    std::shared_ptr<ModuleState>& state = states[original->state];
    const bool is_first = state == nullptr;
    if (is_first) {
      state = std::make_shared<ModuleState>(*original->state);
      state->members = clone(state->members);
    }
    auto copy = std::make_shared<ModuleInstance>(ModuleInstance{state});
    copy->last_variables = clone(original->variables());
    for (std::size_t i = 0; i < state->children.size(); ++i) {
      std::shared_ptr<ModulePlace>& place = places[original->place(i)];
      if (place == nullptr) {
        place = std::make_shared<ModulePlace>(state.get(), i);
        place->module = clone(original->place(i)->occupant());
      }
      copy->own_places.push_back(place);
      if (is_first) state->children[i].place = place;
    }
    return instances[original] = copy;
  }

  std::unordered_map<const TensorImpl*, Tensor> tensors;
  Counterparts<ModuleState> states;
  Counterparts<ModuleInstance> instances;
  Counterparts<ModulePlace> places;
  Cloner* outer = nullptr;  ///< A copy constructor may clone in turn.
};

SPOOL_THREAD_LOCAL Cloner* cloner = nullptr;

bool has_variable(const ModulePlace& place) {
  const std::lock_guard lock(place.mutex);
  return !place.holders.empty();
}

}  // namespace

std::shared_ptr<ModuleInstance> cloned(const std::shared_ptr<ModuleInstance>& original) {
  const ScopedValue<decltype(clones)> plain_copies(clones, nullptr);
  return cloner->clone(original);
}

std::shared_ptr<ModulePlace> cloned(const std::shared_ptr<ModulePlace>& original) {
  const auto found = cloner->places.find(original);
  return found != cloner->places.end() ? found->second : nullptr;
}

CloningScope::CloningScope() {
  auto* const own = new Cloner;
  own->outer = std::exchange(cloner, own);
  clones = &own->tensors;
}

CloningScope::~CloningScope() {
  const std::unique_ptr<Cloner> own(std::exchange(cloner, cloner->outer));
  clones = cloner != nullptr ? &cloner->tensors : nullptr;
}

void CloningScope::check_complete() const {
  for (const auto& [original, copy] : cloner->places) {
    if (has_variable(*original) && !has_variable(*copy))
      fail("clone", "the copy would still use the original's \"",
           copy->parent->children[copy->index].name,
           "\"; hold a child by value, in a std::vector or in a ModuleList, and not through a "
           "pointer, and clone the module as its own type");
  }
}

}  // namespace spool::detail
