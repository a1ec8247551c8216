#include "nn/module_state.hpp"
#include "nn/names.hpp"
#include "tape/tensor_impl.hpp"

#include <algorithm>

namespace spool {
namespace detail {

void StoredLayer::refuse_call() const {
  fail("AnyModule", "a ", type,
       " does not map one tensor to another; get it as that type with at<T>()");
}

Container::Container(const Container& other) : Module(other), entries_(other.entries_) {
  if (clones == nullptr) return;
  entries_ = std::make_shared<Entries>(*other.entries_);
  for (auto& entry : *entries_) entry.second = entry.second->copy();
}

nn::AnyModule Container::entry(std::int64_t index) const {
  if (index < -size() || index >= size())
    fail(ModuleAccess::instance(*this).state->label, "index ", index, " is out of range for ",
         size(), " layers");
  const std::shared_ptr<StoredLayer>& stored =
      (*entries_)[index < 0 ? index + size() : index].second;
  return {stored->module() != nullptr ? ModuleAccess::handle_on(*stored->module())
                                      : ModuleAccess::blank(),
          stored};
}

std::int64_t Container::index_of(const std::string& name) const {
  const auto stored = named("ModuleDict", "module", name, *entries_);
  return std::ranges::find(*entries_, stored, &Entries::value_type::second) - entries_->begin();
}

void Container::refuse_type(std::int64_t index, std::string_view wanted) const {
  const auto& [name, stored] = (*entries_)[index < 0 ? index + size() : index];
  fail(ModuleAccess::instance(*this).state->label, "layer ", name, " is a ", stored->type,
       ", not a ", wanted);
}

}  // namespace detail

namespace nn {

AnyModule::AnyModule(const AnyModule& other)
    : Module(other), stored_(detail::clones != nullptr ? other.stored_->copy() : other.stored_) {}

Sequential::Sequential(AnyLayer a, AnyLayer b, AnyLayer c, AnyLayer d, AnyLayer e, AnyLayer f,
                       AnyLayer g, AnyLayer h, AnyLayer i, AnyLayer j, AnyLayer k, AnyLayer l,
                       AnyLayer m, AnyLayer n, AnyLayer o, AnyLayer p)
    : Sequential() {
  for (AnyLayer* layer : {&a, &b, &c, &d, &e, &f, &g, &h, &i, &j, &k, &l, &m, &n, &o, &p}) {
    if (layer->append_to) layer->append_to(*this);
  }
}

Tensor Sequential::forward(Tensor x) const {
  for (const auto& entry : *entries_) x = entry.second->call(std::move(x));
  return x;
}

std::vector<std::string> ModuleDict::keys() const {
  std::vector<std::string> names;
  for (const auto& entry : *entries_) names.push_back(entry.first);
  return names;
}

bool ModuleDict::contains(const std::string& name) const {
  return std::ranges::count(*entries_, name, &Entries::value_type::first) != 0;
}

}  // namespace nn
}  // namespace spool
