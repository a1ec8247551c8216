#pragma once

#include "core/pool.hpp"
#include "core/view.hpp"

#include <spool/tensor.hpp>

#include <functional>
#include <memory>
#include <mutex>
#include <string_view>

namespace spool::detail {

class Node;
class Pass;
class Reports;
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

using GradientListener = std::function<void(Reports&)>;

/// What few nodes have, kept apart so that one test rules it all out.
struct NodeExtras {
  std::vector<std::shared_ptr<Hook>> hooks;
  /// For `retain_grad`: a Leaf, and the output whose gradient it collects.
  std::vector<Edge> retainers;
  GradientListener listener;
  /// The Recipe that makes the saved tensors again, and this node's number in it.
  Ref<Node> recipe;
  std::size_t position = 0;
  bool is_custom = false;  ///< Its backward is a user's.
};

/// One op on the tape. It is owned by the tensors that it made and by the nodes that used those.
class Node : public Counted {
 public:
  explicit Node(std::string_view name) : name(name) {}
  Node(const Node&) = delete;
  Node& operator=(const Node&) = delete;
  virtual ~Node() = default;

  static void* operator new(std::size_t bytes) { return Pool::allocate(bytes); }
  static void operator delete(void* node, std::size_t bytes) { Pool::release(node, bytes); }
  /// Iterative, so that dropping a deep tape cannot overflow the stack.
  static void destroy(Node* node) noexcept;

  /// Sends gradients to the slots' edges.
  virtual void backward(Pass& pass) = 0;

  /// Gives the node its place on the tape, after every node that its slots lead to.
  void enter_tape();
  /// Throws unless all that was saved is still there, and unchanged.
  void check_saved() const;
  /// Whether `check_saved` would pass, and its leaves would accept their gradients.
  bool is_intact() const;
  void free_saved();
  /// Copies whatever it saved from `storage`, which is about to be written.
  void unshare(const Storage& storage);
  /// A saved tensor, joined to the tape again if this thread is recording.
  Tensor unpack(std::size_t slot);
  [[noreturn]] void fail_second_backward() const;

  bool is_leaf() const { return sequence == 0; }
  bool has_listener() const { return extras && extras->listener; }
  /// Whether a pass calls a user's code here, which may throw, or look at any gradient.
  bool runs_user_code() const {
    return extras && (!extras->hooks.empty() || extras->recipe || extras->is_custom);
  }
  /// Its extras, made if need be.
  NodeExtras& extend();

  std::string_view name;
  std::uint64_t sequence = 0;
  std::unique_ptr<NodeExtras> extras;
  Vector<Slot> slots;
  std::uint32_t output_count = 1;
  bool spent = false;  ///< A pass that did not retain the graph started at its only output.

 private:
  Node* next_to_destroy_ = nullptr;
};

/// A checkpointed function, which can make again what its nodes saved. No edge leads to it, but it
/// enters the tape just before those nodes, and saves the function's inputs.
class Recipe : public Node {
 public:
  using Node::Node;
  /// The slots of each of those nodes, by `NodeExtras::position`.
  virtual std::vector<Vector<Slot>> recompute() = 0;

 private:
  void backward(Pass& /*pass*/) final {}
};

class Leaf;

/// If set, it is told each time this thread is about to use a leaf's gradient, or only replace it.
using GradientWatcher = void (*)(Leaf& leaf, const Tensor& gradient, bool replaces);
SPOOL_THREAD_LOCAL inline GradientWatcher watch_gradient = nullptr;

/// Where a leaf's gradient collects. Threads that run separate graphs may share one.
class Leaf final : public Node {
 public:
  explicit Leaf(const View& tensor) : Node("leaf") { describe(tensor); }

  void backward(Pass& pass) override;
  void accumulate(Tensor gradient);
  /// Whether `accumulate` accepts a gradient of this shape; `set_data` may have changed its own.
  bool accepts(const Shape& shape);
  [[noreturn]] void refuse(const Shape& shape) const;

  Tensor grad();
  Tensor exchange_grad(Tensor replacement);
  /// Takes the gradient away if a kernel may add to it in place; else gives an undefined tensor.
  Tensor lend_grad();
  /// Sets the shape, dtype and device that the gradient must have.
  void describe(const View& tensor);
  /// While frozen it takes no gradient, even from ops that were recorded earlier.
  void set_frozen(bool frozen);
  /// The tensor is gone. Dropping its gradient breaks the cycle that `create_graph` makes.
  void orphan();

 private:
  std::unique_lock<std::mutex> lock_gradient(bool replaces = false);

  std::mutex mutex_;
  Tensor grad_;
  Shape shape_;
  DType dtype_ = float32;
  Device device_;
  bool takes_gradient_ = true;
};

}  // namespace spool::detail
