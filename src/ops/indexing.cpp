#include "ops/indexing.hpp"

#include "autograd/observe.hpp"
#include "autograd/record.hpp"
#include "ops/dispatch.hpp"
#include "ops/factories.hpp"

#include <spool/factories.hpp>
#include <spool/functional.hpp>
#include <spool/fuse.hpp>
#include <spool/nn/functional.hpp>

#include <cstring>
#include <unordered_map>

namespace spool {
namespace detail {
namespace {

Picks picks_of(const Selector& selector, const Tensor& index) {
  const View& view = impl(index);
  return {selector.op,
          &view,
          view.as<std::int64_t>(),
          selector.shared ? view.numel : view.shape[selector.dim],
          selector.shared,
          selector.labels};
}

/// Adds into a contiguous `total` of a dtype that the back ends' `scatter_add` takes.
void scatter_into(const Selector& selector, const Tensor& total, const Tensor& values,
                  const Tensor& index) {
  if (values.numel() == 0) return;
  const View& out = impl(total);
  const Tensor packed = values.detach().to(out.dtype).contiguous();
  backend_of(out.device)
      .scatter_add(impl(packed), Lanes::along(out.shape, selector.dim), picks_of(selector, index),
                   out);
}

bool scatters(DType dtype) { return dtype == sum_type(dtype) && !is_complex(dtype); }

/// An element of a checked index that is not in [low, high). Only the CPU can tell without waiting.
std::optional<std::int64_t> known_outside(const Tensor& index, std::int64_t low,
                                          std::int64_t high) {
  if (!index.device().is_cpu()) return {};
  const std::span all(impl(index).as<std::int64_t>(), static_cast<std::size_t>(index.numel()));
  const auto found =
      std::ranges::find_if(all, [&](std::int64_t i) { return i < low || i >= high; });
  return found == all.end() ? std::nullopt : std::optional(*found);
}

/// For where the kernel would name other numbers than the user's, or be too late.
void check_range(const Selector& selector, const Tensor& x, const Tensor& index) {
  const std::int64_t length = impl(x).shape[selector.dim];
  if (const auto bad = known_outside(index, -length, length))
    fail(selector.op, "index ", *bad, " is out of range for a dimension of size ", length);
}

/// Where each selected element lies in `memory_of(x)`, as a vector; beyond it for a bad index.
Tensor selected_offsets(const Selector& selector, const Tensor& x, const Tensor& index) {
  const View& view = impl(x);
  const std::int64_t length = view.shape[selector.dim];
  const auto locate = fuse([&](Expr i) {
    return where(i >= -length && i < length,
                 where(i < 0, i + length, i) * view.strides[selector.dim], view.extent());
  });
  Tensor offsets = locate(selector.shared ? list_along(index, selector.dim, view.rank()) : index);
  for (std::size_t d = 0; d < view.rank(); ++d) {
    if (d == selector.dim || view.shape[d] == 1) continue;
    offsets = std::move(offsets) +
              list_along(iota(view.shape[d], view.device) * view.strides[d], d, view.rank());
  }
  return offsets.flatten().contiguous();
}

/// Adds into the CPU's `memory` where no kernel does: sums what goes to each element, and stores
/// it.
void add_at_offsets(const Selector& flat, const Tensor& memory, const Tensor& values,
                    const Tensor& offsets) {
  std::unordered_map<std::int64_t, std::int64_t> first_picks;
  const Tensor slots = allocate(offsets.shape(), int64, cpu);
  for (std::int64_t k = 0; k < offsets.numel(); ++k) {
    impl(slots).as<std::int64_t>()[k] =
        first_picks.try_emplace(impl(offsets).as<std::int64_t>()[k], k).first->second;
  }
  const Tensor totals = add_at(flat, offsets.shape(), values, slots, take(flat, memory, offsets));
  const std::int64_t size = element_size(memory.dtype());
  for (const auto& [offset, slot] : first_picks)
    std::memcpy(impl(memory).data + offset * size, impl(totals).data + slot * size, size);
}

/// Adds `values` into `target` where the index selects, off the tape. Neither overlaps the target.
void add_in_place(const Selector& selector, const Tensor& target, const Tensor& values,
                  const Tensor& index) {
  const GradMode mode(false);
  const bool has_kernel = scatters(target.dtype());
  if (has_kernel && target.is_contiguous()) return scatter_into(selector, target, values, index);
  if (!picks_few(target, index.numel()) || !(has_kernel || target.device().is_cpu()))
    return write(selector.op, target, add_at(selector, target.shape(), values, index, target));
  const Selector flat{selector.op, 0, true};
  const Tensor offsets = selected_offsets(selector, target, index);
  (has_kernel ? scatter_into : add_at_offsets)(flat, memory_of(target), values.flatten(), offsets);
}

}  // namespace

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
  const Picks picks = picks_of(selector, index);
  Shape shape = x.shape();
  shape[selector.dim] = picks.count;
  const Tensor out = allocate(shape, x.dtype(), x.device());
  if (out.numel() != 0 && !x.is_contiguous() && picks_few(x, out.numel())) {
    check_range(selector, x, index);
    const Tensor memory = memory_of(x), offsets = selected_offsets(selector, x, index);
    backend_of(x.device())
        .gather(impl(memory), {1, memory.numel(), 1}, picks_of({selector.op, 0, true}, offsets),
                impl(out));
  } else if (out.numel() != 0) {
    const Tensor packed = x.detach().contiguous();
    backend_of(x.device())
        .gather(impl(packed), Lanes::along(impl(x).shape, selector.dim), picks, impl(out));
  }
  return record(selector.op, out, {x, save(index)}, [selector](Pass& pass) {
    const Tensor total = pass.existing(0);
    if (total.defined() && total.is_contiguous() && scatters(total.dtype()))
      return scatter_into(selector, total, pass.grad(), pass.saved(1));
    pass.send(0, add_at(selector, pass.shape(0), pass.grad(), pass.saved(1)));
  });
}

Tensor add_at(const Selector& selector, const Shape& shape, const Tensor& values,
              const Tensor& index, const Tensor& base) {
  const DType dtype = values.dtype();
  if (is_complex(dtype)) {
    const Tensor added = call<"complex">(add_at(selector, shape, real(values), index),
                                         add_at(selector, shape, imag(values), index));
    return base.defined() ? base + added : added;
  }
  const Tensor out = off_tape([&] {
    const Tensor total = allocate(shape, sum_type(dtype), values.device());
    scatter_into(selector, base.defined() ? total.copy_(base) : total.zero_(), values, index);
    return total.to(dtype);
  });
  return record(selector.op, out, {values, save(index), base}, [selector](Pass& pass) {
    if (pass.needs(0)) pass.send(0, take(selector, pass.grad(), pass.saved(1)));
    pass.send(2, pass.take_grad());
  });
}

std::int64_t padding_row(std::string_view op, std::int64_t padding_idx, std::int64_t rows) {
  const std::int64_t row = padding_idx < 0 ? padding_idx + rows : padding_idx;
  if (row < 0 || row >= rows)
    fail(op, "padding_idx ", padding_idx, " is out of range for ", rows, " rows");
  return row;
}

}  // namespace detail

using namespace detail;

namespace {

/// The first corner of x that `index` spans, in every dimension but `whole`.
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

/// As in PyTorch, a 0-d tensor then counts as a vector of one.
bool has_number_for_vector(const Tensor& x, const Tensor& index) {
  return x.dim() + index.dim() <= 1;
}

}  // namespace

Tensor index_select(const Tensor& x, std::int64_t dim, const Tensor& index) {
  constexpr std::string_view op = "index_select";
  const OpScope scope(op);
  const Tensor positions = checked_index(op, index, x);
  if (index.dim() > 1) fail(op, "the index has shape ", index.shape(), ", and must be a vector");
  if (x.dim() == 0 && index.numel() == 1)
    return as_result(index_select(x.flatten(), dim, index).squeeze());
  return take({op, existing_dim(op, dim, x.dim()), true}, x, positions);
}

Tensor gather(const Tensor& x, std::int64_t dim, const Tensor& index) {
  constexpr std::string_view op = "gather";
  const OpScope scope(op);
  const Tensor positions = checked_index(op, index, x);
  if (has_number_for_vector(x, index))
    return as_result(gather(x.flatten(), dim, index.flatten()).reshape(index.shape()));
  const std::size_t d = existing_dim(op, dim, x.dim());
  return take({op, d, false}, spanned_by(op, x, index, d), positions);
}

Tensor scatter_add(const Tensor& x, std::int64_t dim, const Tensor& index, const Tensor& source) {
  constexpr std::string_view op = "scatter_add";
  const OpScope scope(op);
  const Tensor positions = checked_index(op, index, x);
  check_alike(op, x, source);
  if (has_number_for_vector(x, index) && source.dim() <= 1)
    return as_result(
        scatter_add(x.flatten(), dim, index.flatten(), source.flatten()).reshape(x.shape()));
  const std::size_t d = existing_dim(op, dim, x.dim());
  const Tensor corner = spanned_by(op, x, index, d);
  Tensor added =
      add_at({op, d, false}, corner.shape(), spanned_by(op, source, index, {}), positions, corner);
  if (corner.shape() == x.shape()) return added;
  Tensor out = x.clone();
  spanned_by(op, out, index, d) = added;
  return out;
}

Tensor Tensor::scatter_add_(std::int64_t dim, const Tensor& index, const Tensor& source) const {
  constexpr std::string_view op = "scatter_add_";
  const OpScope scope(op);
  Tensor positions = checked_index(op, index, *this);
  check_alike(op, *this, source);
  if (this->dim() == 0) return copy_into(op, *this, scatter_add(dim, index, source));
  if (has_number_for_vector(*this, index) && source.dim() <= 1)
    return scatter_add_(dim, index.flatten(), source.flatten());
  const bool recorded =
      is_differentiable(dtype()) && (write_changes_history(*impl_) || wants_grad(source));
  if (recorded) check_rewritable(op, *impl_);

  const Selector selector{op, existing_dim(op, dim, this->dim()), false};
  const Tensor corner = spanned_by(op, detach(), index, selector.dim);
  Tensor values = spanned_by(op, source, index, {});
  for (Tensor* operand : {&values, &positions}) {
    if (may_overlap(*impl_, impl(*operand))) *operand = operand->clone();
  }
  check_range(selector, corner, positions);
  prepare_write(op, *this);
  const std::array uses{Use(*this), Use(values), save(positions)};
  const auto backward = [selector](Pass& pass) {
    const Tensor picks = pass.saved(2);
    if (pass.needs(1))
      pass.send(1,
                take(selector, spanned_by(selector.op, pass.grad(), picks, selector.dim), picks));
    pass.send(0, pass.take_grad());
  };
  const Edge edge = recorded ? make_edge(op, uses, backward) : Edge();
  for (const Use& use : uses) Observer::tell(&Observer::read, impl(*use.tensor));
  impl_->storage->bump_version();
  add_in_place(selector, corner, values, positions);
  Observer::tell(&Observer::wrote, *this);
  if (recorded) rewrite_history(*this, edge);
  return *this;
}

Tensor one_hot(const Tensor& labels, std::int64_t num_classes) {
  constexpr std::string_view op = "one_hot";
  const OpScope scope(op);
  const Tensor checked = checked_index(op, labels, labels).unsqueeze(-1);
  if (num_classes < -1 || (num_classes == -1 && labels.numel() == 0))
    fail(op, "num_classes is ", num_classes,
         "; it must be a count, or -1 if there are labels to take it from");
  Shape shape = labels.shape();
  shape.push_back(
      num_classes != -1
          ? num_classes
          : std::clamp<std::int64_t>(checked.amax().item<std::int64_t>(), 0, INT64_MAX - 1) + 1);
  return add_at({op, shape.size() - 1, false, true}, shape, ones_like(checked), checked);
}

Tensor embedding(const Tensor& ids, const Tensor& weight, std::optional<std::int64_t> padding_idx) {
  constexpr std::string_view op = "embedding";
  const OpScope scope(op);
  const Tensor checked = checked_index(op, ids, weight).flatten();
  if (weight.dim() != 2) fail(op, "a weight of shape ", weight.shape(), " is not (rows, features)");
  const std::int64_t count = weight.size(0);
  if (const auto bad = known_outside(checked, 0, count))
    fail(op, "id ", *bad, " is out of range for a table of ", count, " rows");
  // A GPU reports a bad index later, and a negative id must be one.
  Tensor rows = take({op, 0, true}, weight,
                     ids.device().is_cpu() ? checked : where(checked < 0, count, checked));
  if (padding_idx) {
    const std::int64_t row = padding_row(op, *padding_idx, count);
    rows = where((checked == row).unsqueeze(1), rows.detach(), rows);
  }
  return as_result(rows.reshape(inserted(ids.shape(), ids.dim(), weight.size(1))));
}

}  // namespace spool
