#pragma once

#include <atomic>
#include <cstdint>
#include <utility>

namespace spool::detail {

/// The base of objects that `Ref` shares. A new object has one owner.
class Counted {
 public:
  void retain() const noexcept { owners_.fetch_add(1, std::memory_order_relaxed); }
  /// True if the caller was the last owner. A sole owner races with nobody, so it skips the atomic.
  bool disown() const noexcept {
    return unique() || owners_.fetch_sub(1, std::memory_order_acq_rel) == 1;
  }
  bool unique() const noexcept { return owners_.load(std::memory_order_acquire) == 1; }

 private:
  mutable std::atomic<std::uint32_t> owners_{1};
};

/// A shared pointer whose count lives in the object. `T::destroy` disposes of it.
template <class T>
class Ref {
 public:
  Ref() = default;
  /// Takes over one count.
  explicit Ref(T* object) noexcept : object_(object) {}
  static Ref share(T* object) noexcept {
    if (object != nullptr) object->retain();
    return Ref(object);
  }

  Ref(const Ref& other) noexcept : Ref(share(other.object_)) {}
  Ref(Ref&& other) noexcept : object_(std::exchange(other.object_, nullptr)) {}
  Ref& operator=(Ref other) noexcept {
    std::swap(object_, other.object_);
    return *this;
  }
  ~Ref() {
    if (object_ != nullptr && object_->disown()) T::destroy(object_);
  }

  T* get() const { return object_; }
  T* operator->() const { return object_; }
  T& operator*() const { return *object_; }
  explicit operator bool() const { return object_ != nullptr; }
  bool operator==(const Ref&) const = default;

 private:
  T* object_ = nullptr;
};

}  // namespace spool::detail
