#include "ops/indexing.hpp"

#include "autograd/record.hpp"

#include <spool/factories.hpp>
#include <spool/functional.hpp>
#include <spool/fuse.hpp>

namespace spool {
namespace detail {
namespace {

Picks picks_of(const Selector& selector, const Tensor& index) {
  const View& view = impl(index);
  return {selector.op, view.as<std::int64_t>(),
          selector.shared ? view.numel : view.shape[selector.dim], selector.shared,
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
              const Tensor& index) {
  const DType dtype = values.dtype();
  if (is_complex(dtype)) {
    return call<"complex">(add_at(selector, shape, real(values), index),
                           add_at(selector, shape, imag(values), index));
  }
  const Tensor out = off_tape([&] {
    const Tensor total = zeros(shape, {.dtype = sum_type(dtype), .device = values.device()});
    scatter_into(selector, total, values, index);
    return total.to(dtype);
  });
  return record(selector.op, out, {values, save(index)}, [selector](Pass& pass) {
    pass.send(0, take(selector, pass.grad(), pass.saved(1)));
  });
}

}  // namespace detail

using namespace detail;

Tensor index_select(const Tensor& x, std::int64_t dim, const Tensor& index) {
  constexpr std::string_view op = "index_select";
  const Tensor positions = checked_index(op, index, x);
  if (index.dim() > 1) fail(op, "the index has shape ", index.shape(), ", and must be a vector");
  if (x.dim() == 0) fail(op, "a 0-d tensor has no dimensions");
  return take({op, wrap_dim(op, dim, x.dim()), true}, x, positions);
}

Tensor Tensor::index_select(std::int64_t dim, const Tensor& index) const {
  return spool::index_select(*this, dim, index);
}

}  // namespace spool
