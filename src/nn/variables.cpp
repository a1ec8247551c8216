// Copying, moving and assigning modules, so that each lists the layers that its variables hold.
#include "core/check.hpp"
#include "nn/module_state.hpp"
#include "tape/tensor_impl.hpp"

#include <algorithm>
#include <array>

namespace spool {
namespace detail {

/// Makes an object one of the holders of a place. A move shares the link, and a copy gets its own.
struct ModuleLink {
  ModuleLink(const std::shared_ptr<ModulePlace>& target, std::shared_ptr<ModuleInstance> holder)
      : place(target) {
    const std::lock_guard lock(target->mutex);
    age = target->links_made++;
    target->holders.emplace(age, std::move(holder));
    target->module = target->holders.begin()->second;
  }
  ModuleLink(const ModuleLink&) = delete;
  ModuleLink& operator=(const ModuleLink&) = delete;
  ~ModuleLink() {
    const std::shared_ptr<ModulePlace> target = place.lock();
    if (!target) return;
    const std::lock_guard lock(target->mutex);
    target->holders.erase(age);
    target->former_holders.erase(age);
    if (!target->holders.empty()) target->module = target->holders.begin()->second;
  }

  std::weak_ptr<ModulePlace> place;
  std::uint64_t age;
};

namespace {

using InstancePointer = std::shared_ptr<ModuleInstance>;

/// Numbers the copies, moves and assignments of parents.
std::atomic<std::uint64_t> transfers_begun = 0;

/// What an object is to the place that it is linked to.
struct Standing {
  std::shared_ptr<ModulePlace> place;  ///< Null unless the object has the place's present child.
  bool is_variable = false;            ///< Assigning to it replaces that child.
};

Standing standing_of(const std::shared_ptr<ModuleLink>& link, const InstancePointer& instance) {
  const std::shared_ptr<ModulePlace> place = link ? link->place.lock() : nullptr;
  if (!place) return {};
  const std::lock_guard lock(place->mutex);
  const auto holder = place->holders.find(link->age);
  if (holder == place->holders.end() || holder->second != instance) return {};
  return {place, holder == place->holders.begin()};
}

/// A copy, move or assignment of one object.
struct Transfer {
  Transfer() = default;
  Transfer(const nn::Module& from, const nn::Module& to, bool is_move, bool is_assignment)
      : distance(reinterpret_cast<std::uintptr_t>(&to) - reinterpret_cast<std::uintptr_t>(&from)),
        is_move(is_move),
        is_assignment(is_assignment) {}

  std::uintptr_t distance = 0;
  bool is_move = false;
  bool is_assignment = false;
};

/// A class transfers its Module base first and its variables after. This thread's latest transfers
/// of parents tell such a variable from a layer that the program copies or assigns by itself.
class RecentParents {
 public:
  static void note(const InstancePointer& parent, const Transfer& transfer) noexcept {
    if (parent->state->children.empty() || of_this_thread() == nullptr) return;
    RecentParents& recent = *of_this_thread();
    if (recent.count_ == recent.entries_.size()) {
      std::shift_left(recent.entries_.begin(), recent.entries_.end(), 1);
      --recent.count_;
    }
    recent.entries_[recent.count_++] = {parent, ++transfers_begun, transfer};
  }

  /// The parent that the variable of `place` is being transferred with, if there is one.
  static InstancePointer carrying(const ModulePlace& place, const Transfer& transfer,
                                  bool is_direct_member) noexcept {
    if (of_this_thread() == nullptr) return nullptr;
    RecentParents& recent = *of_this_thread();
    for (std::size_t i = recent.count_; i-- > 0;) {
      const auto& [weak_parent, number, whole] = recent.entries_[i];
      if (number <= place.settled_at) break;
      InstancePointer parent = weak_parent.lock();
      if (!parent || parent->state.get() != place.parent ||
          parent->place(place.index).get() != &place)
        continue;
      // The elements of a container that is copied may land anywhere.
      const bool could_be_element =
          !is_direct_member && !whole.is_move && (whole.is_assignment || !transfer.is_assignment);
      if (whole.distance != transfer.distance && !could_be_element) continue;
      recent.count_ = i + 1;
      return parent;
    }
    return nullptr;
  }

 private:
  /// On the heap, as `dlopen` has little room for this library's thread-local data. A global
  /// object's destructor runs after the thread's, and gets another list, which is never freed.
  static RecentParents* of_this_thread() noexcept {
    thread_local RecentParents* recent = nullptr;
    struct Cleanup {
      ~Cleanup() { delete std::exchange(recent, nullptr); }
    };
    if (recent == nullptr) {
      thread_local const Cleanup cleanup;
      recent = new (std::nothrow) RecentParents;
    }
    return recent;
  }

  struct Entry {
    std::weak_ptr<ModuleInstance> parent;
    std::uint64_t number = 0;
    Transfer transfer;
  };
  std::array<Entry, 32> entries_;
  std::size_t count_ = 0;
};

InstancePointer copy_of(const ModuleInstance& source) {
  auto copy = std::make_shared<ModuleInstance>(ModuleInstance{source.state, source.own_places});
  copy->last_variables = source.variables();
  return copy;
}

/// With `keeps_former`, the replacement can be undone though no copy of the old child is left.
void replace_child(ModulePlace& place, const ModuleLink& link, const InstancePointer& child,
                   bool keeps_former) {
  const auto is_parent = [&](const ModuleInstance& below) {
    return below.state.get() == place.parent && below.place(place.index).get() == &place;
  };
  if (child->any_below(is_parent)) fail("Module", "a module cannot be part of itself");
  ModulePlace::Holders holders{{link.age, child}};
  const std::lock_guard lock(place.mutex);
  place.module = child;
  place.former_holders = std::exchange(place.holders, std::move(holders));
  auto former = place.former_holders.extract(link.age);
  if (!keeps_former) return;
  former.key() = place.links_made++;
  place.former_holders.insert(std::move(former));
}

/// A variable that is registered once more was only on loan, as in a loop that makes layers. So its
/// latest assignment replaced nothing.
void undo_replacement(ModulePlace& place) {
  const std::lock_guard lock(place.mutex);
  if (place.former_holders.empty()) return;
  place.holders = std::exchange(place.former_holders, {});
  place.module = place.holders.begin()->second;
}

/// Gives the member of that name the variable's tensor, or adds one.
void overlay(const ModuleMember& variable, std::vector<ModuleMember>& members) {
  const auto member = std::ranges::find(members, variable.name, &ModuleMember::name);
  if (member == members.end()) {
    members.push_back(variable);
  } else if (member->has_variable) {
    member->tensor = variable.tensor;
  }
}

}  // namespace

ModulePlace::ModulePlace(const ModuleState* parent, std::size_t index)
    : parent(parent), index(index), settled_at(transfers_begun.load()) {}

std::shared_ptr<ModuleInstance> ModulePlace::occupant() const {
  const std::lock_guard lock(mutex);
  return module;
}

const std::shared_ptr<ModulePlace>& ModuleInstance::place(std::size_t child) const {
  return child < own_places.size() && own_places[child] ? own_places[child]
                                                        : state->children[child].place;
}

bool ModuleInstance::any_below(const std::function<bool(const ModuleInstance&)>& found) const {
  if (found(*this)) return true;
  for (std::size_t i = 0; i < state->children.size(); ++i) {
    if (place(i)->occupant()->any_below(found)) return true;
  }
  return false;
}

std::vector<ModuleMember> ModuleInstance::members() const {
  std::vector<ModuleMember> found = state->members;
  for (const ModuleMember& variable : variables()) overlay(variable, found);
  std::erase_if(found, [](const ModuleMember& member) { return !member.tensor.defined(); });
  return found;
}

std::vector<ModuleMember> ModuleInstance::variables() const {
  std::vector<ModuleMember> found = last_variables;
  if (layer == nullptr) return found;
  for (const auto& [name, variable] : read_variables(*layer)) {
    // The result of an op is computed from parameters, as in weight normalization, and is none.
    if (!variable->defined() || variable->is_leaf())
      overlay({std::string(name), *variable, Role::parameter, true}, found);
  }
  return found;
}

}  // namespace detail

namespace nn {

using namespace detail;

Module::Module(const Module& other)
    : instance_(copy_of(*(clones != nullptr ? cloned(other.instance_) : other.instance_))) {
  if (clones != nullptr) {
    const auto [place, is_variable] = standing_of(other.link_, other.instance_);
    if (const auto own = is_variable ? cloned(place) : nullptr) {
      link_ = std::make_shared<ModuleLink>(own, instance_);
      is_direct_member_ = other.is_direct_member_;
    }
    return;
  }
  if (!join_parent(other, false, false)) link_as_copy(other);
  RecentParents::note(instance_, {other, *this, false, false});
}

// NOLINTNEXTLINE(*-move-constructor-init): a module that was moved from still works
Module::Module(Module&& other) noexcept : instance_(other.instance_), link_(other.link_) {
  join_parent(other, true, false);
  RecentParents::note(instance_, {other, *this, true, false});
}

Module& Module::operator=(const Module& other) {
  if (this != &other) assign_module(other, false);
  return *this;
}

Module& Module::operator=(Module&& other) {  // NOLINT(*-noexcept-move-*): it refuses a cycle
  if (this != &other) assign_module(other, true);
  return *this;
}

Module::~Module() {
  if (instance_->layer == this) instance_->layer = nullptr;
}

void Module::link_as_copy(const Module& other) {
  const std::shared_ptr<ModulePlace> place = standing_of(other.link_, other.instance_).place;
  link_ = place ? std::make_shared<ModuleLink>(place, instance_) : nullptr;
}

bool Module::join_parent(const Module& other, bool is_move, bool is_assignment) {
  const auto [place, is_variable] = standing_of(other.link_, other.instance_);
  if (!is_variable) return false;
  const InstancePointer parent = RecentParents::carrying(
      *place, {other, *this, is_move, is_assignment}, other.is_direct_member_);
  if (!parent) return false;
  is_direct_member_ = other.is_direct_member_;
  if (is_move) {
    link_ = other.link_;
    place->settled_at = transfers_begun.load();
  } else {
    const auto own_place = std::make_shared<ModulePlace>(place->parent, place->index);
    link_ = std::make_shared<ModuleLink>(own_place, instance_);
    parent->own_places.resize(parent->state->children.size());
    parent->own_places[place->index] = own_place;
  }
  return true;
}

void Module::assign_module(const Module& other, bool is_move) {
  if (is_found_)
    fail(
        "Module::operator=",
        "a module from get_submodule, modules or apply is only a handle, so its parent would go on "
        "calling the old one; assign to the variable that holds it, or to a container's at<T>()");
  const Standing own = standing_of(link_, instance_);
  const Standing source = standing_of(other.link_, other.instance_);
  // Layers that shift within a container, or arrive from `register_module`, keep their names. Two
  // members that are swapped, of which each has just been moved from, keep theirs.
  const bool was_moved_from = link_.use_count() > 1;
  const bool keeps_name = is_move && own.is_variable && source.place &&
                          source.place->parent == own.place->parent &&
                          (was_moved_from ? !is_direct_member_ : source.is_variable);

  if (instance_->layer == this) instance_->last_variables = instance_->variables();
  const InstancePointer old =
      std::exchange(instance_, is_move ? other.instance_ : copy_of(*other.instance_));
  try {
    if (!join_parent(other, is_move, true)) {
      if (own.is_variable && !keeps_name) {
        replace_child(*own.place, *link_, instance_, !is_direct_member_);
      } else if (is_move) {
        link_ = other.link_;
      } else {
        link_as_copy(other);
      }
    }
  } catch (...) {
    instance_ = old;
    throw;
  }
  if (old->layer == this) old->layer = nullptr;
  RecentParents::note(instance_, {other, *this, is_move, true});
}

void Module::follow_variables(TensorVariables (*read)(const Module&),
                              std::string_view type) noexcept {
  instance_->layer_type = type;
  instance_->layer = this;
  instance_->read_variables = read;
}

const Module* Module::layer_of_type(std::string_view type) const {
  return instance_->layer_type == type ? instance_->layer : nullptr;
}

void Module::adopt(const std::string& name, Module& child, Module* argument) {
  ModuleState& state = *instance_->state;
  const auto is_this = [&](const ModuleInstance& below) { return below.state.get() == &state; };
  // No search is needed while no other object or place has this module's state.
  const bool is_shared = instance_.use_count() > 1 || instance_->state.use_count() > 1;
  if (is_shared && child.instance_->any_below(is_this))
    fail("Module", "a module cannot be part of itself");
  claim_name(state, name);

  const Standing earlier = standing_of(child.link_, child.instance_);
  if (earlier.place && earlier.place->parent == &state) undo_replacement(*earlier.place);
  const auto place = std::make_shared<ModulePlace>(&state, state.children.size());
  child.link_ = std::make_shared<ModuleLink>(place, child.instance_);
  child.is_direct_member_ = true;
  // For `register_module("fc", fc);`, whose result is dropped.
  if (argument != nullptr && !standing_of(argument->link_, argument->instance_).is_variable)
    argument->link_ = std::make_shared<ModuleLink>(place, argument->instance_);
  state.children.push_back({name, place});
}

}  // namespace nn
}  // namespace spool
