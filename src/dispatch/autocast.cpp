// Casts the operands of ops inside an Autocast scope, and each weight only once.
#include "dispatch/apply.hpp"

#include <map>
#include <unordered_map>

namespace spool {
namespace detail {
namespace {

/// The bfloat16 values of the weights that a scope has used.
class WeightCasts {
 public:
  View of(const View& weight) {
    if (entries_.size() >= next_sweep_) {
      std::erase_if(entries_, [](const auto& each) { return each.second.is_useless(); });
      next_sweep_ = entries_.size() + entries_.size() / 8 + 1;
    }
    // One entry for each storage, so that the count of its owners shows when the weight has gone.
    Entry& entry = entries_[weight.storage.get()];
    if (!entry.storage || entry.is_useless())
      entry = {weight.storage, weight.storage->version(), {}};
    std::vector<std::int64_t> place{weight.data - weight.storage->data()};
    for (const Shape* part : {&weight.shape, &weight.strides})
      place.insert(place.end(), part->begin(), part->end());
    View& cast = entry.casts[std::move(place)];
    if (!cast.storage) cast = impl(make_tensor(weight).to(bfloat16));
    return cast;
  }

 private:
  struct Entry {
    Ref<Storage> storage;
    std::uint64_t version = 0;
    std::map<std::vector<std::int64_t>, View> casts;  ///< By a view's offset, shape and strides.

    bool is_useless() const { return storage->unique() || storage->version() != version; }
  };

  std::unordered_map<const Storage*, Entry> entries_;
  std::size_t next_sweep_ = 1;
};

SPOOL_THREAD_LOCAL int open_scopes = 0;
SPOOL_THREAD_LOCAL WeightCasts* weight_casts = nullptr;

/// Each use has a node of its own, so that the gradients are summed in the weight's dtype.
struct SharedCast {
  static constexpr Info info{"cast"};

  static Tensor forward(const Tensor& weight) {
    if (weight_casts == nullptr) weight_casts = new WeightCasts;
    return make_tensor(weight_casts->of(impl(weight)));
  }
  static void backward(const Tensor& g, Input weight) { weight.send(g.to(weight.dtype())); }
};

/// Whether x may be a weight, and a change to it would be noticed. An observer has to see each
/// read: a captured step, for one, must cast anew at every replay.
bool shares_cast(const Tensor& tensor, bool is_first) {
  const TensorImpl& x = impl(tensor);
  // With no tape, activations are constants too, but they come first.
  const bool is_weight = x.leaf || (x.base && x.base->leaf) ||
                         (!tensor.requires_grad() && (grad_enabled || !is_first));
  return is_weight && x.storage->sees_all_writes() && !x.repeats() && observers == nullptr;
}

}  // namespace

Tensor autocast(Precision precision, const Tensor& x, std::initializer_list<const Tensor*> inputs) {
  if (!x.defined()) return x;
  if (precision == Precision::wide) return widened(x);
  const bool is_mixed = std::ranges::any_of(
      inputs, [&](const Tensor* other) { return other->defined() && other->dtype() != x.dtype(); });
  const bool casts = x.dtype() == float32 || (x.dtype() == float16 && is_mixed);
  if (!casts) return x;
  return shares_cast(x, &x == *inputs.begin()) ? apply(SharedCast(), x)
                                               : cast_keeping_repeats(x, bfloat16);
}

}  // namespace detail

Autocast::Autocast(bool enabled) : was_enabled_(std::exchange(detail::autocast_enabled, enabled)) {
  ++detail::open_scopes;
}

Autocast::~Autocast() {
  detail::autocast_enabled = was_enabled_;
  if (--detail::open_scopes == 0) delete std::exchange(detail::weight_casts, nullptr);
}

}  // namespace spool
