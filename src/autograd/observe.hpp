#pragma once

#include "core/pool.hpp"
#include "core/view.hpp"

#include <spool/tensor.hpp>

#include <memory>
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

/// Is told what its thread does while it lives: the profiler, the anomaly mode, a checkpoint or a
/// custom function.
class Observer {
 public:
  Observer() : next_(std::exchange(observers, this)) {}
  Observer(const Observer&) = delete;
  Observer& operator=(const Observer&) = delete;
  virtual ~Observer() { detach(); }

  /// Ends the observation early.
  void detach();
  /// Calls a method of each of this thread's observers.
  template <class Method, class... Args>
  static void tell(Method method, Args&&... args) {
    for (Observer* each = observers; each != nullptr; each = each->next_) (each->*method)(args...);
  }

  /// An outermost op starts. With a `pass`, it is the node that the pass is running.
  virtual void begin(std::string_view /*op*/, const Pass* /*pass*/) {}
  /// That op ends. If it `failed`, an exception is on its way, and this must not throw.
  virtual void end(bool /*failed*/) {}
  virtual void allocated(const Tensor& /*tensor*/) {}
  virtual void read(const View& /*input*/) {}
  /// An elementwise kernel reads this, as its input number `position`.
  virtual void fed(const View& input, const Kernel& /*kernel*/, std::size_t /*position*/) {
    read(input);
  }
  /// C++ code is about to get these elements, or a pointer to them. It gets what this leaves there.
  virtual void exposes(Tensor& /*tensor*/) {}
  /// An in-place op is about to write these elements.
  virtual void will_write(const Tensor& /*target*/) {}
  /// `set_data` is about to give this tensor other elements.
  virtual void will_rebind(const Tensor& /*tensor*/) {}
  virtual void will_replace_gradient(Leaf& /*leaf*/) {}
  /// An elementwise kernel wrote this.
  virtual void wrote(const Tensor& /*output*/) {}
  /// Any other op made this, perhaps as a view.
  virtual void returned(const Tensor& /*result*/) {}
  virtual void entered_tape(Node& /*node*/) {}
  virtual void made_leaf(Leaf& /*leaf*/) {}
  virtual void added_hook(const std::shared_ptr<Hook>& /*hook*/) {}
  /// Adds the handles that it holds to `lists`, as no user sees those.
  virtual void list_held(Vector<const std::vector<Tensor>*>& /*lists*/) {}

 protected:
  bool in_op() const { return depth_ != 0; }

 private:
  friend class OpScope;

  Observer* next_;
  int depth_ = 0;
};

/// Hides an observer's own ops from all observers.
class Unobserved {
 public:
  Unobserved() : hidden_(std::exchange(observers, nullptr)) {}
  Unobserved(const Unobserved&) = delete;
  Unobserved& operator=(const Unobserved&) = delete;
  ~Unobserved() { observers = hidden_; }

 private:
  Observer* hidden_;
};

/// Names the op that runs while it lives, for the profiler and the anomaly mode. An op that is not
/// one elementwise kernel opens one first. The ops that it is composed of count as part of it.
///
/// The op's results are the tensors that it made and that outlive the scope. So it is the
/// destructor that throws for the anomaly mode.
class OpScope {
 public:
  explicit OpScope(std::string_view name, const Pass* pass = nullptr) {
    if (observers != nullptr) [[unlikely]]
      exceptions_ = open(name, pass);
  }
  OpScope(const OpScope&) = delete;
  OpScope& operator=(const OpScope&) = delete;
  ~OpScope() noexcept(false) {
    if (exceptions_ >= 0) [[unlikely]]
      close(exceptions_);
  }

 private:
  static int open(std::string_view name, const Pass* pass);
  static void close(int exceptions);

  int exceptions_ = -1;  ///< How many were in flight at the start; -1 if nothing observed it.
};

}  // namespace spool::detail
