#include "core/view.hpp"

#include "core/check.hpp"
#include "core/dtype.hpp"

#include <algorithm>
#include <numeric>

namespace spool::detail {

std::int64_t count_elements(const Shape& shape) {
  // The bound leaves room for the widest element, so byte counts and strides cannot overflow.
  constexpr std::int64_t most = std::numeric_limits<std::int64_t>::max() / 16;
  std::int64_t count = 1;
  bool empty = false;
  for (const std::int64_t size : shape) {
    if (size < 0) fail("shape", shape, " has a negative size");
    if (size == 0) {
      empty = true;
    } else if (__builtin_mul_overflow(count, size, &count) || count > most) {
      fail("shape", shape, " has too many elements: their size overflows 64 bits");
    }
  }
  return empty ? 0 : count;
}

void View::set_packed(const Shape& new_shape) {
  numel = count_elements(new_shape);
  shape = new_shape;
  strides = shape;
  std::int64_t stride = 1;
  for (std::size_t d = rank(); d-- > 0;) {
    strides[d] = stride;
    stride *= std::max<std::int64_t>(shape[d], 1);
  }
  contiguous = true;
}

View View::restrided(const Shape& new_shape, const Shape& new_strides, std::int64_t offset) const {
  View view{storage, data, count_elements(new_shape), dtype, device, true, new_shape, new_strides};
  if (view.numel == 0) return view;
  view.data += offset * element_size(dtype);
  std::int64_t packed = 1;
  for (std::size_t d = view.rank(); d-- > 0;) {
    if (new_shape[d] != 1 && new_strides[d] != packed) view.contiguous = false;
    packed *= new_shape[d];
  }
  return view;
}

View View::repacked(const Shape& new_shape) const {
  View view{storage, data, 0, dtype, device, true, {}, {}};
  view.set_packed(new_shape);
  return view;
}

View as_real(const View& view) {
  View flat = view.repacked({is_complex(view.dtype) ? 2 * view.numel : view.numel});
  flat.dtype = real_type(view.dtype);
  return flat;
}

std::int64_t View::extent() const {
  if (numel == 0) return 0;
  std::int64_t last = 0;
  for (std::size_t d = 0; d < rank(); ++d) last += (shape[d] - 1) * strides[d];
  return last + 1;
}

bool View::repeats() const {
  if (contiguous) return false;
  for (std::size_t d = 0; d < rank(); ++d) {
    if (shape[d] > 1 && strides[d] == 0) return true;
  }
  return false;
}

std::int64_t product(const Shape& shape, std::size_t from, std::size_t to) {
  std::int64_t count = 1;
  for (std::size_t d = from; d < to; ++d) count *= shape[d];
  return count;
}

Shape inserted(const Shape& shape, std::size_t dim, std::int64_t value) {
  Shape result = shape;
  result.push_back(value);
  std::rotate(result.begin() + dim, result.end() - 1, result.end());
  return result;
}

Shape erased(const Shape& shape, std::size_t dim) {
  Shape result;
  for (std::size_t d = 0; d < shape.size(); ++d) {
    if (d != dim) result.push_back(shape[d]);
  }
  return result;
}

Shape kept_shape(Shape shape, Mask folded) {
  for (; folded != 0; folded &= folded - 1) shape[lowest(folded)] = 1;
  return shape;
}

Mask broadcast_dims(const Shape& part, const Shape& whole) {
  Mask dims = 0;
  for (std::size_t back = 1; back <= whole.size(); ++back) {
    if (whole[whole.size() - back] != 1 && (back > part.size() || part[part.size() - back] == 1))
      dims |= bit(whole.size() - back);
  }
  return dims;
}

Shape permuted(const Shape& shape, const Shape& order) {
  Shape result = order;
  for (std::int64_t& entry : result) entry = shape[entry];
  return result;
}

Shape inverse_of(const Shape& order) {
  Shape result = order;
  for (std::size_t d = 0; d < order.size(); ++d) result[order[d]] = static_cast<std::int64_t>(d);
  return result;
}

Shape memory_order(const View& view) {
  Shape order = view.shape;
  std::iota(order.begin(), order.end(), 0);
  if (!view.contiguous && view.dense())
    std::sort(order.begin(), order.end(),
              [&](std::int64_t a, std::int64_t b) { return view.strides[a] > view.strides[b]; });
  return order;
}

Mask dim_mask(std::string_view op, const Shape& dims, std::size_t rank) {
  Mask mask = 0;
  for (const std::int64_t dim : dims) {
    const std::size_t d = wrap_dim(op, dim, rank);
    if (has(mask, d)) fail(op, "the dimensions ", dims, " list one twice");
    mask |= bit(d);
  }
  return dims.empty() ? first(rank) : mask & first(rank);
}

Shape broadcast(std::string_view op, const Shape& a, const Shape& b) {
  const Shape& shorter = a.size() < b.size() ? a : b;
  Shape result = a.size() < b.size() ? b : a;
  std::int64_t* size = result.end() - shorter.size();
  for (const std::int64_t other : shorter) {
    if (*size == 1) *size = other;
    if (other != 1 && other != *size) fail(op, "shapes ", a, " and ", b, " do not broadcast");
    ++size;
  }
  return result;
}

bool batches_broadcast(const Shape& a, const Shape& b) {
  for (std::size_t back = 3; back <= std::min(a.size(), b.size()); ++back) {
    const std::int64_t first = a[a.size() - back], second = b[b.size() - back];
    if (first != second && first != 1 && second != 1) return false;
  }
  return true;
}

bool broadcasts_to(const Shape& from, const Shape& to) {
  return from.size() <= to.size() &&
         std::equal(from.begin(), from.end(), to.end() - from.size(),
                    [](std::int64_t a, std::int64_t b) { return a == 1 || a == b; });
}

namespace {

/// Whether two views of one layout take turns in memory, as the column blocks of a matrix do.
bool interleave(const View& a, const View& b) {
  if (a.dtype != b.dtype || a.shape != b.shape || a.strides != b.strides) return false;
  const std::int64_t width = element_size(a.dtype), distance = std::abs(b.data - a.data);
  return std::ranges::any_of(a.strides, [&](std::int64_t period) {
    std::int64_t run = 1;
    for (std::size_t d = 0; d < a.rank(); ++d) {
      if (period > 0 && a.strides[d] % period != 0)
        run += (a.shape[d] - 1) * std::abs(a.strides[d]);
    }
    const std::int64_t phase = period > 0 ? distance % (period * width) : 0;
    return phase >= run * width && phase <= (period - run) * width;
  });
}

}  // namespace

bool may_overlap(const View& a, const View& b) {
  // Addresses decide, not storages: two from_blob tensors may view one buffer.
  const auto end = [](const View& view) {
    return view.data + view.extent() * element_size(view.dtype);
  };
  return a.numel != 0 && b.numel != 0 && a.device == b.device && std::less()(a.data, end(b)) &&
         std::less()(b.data, end(a)) && !interleave(a, b);
}

bool write_disturbs(const View& target, const View& source) {
  const bool same_positions = target.data == source.data && target.dtype == source.dtype &&
                              target.shape == source.shape && target.strides == source.strides;
  return !same_positions && may_overlap(target, source);
}

}  // namespace spool::detail
