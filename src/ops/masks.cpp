// Ops that pick elements by a boolean mask.
#include "autograd/observe.hpp"
#include "autograd/record.hpp"
#include "ops/dispatch.hpp"
#include "ops/factories.hpp"
#include "ops/indexing.hpp"
#include "ops/step.hpp"

#include <spool/fuse.hpp>
#include <spool/indexing.hpp>

namespace spool {

using namespace detail;

namespace {

/// The shape to which x and `mask` broadcast.
Shape masked_shape(std::string_view op, const Tensor& x, const Tensor& mask) {
  check_same_device(op, impl(x, op), impl(mask, op));
  if (mask.dtype() != boolean)
    fail(op, "the mask must be boolean, not ", mask.dtype(), "; compare it with 0");
  return broadcast(op, x.shape(), mask.shape());
}

/// Where `mask` is true, counting in row-major order.
Tensor true_positions(std::string_view op, const Tensor& mask) {
  check_host_transfer(op, mask.device());
  // Borrowed memory may hold other bytes than 0 and 1, and the kernel counts on those.
  View bytes = impl(mask);
  bytes.dtype = uint8;
  const Tensor packed = (make_tensor(bytes) != 0).contiguous();
  Tensor positions = allocate({packed.sum().item<std::int64_t>()}, int64, mask.device());
  if (positions.numel() != 0) backend_of(mask.device()).find_true(impl(packed), impl(positions));
  return positions;
}

}  // namespace

Tensor masked_fill(const Tensor& x, const Tensor& mask, const Operand& value) {
  constexpr std::string_view op = "masked_fill";
  const OpScope scope(op);
  masked_shape(op, x, mask);
  if (value.expr != nullptr) fail(op, "a traced value cannot be written into a Tensor");
  if (value.tensor != nullptr) return where(mask, value.tensor->to(x.dtype()), x);
  check_fits(op, value.scalar, x.dtype());
  return where(mask, full({}, value.scalar, like(x)), x);
}

Tensor Tensor::masked_fill_(const Tensor& mask, const Operand& value) const {
  const OpScope scope("masked_fill_");
  if (masked_shape("masked_fill_", *this, mask) != shape())
    fail("masked_fill_", "shape ", mask.shape(), " does not broadcast to the target's shape ",
         shape());
  return copy_into("masked_fill_", *this, masked_fill(mask, value));
}

Tensor masked_select(const Tensor& x, const Tensor& mask) {
  constexpr std::string_view op = "masked_select";
  const OpScope scope(op);
  const Shape shape = masked_shape(op, x, mask);
  const Selector flat{op, 0, true};
  const Tensor source = x.expand(shape), positions = true_positions(op, mask.expand(shape));
  if (source.is_contiguous() || !picks_few(source, positions.numel()))
    return take(flat, source.flatten(), positions);
  const Tensor out =
      take(flat, memory_of(source), offsets_of(positions, shape, impl(source).strides));
  return record(op, out, {source, save(positions)}, [flat](Pass& pass) {
    const Shape& whole = pass.shape(0);
    pass.send(0, add_at(flat, {count_elements(whole)}, pass.grad(), pass.saved(1)).reshape(whole));
  });
}

Tensor nonzero(const Tensor& x) {
  const OpScope scope("nonzero");
  const Shape& shape = impl(x, "nonzero").shape;
  const Tensor positions = true_positions("nonzero", x.to(boolean));
  if (shape.size() == 1) return positions.unsqueeze(1);
  Tensor out = allocate({positions.numel(), x.dim()}, int64, x.device());
  // Each step divides off the last coordinate.
  const auto divide = fuse([](Expr position, std::int64_t size) {
    const Expr rest = floor_divide(position, size);
    return std::array{rest, position - rest * size};
  });
  for (std::int64_t d = x.dim() - 1; d > 0; --d)
    divide.assign({positions, out.select(1, d)}, positions, shape[d]);
  if (x.dim() != 0) out.select(1, 0) = positions;
  return out;
}

}  // namespace spool
