// Ops that join, cut, tile, mirror and pad.
#include "autograd/observe.hpp"
#include "autograd/record.hpp"
#include "ops/dispatch.hpp"
#include "ops/factories.hpp"

#include <spool/functional.hpp>
#include <spool/fuse.hpp>

#include <algorithm>

namespace spool {

using namespace detail;

namespace {

Tensor join(std::string_view op, std::vector<Tensor> parts, std::int64_t dim) {
  DType dtype = boolean;
  for (const Tensor& part : parts) {
    check_same_device(op, impl(parts[0], op), impl(part, op));
    dtype = promote_types(dtype, part.dtype());
  }
  // As in PyTorch, an empty vector joins with any shape.
  const auto is_placeholder = [](const Tensor& part) { return part.shape() == Shape{0}; };
  const auto model = std::find_if_not(parts.begin(), parts.end() - 1, is_placeholder);
  Shape shape = model->shape();
  const std::size_t d = existing_dim(op, dim, shape.size());
  Shape nothing = shape;
  nothing[d] = 0;
  std::int64_t total = 0;
  for (Tensor& part : parts) {
    if (is_placeholder(part)) part = part.reshape(nothing);
    if (part.shape().size() != shape.size() || erased(part.shape(), d) != erased(shape, d))
      fail(op, "shapes ", shape, " and ", part.shape(), " differ in another dimension than ", dim);
    if (__builtin_add_overflow(total, part.size(dim), &total))
      fail(op, "the size overflows 64 bits");
    if (wants_grad(part)) part = part.to(dtype);
  }
  shape[d] = total;
  const Tensor out = allocate(shape, dtype, parts[0].device());
  std::int64_t start = 0;
  for (const Tensor& part : parts) {
    const View& whole = impl(out);
    write(op, make_tensor(whole.restrided(part.shape(), whole.strides, start * whole.strides[d])),
          part);
    start += part.size(dim);
  }
  return record(op, out, Vector<Use>(parts.begin(), parts.end()),
                [d, count = parts.size()](Pass& pass) {
                  std::int64_t end = 0;
                  for (std::size_t i = 0; i < count; ++i) {
                    const std::int64_t begin = std::exchange(end, end + pass.shape(i)[d]);
                    if (pass.needs(i)) pass.send(i, pass.grad().slice(d, begin, end));
                  }
                });
}

/// The amounts of `pad` for one dimension.
struct Margins {
  std::int64_t dim;
  std::int64_t before;
  std::int64_t after;
};

Tensor pad_with(const Tensor& x, const std::vector<Margins>& margins, const Scalar& value) {
  Shape shape = x.shape();
  for (const auto [dim, before, after] : margins) shape[dim] += before + after;
  const Tensor out = allocate(shape, x.dtype(), x.device());
  Tensor source = x.detach();
  Tensor target = out.detach();
  std::vector<Margins> undoing;
  undoing.reserve(margins.size());
  for (const auto& [dim, before, after] : margins) {
    const auto inside = [d = dim](const Tensor& whole, std::int64_t first, std::int64_t last) {
      return whole.slice(d, std::max<std::int64_t>(first, 0),
                         whole.size(d) - std::max<std::int64_t>(last, 0));
    };
    if (before > 0) target.slice(dim, 0, before).fill_(value);
    if (after > 0) target.slice(dim, -after).fill_(value);
    target = inside(target, before, after);
    source = inside(source, -before, -after);
    undoing.push_back({dim, -before, -after});
  }
  write("pad", target, source);
  return record("pad", out, {x},
                [undoing](Pass& pass) { pass.send(0, pad_with(pass.grad(), undoing, 0)); });
}

Tensor pad_from_inside(const Tensor& x, Margins margins, std::string_view mode) {
  const std::int64_t size = x.size(margins.dim);
  if (mode == "circular" &&
      std::min(margins.before, margins.after) < 0) {  // It wraps what is left.
    const auto [dim, before, after] = margins;
    const auto added = [](std::int64_t amount) { return std::max<std::int64_t>(amount, 0); };
    return pad_from_inside(x.slice(dim, added(-before), size - added(-after)),
                           {dim, added(before), added(after)}, mode);
  }
  if (const std::int64_t most = std::max(margins.before, margins.after);
      most > 0 && (size == 0 || (mode == "reflect" && most >= size)))
    fail("pad", "a dimension of size ", size, " is too short to ", mode, " by ", most);
  const auto source = fuse([&](Expr position) {
    const Expr i = position - margins.before;
    if (mode == "reflect") return size - 1 - abs(size - 1 - abs(i));
    return mode == "replicate" ? clamp(i, 0, size - 1) : i % size;
  });
  return x.index_select(margins.dim,
                        source(iota(size + margins.before + margins.after, x.device())));
}

template <class Keeps>
Tensor triangle(std::string_view op, const Tensor& x, std::int64_t diagonal, Keeps keeps) {
  const OpScope scope(op);
  if (impl(x, op).rank() < 2) fail(op, "shape ", x.shape(), " has fewer than two dimensions");
  const std::int64_t rows = x.size(-2);
  const std::int64_t columns = x.size(-1);
  // Narrow positions fill the vectors.
  const TensorOptions options{rows + columns < 1 << 30 ? int32 : int64, x.device()};
  const std::int64_t first = std::clamp(diagonal, -rows, columns);
  const auto mask = fuse(
      [&](Expr value, Expr column, Expr edge) { return where(keeps(column, edge), value, false); });
  return named(
      op, mask(x, arange(columns, options), arange(first, first + rows, options).unsqueeze(1)));
}

}  // namespace

Tensor cat(const std::vector<Tensor>& tensors, std::int64_t dim) {
  const OpScope scope("cat");
  if (tensors.empty()) fail("cat", "there are no tensors");
  return join("cat", tensors, dim);
}

Tensor stack(const std::vector<Tensor>& tensors, std::int64_t dim) {
  const OpScope scope("stack");
  if (tensors.empty()) fail("stack", "there are no tensors");
  std::vector<Tensor> parts;
  for (const Tensor& tensor : tensors) {
    if (impl(tensor, "stack").shape != tensors[0].shape())
      fail("stack", "shapes ", tensors[0].shape(), " and ", tensor.shape(), " differ");
    parts.push_back(tensor.unsqueeze(wrap_dim("stack", dim, tensor.dim() + 1)));
  }
  return join("stack", std::move(parts), dim);
}

std::vector<Tensor> split(const Tensor& x, const std::vector<std::int64_t>& sizes,
                          std::int64_t dim) {
  const std::int64_t length = x.size(existing_dim("split", dim, impl(x, "split").rank()));
  std::vector<Tensor> parts;
  std::int64_t start = 0;
  for (const std::int64_t size : sizes) {
    if (size < 0 || size > length - start) break;
    parts.push_back(make_view(x, impl(x.detach().slice(dim, start, start + size))));
    start += size;
  }
  if (parts.size() != sizes.size() || start != length)
    fail("split", "the sizes must not be negative, and must add up to the ", length,
         " of dimension ", dim);
  if (!wants_grad(x)) return parts;

  // One node for all parts, so that backward joins their gradients with no sum.
  const Edge edge =
      make_edge("split", std::array{Use(x)}, [sizes, dim, options = like(x)](Pass& pass) {
        std::vector<Tensor> grads;
        Shape shape = pass.shape(0);
        for (std::size_t k = 0; k < sizes.size(); ++k) {
          shape[wrap_dim("split", dim, shape.size())] = sizes[k];
          grads.push_back(pass.grad(k).defined() ? pass.take_grad(k)
                                                 : zeros({}, options).expand(shape));
        }
        pass.send(0, cat(grads, dim));
      });
  edge.node->output_count = static_cast<std::uint32_t>(parts.size());
  for (std::uint32_t k = 0; k < parts.size(); ++k) impl(parts[k]).edge = {edge.node, k};
  return parts;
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

Tensor repeat(const Tensor& x, const Shape& repeats) {
  const OpScope scope("repeat");
  const Shape& own = impl(x, "repeat").shape;
  if (repeats.size() < own.size() ||
      std::any_of(repeats.begin(), repeats.end(), [](std::int64_t n) { return n < 0; }))
    fail("repeat", repeats, " must have a count, not negative, for each dimension of shape ", own);
  Shape spaced;
  Shape tiled;
  Shape result = repeats;
  for (std::size_t d = 0, added = repeats.size() - own.size(); d < repeats.size(); ++d) {
    const std::int64_t size = d < added ? 1 : own[d - added];
    for (const auto& [from, to] :
         {std::pair<std::int64_t, std::int64_t>(1, repeats[d]), {size, size}}) {
      if (to == 1) continue;
      spaced.push_back(from);
      tiled.push_back(to);
    }
    result[d] = count_elements({repeats[d], size});
  }
  return as_result(x.reshape(spaced).expand(tiled).clone().reshape(result));
}

Tensor flip(const Tensor& x, const Dims& dims) {
  const OpScope scope("flip");
  const View& view = impl(x, "flip");
  const Mask mask = dims.empty() ? 0 : dim_mask("flip", dims, view.rank());
  Shape strides = view.strides;
  std::int64_t last = 0;
  for (std::size_t d = 0; d < view.rank(); ++d) {
    if (has(mask, d)) last += (view.shape[d] - 1) * std::exchange(strides[d], -strides[d]);
  }
  return record("flip", make_tensor(view.restrided(view.shape, strides, last)).clone(), {x},
                [dims](Pass& pass) { pass.send(0, flip(pass.grad(), dims)); });
}

Tensor pad(const Tensor& x, const std::vector<std::int64_t>& amounts, const PadOptions& options) {
  const OpScope scope("pad");
  const std::string_view mode = options.mode;
  if (mode != "constant" && mode != "reflect" && mode != "replicate" && mode != "circular")
    fail("pad", "the mode \"", mode, "\" is not one of constant, reflect, replicate and circular");
  if (amounts.size() % 2 != 0 || amounts.size() / 2 > impl(x, "pad").rank())
    fail("pad", amounts.size(), " amounts are not pairs for the last dimensions of shape ",
         x.shape());
  check_fits("pad", options.value, x.dtype());
  std::vector<Margins> margins;
  for (std::size_t i = 0; i < amounts.size(); i += 2) {
    const auto [dim, before, after] = margins.emplace_back(
        Margins{x.dim() - 1 - std::ssize(margins), amounts[i], amounts[i + 1]});
    if (std::max(before, after) > std::int64_t{1} << 60 || before < -x.size(dim) ||
        after < -x.size(dim) - std::min<std::int64_t>(before, 0))
      fail("pad", "a dimension of size ", x.size(dim), " cannot be padded by ", before, " and ",
           after);
  }
  if (mode == "constant" || margins.empty()) return pad_with(x, margins, options.value);
  Tensor out = x;
  for (const Margins& each : margins) out = pad_from_inside(out, each, mode);
  return out;
}

Tensor tril(const Tensor& x, std::int64_t diagonal) {
  return triangle("tril", x, diagonal, std::less_equal());
}

Tensor triu(const Tensor& x, std::int64_t diagonal) {
  return triangle("triu", x, diagonal, std::greater_equal());
}

}  // namespace spool
