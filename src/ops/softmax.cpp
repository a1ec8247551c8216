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

}  // namespace

Tensor softmax(const Tensor& scores, std::int64_t dim) {
  const OpScope scope("softmax");
  const Tensor x = autocast_up(scores);
  const Tensor out = along_rows("softmax", x, dim, [](const Tensor& rows) {
    RowExponentials row(rows, true);
    return (std::move(row.terms) * (1 / std::move(row.sums))).to(rows.dtype());
  });
  return record("softmax", out, {x, save(out)}, [dim](Pass& pass) {
    const Tensor y = pass.saved(1);
    const Tensor& g = pass.grad();
    const auto weighted = fuse([](Expr a, Expr b) { return widened(a) * b; });
    const auto centre = fuse([](Expr grad, Expr result, Expr mean) {
      return (result * (grad - mean)).to(grad.dtype());
    });
    pass.send(0, centre(g, y, weighted(g, y).sum(dim, true)));
  });
}

Tensor log_softmax(const Tensor& scores, std::int64_t dim) {
  const OpScope scope("log_softmax");
  const Tensor x = autocast_up(scores);
  const Tensor out = along_rows("log_softmax", x, dim, [](const Tensor& rows) {
    RowExponentials row(rows, false);
    const auto shift = fuse([](Expr value, Expr peak, Expr log_sum) {
      return (value - peak - log_sum).to(value.dtype());
    });
    return shift(rows, row.peaks, log(std::move(row.sums)));
  });
  return record("log_softmax", out, {x, save(out)}, [dim](Pass& pass) {
    const auto centre =
        fuse([](Expr g, Expr result, Expr total) { return g - exp(result) * total; });
    pass.send(0, centre(pass.grad(), pass.saved(1), pass.grad().sum(dim, true)));
  });
}

}  // namespace spool
