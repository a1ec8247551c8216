#pragma once

#include "core/bits.hpp"
#include "core/storage.hpp"

#include <spool/dtype.hpp>
#include <spool/shape.hpp>

#include <string_view>

namespace spool::detail {

/// Elements in a Storage: all that a kernel sees of a tensor. Strides count elements. They are
/// never negative, but in the view that `flip` copies from.
struct View {
  Ref<Storage> storage;
  std::byte* data = nullptr;
  std::int64_t numel = 1;
  DType dtype = float32;
  Device device;
  bool contiguous = true;
  Shape shape;
  Shape strides;

  std::size_t rank() const { return shape.size(); }
  std::size_t bytes() const { return static_cast<std::size_t>(numel * element_size(dtype)); }
  template <class T>
  T* as() const {
    return reinterpret_cast<T*>(data);
  }

  /// Takes a shape and row-major strides. Throws if a size is negative or the bytes overflow.
  void set_packed(const Shape& new_shape);
  /// The same storage in another layout, starting `offset` elements on.
  View restrided(const Shape& new_shape, const Shape& new_strides, std::int64_t offset = 0) const;
  /// This contiguous view's elements in another shape.
  View repacked(const Shape& new_shape) const;

  /// The elements from the first to the last, gaps included.
  std::int64_t extent() const;
  /// Whether several positions are one element, as after `expand`.
  bool repeats() const;
  /// Whether the elements fill their extent, in whatever order of dimensions.
  bool dense() const { return contiguous || (!repeats() && extent() == numel); }
};

/// A dense view's memory as one dimension, a complex element counting as two real ones.
View as_real(const View& view);

/// The product of the sizes, which must be valid for a tensor.
std::int64_t count_elements(const Shape& shape);
/// The product of the sizes of dimensions [from, to).
std::int64_t product(const Shape& shape, std::size_t from, std::size_t to);
/// `shape` with `value` put in before dimension `dim`.
Shape inserted(const Shape& shape, std::size_t dim, std::int64_t value);
/// `shape` without dimension `dim`.
Shape erased(const Shape& shape, std::size_t dim);
/// `shape` with size 1 in the `folded` dimensions.
Shape kept_shape(Shape shape, Mask folded);
/// The dimensions of `whole` along which `part` is broadcast to it.
Mask broadcast_dims(const Shape& part, const Shape& whole);

/// The entries of `shape` in the given order.
Shape permuted(const Shape& shape, const Shape& order);
/// The order that undoes `order`.
Shape inverse_of(const Shape& order);
/// The dimensions from the outermost in memory to the innermost; for a view with gaps, as they are.
Shape memory_order(const View& view);
/// The dimensions that `dims` lists, or all if it is empty.
Mask dim_mask(std::string_view op, const Shape& dims, std::size_t rank);

/// The shape to which both broadcast; throws in the name of `op` if there is none.
Shape broadcast(std::string_view op, const Shape& a, const Shape& b);
bool broadcasts_to(const Shape& from, const Shape& to);
/// Whether two stacks of matrices broadcast, apart from their last two dimensions.
bool batches_broadcast(const Shape& a, const Shape& b);

/// Whether writing `target` position by position could change a later position of `source`.
bool write_disturbs(const View& target, const View& source);
/// Whether the two may have an element in common.
bool may_overlap(const View& a, const View& b);

}  // namespace spool::detail
