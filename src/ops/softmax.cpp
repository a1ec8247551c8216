#include "ops/factories.hpp"
#include "ops/indexing.hpp"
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

Tensor softmax(const Tensor& x, std::int64_t dim) {
  const OpScope scope("softmax");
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

Tensor log_softmax(const Tensor& x, std::int64_t dim) {
  const OpScope scope("log_softmax");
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

// Forward makes nothing of the logits' size, and backward is one pass.
Tensor cross_entropy(const Tensor& logits, const Tensor& target) {
  constexpr std::string_view op = "cross_entropy";
  const OpScope scope(op);
  const Tensor checked = checked_index(op, target, logits);
  check_dtype(op, logits.dtype(), dtypes::floating);
  const std::size_t class_dim = logits.dim() > 1 ? 1 : 0;
  if (logits.dim() == 0 || erased(logits.shape(), class_dim) != target.shape()) {
    fail(op, "logits of shape ", logits.shape(), " do not match labels of shape ", target.shape(),
         "; pass (batch, classes) and (batch)");
  }
  const Tensor rows =
      logits.dim() == 2 ? logits.contiguous() : Reduction(op, logits, class_dim, true).rows(logits);
  const Tensor labels = checked.reshape({rows.size(0), 1});
  const RowExponentials row(rows, false);
  const Tensor loss = off_tape([&] {
    const auto mean_loss =
        fuse([](Expr picked, Expr peak, Expr total) { return mean(log(total) - (picked - peak)); });
    return mean_loss(take({op, 1, false, true}, rows, labels), row.peaks, row.sums)
        .to(rows.dtype());
  });
  return record(
      op, loss, {save(rows), save(labels), save(row.peaks), save(row.sums)}, [](Pass& pass) {
        const Tensor x = pass.saved(0);
        const Tensor classes = iota(x.size(1), x.device());
        const auto slope = [&](Expr probability, Expr column, Expr label, Expr g) {
          return (where(column == label, probability - 1, probability) *
                  (g.to(probability.dtype()) / x.size(0)))
              .to(x.dtype());
        };
        if (pass.create_graph())
          return pass.send(0, fuse(slope)(softmax(x, 1), classes, pass.saved(1), pass.grad()));
        const auto from_saved = fuse([&](Expr value, Expr peak, Expr total, auto... rest) {
          return slope(exp(value - peak) / total, rest...);
        });
        pass.send(0,
                  from_saved(x, pass.saved(2), pass.saved(3), classes, pass.saved(1), pass.grad()));
      });
}

}  // namespace spool
