#include "ops/family.hpp"
#include "tape/mapping.hpp"

namespace spool {
namespace detail {
namespace {

Picks picks_of(const Selector& selector, const Tensor& index) {
  const std::int64_t count = selector.shared ? index.numel() : index.shape()[selector.dim];
  return {selector.op, impl(index), count, selector.shared, selector.labels};
}

/// Whether every device adds into this dtype directly.
bool scatters(DType dtype) { return dtype == sum_type(dtype) && !is_complex(dtype); }

/// Where each selected element lies in `memory_of(x)`, as a vector; beyond it for a bad index.
Tensor selected_offsets(const Selector& selector, const Tensor& x, const Tensor& index) {
  const View& view = impl(x);
  const Shape shape = selector.merged(view.shape);
  const std::int64_t length = shape[selector.dim];
  const auto locate = fuse([&](Expr i) {
    Expr rest = where(i < 0, i + length, i), offset = 0;
    for (std::size_t d = selector.dim + selector.span; --d > selector.dim;) {
      offset = offset + rest % view.shape[d] * view.strides[d];
      rest = floor_divide(rest, view.shape[d]);
    }
    return where(i >= -length && i < length, rest * view.strides[selector.dim] + offset,
                 view.extent());
  });
  Tensor offsets = locate(selector.shared ? list_along(index, selector.dim, shape.size()) : index);
  for (std::size_t d = 0; d < shape.size(); ++d) {
    if (d == selector.dim || shape[d] == 1) continue;
    const std::int64_t stride = view.strides[d < selector.dim ? d : d + selector.span - 1];
    offsets =
        std::move(offsets) + list_along(iota(shape[d], view.device) * stride, d, shape.size());
  }
  return offsets.flatten().contiguous();
}

struct Take {
  Selector selector;
  Info info = selector.op;

  Tensor forward(Saver saver, const Tensor& x, const Tensor& index) const {
    saver.save(index);
    const Picks picks = picks_of(selector, index);
    Shape shape = selector.merged(x.shape());
    const Lanes lanes = Lanes::along(shape, selector.dim);
    shape[selector.dim] = picks.count;
    Tensor out = allocate(shape, x.dtype(), x.device());
    if (out.numel() == 0) return out;
    if (!x.is_contiguous() && picks_few(x, out.numel())) {
      check_range(info.name, index, lanes.length);
      const Tensor memory = memory_of(x), offsets = selected_offsets(selector, x, index);
      launch(task::Gather{impl(memory), Lanes::along(memory.shape(), 0),
                          picks_of(Selector::flat(info.name), offsets), impl(out)});
    } else {
      launch(task::Gather{impl(x.contiguous()), lanes, picks, impl(out)});
    }
    return out;
  }
  void backward(const Tensor& g, Input x, Input index) const {
    if (const SampleAxes summed = x.summed_axes(); !summed.empty()) {
      const auto dim = static_cast<std::int64_t>(selector.dim);
      const Tensor picks = selector.shared ? samples_into(index.value().flatten(), summed, 0)
                                           : samples_into(index.value(), summed, dim);
      return x.send_total(
          add_at(selector, x.shape(), samples_into(g, summed, dim), picks.contiguous()));
    }
    const Tensor total = x.existing_grad();
    if (total.defined() && total.is_contiguous() && scatters(total.dtype()))
      return scatter_into(selector, total, g, index.value());
    x.send(add_at(selector, x.shape(), g, index.value()));
  }
};

struct AddAt {
  Selector selector;
  Shape shape;
  Info info = selector.op;

  Tensor forward(Saver saver, const Tensor& values, const Tensor& index, const Tensor& base) const {
    saver.save(index);
    const Tensor total = allocate(shape, sum_type(values.dtype()), values.device());
    scatter_into(selector, base.defined() ? total.copy_(base) : total.zero_(), values, index);
    return total.to(values.dtype());
  }
  void backward(Tensor g, Input values, Input index, Input base) const {
    if (values.needs_grad()) values.send(take(selector, g, index.value()));
    base.send(std::move(g));
  }
};

/// Neither the values nor the index overlap the target.
struct Put {
  Selector selector;
  bool accumulate;
  Info info = selector.op;

  Tensor corner_of(const Tensor& whole, const Tensor& index) const {
    return selector.shared ? whole : spanned_by(info.name, whole, index, selector.dim);
  }

  void forward(Saver saver, const Tensor& whole, const Tensor& values, const Tensor& index) const {
    saver.save(index);
    if (values.numel() == 0) return;
    const Tensor target = corner_of(whole, index);
    const auto fold = accumulate ? std::optional(Fold::sum) : std::nullopt;
    if (target.is_contiguous() && (!accumulate || scatters(target.dtype())))
      return scatter_into(selector, target, values, index, fold);
    if (picks_few(target, values.numel()) &&
        (!accumulate || supports<task::Scatter>(target.device(), real_type(target.dtype()))))
      return scatter_into(Selector::flat(info.name), memory_of(target), values.flatten(),
                          selected_offsets(selector, target, index), fold);
    if (accumulate)
      return write(info.name, target, add_at(selector, target.shape(), values, index, target));
    const Tensor packed = target.clone();
    scatter_into(selector, packed, values, index, fold);
    write(info.name, target, packed);
  }

  /// Whether each pick is the last of its position. It broadcasts to the values.
  Tensor winners(const Shape& target, const Tensor& index) const {
    const Shape shape = selector.merged(target);
    const std::int64_t count = picks_of(selector, index).count;
    const Tensor turns = arange(count, {count <= INT32_MAX ? int32 : int64, index.device()});
    const Tensor along = list_along(turns, selector.dim, shape.size());
    const Selector lanes = selector.shared ? Selector::flat(info.name) : selector;
    // Only what is written is read.
    const Tensor last = allocate(selector.shared ? Shape{shape[selector.dim]} : shape,
                                 turns.dtype(), index.device());
    scatter_into(lanes, last, selector.shared ? turns : along.expand(index.shape()), index, {});
    const Tensor found = take(lanes, last, index);
    return (selector.shared ? found.reshape(along.shape()) : found) == along;
  }

  void backward(Tensor g, Input before, Input values, Input index) const {
    const Tensor picks = index.value();
    if (values.needs_grad()) {
      const Tensor corner = corner_of(g, picks);
      Tensor taken = take(selector, corner, picks);
      values.send(accumulate ? std::move(taken)
                             : where(winners(corner.shape(), picks), std::move(taken), 0));
    }
    if (!accumulate && before.needs_grad()) {
      if (!is_scratch(impl(g))) g = g.clone();
      put(selector, g, zeros({}, like(g)).expand(values.shape()), picks, false);
    }
    before.send(std::move(g));
  }
};

}  // namespace

Shape Selector::merged(const Shape& shape) const {
  Shape result = shape;
  for (std::size_t k = 1; k < span; ++k) result = erased(result, dim);
  result[dim] = product(shape, dim, dim + span);
  return result;
}

std::optional<std::int64_t> known_outside(const Tensor& index, std::int64_t low,
                                          std::int64_t high) {
  std::optional<Scalar> outlier;
  if (supports<task::FindOutlier>(index.device(), int64))
    launch(task::FindOutlier{impl(index), low, high - 1, outlier});
  return outlier ? std::optional(outlier->to<std::int64_t>()) : std::nullopt;
}

void check_range(std::string_view op, const Tensor& index, std::int64_t length) {
  if (const auto bad = known_outside(index, -length, length))
    fail(op, "index ", *bad, " is out of range for a dimension of size ", length);
}

Tensor spanned_by(std::string_view op, Tensor x, const Tensor& index,
                  std::optional<std::size_t> whole) {
  const Shape shape = x.shape();
  for (std::size_t d = 0; d < std::max(shape.size(), index.shape().size()); ++d) {
    if (x.dim() != index.dim() || (d != whole && index.size(d) > shape[d]))
      fail(op, "an index of shape ", index.shape(), " does not fit within shape ", shape);
    if (d != whole && index.size(d) < shape[d]) x = x.slice(d, 0, index.size(d));
  }
  return x;
}

void scatter_into(const Selector& selector, const Tensor& total, const Tensor& values,
                  const Tensor& index, std::optional<Fold> fold) {
  const Tensor packed = values.detach().to(total.dtype()).contiguous();
  Lanes lanes = Lanes::along(selector.merged(total.shape()), selector.dim);
  const Picks picks = picks_of(selector, index);
  if (!fold) return launch(task::Scatter{{impl(packed), lanes, picks, impl(total)}, fold});
  if (is_complex(total.dtype())) lanes.inner *= 2;  // The selector is then a shared one.
  launch(task::Scatter{{as_real(impl(packed)), lanes, picks, as_real(impl(total))}, fold});
}

Tensor put(const Selector& selector, const Tensor& target, Tensor values, Tensor index,
           bool accumulate) {
  const Put op{selector, accumulate};
  op.corner_of(target.detach(), index);
  for (Tensor* operand : {&values, &index}) {
    if (may_overlap(impl(target), impl(*operand))) *operand = operand->clone();
  }
  check_range(selector.op, index, selector.merged(target.shape())[selector.dim]);
  return apply_in_place(op, target, values, index);
}

Tensor list_along(const Tensor& list, std::size_t dim, std::size_t rank) {
  Shape shape;
  for (std::size_t d = 0; d < rank; ++d) shape.push_back(d == dim ? list.numel() : 1);
  return list.reshape(shape);
}

Tensor offsets_of(const Tensor& positions, const Shape& shape, const Shape& strides) {
  return fuse([&](Expr rest) {
    Expr offset = 0;
    for (std::size_t d = shape.size(); d-- > 1;) {
      const Expr outer = floor_divide(rest, shape[d]);
      offset = offset + (rest - outer * shape[d]) * strides[d];
      rest = outer;
    }
    return offset + rest * strides[0];
  })(positions);
}

Tensor memory_of(const Tensor& x) { return make_tensor(impl(x).repacked({impl(x).extent()})); }

Tensor checked_index(std::string_view op, const Tensor& index, const Tensor& x) {
  const View& view = impl(index, op);
  if (!is_integer(view.dtype))
    fail(op, "indices and labels must have an integer dtype, not ", view.dtype);
  check_same_device(op, impl(x, op), view);
  return index.to(int64).contiguous();
}

Tensor take(const Selector& selector, const Tensor& x, const Tensor& index) {
  return apply(Take{selector}, x, index);
}

Tensor add_at(const Selector& selector, const Shape& shape, const Tensor& values,
              const Tensor& index, const Tensor& base) {
  if (!is_complex(values.dtype())) return apply(AddAt{selector, shape}, values, index, base);
  const Tensor added = call<"complex">(add_at(selector, shape, real(values), index),
                                       add_at(selector, shape, imag(values), index));
  return base.defined() ? base + added : added;
}

std::int64_t padding_row(std::string_view op, std::int64_t padding_idx, std::int64_t rows) {
  const std::int64_t row = padding_idx < 0 ? padding_idx + rows : padding_idx;
  if (row < 0 || row >= rows)
    fail(op, "padding_idx ", padding_idx, " is out of range for ", rows, " rows");
  return row;
}

}  // namespace detail

using namespace detail;

Tensor index_select(const Tensor& x, std::int64_t dim, const Tensor& index) {
  constexpr std::string_view op = "index_select";
  return composite(op, [&] {
    const Tensor positions = checked_index(op, index, x);
    if (index.dim() > 1) fail(op, "the index has shape ", index.shape(), ", and must be a vector");
    if (x.dim() == 0 && index.numel() == 1) return index_select(x.flatten(), dim, index).squeeze();
    return take({.op = op, .dim = existing_dim(op, dim, x.dim()), .shared = true}, x, positions);
  });
}

Tensor gather(const Tensor& x, std::int64_t dim, const Tensor& index) {
  constexpr std::string_view op = "gather";
  return composite(op, [&] {
    const Tensor positions = checked_index(op, index, x);
    if (has_number_for_vector(x, index))
      return gather(x.flatten(), dim, index.flatten()).reshape(index.shape());
    const std::size_t d = existing_dim(op, dim, x.dim());
    return take({.op = op, .dim = d}, spanned_by(op, x, index, d), positions);
  });
}

Tensor one_hot(const Tensor& labels, std::int64_t num_classes) {
  constexpr std::string_view op = "one_hot";
  return composite(op, [&] {
    const Tensor checked = checked_index(op, labels, labels).unsqueeze(-1);
    if (num_classes < -1 || (num_classes == -1 && labels.numel() == 0))
      fail(op, "num_classes is ", num_classes,
           "; it must be a count, or -1 if there are labels to take it from");
    Shape shape = labels.shape();
    shape.push_back(
        num_classes != -1
            ? num_classes
            : std::clamp<std::int64_t>(checked.amax().item<std::int64_t>(), 0, INT64_MAX - 1) + 1);
    return add_at({.op = op, .dim = shape.size() - 1, .labels = true}, shape, ones_like(checked),
                  checked);
  });
}

Tensor embedding(const Tensor& ids, const Tensor& weight, std::optional<std::int64_t> padding_idx) {
  constexpr std::string_view op = "embedding";
  return composite(op, [&] {
    const Tensor checked = checked_index(op, ids, weight).flatten();
    if (weight.dim() != 2)
      fail(op, "a weight of shape ", weight.shape(), " is not (rows, features)");
    const std::int64_t count = weight.size(0);
    if (const auto bad = known_outside(checked, 0, count))
      fail(op, "id ", *bad, " is out of range for a table of ", count, " rows");
    // A GPU reports a bad index later, and a negative id must be one.
    Tensor rows =
        take({.op = op, .dim = 0, .shared = true}, weight,
             supports<task::FindOutlier>(ids.device(), int64) ? checked
                                                              : where(checked < 0, count, checked));
    if (padding_idx) {
      const std::int64_t row = padding_row(op, *padding_idx, count);
      rows = where((checked == row).unsqueeze(1), rows.detach(), rows);
    }
    return rows.reshape(inserted(ids.shape(), ids.dim(), weight.size(1)));
  });
}

void detail::add_indexing(Registry& registry) {
  using namespace row;
  const auto source = input("x", "the source"),
             index = input("index", "integers, of the rank of x");
  registry.add({"index_select", "out[i] = x[index[i]]", dtypes::all}, index_select, source, dim(0),
               input("index", "a vector of integers"));
  registry.add({"gather", "out[i, j] = x[index[i, j], j]", dtypes::all}, gather, source, dim(0),
               index);
  registry.add(
      without_gradient("one_hot", "out[i, c] = 1 if labels[i] = c, else 0", dtypes::integer),
      one_hot, input("labels", "classes, from 0"),
      attribute("num_classes", -1, "-1 for one more than the greatest label"));
  registry.add({"embedding", "out[i] = weight[ids[i]]", dtypes::all}, embedding,
               input("ids", "integers, from 0"), input("weight", "(rows, features)"),
               attribute<std::optional<std::int64_t>>("padding_idx", NAN,
                                                      "a row that gets no gradient; NaN for none"));
}

}  // namespace spool
