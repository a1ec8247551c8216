// Ops that pick elements by a boolean mask.
#include "ops/family.hpp"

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

/// The elements of x at some row-major positions, with no contiguous copy of x.
struct TakeFew {
  static constexpr Info info{"masked_select"};

  static Tensor forward(Saver saver, const Tensor& x, const Tensor& positions) {
    saver.save(positions);
    return take(Selector::flat(info.name), memory_of(x),
                offsets_of(positions, x.shape(), impl(x).strides));
  }
  static void backward(const Tensor& g, Input x, Input positions) {
    x.send(add_at(Selector::flat(info.name), {count_elements(x.shape())}, g, positions.value())
               .reshape(x.shape()));
  }
};

}  // namespace

Tensor detail::true_positions(std::string_view op, const Tensor& mask) {
  Observer::tell(&Observer::will_transfer, op, mask.device());
  // Borrowed memory may hold other bytes than 0 and 1, and the kernel counts on those.
  View bytes = impl(mask);
  bytes.dtype = uint8;
  const Tensor packed = (make_tensor(bytes) != 0).contiguous();
  Tensor positions = allocate({packed.sum().item<std::int64_t>()}, int64, mask.device());
  launch(task::Select{impl(packed), impl(positions)});
  return positions;
}

Tensor detail::value_for(std::string_view op, const Operand& value, const Tensor& x) {
  if (value.expr != nullptr) fail(op, "a traced value cannot be written into a Tensor");
  if (value.tensor == nullptr) {
    check_fits(op, value.scalar, x.dtype());
    return full({}, value.scalar, like(x));
  }
  if (is_complex(impl(*value.tensor, op).dtype) && !is_complex(x.dtype()))
    fail(op, "a value of ", value.tensor->dtype(), " cannot be written into a tensor of ",
         x.dtype());
  return value.tensor->to(x.device(), x.dtype());
}

Tensor masked_fill(const Tensor& x, const Tensor& mask, const Operand& value) {
  constexpr std::string_view op = "masked_fill";
  return composite(op, [&] {
    masked_shape(op, x, mask);
    return where(
        mask, value.tensor != nullptr ? value.tensor->to(x.dtype()) : value_for(op, value, x), x);
  });
}

Tensor Tensor::masked_fill_(const Tensor& mask, const Operand& value) const {
  return composite("masked_fill_", [&] {
    if (masked_shape("masked_fill_", *this, mask) != shape())
      fail("masked_fill_", "shape ", mask.shape(), " does not broadcast to the target's shape ",
           shape());
    return copy_into("masked_fill_", *this, masked_fill(mask, value));
  });
}

Tensor masked_select(const Tensor& x, const Tensor& mask) {
  constexpr std::string_view op = "masked_select";
  return composite(op, [&] {
    const Shape shape = masked_shape(op, x, mask);
    const Tensor source = x.expand(shape), positions = true_positions(op, mask.expand(shape));
    if (source.is_contiguous() || !picks_few(source, positions.numel()))
      return take(Selector::flat(op), source.flatten(), positions);
    return apply(TakeFew(), source, positions);
  });
}

Tensor nonzero(const Tensor& x) {
  return composite("nonzero", [&] {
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
  });
}

void detail::add_masks(Registry& registry) {
  using namespace row;
  const auto mask = input("mask", "booleans");
  registry.add({"masked_select", "out = x[mask]", dtypes::all}, masked_select, input(), mask);
  registry.add({"masked_fill", "out = value if mask, else x", dtypes::all}, masked_fill, input(),
               mask, attribute<Operand>("value", 0, "what is filled in"));
  registry.add(without_gradient("nonzero", "out = the coordinates at which x != 0", dtypes::all),
               nonzero, input());
}

}  // namespace spool
