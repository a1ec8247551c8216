#include "ops/family.hpp"

namespace spool {

using namespace detail;

namespace {

/// Runs `of_rows` on x with `dim` last and contiguous, and puts the result back.
template <class OfRows>
Tensor along_rows(std::string_view op, const Tensor& x, std::int64_t dim, OfRows of_rows) {
  check_dtype(op, impl(x, op).dtype, dtypes::floating);
  wrap_dim(op, dim, x.dim());
  if (x.dim() == 0) return of_rows(x.reshape({1})).reshape({});
  return of_rows(x.transpose(dim, -1).contiguous()).transpose(dim, -1);
}

struct Softmax {
  static constexpr Info info{"softmax", Precision::wide};
  static constexpr bool saves_result = true;
  std::int64_t dim;

  Tensor forward(const Tensor& x) const {
    return along_rows(info.name, x, dim, [](const Tensor& rows) {
      RowExponentials row(rows, true);
      return (std::move(row.terms) * (1 / std::move(row.sums))).to(rows.dtype());
    });
  }
  void backward(const Tensor& g, Input x, const Tensor& y) const {
    // The difference of halves cannot overflow.
    const auto centre = fuse([](Expr grad, Expr result, Expr half_mean) {
      return result * (grad * 0.5 - half_mean) * 2;
    });
    x.send(centre(g, y, (g * y).sum(dim, true) * 0.5));
  }
};

struct LogSoftmax {
  static constexpr Info info{"log_softmax", Precision::wide};
  static constexpr bool saves_result = true;
  std::int64_t dim;

  Tensor forward(const Tensor& x) const {
    return along_rows(info.name, x, dim, [](const Tensor& rows) {
      RowExponentials row(rows, false);
      const auto shift = fuse([](Expr value, Expr peak, Expr log_sum) {
        return (value - peak - log_sum).to(value.dtype());
      });
      return shift(rows, row.peaks, log(std::move(row.sums)));
    });
  }
  void backward(const Tensor& g, Input x, const Tensor& y) const {
    // The sum of the gradient could overflow, where its mean cannot.
    const std::int64_t count = g.dim() == 0 ? 1 : g.size(dim);
    const auto centre =
        fuse([&](Expr grad, Expr result, Expr mean) { return grad - exp(result) * count * mean; });
    x.send(centre(g, y, g.mean(dim, true)));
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
