#pragma once

#include "core/check.hpp"
#include "tape/hooks.hpp"
#include "tape/leaf.hpp"

#include <spool/autocast.hpp>
#include <spool/tensor.hpp>

#include <unordered_map>

namespace spool::detail {

/// Whether this thread records ops.
SPOOL_THREAD_LOCAL inline bool grad_enabled = true;

/// Whether this thread is inside an `Autocast` scope.
SPOOL_THREAD_LOCAL inline bool autocast_enabled = false;

/// Sets `grad_enabled` for a scope.
struct GradMode : ScopedValue<bool> {
  explicit GradMode(bool enabled) : ScopedValue(grad_enabled, enabled) {}
};

/// Whether a tensor is a view that was made under NoGrad, and if so of what.
enum class Untracked : std::uint8_t { no, of_constant, of_recorded };

/// What a Tensor points to: a View, and its place on the tape.
struct TensorImpl : Counted, View {
  TensorImpl() {}  // NOLINT(*-use-equals-default): `new TensorImpl()` would clear it twice
  explicit TensorImpl(View view) : View(std::move(view)) {}

  static void* operator new(std::size_t bytes) { return Pool::allocate(bytes); }
  static void operator delete(void* impl, std::size_t bytes) { Pool::release(impl, bytes); }
  static void destroy(TensorImpl* impl) noexcept {
    if (impl->leaf) impl->leaf->orphan();
    delete impl;
  }

  /// Whether this is a leaf that requires a gradient now.
  bool is_active_leaf() const { return leaf && edge.node.get() == leaf.get(); }

  /// Read it through `edge_of`: a view's may be out of date.
  Edge edge;
  /// For a view made while recording, the tensor whose history a write through it changes.
  Ref<TensorImpl> base;
  /// How often its history has been replaced, so that its views notice.
  std::atomic<std::uint32_t> rewrites = 0;
  /// For a view with a base: the base's `rewrites` when `edge` was made.
  std::atomic<std::uint32_t> base_rewrites_seen = 0;
  /// Changes when `set_data` gives the tensor other elements, and changes back with them. A view
  /// has its base's, as of its making.
  std::uint64_t placement = 0;
  /// Set once the tensor has required a gradient as a leaf, and kept while it is frozen. For
  /// `retain_grad` any tensor has one, to which its edge does not lead.
  Ref<Leaf> leaf;
  std::unique_ptr<Attachments> attachments;
  /// For an untracked view: its storage's `rewrites` at its making.
  std::uint32_t storage_rewrites_seen = 0;
  Untracked untracked = Untracked::no;
  bool is_parameter = false;  ///< A module has registered it as one.
  /// A parameter that has a shape, and one NaN for all its elements, until `set_data`.
  bool is_unallocated = false;
  bool is_left_out = false;  ///< It is unallocated, and a state dict has been loaded without it.
  bool is_gathered = false;  ///< It is a copy that `index` made.
  /// It is part of a temporary that nothing else saw, and no view has been taken of it in turn.
  std::atomic<bool> is_stray = false;
};

/// While modules are cloned: what a copy of a handle refers to, if not to the same tensor.
SPOOL_THREAD_LOCAL inline const std::unordered_map<const TensorImpl*, Tensor>* clones = nullptr;

/// The library's way into a Tensor handle.
struct Access {
  static TensorImpl* get(const Tensor& tensor) { return tensor.impl_; }
  /// Takes over one count of `impl`.
  static Tensor adopt(TensorImpl* impl) {
    Tensor tensor;
    tensor.impl_ = impl;
    return tensor;
  }
};

/// Whether two handles share one tensor.
inline bool same_tensor(const Tensor& a, const Tensor& b) {
  return Access::get(a) == Access::get(b);
}

/// Throws in the name of `op` if the tensor is undefined.
inline TensorImpl& impl(const Tensor& tensor, std::string_view op = "Tensor") {
  TensorImpl* pointer = Access::get(tensor);
  if (pointer == nullptr)
    fail(op,
         "the tensor is undefined: it was default-constructed or moved from, or is a gradient that "
         "backward has not made, and that set_grad would set");
  return *pointer;
}

inline Tensor make_tensor(View view) { return Access::adopt(new TensorImpl(std::move(view))); }

/// Uninitialised and contiguous.
Tensor allocate(const Shape& shape, DType dtype, Device device);
/// Uninitialised, with the shape, strides and device of `model`.
Tensor allocate_like(const View& model, DType dtype);

/// Whether a kernel may overwrite the tensor without anyone seeing it.
inline bool is_exclusive(const TensorImpl& tensor) {
  return tensor.unique() && tensor.storage->exclusive() && tensor.dense();
}
/// As `is_exclusive`, and off the tape.
inline bool is_scratch(const TensorImpl& tensor) { return !tensor.edge && is_exclusive(tensor); }

/// Notes that another tensor is about to see this one's elements.
inline void will_share(TensorImpl& tensor) {
  if (tensor.is_stray.load(std::memory_order_relaxed)) tensor.is_stray = false;
}

/// A hash of which memory a view covers, whatever order it takes that in if it has no gaps.
std::uint64_t footprint(const View& view);
/// The same elements, each once and in rising order of address along each dimension.
View distinct_elements(const View& view);

void check_same_device(std::string_view op, const View& a, const View& b);

/// Gives a view an edge that leads to its base's present history. Threads may race to call it.
void refresh_edge(TensorImpl& view);

inline const Edge& edge_of(TensorImpl& tensor) {
  if (tensor.base && tensor.base->rewrites != tensor.base_rewrites_seen) refresh_edge(tensor);
  return tensor.edge;
}

inline bool wants_grad(const Tensor& tensor) {
  return grad_enabled && tensor.defined() && edge_of(impl(tensor));
}

/// As `edge_of`, and throws if there is none.
inline const Edge& required_edge(std::string_view op, TensorImpl& tensor) {
  if (!edge_of(tensor))
    fail(op,
         "the tensor does not require a gradient: no leaf behind it does, or it was made under "
         "NoGrad");
  return tensor.edge;
}

/// A tensor on `view`, which is part of `source`, with no history yet.
Tensor make_view(const Tensor& source, View view);
/// For a view of a temporary. The caller sees a new tensor, so the rules for writing through a view
/// must not apply to it.
Tensor as_result(Tensor view);

/// Whether the tape has to know of a write to `target`, whatever is written.
bool write_changes_history(TensorImpl& target);
/// Throws unless an in-place op on `target` can be recorded.
void check_rewritable(std::string_view op, TensorImpl& target);
/// After `target` was written: makes `value`, which has its shape, the history of its elements.
void rewrite_history(const Tensor& target, const Edge& value);

}  // namespace spool::detail
