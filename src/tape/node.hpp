#pragma once

#include "core/observer.hpp"
#include "core/samples.hpp"

#include <spool/tensor.hpp>

#include <memory>
#include <span>
#include <string_view>

namespace spool::detail {

class Node;
class Pass;
struct Hook;

/// Where a tensor's gradient goes: to one output of a node. Null if it needs none.
struct Edge {
  Ref<Node> node;
  std::uint32_t output = 0;

  explicit operator bool() const { return static_cast<bool>(node); }
};

/// A tensor that a node was given or made. It keeps a View, never the Tensor, which could own the
/// node in turn.
struct Slot {
  /// Empty for an undefined tensor.
  static Slot of(const Tensor& tensor, bool saved = false);

  Edge edge;
  View value;  ///< Unless the tensor is saved, only its shape, dtype and device are set.
  std::uint64_t version = 0;
  bool saved = false;
  /// The node's own output number `edge.output`. The edge has no node, which would be a cycle.
  bool is_output = false;

  void describe(const View& view) {
    value.shape = view.shape;
    value.dtype = view.dtype;
    value.device = view.device;
  }

  bool is_stale() const { return saved && (!value.storage || value.storage->version() != version); }

  void save(const View& view) {
    value = view;
    version = view.storage->version();
    saved = true;
  }
};

/// Lets a transform take part in what a pass does with one node.
class NodePlugin {
 public:
  virtual ~NodePlugin() = default;
  /// The node's first gradient has arrived.
  virtual void reached(Pass& /*pass*/) {}
  /// Runs the pass's present node, or for a leaf comes just before its gradient is added.
  virtual void run(Pass& pass) = 0;
};

/// What few nodes have, kept apart so that one test rules it all out.
struct NodeExtras {
  std::vector<std::shared_ptr<Hook>> hooks;
  /// For `retain_grad`: a Leaf, and the output whose gradient it collects.
  std::vector<Edge> retainers;
  std::unique_ptr<NodePlugin> plugin;
  bool runs_user_code = false;  ///< Its backward may do anything, such as start another pass.
  SampleAxes axes;              ///< Those along which its results differ.
};

/// One op on the tape. It is owned by the tensors that it made and by the nodes that used those.
class Node : public Counted, Pinned {
 public:
  explicit Node(std::string_view name) : name(composite_name != nullptr ? *composite_name : name) {}
  virtual ~Node() = default;

  static void* operator new(std::size_t bytes) { return Pool::allocate(bytes); }
  static void operator delete(void* node, std::size_t bytes) { Pool::release(node, bytes); }
  /// Iterative, so that dropping a deep tape cannot overflow the stack.
  static void destroy(Node* node) noexcept;

  /// Sends gradients to the slots' edges.
  virtual void backward(Pass& pass) = 0;

  /// Whether its result is some of the elements of its one input.
  virtual bool takes_part() const { return false; }
  /// For one that does: those of `whole`. With `clears_rest` it sets the others to 0.
  virtual Tensor part_of(const Tensor& whole, bool /*clears_rest*/) const { return whole; }

  /// Gives the node its place on the tape, after every node that its slots lead to, and
  /// makes it the history of `results`.
  void enter_tape(std::span<const Tensor> results = {});
  /// Places the nodes that this thread makes from now on after this one.
  void precede_new_nodes() const;
  /// A hash of the C++ numbers that the op was given.
  virtual std::uint64_t hash_of_numbers() const { return 0; }
  /// Throws unless all that was saved is still there, and unchanged.
  void check_saved() const;
  void free_saved();
  /// Copies whatever it saved from `storage`, which is about to be written.
  void unshare(const Storage& storage);
  /// A saved tensor, joined to the tape again if this thread is recording.
  Tensor unpack(std::size_t slot);
  [[noreturn]] void fail_second_backward() const;

  bool is_leaf() const { return sequence == 0; }
  /// Null unless it has one of that type.
  template <class Plugin = NodePlugin>
  Plugin* plugin() const {
    return extras ? dynamic_cast<Plugin*>(extras->plugin.get()) : nullptr;
  }
  /// Its extras, made if need be.
  NodeExtras& extend();
  /// Notes one of its results, whose gradient then has as many samples.
  void note_result(const View& result) {
    if (is_batched(result)) [[unlikely]]
      extend().axes = united(axes(), axes_of(result));
  }
  SampleAxes axes() const { return extras ? extras->axes : SampleAxes(); }

  std::string_view name;
  std::uint64_t sequence = 0;
  std::unique_ptr<NodeExtras> extras;
  Vector<Slot> slots;
  std::uint32_t output_count = 1;
  bool spent = false;  ///< A pass that did not retain the graph started at its only output.

 private:
  Node* next_to_destroy_ = nullptr;
};

/// Whether `object` has no owners but `known` ones, which no other thread can drop.
inline bool has_only_owners(const Counted& object, std::size_t known) {
  for (std::size_t i = 1; i < known; ++i) object.disown();
  const bool only = object.unique();
  for (std::size_t i = 1; i < known; ++i) object.retain();
  return only;
}

}  // namespace spool::detail
