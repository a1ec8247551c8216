// The variance, norms and the product.

#include "ops/factories.hpp"
#include "ops/reduction.hpp"

#include <spool/fuse.hpp>
#include <spool/indexing.hpp>
#include <spool/reductions.hpp>

#include <algorithm>
#include <cmath>

namespace spool {

using namespace detail;

namespace {

/// g / size, or 0 where `size` is. No derivative of it divides by zero either.
Expr over_nonzero(Expr g, Expr size) {
  return where(size == 0, 0, widened(g) / where(size == 0, 1, size));
}

Tensor deviation(std::string_view op, const Tensor& x, const Dims& dims, const VarOptions& options,
                 bool root) {
  const OpScope scope(op);
  const Reduction reduction(op, x, dims, options.keepdim);
  check_dtype(op, x.dtype(), dtypes::floating);
  const double freedom = std::max(static_cast<double>(reduction.count) - options.correction, 0.0);
  const auto finish = fuse([&](Expr squares) {
    return (root ? sqrt(squares / freedom) : squares / freedom).to(x.dtype());
  });
  const Tensor out = x.numel() == 0 ? full(reduction.result, NAN, like(x))
                                    : finish(reduction.spread(x).squares.reshape(reduction.result));
  return record(op, out, {save(x), save(out, root)}, [=, kept = reduction.kept](Pass& pass) {
    const Tensor input = pass.saved(0);
    const Tensor g = pass.grad().reshape(kept);
    const Tensor rate = root ? fuse(over_nonzero)(g, pass.saved(1).reshape(kept)) / freedom
                             : widened(g) * (2 / freedom);
    // The mean of the offsets is what rounding took from that of the elements.
    const Tensor offsets = widened(input) - widened(input.detach()).mean(dims, true);
    const auto slope = fuse([&](Expr offset, Expr rest, Expr factor) {
      return ((offset - rest) * factor).to(input.dtype());
    });
    pass.send(0, slope(offsets, offsets.mean(dims, true), rate));
  });
}

Tensor euclidean_norm(const Reduction& reduction, const Tensor& x) {
  const auto root = fuse([&](Expr squares) { return sqrt(squares).to(x.dtype()); });
  const Tensor out = x.numel() == 0 ? zeros(reduction.result, like(x))
                                    : root(reduction.moments(x, zeros({}, {float64, x.device()}))
                                               .second.reshape(reduction.result));
  return record("norm", out, {save(x), save(out)}, [kept = reduction.kept](Pass& pass) {
    // The quotient comes first, as g over a tiny norm could overflow.
    const auto slope = fuse([](Expr value, Expr size, Expr g) {
      return (over_nonzero(value, size) * g).to(value.dtype());
    });
    pass.send(0, slope(pass.saved(0), pass.saved(1).reshape(kept), pass.grad().reshape(kept)));
  });
}

/// For each element of each row, the product of the others. It halves the rows and never divides,
/// so zeros are no special case for it or its derivatives.
Tensor product_of_others(const Tensor& rows) {
  const std::int64_t length = rows.size(1);
  if (length <= 1) return ones_like(rows);
  const std::vector<Tensor> half =
      (length % 2 == 0 ? rows : pad(rows, {0, 1}, {.value = 1})).chunk(2, 1);
  const Tensor outside = product_of_others(half[0] * half[1]);
  return cat({outside * half[1], outside * half[0]}, 1).slice(1, 0, length);
}

}  // namespace

Tensor var(const Tensor& x, const Dims& dims, const VarOptions& options) {
  return deviation("var", x, dims, options, false);
}

Tensor std(const Tensor& x, const Dims& dims, const VarOptions& options) {
  return deviation("std", x, dims, options, true);
}

Tensor norm(const Tensor& x, double p, const Dims& dims, bool keepdim) {
  const OpScope scope("norm");
  const Reduction reduction("norm", x, dims, keepdim);
  check_dtype("norm", x.dtype(), inexact_types);
  if (std::isnan(p)) fail("norm", "p is NaN");
  if (is_complex(x.dtype())) return norm(abs(x), p, dims, keepdim);
  if (p == 2) return euclidean_norm(reduction, x);
  if (p == 0) return (x != 0).sum(dims, keepdim).to(x.dtype());
  if (p == 1) return abs(x).sum(dims, keepdim);
  if (std::isinf(p)) {
    reduction.check_not_empty();
    return p > 0 ? abs(x).amax(dims, keepdim) : abs(x).amin(dims, keepdim);
  }
  // Over the element that counts most, no power overflows.
  const Tensor peak =
      x.numel() == 0 ? ones(reduction.kept, like(x)) : norm(x.detach(), p * HUGE_VAL, dims, true);
  const Tensor unit = where(peak == 0 || isinf(peak), 1, peak).to(float64);
  const auto power =
      fuse([&](Expr value, Expr scale) { return pow(abs(value.to(float64)) / scale, p); });
  const auto root = fuse([&](Expr total, Expr scale) {
    return where(total == 0, p > 0 ? 0 : HUGE_VAL, scale * pow(where(total == 0, 1, total), 1 / p))
        .to(x.dtype());
  });
  return as_result(root(power(x, unit).sum(dims, true), unit).reshape(reduction.result));
}

Tensor prod(const Tensor& x, const Dims& dims, bool keepdim) {
  const OpScope scope("prod");
  const Reduction reduction("prod", x, dims, keepdim);
  check_dtype("prod", x.dtype(), ordered_types);
  const Tensor wide = x.numel() == 0 ? ones(reduction.result, {sum_type(x.dtype()), x.device()})
                                     : reduction.fold(Fold::prod, x);
  return record("prod", rounded_to(x.dtype(), wide), {save(x)}, [reduction](Pass& pass) {
    const Tensor input = pass.saved(0);
    const Tensor others =
        reduction.from_rows(product_of_others(reduction.rows(widened(input))), input.shape());
    pass.send(0, (others * pass.grad().reshape(reduction.kept)).to(input.dtype()));
  });
}

}  // namespace spool
