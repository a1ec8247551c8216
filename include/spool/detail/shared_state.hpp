#pragma once

#include <memory>

namespace spool::detail {

/// What the copies of a handle share. A move only copies it, so a moved-from handle still works.
template <class T>
struct SharedState : std::shared_ptr<T> {
  SharedState() = default;
  SharedState(std::shared_ptr<T> pointer) : std::shared_ptr<T>(std::move(pointer)) {}
  SharedState(const SharedState&) = default;
  SharedState& operator=(const SharedState&) = default;
};

}  // namespace spool::detail
