#include "ops/autocast.hpp"
#include "ops/reduction.hpp"

#include <spool/functional.hpp>
#include <spool/fuse.hpp>

namespace spool {

using namespace detail;

namespace {

/// Runs `of_rows` on x with `dim` last and contiguous, off the tape, and puts the result back.
template <class OfRows>
Tensor along_rows(std::string_view op, const Tensor& x, std::int64_t dim, OfRows of_rows) {
  check_dtype(op, impl(x, op).dtype, dtypes::floating);
  wrap_dim(op, dim, x.dim());
  const GradMode mode(false);
  if (x.dim() == 0) return of_rows(x.reshape({1})).reshape({}).detach();
  return of_rows(x.transpose(dim, -1).contiguous()).transpose(dim, -1).detach();
}

/// Backward reads the result, of which a narrow float would keep too few digits, or none.
bool needs_wide_result(const Tensor& x) { return wants_grad(x) && is_narrow(x.dtype()); }

}  // namespace

Tensor softmax(const Tensor& scores, std::int64_t dim) {
  const OpScope scope("softmax");
  const Tensor x = autocast_up(scores);
  if (needs_wide_result(x)) return softmax(widened(x), dim).to(x.dtype());
  const Tensor out = along_rows("softmax", x, dim, [](const Tensor& rows) {
    RowExponentials row(rows, true);
    return (std::move(row.terms) * (1 / std::move(row.sums))).to(rows.dtype());
  });
  return record("softmax", out, {x, save(out)}, [dim](Pass& pass) {
    const Tensor y = pass.saved(1);
    const Tensor& g = pass.grad();
    // The difference of halves cannot overflow.
    const auto centre = fuse([](Expr grad, Expr result, Expr half_mean) {
      return result * (grad * 0.5 - half_mean) * 2;
    });
    pass.send(0, centre(g, y, (g * y).sum(dim, true) * 0.5));
  });
}

Tensor log_softmax(const Tensor& scores, std::int64_t dim) {
  const OpScope scope("log_softmax");
  const Tensor x = autocast_up(scores);
  if (needs_wide_result(x)) return log_softmax(widened(x), dim).to(x.dtype());
  const Tensor out = along_rows("log_softmax", x, dim, [](const Tensor& rows) {
    RowExponentials row(rows, false);
    const auto shift = fuse([](Expr value, Expr peak, Expr log_sum) {
      return (value - peak - log_sum).to(value.dtype());
    });
    return shift(rows, row.peaks, log(std::move(row.sums)));
  });
  return record("log_softmax", out, {x, save(out)}, [dim](Pass& pass) {
    // The sum of the gradient could overflow, where its mean cannot.
    const Tensor& grad = pass.grad();
    const std::int64_t count = grad.dim() == 0 ? 1 : grad.size(dim);
    const auto centre =
        fuse([&](Expr g, Expr result, Expr mean) { return g - exp(result) * count * mean; });
    pass.send(0, centre(grad, pass.saved(1), grad.mean(dim, true)));
  });
}

}  // namespace spool
