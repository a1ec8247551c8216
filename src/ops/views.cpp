#include "autograd/record.hpp"

#include <spool/factories.hpp>

#include <numeric>
#include <optional>

namespace spool {

using namespace detail;

namespace {

Shape resolve_free_size(const Shape& wanted, const View& source) {
  Shape shape = wanted;
  std::int64_t* free = std::find(shape.begin(), shape.end(), -1);
  if (free != shape.end()) *free = 1;
  if (std::any_of(shape.begin(), shape.end(), [](std::int64_t size) { return size < 0; }))
    fail("reshape", "shape ", wanted, " may have one -1, and no other negative size");
  if (free != shape.end()) {
    const std::int64_t known = count_elements(shape);
    if (known == 0) fail("reshape", "the -1 in shape ", wanted, " could be any size");
    *free = source.numel / known;
  }
  if (count_elements(shape) != source.numel)
    fail("reshape", "shape ", source.shape, " has ", source.numel,
         " elements, which do not fit shape ", wanted);
  return shape;
}

/// The strides that show `source` in `shape`, if there are any. A new dimension may lie within one
/// evenly spaced run of the old ones, but not across two.
std::optional<Shape> strides_for(const View& source, const Shape& shape) {
  Shape strides = shape;
  std::size_t old = source.rank();
  std::int64_t stride = 1;
  std::int64_t left_in_run = 1;
  for (std::size_t d = shape.size(); d-- > 0;) {
    while (left_in_run % shape[d] != 0) {
      if (old == 0) return std::nullopt;
      if (source.shape[--old] == 1) continue;
      if (left_in_run == 1) stride = source.strides[old];
      if (source.strides[old] != stride * left_in_run) return std::nullopt;
      left_in_run *= source.shape[old];
    }
    strides[d] = stride;
    stride *= shape[d];
    left_in_run /= shape[d];
  }
  return strides;
}

/// A view that keeps the elements and their order.
Tensor reshaped(std::string_view op, const Tensor& x, View view) {
  return record(op, make_view(x, std::move(view)), {x},
                [](Pass& pass) { pass.send(0, pass.take_grad().reshape(pass.shape(0))); });
}

/// A view of some of the elements. `part_of` takes the same view of another tensor.
template <class PartOf>
Tensor partial(std::string_view op, const Tensor& x, View view, PartOf part_of) {
  return record(op, make_view(x, std::move(view)), {x}, [part_of](Pass& pass) {
    const Tensor& g = pass.grad();
    if (const Tensor total = pass.existing(0); total.defined()) {
      part_of(total).add_(g);
      return;
    }
    Tensor whole = zeros(pass.shape(0), {.dtype = g.dtype(), .device = g.device()});
    part_of(whole).copy_(g);
    pass.send(0, std::move(whole));
  });
}

}  // namespace

bool Tensor::is_unseen() const {
  if (!defined() || !impl_->unique() || impl_->storage->is_borrowed()) return false;
  if (impl_->is_stray) return true;
  std::size_t owners = 1;
  if (const Node* node = impl_->edge.node.get(); node != nullptr && node->unique()) {
    owners += std::ranges::count(
        node->slots, impl_->storage, [](const Slot& slot) -> auto& { return slot.value.storage; });
  }
  return has_only_owners(*impl_->storage, owners);
}

// The temporary outlives an assignment to its part, and only here is it known to be one.
Tensor Tensor::as_part(bool is_of_unseen, Tensor part) {
  if (is_of_unseen) impl(part).is_stray = true;
  return part;
}

void Tensor::check_assignable() const {
  if (!defined())
    fail("operator=",
         "the tensor on the left is undefined, so it has no elements to write; to give a leaf a "
         "gradient, call set_grad");
  if (is_unseen())
    fail("operator=",
         "the tensor on the left is a temporary copy, or part of one, so the write would reach "
         "nobody. masked_select, index_select and gather copy, and so do reshape and flatten where "
         "the strides require it; write to the original through a view, masked_fill_ or "
         "scatter_add_");
}

Tensor Tensor::reshape(const Shape& shape) const {
  const View& self = impl(*this, "reshape");
  const Shape resolved = resolve_free_size(shape, self);
  if (self.contiguous) return reshaped("reshape", *this, self.repacked(resolved));
  if (const auto strides = strides_for(self, resolved))
    return reshaped("reshape", *this, self.restrided(resolved, *strides));
  return as_result(clone().reshape(resolved));
}

Tensor Tensor::flatten(std::int64_t start_dim, std::int64_t end_dim) const {
  const Shape& sizes = impl(*this, "flatten").shape;
  const std::size_t start = wrap_dim("flatten", start_dim, sizes.size());
  const std::size_t end = wrap_dim("flatten", end_dim, sizes.size());
  if (start > end) fail("flatten", "start_dim ", start_dim, " comes after end_dim ", end_dim);
  if (sizes.empty()) return reshape({1});
  Shape merged;
  for (std::size_t d = 0; d < sizes.size(); ++d) {
    if (d <= start || d > end)
      merged.push_back(d == start ? product(sizes, start, end + 1) : sizes[d]);
  }
  return reshape(merged);
}

Tensor Tensor::permute(const Shape& dims) const {
  const View& self = impl(*this, "permute");
  if (dims.size() != self.rank())
    fail("permute", "the order ", dims, " does not list each dimension of shape ", self.shape);
  Shape order = dims;
  Mask seen = 0;
  for (std::int64_t& dim : order) {
    dim = static_cast<std::int64_t>(wrap_dim("permute", dim, self.rank()));
    if (has(seen, dim)) fail("permute", "the order ", dims, " repeats a dimension");
    seen |= bit(dim);
  }
  return record(
      "permute",
      make_view(*this, self.restrided(permuted(self.shape, order), permuted(self.strides, order))),
      {*this}, [inverse = inverse_of(order)](Pass& pass) {
        pass.send(0, pass.take_grad().permute(inverse));
      });
}

Tensor Tensor::transpose(std::int64_t dim0, std::int64_t dim1) const {
  Shape order = impl(*this, "transpose").shape;
  const std::size_t a = wrap_dim("transpose", dim0, order.size());
  const std::size_t b = wrap_dim("transpose", dim1, order.size());
  std::iota(order.begin(), order.end(), 0);
  if (a != b) std::swap(order[a], order[b]);
  return permute(order);
}

Tensor Tensor::t() const {
  if (dim() > 2) fail("t", "shape ", shape(), " has more than two dimensions; use transpose");
  return transpose(0, -1);
}

Tensor Tensor::expand(const Shape& shape) const {
  const View& self = impl(*this, "expand");
  Shape sizes = shape;
  Shape strides = shape;
  std::fill(strides.begin(), strides.end(), 0);
  for (std::size_t back = 1; back <= std::min(self.rank(), shape.size()); ++back) {
    const std::size_t d = shape.size() - back;
    const std::size_t own = self.rank() - back;
    if (sizes[d] == -1) sizes[d] = self.shape[own];
    if (sizes[d] == self.shape[own]) strides[d] = self.strides[own];
  }
  if (!broadcasts_to(self.shape, sizes) ||
      std::any_of(sizes.begin(), sizes.end(), [](std::int64_t n) { return n < 0; }))
    fail("expand", "shape ", self.shape, " does not broadcast to ", shape);
  return record("expand", make_view(*this, self.restrided(sizes, strides)), {*this},
                [](Pass& pass) { pass.send(0, pass.take_grad()); });
}

Tensor Tensor::squeeze(const Dims& dims) const {
  const View& self = impl(*this, "squeeze");
  const Mask chosen = dim_mask("squeeze", dims, self.rank());
  Shape shape;
  Shape strides;
  for (std::size_t d = 0; d < self.rank(); ++d) {
    if (has(chosen, d) && self.shape[d] == 1) continue;
    shape.push_back(self.shape[d]);
    strides.push_back(self.strides[d]);
  }
  return reshaped("squeeze", *this, self.restrided(shape, strides));
}

Tensor Tensor::unsqueeze(std::int64_t dim) const {
  const View& self = impl(*this, "unsqueeze");
  const std::size_t d = wrap_dim("unsqueeze", dim, self.rank() + 1);
  const std::int64_t stride = d < self.rank() ? self.shape[d] * self.strides[d] : 1;
  return reshaped("unsqueeze", *this,
                  self.restrided(inserted(self.shape, d, 1), inserted(self.strides, d, stride)));
}

Tensor Tensor::select(std::int64_t dim, std::int64_t index) const {
  const View& self = impl(*this, "select");
  const std::size_t d = existing_dim("select", dim, self.rank());
  const std::int64_t size = self.shape[d];
  if (index < -size || index >= size)
    fail("select", "index ", index, " is out of range for dimension ", dim, " of shape ",
         self.shape);
  const std::int64_t offset = (index < 0 ? index + size : index) * self.strides[d];
  return partial("select", *this,
                 self.restrided(erased(self.shape, d), erased(self.strides, d), offset),
                 [=](const Tensor& x) { return x.select(dim, index); });
}

Tensor Tensor::slice(std::int64_t dim, std::int64_t start, std::int64_t stop,
                     std::int64_t step) const {
  const View& self = impl(*this, "slice");
  const std::size_t d = existing_dim("slice", dim, self.rank());
  if (step <= 0) fail("slice", "the step must be positive, not ", step);
  const auto clamped = [size = self.shape[d]](std::int64_t index) {
    return std::clamp<std::int64_t>(index < 0 ? index + size : index, 0, size);
  };
  const std::int64_t span = clamped(stop) - clamped(start);
  Shape shape = self.shape;
  Shape strides = self.strides;
  shape[d] = span <= 0 ? 0 : (span - 1) / step + 1;
  if (shape[d] > 1) strides[d] *= step;
  return partial("slice", *this, self.restrided(shape, strides, clamped(start) * self.strides[d]),
                 [=](const Tensor& x) { return x.slice(dim, start, stop, step); });
}

Tensor Tensor::diagonal(std::int64_t offset, std::int64_t dim1, std::int64_t dim2) const {
  const View& self = impl(*this, "diagonal");
  const std::size_t a = existing_dim("diagonal", dim1, self.rank());
  const std::size_t b = existing_dim("diagonal", dim2, self.rank());
  if (a == b) fail("diagonal", "dimensions ", dim1, " and ", dim2, " are the same");
  const std::int64_t row = -std::clamp<std::int64_t>(offset, -self.shape[a], 0);
  const std::int64_t column = std::clamp<std::int64_t>(offset, 0, self.shape[b]);
  Shape shape = erased(erased(self.shape, std::max(a, b)), std::min(a, b));
  Shape strides = erased(erased(self.strides, std::max(a, b)), std::min(a, b));
  shape.push_back(std::min(self.shape[a] - row, self.shape[b] - column));
  strides.push_back(self.strides[a] + self.strides[b]);
  return partial("diagonal", *this,
                 self.restrided(shape, strides, row * self.strides[a] + column * self.strides[b]),
                 [=](const Tensor& x) { return x.diagonal(offset, dim1, dim2); });
}

}  // namespace spool
