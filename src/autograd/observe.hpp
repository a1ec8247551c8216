#pragma once

#include "core/pool.hpp"
#include "core/view.hpp"

#include <spool/tensor.hpp>

#include <string_view>

namespace spool::detail {

class Node;
class Observer;
class Pass;

/// The first of this thread's observers. With none, the hot path tests this and does no more.
SPOOL_THREAD_LOCAL inline Observer* observers = nullptr;

/// Is told what its thread does while it lives: the profiler, the anomaly mode or a checkpoint.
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
  /// Whether one of them may end a backward pass that would else finish.
  static bool any_interrupts();

  /// An outermost op starts. With a `pass`, it is the node that the pass is running.
  virtual void begin(std::string_view /*op*/, const Pass* /*pass*/) {}
  /// That op ends. If it `failed`, an exception is on its way, and this must not throw.
  virtual void end(bool /*failed*/) {}
  virtual void allocated(const Tensor& /*tensor*/) {}
  virtual void read(const View& /*input*/) {}
  /// An elementwise kernel wrote this.
  virtual void wrote(const Tensor& /*output*/) {}
  /// Any other op made this, perhaps as a view.
  virtual void returned(const Tensor& /*result*/) {}
  virtual void entered_tape(Node& /*node*/) {}

 protected:
  bool in_op() const { return depth_ != 0; }

 private:
  friend class OpScope;
  virtual bool interrupts() const { return false; }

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
