#pragma once

#include <spool/detail/export.hpp>

#include <array>
#include <concepts>
#include <cstdint>
#include <initializer_list>
#include <iosfwd>
#include <utility>
#include <vector>

namespace spool {

/// A list of up to 16 integers, one per dimension: sizes, strides or an order of dimensions.
class SPOOL_API Shape {
 public:
  using value_type = std::int64_t;
  /// The most dimensions that a tensor has.
  static constexpr std::size_t max_rank = 16;

  /// The shape of a 0-d tensor.
  Shape() = default;
  /// From a braced list.
  Shape(std::initializer_list<std::int64_t> values) {
    for (const std::int64_t value : values) push_back(value);
  }
  /// From a vector of any integer type.
  template <std::integral T>
  Shape(const std::vector<T>& values) {
    for (const T value : values) push_back(static_cast<std::int64_t>(value));
  }
  Shape(const Shape& other) : inline_(other.inline_), size_(other.size_) {
    if (other.spill_ != nullptr) spill(other);
  }
  Shape(Shape&& other) noexcept
      : inline_(other.inline_),
        spill_(std::exchange(other.spill_, nullptr)),
        size_(std::exchange(other.size_, 0)) {}
  Shape& operator=(Shape other) noexcept {
    inline_ = other.inline_;
    size_ = other.size_;
    std::swap(spill_, other.spill_);
    return *this;
  }
  ~Shape() { delete[] spill_; }

  /// The number of dimensions.
  std::size_t size() const { return size_; }
  /// Whether there are no dimensions.
  bool empty() const { return size_ == 0; }
  const std::int64_t* begin() const { return spill_ != nullptr ? spill_ : inline_.data(); }
  const std::int64_t* end() const { return begin() + size_; }
  std::int64_t* begin() { return spill_ != nullptr ? spill_ : inline_.data(); }
  std::int64_t* end() { return begin() + size_; }
  /// The entry of dimension `i`, unchecked; `Tensor::size` checks.
  std::int64_t operator[](std::size_t i) const { return begin()[i]; }
  std::int64_t& operator[](std::size_t i) { return begin()[i]; }
  /// The first entry; throws if there is none.
  std::int64_t front() const;
  /// The last entry; throws if there is none.
  std::int64_t back() const;

  /// Adds a last dimension; throws beyond `max_rank`.
  void push_back(std::int64_t value) {
    if (size_ == inline_.size() || size_ == max_rank) make_room();
    begin()[size_++] = value;
  }

  /// Copies into a vector.
  operator std::vector<std::int64_t>() const { return {begin(), end()}; }

  friend bool operator==(const Shape& a, const Shape& b) {
    if (a.size_ != b.size_) return false;
    for (std::size_t i = 0; i < a.size_; ++i) {
      if (a[i] != b[i]) return false;
    }
    return true;
  }

 private:
  void spill(const Shape& source);
  void make_room();

  std::array<std::int64_t, 5> inline_{};
  std::int64_t* spill_ = nullptr;
  std::size_t size_ = 0;
};

/// Prints as "(2, 3)".
SPOOL_API std::ostream& operator<<(std::ostream& out, const Shape& shape);

/// The dimensions that a reduction folds: one, a list, or with none given, all.
class Dims : public Shape {
 public:
  using Shape::Shape;
  /// All dimensions.
  Dims() = default;
  /// One dimension.
  template <std::integral T>
  requires(!std::same_as<T, bool>) Dims(T dim) : Shape{static_cast<std::int64_t>(dim)} {}
  /// The listed dimensions.
  Dims(Shape dims) : Shape(std::move(dims)) {}
};

}  // namespace spool
