#include "tape/mapping.hpp"

#include <spool/elementwise.hpp>
#include <spool/factories.hpp>
#include <spool/operators.hpp>

#include <numeric>

namespace spool::detail {
namespace {

struct Split {
  SampleAxis axis;

  void backward(const Tensor& g, Input x) const {
    if (x.is_outside_of(axis))
      return x.send(join_samples(g, axis), without(x.result_axes(), {axis}));
    // Within the call, each sample's gradient for the whole argument is zero but for its own slice.
    const Tensor positions = arange(axis.size, {.device = x.device()});
    Tensor is_own = positions == split_samples(positions, axis);
    while (is_own.dim() <= g.dim()) is_own = is_own.unsqueeze(-1);
    x.send(where(is_own, g, 0));
  }
};

struct Join {
  SampleAxis axis;

  void backward(const Tensor& g, Input x) const {
    x.send(split_samples(g, axis), united(x.result_axes(), {axis}));
  }
};

/// No write through these views is recorded, so they need no base.
template <class Op>
Tensor recorded(const Op& op, const Tensor& x, View view) {
  will_share(impl(x));
  Tensor result = make_tensor(std::move(view));
  if (wants_grad(x))
    Ref<Node>(new OpNode<Op, 1>("vmap", op, std::array{&x}))->enter_tape({&result, 1});
  return result;
}

}  // namespace

Tensor split_samples(const Tensor& x, SampleAxis axis, bool is_argument) {
  return recorded(Split{axis}, x, as_samples(impl(x), {axis}, is_argument));
}

Tensor join_samples(const Tensor& x, SampleAxis axis) {
  return recorded(Join{axis}, x, unbatched(impl(x), axis));
}

Tensor moved_dim(const Tensor& x, std::size_t from, std::size_t to) {
  Shape order = x.shape();
  std::iota(order.begin(), order.end(), 0);
  return from == to ? x
                    : x.permute(inserted(erased(order, from), to, static_cast<std::int64_t>(from)));
}

Tensor samples_into(Tensor x, const SampleAxes& axes, std::int64_t dim) {
  if (dim < 0) dim += x.dim();
  for (const SampleAxis axis : axes)
    x = moved_dim(join_samples(x, axis), 0, dim).flatten(dim, dim + 1);
  return x;
}

}  // namespace spool::detail
