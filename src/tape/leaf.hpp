#pragma once

#include "tape/node.hpp"

#include <span>

namespace spool::detail {

/// Where a leaf's gradient collects. Threads that run separate graphs may share one. No pass writes
/// to the gradient: it is only ever replaced, through an Accumulation.
class Leaf final : public Node {
 public:
  explicit Leaf(const View& tensor)
      : Node("leaf"), shape_(tensor.shape), dtype_(tensor.dtype), device_(tensor.device) {}

  Tensor grad();
  Tensor exchange_grad(Tensor replacement);
  /// Sets the shape, dtype and device that the gradient must have.
  void describe(const View& tensor);
  /// While frozen it takes no gradient, even from ops that were recorded earlier.
  void set_frozen(bool frozen) { takes_gradient_ = !frozen; }
  bool takes_gradient() const { return takes_gradient_; }
  /// The tensor is gone. Dropping its gradient breaks the cycle that `create_graph` makes.
  void orphan();

 private:
  friend class Accumulation;

  void backward(Pass& /*pass*/) override {}
  Tensor unobserved_grad() const;
  bool is_claimed() const;

  Tensor grad_;
  Shape shape_;
  DType dtype_;
  Device device_;
  std::uint64_t birth_ = mapped_calls.load(std::memory_order_relaxed);
  std::atomic<bool> takes_gradient_ = true;
  std::uint32_t claim_ = 0;  ///< While an Accumulation has the leaf, the generation of its process.
};

/// A pass's gradient for a leaf.
struct Share {
  Leaf* leaf;
  Tensor gradient;
  Tensor total = {};  ///< The leaf's gradient; after `add`, its next; after `commit`, its last.
};

/// Adds to the gradients of several leaves, all or none. While it lives, other threads may read
/// those gradients, and wait to change them.
class Accumulation : Pinned {
 public:
  explicit Accumulation(std::span<Share> shares);
  ~Accumulation();

  /// Makes the sum, in the buffer of the share's gradient if that is free.
  static void add(Share& share);
  void commit() noexcept { release(true); }

 private:
  void release(bool commits) noexcept;

  std::span<Share> shares_;
};

}  // namespace spool::detail
