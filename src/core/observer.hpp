#pragma once

#include "core/pool.hpp"
#include "core/scoped.hpp"
#include "core/view.hpp"

#include <spool/tensor.hpp>

#include <functional>
#include <memory>
#include <span>
#include <string_view>

namespace spool::detail {

struct Hook;
struct Kernel;
class Leaf;
class Node;
class Observer;
class Pass;

/// The first of this thread's observers. With none, the hot path tests this and does no more.
SPOOL_THREAD_LOCAL inline Observer* observers = nullptr;

/// The outermost composite that this thread is in, if any. It names the nodes that are made.
SPOOL_THREAD_LOCAL inline const std::string_view* composite_name = nullptr;

/// Is told what its thread does while it lives. This is how transforms plug into the engine.
class Observer : Pinned {
 public:
  Observer() : next_(std::exchange(observers, this)) {}
  virtual ~Observer() { detach(); }

  /// Ends the observation early.
  void detach();
  /// Calls a method of each of this thread's observers.
  template <class Method, class... Args>
  static void tell(Method method, Args&&... args) {
    for (Observer* each = observers; each != nullptr; each = each->next_) (each->*method)(args...);
  }
  /// The first of them that `replays`, or null.
  static Observer* replaying();
  static bool any_times_ops();

  /// An outermost op starts. With a `pass`, it is the node that the pass is running.
  virtual void begin(std::string_view /*op*/, const Pass* /*pass*/) {}
  /// An op gives this, be it an outermost one or a part of that.
  virtual void returned(const Tensor& /*result*/) {}
  /// The outermost op ends. One that throws has no end.
  virtual void end() {}

  virtual void allocated(const View& /*tensor*/) {}
  virtual void read(const View& /*input*/) {}
  /// An elementwise kernel reads this, as its input number `position`.
  virtual void fed(const View& input, const Kernel& /*kernel*/, std::size_t /*position*/) {
    read(input);
  }
  virtual void wrote(const View& /*output*/) {}
  /// An in-place op is about to write these elements.
  virtual void will_write(const Tensor& /*target*/) {}
  /// `set_data` is about to give this tensor other elements.
  virtual void will_rebind(const Tensor& /*tensor*/) {}

  virtual void entered_tape(Node& /*node*/) {}
  virtual void made_leaf(Leaf& /*leaf*/) {}
  virtual void added_hook(const std::shared_ptr<Hook>& /*hook*/) {}
  virtual void read_gradient(Leaf& /*leaf*/, const Tensor& /*gradient*/) {}
  virtual void will_replace_gradient(Leaf& /*leaf*/, const Tensor& /*gradient*/) {}

  /// C++ code is about to get these elements, or a pointer to them. It gets what this leaves there.
  virtual void exposes(Tensor& /*tensor*/) {}
  /// `op` is about to hand elements between the host and `device`.
  virtual void will_transfer(std::string_view /*op*/, Device /*device*/) {}
  /// `op` is about to change state that only the host has.
  virtual void will_change_host_state(std::string_view /*op*/) {}
  /// Which ops run depends on this flag of the host's.
  virtual void read_flag(const std::shared_ptr<const bool>& /*flag*/) {}
  /// Whether each op has to do its own work before it ends.
  virtual bool times_ops() const { return false; }
  /// Whether the launches that it sees may run again, without the host's code between them.
  virtual bool replays() const { return false; }
  /// For one that does: a vector that `produce` fills before each run, or undefined if it is to be
  /// filled now.
  virtual Tensor feed(Device /*device*/, DType /*dtype*/, std::int64_t /*count*/,
                      const std::function<void(void*)>& /*produce*/) {
    return {};
  }

 protected:
  /// How many ops are open, of those that began while it lived.
  int depth() const { return depth_; }

 private:
  friend class OpScope;

  Observer* next_;
  int depth_ = 0;
};

/// Hides an observer's own ops from all observers.
struct Unobserved : ScopedValue<Observer*> {
  Unobserved() : ScopedValue(observers, nullptr) {}
};

/// Tells the observers that an op is running. The ops that it is composed of count as part of it.
class OpScope : Pinned {
 public:
  explicit OpScope(std::string_view name, const Pass* pass = nullptr)
      : is_open_(observers != nullptr) {
    if (is_open_) [[unlikely]]
      open(name, pass);
  }
  ~OpScope() {
    if (is_open_) [[unlikely]]
      leave();
  }

  /// The op has succeeded, and gives these. An observer may throw.
  void finish(std::span<const Tensor> results = {}) const {
    if (is_open_) [[unlikely]]
      announce(results);
  }

 private:
  static void open(std::string_view name, const Pass* pass);
  static void announce(std::span<const Tensor> results);
  static void leave() noexcept;

  bool is_open_;
};

}  // namespace spool::detail
