#include "ops/family.hpp"

namespace spool {

using namespace detail;

namespace {

/// Fuses `of_offsets`, which takes the distances of x from its peaks along `dim`.
template <class OfOffsets>
Tensor from_offsets(std::string_view op, const Tensor& x, std::int64_t dim, OfOffsets of_offsets) {
  check_dtype(op, impl(x, op).dtype, dtypes::floating);
  wrap_dim(op, dim, x.dim());
  if (x.numel() == 0) return x.clone();
  return fuse([&](Expr value) {
    return of_offsets(widened(value) - amax(widened(value), dim, true)).to(x.dtype());
  })(x);
}

struct Softmax {
  static constexpr Info info{"softmax", Precision::wide};
  static constexpr bool saves_result = true;
  std::int64_t dim;

  Tensor forward(const Tensor& x) const {
    return from_offsets(info.name, x, dim, [&](Expr offset) {
      return exp(offset) * (1 / sum(exp(offset), dim, true));
    });
  }
  void backward(const Tensor& g, Input x, const Tensor& y) const {
    // The difference of halves cannot overflow.
    const auto centre = fuse([&](Expr grad, Expr result) {
      return result * (grad * 0.5 - sum(grad * result, dim, true) * 0.5) * 2;
    });
    x.send(centre(g, y));
  }
};

struct LogSoftmax {
  static constexpr Info info{"log_softmax", Precision::wide};
  static constexpr bool saves_result = true;
  std::int64_t dim;

  Tensor forward(const Tensor& x) const {
    return from_offsets(info.name, x, dim,
                        [&](Expr offset) { return offset - log(sum(exp(offset), dim, true)); });
  }
  void backward(const Tensor& g, Input x, const Tensor& y) const {
    // The sum of the gradient could overflow, where its mean cannot.
    const std::int64_t count = g.dim() == 0 ? 1 : g.size(dim);
    const auto centre = fuse(
        [&](Expr grad, Expr result) { return grad - exp(result) * count * mean(grad, dim, true); });
    x.send(centre(g, y));
  }
};

/// Backward reads the result, of which a narrow float would keep too few digits, or none.
template <class Op>
Tensor with_wide_result(const Op& op, const Tensor& scores) {
  const auto body = [&](const Tensor& x) {
    return wants_grad(x) ? apply(op, widened(x)).to(x.dtype()) : apply(op, x);
  };
  return composite(op.info, body, scores);
}

}  // namespace

Tensor softmax(const Tensor& x, std::int64_t dim) { return with_wide_result(Softmax{dim}, x); }
Tensor log_softmax(const Tensor& x, std::int64_t dim) {
  return with_wide_result(LogSoftmax{dim}, x);
}

void detail::add_softmax(Registry& registry) {
  using namespace row;
  registry.add({"softmax", "out = exp(x) / sum(exp(x))"}, softmax, input(), dim(-1));
  registry.add({"log_softmax", "out = x - logsumexp(x)"}, log_softmax, input(), dim(-1));
}

}  // namespace spool
