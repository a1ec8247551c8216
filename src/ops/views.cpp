#include "ops/family.hpp"

namespace spool {

using namespace detail;

namespace {

Shape resolve_free_size(std::string_view op, const Shape& wanted, const Shape& source) {
  const std::int64_t numel = count_elements(source);
  Shape shape = wanted;
  std::int64_t* free = std::find(shape.begin(), shape.end(), -1);
  if (free != shape.end()) *free = 1;
  if (std::any_of(shape.begin(), shape.end(), [](std::int64_t size) { return size < 0; }))
    fail(op, "shape ", wanted, " may have one -1, and no other negative size");
  if (free != shape.end()) {
    const std::int64_t known = count_elements(shape);
    if (known == 0) fail(op, "the -1 in shape ", wanted, " could be any size");
    *free = numel / known;
  }
  if (count_elements(shape) != numel)
    fail(op, "shape ", source, " has ", numel, " elements, which do not fit shape ", wanted);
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

/// Sets the elements to 0 that lie before `start`, or from `stop` on, along a dimension.
void clear_outside(const Tensor& x, std::int64_t dim, std::int64_t start, std::int64_t stop) {
  if (start > 0) x.slice(dim, 0, start).zero_();
  if (stop < x.size(dim)) x.slice(dim, stop).zero_();
}

struct Reshape {
  static constexpr Info info{"reshape"};
  Shape shape;  ///< One that the strides allow.

  View forward(const View& x) const {
    return x.contiguous ? x.repacked(shape) : x.restrided(shape, strides_for(x, shape).value());
  }
  static void backward(const Tensor& g, Input x) { x.send(g.reshape(x.shape())); }
};

struct Squeeze {
  static constexpr Info info{"squeeze"};
  Dims dims;

  View forward(const View& x) const {
    const Mask chosen = dim_mask(info.name, dims, x.rank());
    Shape shape;
    Shape strides;
    for (std::size_t d = 0; d < x.rank(); ++d) {
      if (has(chosen, d) && x.shape[d] == 1) continue;
      shape.push_back(x.shape[d]);
      strides.push_back(x.strides[d]);
    }
    return x.restrided(shape, strides);
  }
  static void backward(const Tensor& g, Input x) { Reshape::backward(g, x); }
};

struct Unsqueeze {
  static constexpr Info info{"unsqueeze"};
  std::int64_t dim;

  View forward(const View& x) const {
    const std::size_t d = wrap_dim(info.name, dim, x.rank() + 1);
    const std::int64_t stride = d < x.rank() ? x.shape[d] * x.strides[d] : 1;
    return x.restrided(inserted(x.shape, d, 1), inserted(x.strides, d, stride));
  }
  static void backward(const Tensor& g, Input x) { Reshape::backward(g, x); }
};

struct Permute {
  static constexpr Info info{"permute"};
  Shape order;  ///< Each dimension once, counted from the first.

  View forward(const View& x) const {
    return x.restrided(permuted(x.shape, order), permuted(x.strides, order));
  }
  void backward(const Tensor& g, Input x) const { x.send(apply(Permute{inverse_of(order)}, g)); }
};

struct Expand {
  static constexpr Info info{"expand"};
  Shape shape;

  View forward(const View& x) const {
    Shape sizes = shape;
    Shape strides = shape;
    std::fill(strides.begin(), strides.end(), 0);
    for (std::size_t back = 1; back <= std::min(x.rank(), shape.size()); ++back) {
      const std::size_t d = shape.size() - back;
      const std::size_t own = x.rank() - back;
      if (sizes[d] == -1) sizes[d] = x.shape[own];
      if (sizes[d] == x.shape[own]) strides[d] = x.strides[own];
    }
    if (!broadcasts_to(x.shape, sizes) ||
        std::any_of(sizes.begin(), sizes.end(), [](std::int64_t n) { return n < 0; }))
      fail(info.name, "shape ", x.shape, " does not broadcast to ", shape);
    return x.restrided(sizes, strides);
  }
  static void backward(Tensor g, Input x) { x.send(std::move(g)); }
};

struct Select {
  static constexpr Info info{"select"};
  std::int64_t dim;
  std::int64_t index;

  View forward(const View& x) const {
    const std::size_t d = existing_dim(info.name, dim, x.rank());
    const std::int64_t size = x.shape[d];
    if (index < -size || index >= size)
      fail(info.name, "index ", index, " is out of range for dimension ", dim, " of shape ",
           x.shape);
    const std::int64_t offset = (index < 0 ? index + size : index) * x.strides[d];
    return x.restrided(erased(x.shape, d), erased(x.strides, d), offset);
  }
  Tensor part_of(const Tensor& whole, bool clears_rest) const {
    const std::int64_t start = index < 0 ? index + whole.size(dim) : index;
    if (clears_rest) clear_outside(whole, dim, start, start + 1);
    return apply(*this, whole);
  }
  static void backward(const Tensor& g, Input x) { x.send_part(g); }
};

struct Slice {
  static constexpr Info info{"slice"};
  std::int64_t dim;
  std::int64_t start;
  std::int64_t stop;
  std::int64_t step = 1;

  static std::int64_t clamped(std::int64_t index, std::int64_t size) {
    return std::clamp<std::int64_t>(index < 0 ? index + size : index, 0, size);
  }
  View forward(const View& x) const {
    const std::size_t d = existing_dim(info.name, dim, x.rank());
    if (step <= 0) fail(info.name, "the step must be positive, not ", step);
    const std::int64_t first = clamped(start, x.shape[d]), span = clamped(stop, x.shape[d]) - first;
    Shape shape = x.shape;
    Shape strides = x.strides;
    shape[d] = span <= 0 ? 0 : (span - 1) / step + 1;
    if (shape[d] > 1) strides[d] *= step;
    return x.restrided(shape, strides, first * x.strides[d]);
  }
  Tensor part_of(const Tensor& whole, bool clears_rest) const {
    const std::int64_t size = whole.size(dim);
    if (clears_rest)
      clear_outside(whole, dim, clamped(start, size), step == 1 ? clamped(stop, size) : 0);
    return apply(*this, whole);
  }
  static void backward(const Tensor& g, Input x) { x.send_part(g); }
};

struct Diagonal {
  static constexpr Info info{"diagonal"};
  std::int64_t offset;
  std::int64_t dim1;
  std::int64_t dim2;

  View forward(const View& x) const {
    const std::size_t a = existing_dim(info.name, dim1, x.rank());
    const std::size_t b = existing_dim(info.name, dim2, x.rank());
    if (a == b) fail(info.name, "dimensions ", dim1, " and ", dim2, " are the same");
    const std::int64_t row = -std::clamp<std::int64_t>(offset, -x.shape[a], 0);
    const std::int64_t column = std::clamp<std::int64_t>(offset, 0, x.shape[b]);
    Shape shape = erased(erased(x.shape, std::max(a, b)), std::min(a, b));
    Shape strides = erased(erased(x.strides, std::max(a, b)), std::min(a, b));
    shape.push_back(std::min(x.shape[a] - row, x.shape[b] - column));
    strides.push_back(x.strides[a] + x.strides[b]);
    return x.restrided(shape, strides, row * x.strides[a] + column * x.strides[b]);
  }
  Tensor part_of(const Tensor& whole, bool clears_rest) const {
    return apply(*this, clears_rest ? whole.zero_() : whole);
  }
  static void backward(const Tensor& g, Input x) { x.send_part(g); }
};

/// One node for all parts, so that backward joins their gradients with no sum.
struct Split {
  static constexpr Info info{"split"};
  static constexpr bool has_several_outputs = true;
  std::vector<std::int64_t> sizes;
  std::int64_t dim;

  std::vector<View> forward(const View& x) const {
    const std::int64_t length = x.shape[existing_dim(info.name, dim, x.rank())];
    std::vector<View> parts;
    std::int64_t start = 0;
    for (const std::int64_t size : sizes) {
      if (size < 0 || size > length - start) break;
      parts.push_back(Slice{dim, start, start + size}.forward(x));
      start += size;
    }
    if (parts.size() != sizes.size() || start != length)
      fail(info.name, "the sizes must not be negative, and must add up to the ", length,
           " of dimension ", dim);
    return parts;
  }
  void backward(std::span<const Tensor> grads, Input x) const {
    std::vector<Tensor> parts(grads.begin(), grads.end());
    Shape shape = x.shape();
    for (std::size_t k = 0; k < sizes.size(); ++k) {
      shape[wrap_dim(info.name, dim, shape.size())] = sizes[k];
      if (!parts[k].defined()) parts[k] = zeros({}, {x.dtype(), x.device()}).expand(shape);
    }
    x.send(cat(parts, dim));
  }
};

struct Unbind {
  static constexpr Info info{"unbind"};
  static constexpr bool has_several_outputs = true;
  std::int64_t dim;

  std::vector<View> forward(const View& x) const {
    std::vector<View> parts;
    parts.reserve(x.shape[dim]);
    for (std::int64_t k = 0; k < x.shape[dim]; ++k) parts.push_back(Select{dim, k}.forward(x));
    return parts;
  }
  void backward(std::span<const Tensor> grads, Input x) const {
    std::vector<Tensor> parts(grads.begin(), grads.end());
    const Tensor nothing = zeros({}, {x.dtype(), x.device()}).expand(erased(x.shape(), dim));
    std::ranges::replace_if(
        parts, [](const Tensor& part) { return !part.defined(); }, nothing);
    x.send(stack(parts, dim));
  }
};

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
    fail(
        "operator=",
        "the tensor on the left is a temporary copy, or part of one, so the write would reach "
        "nobody. index with a tensor, masked_select, index_select and gather copy, and so do "
        "reshape and flatten where "
        "the strides require it; write to the original through a view, index_put_, masked_fill_ or "
        "scatter_add_");
}

Tensor Tensor::reshape(const Shape& shape) const {
  const View& self = impl(*this, "reshape");
  const Shape resolved = resolve_free_size("reshape", shape, self.shape);
  if (self.contiguous || strides_for(self, resolved)) return apply(Reshape{resolved}, *this);
  return as_result(clone().reshape(resolved));
}

Tensor Tensor::view(const Shape& shape) const {
  const View& self = impl(*this, "view");
  const Shape resolved = resolve_free_size("view", shape, self.shape);
  if (!self.contiguous && !strides_for(self, resolved))
    fail("view", "shape ", self.shape, " with strides ", self.strides, " cannot be seen as ",
         resolved, " without a copy; use reshape");
  return apply(Reshape{resolved}, *this);
}

Tensor Tensor::unflatten(std::int64_t dim, const Shape& sizes) const {
  const Shape& own = impl(*this, "unflatten").shape;
  std::size_t d = existing_dim("unflatten", dim, own.size());
  Shape shape = erased(own, d);
  for (const std::int64_t size : resolve_free_size("unflatten", sizes, {own[d]}))
    shape = inserted(shape, d++, size);
  return view(shape);
}

Tensor Tensor::narrow(std::int64_t dim, std::int64_t start, std::int64_t length) const {
  const std::int64_t whole = size(existing_dim("narrow", dim, impl(*this, "narrow").rank()));
  const std::int64_t first = start < 0 ? start + whole : start;
  if (first < 0 || length < 0 || length > whole - first)
    fail("narrow", length, " positions from ", start, " on do not fit a dimension of size ", whole);
  return slice(dim, first, first + length);
}

std::vector<Tensor> Tensor::unbind(std::int64_t dim) const {
  const auto d =
      static_cast<std::int64_t>(existing_dim("unbind", dim, impl(*this, "unbind").rank()));
  return size(d) == 0 ? std::vector<Tensor>() : apply(Unbind{d}, *this);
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
  return apply(Permute{order}, *this);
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

Tensor Tensor::expand(const Shape& shape) const { return apply(Expand{shape}, *this); }
Tensor Tensor::squeeze(const Dims& dims) const { return apply(Squeeze{dims}, *this); }
Tensor Tensor::unsqueeze(std::int64_t dim) const { return apply(Unsqueeze{dim}, *this); }

Tensor Tensor::select(std::int64_t dim, std::int64_t index) const {
  return apply(Select{dim, index}, *this);
}

Tensor Tensor::slice(std::int64_t dim, std::int64_t start, std::int64_t stop,
                     std::int64_t step) const {
  return apply(Slice{dim, start, stop, step}, *this);
}

Tensor Tensor::diagonal(std::int64_t offset, std::int64_t dim1, std::int64_t dim2) const {
  return apply(Diagonal{offset, dim1, dim2}, *this);
}

std::vector<Tensor> split(const Tensor& x, const std::vector<std::int64_t>& sizes,
                          std::int64_t dim) {
  return apply(Split{sizes, dim}, x);
}

std::vector<Tensor> split(const Tensor& x, std::int64_t size, std::int64_t dim) {
  const std::int64_t length = x.size(existing_dim("split", dim, impl(x, "split").rank()));
  if (size < (length == 0 ? 0 : 1)) fail("split", "the size must be positive, not ", size);
  if (length <= size) return split(x, std::vector{length}, dim);
  std::vector<std::int64_t> sizes(length / size, size);
  if (length % size != 0) sizes.push_back(length % size);
  return split(x, sizes, dim);
}

std::vector<Tensor> chunk(const Tensor& x, std::int64_t chunks, std::int64_t dim) {
  const std::int64_t length = x.size(existing_dim("chunk", dim, impl(x, "chunk").rank()));
  if (chunks < 1 || (length == 0 && chunks > 1 << 20))
    fail("chunk",
         "the number of chunks must be positive, and for an empty dimension at most 2^20, not ",
         chunks);
  return length == 0 ? split(x, std::vector<std::int64_t>(chunks), dim)
                     : split(x, (length - 1) / chunks + 1, dim);
}

void detail::add_views(Registry& registry) {
  using namespace row;
  const auto count = [](std::string_view name) {
    return attribute(name, 1, "as the function takes it");
  };
  registry.add<std::vector<Tensor>>({"split", "out = a view of size positions of x", dtypes::all},
                                    split, input(), count("size"), dim(0));
  registry.add<std::vector<Tensor>>({"chunk", "out = one of that many views of x", dtypes::all},
                                    chunk, input(), count("chunks"), dim(0));
  registry.add<std::vector<Tensor>>({"unbind", "out = x[part]", dtypes::all}, unbind, input(),
                                    dim(0));
  registry.add({"narrow", "out = x[start : start + length]", dtypes::all}, narrow, input(), dim(0),
               attribute("start", 0, "the first position"), count("length"));
  registry.add({"diagonal", "out[i] = x[i, i + offset]", dtypes::all}, diagonal, input(),
               attribute("offset", 0, "1 is above the main diagonal"),
               attribute("dim1", 0, "the rows"), attribute("dim2", 1, "the columns"));
}

}  // namespace spool
