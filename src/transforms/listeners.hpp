#pragma once

#include "tape/pass.hpp"

// Tells data-parallel training, while backward still runs, that a leaf's gradient is complete.

namespace spool::detail {

/// What an outermost pass owes to listeners. The passes nested in it leave their reports to it.
class Reports final : public PassPlugin {
 public:
  /// Calls `callback` when the pass has ended, unless it throws. For a listener to ask.
  void at_end(std::function<void()> callback) { callbacks_.push_back(std::move(callback)); }
  /// Notes that a pass is about to add to the leaf's gradient.
  void owe(Node& leaf);

 private:
  /// Accumulates and reports each leaf with a listener that no remaining node leads to.
  void ran_node(Pass& pass) override;
  /// Reports what is still owed, then makes the calls that `at_end` asked for.
  void finish() override;
  /// Finds when each leaf with a listener will be complete.
  void schedule(std::span<const Edge> roots);
  /// Calls the leaf's listener, if that is owed.
  void report(Node& leaf);

  bool scheduled_ = false;
  /// By the sequence of the last node that each waits for.
  std::multimap<std::uint64_t, Node*, std::greater<>> incomplete_;
  std::vector<Ref<Node>> reached_;
  std::map<const Node*, bool> reported_;
  std::vector<std::function<void()>> callbacks_;
};

/// Has each `backward()` that gives `leaf` a gradient call `listener`, once, when `leaf.grad()` has
/// all of it. That is as soon as every node that leads to the leaf has run, and every custom
/// function too, since one may add to the leaf in a pass of its own. A pass that throws later
/// puts the old gradient back. An empty function removes the listener.
///
/// The leaf owns the listener, which therefore must not own the leaf.
void listen_for_gradient(const Tensor& leaf, std::function<void(Reports&)> listener);
bool has_listener(const Tensor& leaf);

}  // namespace spool::detail
