// Ops that join, tile, mirror and pad.
#include "ops/family.hpp"

namespace spool {

using namespace detail;

namespace {

struct Join {
  Info info;
  std::size_t dim;
  Shape shape;
  DType dtype;
  bool adds_dim = false;  ///< The parts lack `dim`, and take one position each.

  Tensor forward(const std::vector<Tensor>& parts) const {
    Tensor out = allocate(shape, dtype, parts[0].device());
    const View& whole = impl(out);
    // Planning many small copies would cost more than making them.
    if (parts.size() > 32 && !queues_tasks(whole.device)) fusion::settled(whole, info.name);
    const Shape strides = adds_dim ? erased(whole.strides, dim) : whole.strides;
    std::int64_t start = 0;
    for (const Tensor& part : parts) {
      write(info.name,
            make_tensor(whole.restrided(part.shape(), strides, start * whole.strides[dim])), part);
      start += adds_dim ? 1 : part.shape()[dim];
    }
    return out;
  }
  void backward(const Tensor& g, std::span<const Input> parts) const {
    std::int64_t end = 0;
    for (const Input part : parts) {
      const std::int64_t begin = std::exchange(end, end + (adds_dim ? 1 : part.shape()[dim]));
      if (part.needs_grad()) part.send(adds_dim ? g.select(dim, begin) : g.slice(dim, begin, end));
    }
  }
};

/// The dtype of the whole. Parts that need a gradient are cast to it, on the tape.
DType unify(std::string_view op, std::vector<Tensor>& parts) {
  DType dtype = boolean;
  for (const Tensor& part : parts) {
    check_same_device(op, impl(parts[0], op), impl(part, op));
    dtype = promote_types(dtype, part.dtype());
  }
  for (Tensor& part : parts) {
    if (wants_grad(part)) part = part.to(dtype);
  }
  return dtype;
}

Tensor join(std::string_view op, std::vector<Tensor> parts, std::int64_t dim) {
  const DType dtype = unify(op, parts);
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
  }
  shape[d] = total;
  return detail::apply(Join{op, d, shape, dtype}, parts);
}

/// The amounts of `pad` for one dimension.
struct Margins {
  std::int64_t dim;
  std::int64_t before;
  std::int64_t after;
};

/// x without those of its margins that are positive.
Tensor inside(const Tensor& x, const Margins& margins) {
  return x.slice(margins.dim, std::max<std::int64_t>(margins.before, 0),
                 x.size(margins.dim) - std::max<std::int64_t>(margins.after, 0));
}

struct PadWithConstant {
  static constexpr Info info{"pad"};
  std::vector<Margins> margins;
  Scalar value = 0;

  Tensor forward(const Tensor& x) const {
    Shape shape = x.shape();
    for (const auto [dim, before, after] : margins) shape[dim] += before + after;
    Tensor out = allocate(shape, x.dtype(), x.device());
    Tensor source = x;
    Tensor target = out;
    Vector<Tensor> borders;
    for (const auto& [dim, before, after] : margins) {
      if (before > 0) borders.push_back(target.slice(dim, 0, before));
      if (after > 0) borders.push_back(target.slice(dim, -after));
      target = inside(target, {dim, before, after});
      source = inside(source, {dim, -before, -after});
    }
    // This comes first, to be spliced with the ops that make x.
    write(info.name, target, source);
    for (const Tensor& border : borders) border.fill_(value);
    return out;
  }
  void backward(Tensor g, Input x) const {
    PadWithConstant uncropping;
    for (const auto& [dim, before, after] : margins) {
      g = inside(g, {dim, before, after});
      if (before < 0 || after < 0)
        uncropping.margins.push_back(
            {dim, std::max<std::int64_t>(-before, 0), std::max<std::int64_t>(-after, 0)});
    }
    x.send(uncropping.margins.empty() ? std::move(g) : apply(uncropping, g));
  }
};

struct Flip {
  static constexpr Info info{"flip"};
  Dims dims;

  Tensor forward(const Tensor& x) const {
    const View& view = impl(x, info.name);
    const Mask mask = dims.empty() ? 0 : dim_mask(info.name, dims, view.rank());
    Shape strides = view.strides;
    std::int64_t last = 0;
    for (std::size_t d = 0; d < view.rank(); ++d) {
      if (has(mask, d)) last += (view.shape[d] - 1) * std::exchange(strides[d], -strides[d]);
    }
    return make_tensor(view.restrided(view.shape, strides, last)).clone();
  }
  void backward(const Tensor& g, Input x) const { x.send(flip(g, dims)); }
};

struct Roll {
  static constexpr Info info{"roll"};
  Shape shifts;  ///< For each dimension, from 0 to its size.

  void copy_blocks(const Tensor& target, const Tensor& source, std::int64_t dim) const {
    if (dim == source.dim()) return write(info.name, target, source);
    const std::int64_t shift = shifts[dim];
    if (shift == 0) return copy_blocks(target, source, dim + 1);
    copy_blocks(target.slice(dim, shift), source.slice(dim, 0, -shift), dim + 1);
    copy_blocks(target.slice(dim, 0, shift), source.slice(dim, -shift), dim + 1);
  }
  Tensor forward(const Tensor& x) const {
    Tensor out = allocate(x.shape(), x.dtype(), x.device());
    copy_blocks(out, x, 0);
    return out;
  }
  void backward(const Tensor& g, Input x) const {
    Roll back = *this;
    for (std::size_t d = 0; d < shifts.size(); ++d)
      back.shifts[d] = shifts[d] == 0 ? 0 : x.shape()[d] - shifts[d];
    x.send(apply(back, g));
  }
};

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
  return composite(op, [&] {
    if (impl(x, op).rank() < 2) fail(op, "shape ", x.shape(), " has fewer than two dimensions");
    const std::int64_t rows = x.size(-2);
    const std::int64_t columns = x.size(-1);
    // Narrow positions fill the vectors.
    const TensorOptions options{rows + columns < 1 << 30 ? int32 : int64, x.device()};
    const std::int64_t first = std::clamp(diagonal, -rows, columns);
    const auto mask = fuse([&](Expr value, Expr column, Expr edge) {
      return where(keeps(column, edge), value, false);
    });
    return mask(x, arange(columns, options), arange(first, first + rows, options).unsqueeze(1));
  });
}

}  // namespace

Tensor cat(const std::vector<Tensor>& tensors, std::int64_t dim) {
  return composite("cat", [&] {
    if (tensors.empty()) fail("cat", "there are no tensors");
    return join("cat", tensors, dim);
  });
}

Tensor stack(const std::vector<Tensor>& tensors, std::int64_t dim) {
  return composite("stack", [&] {
    if (tensors.empty()) fail("stack", "there are no tensors");
    std::vector<Tensor> parts = tensors;
    const DType dtype = unify("stack", parts);
    for (const Tensor& part : parts) {
      if (part.shape() != parts[0].shape())
        fail("stack", "shapes ", parts[0].shape(), " and ", part.shape(), " differ");
    }
    const std::size_t d = wrap_dim("stack", dim, parts[0].dim() + 1);
    return detail::apply(
        Join{"stack", d, inserted(parts[0].shape(), d, std::ssize(parts)), dtype, true}, parts);
  });
}

Tensor repeat(const Tensor& x, const Shape& repeats) {
  return composite("repeat", [&] {
    const Shape& own = impl(x, "repeat").shape;
    if (repeats.size() < own.size() ||
        std::any_of(repeats.begin(), repeats.end(), [](std::int64_t n) { return n < 0; }))
      fail("repeat", repeats, " must have a count, not negative, for each dimension of shape ",
           own);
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
    return x.reshape(spaced).expand(tiled).clone().reshape(result);
  });
}

Tensor flip(const Tensor& x, const Dims& dims) { return apply(Flip{dims}, x); }

template <>
Tensor roll(const Tensor& x, const Dims& shifts, const Dims& dims) {
  return composite("roll", [&] {
    Roll op{impl(x, "roll").shape};
    if (dims.empty() && shifts.size() == 1) return roll(x.flatten(), shifts, 0).reshape(x.shape());
    if (shifts.empty() || shifts.size() != dims.size())
      fail("roll", "the shifts ", shifts, " are not one for each of the dimensions ", dims);
    std::ranges::fill(op.shifts, 0);
    for (std::size_t k = 0; k < dims.size(); ++k) {
      const std::size_t d = existing_dim("roll", dims[k], x.dim());
      if (const std::int64_t size = x.shape()[d]; size != 0)
        op.shifts[d] = (op.shifts[d] + shifts[k] % size + size) % size;
    }
    return apply(op, x);
  });
}

template <>
Tensor repeat_interleave(const Tensor& x, std::int64_t repeats, std::optional<std::int64_t> dim) {
  constexpr std::string_view op = "repeat_interleave";
  return composite(op, [&] {
    if (repeats < 0) fail(op, "the count must not be negative, not ", repeats);
    if (!dim) return repeat_interleave(x.flatten(), repeats, 0);
    const auto d = static_cast<std::int64_t>(existing_dim(op, *dim, impl(x, op).rank()));
    return x.unsqueeze(d + 1).expand(inserted(x.shape(), d + 1, repeats)).clone().flatten(d, d + 1);
  });
}

template <>
Tensor repeat_interleave(const Tensor& x, const Tensor& repeats, std::optional<std::int64_t> dim) {
  constexpr std::string_view op = "repeat_interleave";
  return composite(op, [&] {
    const Tensor counts = checked_index(op, repeats, x);
    if (!dim) return repeat_interleave(x.flatten(), counts, 0);
    if (counts.dim() <= 1 && counts.numel() == 1)
      return repeat_interleave(x, counts.item<std::int64_t>(), dim);
    const std::size_t d = existing_dim(op, *dim, x.dim());
    if (counts.shape() != Shape{x.shape()[d]})
      fail(op, "counts of shape ", counts.shape(), " are not one for each of ", x.shape()[d],
           " positions");
    if (counts.numel() == 0) return x.clone();
    const Tensor ends = cumsum(counts, 0);
    // A sum that overflows shows as a negative end.
    if (minimum(counts, ends).amin().item<std::int64_t>() < 0)
      fail(op, "a count is negative, or their sum overflows 64 bits");
    const auto total = ends[-1].item<std::int64_t>();
    const Tensor steps =
        add_at(Selector::flat(op), {std::min(total, INT64_MAX - 1) + 1}, ones_like(ends), ends);
    return take({.op = op, .dim = d, .shared = true}, x, cumsum(steps.slice(0, 0, total), 0));
  });
}

template <>
std::vector<Tensor> meshgrid(const std::vector<Tensor>& vectors, const MeshgridOptions& options) {
  constexpr std::string_view op = "meshgrid";
  if (options.indexing != "ij" && options.indexing != "xy")
    fail(op, "the indexing \"", options.indexing, "\" is neither ij nor xy");
  if (vectors.empty()) fail(op, "there are no tensors");
  Shape shape;
  for (const Tensor& vector : vectors) {
    check_same_device(op, impl(vectors[0], op), impl(vector, op));
    if (vector.dim() > 1) fail(op, "shape ", vector.shape(), " is not that of a vector");
    shape.push_back(vector.numel());
  }
  std::vector<Tensor> grids;
  for (const Tensor& vector : vectors) {
    const Tensor grid = list_along(vector, grids.size(), shape.size()).expand(shape);
    grids.push_back(options.indexing == "xy" && shape.size() > 1 ? grid.transpose(0, 1) : grid);
  }
  return grids;
}

template <>
Tensor diag(const Tensor& x, std::int64_t diagonal) {
  return composite("diag", [&] {
    if (impl(x, "diag").rank() == 2) return x.diagonal(diagonal).clone();
    if (x.dim() != 1) fail("diag", "shape ", x.shape(), " is neither a vector nor a matrix");
    if (diagonal < -INT32_MAX || diagonal > INT32_MAX)
      fail("diag", "diagonal ", diagonal, " is out of range");
    const std::int64_t side = x.numel() + std::abs(diagonal);
    Tensor out = zeros({side, side}, like(x));
    out.diagonal(diagonal).copy_(x);
    return out;
  });
}

Tensor pad(const Tensor& x, const std::vector<std::int64_t>& amounts, const PadOptions& options) {
  return composite("pad", [&] {
    const std::string_view mode = options.mode;
    if (mode != "constant" && mode != "reflect" && mode != "replicate" && mode != "circular")
      fail("pad", "the mode \"", mode,
           "\" is not one of constant, reflect, replicate and circular");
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
    if (mode == "constant" || margins.empty())
      return apply(PadWithConstant{margins, options.value}, x);
    Tensor out = x;
    for (const Margins& each : margins) out = pad_from_inside(out, each, mode);
    return out;
  });
}

Tensor tril(const Tensor& x, std::int64_t diagonal) {
  return triangle("tril", x, diagonal, std::less_equal());
}

Tensor triu(const Tensor& x, std::int64_t diagonal) {
  return triangle("triu", x, diagonal, std::greater_equal());
}

void detail::add_rearrange(Registry& registry) {
  using namespace row;
  const Parameter<std::vector<Tensor>> parts{{{{any_number, "the parts"}}}, &Call::inputs};
  const auto diagonal = attribute("diagonal", 0, "the last one kept; 1 is above the main one");
  registry.add({"cat", "out = the parts, end to end", dtypes::all}, cat, parts, dim(0));
  registry.add({"stack", "out[i] = part i", dtypes::all}, stack, parts, dim(0));
  registry.add({"repeat", "out = x, tiled", dtypes::all}, repeat, input(),
               list<Shape>("repeats", "a count for each dimension"));
  registry.add({"flip", "out[i] = x[n - 1 - i]", dtypes::all}, flip, input(),
               dims(-1, "the dimension to work along"));
  registry.add(
      {"pad", "out = x with margins", dtypes::all}, pad, input(),
      list<std::vector<std::int64_t>>("amounts", "before and after, from the last dimension back"),
      options(Member{&PadOptions::mode,
                     choice("mode", 0, "0 constant, 1 reflect, 2 replicate, 3 circular",
                            {"constant", "reflect", "replicate", "circular"})},
              Member{&PadOptions::value, attribute<Scalar>("value", 0, "the constant")}));
  registry.add({"roll", "out[(i + shift) mod n] = x[i]", dtypes::all}, roll, input(),
               list<Dims>("shifts", "one for each of dims"),
               list<Dims>("dims", "none for the flattened tensor"));
  registry.add({"repeat_interleave", "out = each x[i], repeats[i] times", dtypes::all},
               repeat_interleave, input(), input("repeats", "one count, or one for each position"),
               attribute<std::optional<std::int64_t>>("dim", NAN,
                                                      "the dimension to work along; NaN flattens"));
  registry.add({"diag", "out[i, i + diagonal] = x[i], or the reverse", dtypes::all}, diag,
               input("x", "a vector or a matrix"),
               attribute("diagonal", 0, "1 is above the main one"));
  registry.add({"tril", "out[i, j] = x[i, j] if j - i <= diagonal, else 0", dtypes::all}, tril,
               input(), diagonal);
  registry.add({"triu", "out[i, j] = x[i, j] if j - i >= diagonal, else 0", dtypes::all}, triu,
               input(), diagonal);
}

}  // namespace spool
