// In-place ops through views. A write through a view gives the view's base a new history, and the
// other views of that base take theirs from it when they are next used.

#include "core/fork.hpp"
#include "tape/op_node.hpp"

namespace spool::detail {
namespace {

constinit std::mutex refresh_mutex;
const bool survives_fork = hold_across_fork<refresh_mutex>();

void link_to_base(TensorImpl& view, TensorImpl& base);

/// Where a view lies in its base.
class Region {
 public:
  Region(const View& base, const View& view)
      : base_(base),
        shape_(view.shape),
        strides_(view.strides),
        offset_((view.data - base.data) / element_size(base.dtype)) {
    base_.storage = {};
  }

  /// Uninitialised, and laid out as the base is.
  Tensor new_base() const { return allocate_like(base_, base_.dtype); }

  /// The region of a tensor from `new_base`, without the repeats that `expand` made.
  Tensor of(const Tensor& whole) const {
    Tensor part =
        make_view(whole, distinct_elements(impl(whole).restrided(shape_, strides_, offset_)));
    if (wants_grad(whole)) link_to_base(impl(part), *impl(part).base);
    return part;
  }

 private:
  View base_;
  Shape shape_;
  Shape strides_;
  std::int64_t offset_;
};

bool shares_with_base(const TensorImpl& tensor) {
  return tensor.base && tensor.base->storage == tensor.storage;
}

/// Null if the tensor is no view, or if `set_data` has since moved its base.
TensorImpl* base_of(const TensorImpl& tensor) {
  return shares_with_base(tensor) && tensor.base->placement == tensor.placement ? tensor.base.get()
                                                                                : nullptr;
}

Tensor handle(TensorImpl& tensor) {
  tensor.retain();
  return Access::adopt(&tensor);
}

/// A view whose base has a new history.
struct ViewOfBase {
  static constexpr std::string_view name = "view";
  Region region;

  void backward(const Tensor& g, Input base) const {
    const Tensor whole = region.new_base().zero_();
    const Tensor part = region.of(whole);
    part.copy_(sum_to(g, part.shape()));
    base.send(whole);
  }
};

/// A base, part of which has a new history.
struct WriteThroughView {
  static constexpr std::string_view name = "write through a view";
  Region region;

  void backward(const Tensor& g, Input before, Input part) const {
    const Tensor whole = region.new_base().copy_(g);
    part.send(region.of(whole).clone());
    if (!before.needs_grad()) return;
    region.of(whole).zero_();
    before.send(whole);
  }
};

template <class Op, class... Inputs>
void replace_history(TensorImpl& tensor, const Op& op, const Inputs&... inputs) {
  const Ref<Node> node(new OpNode<Op, sizeof...(Inputs)>(Op::name, op, std::array{&inputs...}));
  node->enter_tape();
  node->note_result(tensor);
  replace_edge(tensor, {node});
}

void link_to_base(TensorImpl& view, TensorImpl& base) {
  replace_history(view, ViewOfBase{{base, view}}, handle(base));
}

/// Whether the tensor is a view, made under NoGrad, of something that is on the tape by now.
bool hides_history(const TensorImpl& tensor) {
  return tensor.untracked == Untracked::of_recorded ||
         (tensor.untracked == Untracked::of_constant &&
          tensor.storage_rewrites_seen != tensor.storage->rewrites());
}

}  // namespace

Tensor make_view(const Tensor& source, View view) {
  TensorImpl& parent = impl(source);
  will_share(parent);
  Tensor tensor = make_tensor(std::move(view));
  TensorImpl& result = impl(tensor);
  if (!grad_enabled || parent.untracked != Untracked::no) {
    result.untracked =
        edge_of(parent) || hides_history(parent) ? Untracked::of_recorded : Untracked::of_constant;
    result.storage_rewrites_seen = result.storage->rewrites();
  } else {
    result.base = base_of(parent) != nullptr ? parent.base : Ref<TensorImpl>::share(&parent);
    result.base_rewrites_seen.store(result.base->rewrites, std::memory_order_relaxed);
    result.placement = result.base->placement;
  }
  return tensor;
}

Tensor as_result(Tensor view) {
  impl(view).base = {};
  impl(view).untracked = Untracked::no;
  return view;
}

void refresh_edge(TensorImpl& view) {
  edge_of(*view.base);
  Edge old;  // Dropped after the lock, as that may free tensors and destroy a user's hook.
  const std::lock_guard lock(refresh_mutex);
  const std::uint32_t rewrites = view.base->rewrites;
  if (view.base_rewrites_seen == rewrites) return;
  old = view.edge;
  if (TensorImpl* base = base_of(view)) {
    link_to_base(view, *base);
    ++view.rewrites;
  }
  view.base_rewrites_seen = rewrites;
}

bool write_changes_history(TensorImpl& target) {
  const TensorImpl* base = base_of(target);
  return grad_enabled && (edge_of(target) || (base != nullptr && base->edge) ||
                          (hides_history(target) && !target.storage->exclusive()));
}

void check_rewritable(std::string_view op, TensorImpl& target) {
  const TensorImpl* base = base_of(target);
  if (target.is_active_leaf() || (base != nullptr && base->is_active_leaf()))
    fail(op,
         "a leaf that requires a gradient, or a view of one, cannot be modified in place; do it "
         "under NoGrad");
  if (is_batched(target) && target.storage->batching()->is_argument)
    fail(op, "an argument of vmap cannot be modified in place while recording; clone() it first");
  if (target.storage->exclusive()) target.untracked = Untracked::no;  // What it viewed is gone.
  if (target.untracked != Untracked::no)
    fail(op,
         "a view that was made under NoGrad cannot be written while recording; make the view "
         "outside the guard");
  if (base == nullptr && shares_with_base(target))
    fail(op,
         "set_data has given the view's base other elements of the same memory; take the view "
         "again");
  if (base != nullptr && base->repeats())
    fail(op, "several elements of the view's base share memory; clone() the base first");
}

void rewrite_history(const Tensor& target, const Edge& value) {
  TensorImpl& written = impl(target);
  written.storage->bump_rewrites();
  TensorImpl* base = base_of(written);
  if (base == nullptr) {
    replace_edge(written, value);
    written.base = {};
    ++written.rewrites;
    return;
  }
  const Tensor part = make_tensor(written);
  impl(part).edge = value;
  replace_history(*base, WriteThroughView{{*base, written}}, handle(*base), part);
  ++base->rewrites;
}

}  // namespace spool::detail
