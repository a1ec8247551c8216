#pragma once

#include <utility>

namespace spool::detail {

/// The base of an object that stays where it was made, as one that undoes something at its end.
struct Pinned {
  Pinned() = default;
  Pinned(const Pinned&) = delete;
  Pinned& operator=(const Pinned&) = delete;
};

/// Gives a variable another value for a scope.
template <class T>
class ScopedValue : Pinned {
 public:
  ScopedValue(T& variable, T value) : variable_(variable), outer_(std::exchange(variable, value)) {}
  ~ScopedValue() { variable_ = outer_; }

 private:
  T& variable_;
  T outer_;
};

}  // namespace spool::detail
