#include "ops/indexing.hpp"

#include "autograd/observe.hpp"
#include "autograd/record.hpp"
#include "ops/dispatch.hpp"

#include <spool/factories.hpp>
#include <spool/functional.hpp>
#include <spool/fuse.hpp>
#include <spool/nn/functional.hpp>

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

}  // namespace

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
  if (out.numel() != 0) {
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
  const OpScope scope("scatter_add_");
  return copy_into("scatter_add_", *this, scatter_add(dim, index, source));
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
  Tensor rows = take({op, 0, true, true}, weight, checked);
  if (padding_idx) {
    const std::int64_t row = padding_row(op, *padding_idx, weight.size(0));
    rows = where((checked == row).unsqueeze(1), rows.detach(), rows);
  }
  return as_result(rows.reshape(inserted(ids.shape(), ids.dim(), weight.size(1))));
}

}  // namespace spool
