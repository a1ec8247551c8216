#include "ops/reduction.hpp"

#include <spool/factories.hpp>
#include <spool/fuse.hpp>
#include <spool/reductions.hpp>

#include <numeric>

namespace spool {
namespace detail {

Reduction::Reduction(std::string_view op, const Tensor& x, const Dims& dims, bool keepdim)
    : op(op), mask(dim_mask(op, dims, impl(x, op).rank())), kept(impl(x).shape) {
  for (std::size_t d = 0; d < kept.size(); ++d) {
    if (has(mask, d)) count *= std::exchange(kept[d], 1);
    if (keepdim || !has(mask, d)) result.push_back(kept[d]);
  }
}

void Reduction::check_not_empty() const {
  if (count == 0) fail(op, "a dimension of size 0 has no such element");
}

// Works in memory order, and folds each run of adjacent dimensions with one kernel.
Tensor Reduction::fold(Fold fold, const Tensor& x) const {
  const GradMode mode(false);
  const DType dtype = fold_type(fold, x.dtype());
  if (count == 1) return x.detach().reshape(result).to(dtype).clone();
  Tensor values = impl(x).dense() ? x : x.clone();
  const View source = impl(values);
  Shape order = memory_order(source);
  std::reverse(order.begin(), order.end());

  Shape strides = kept;
  Lanes lanes{source.numel, 1, 1};
  for (std::size_t i = 0; i <= order.size(); ++i) {
    const bool at_end = i == order.size();
    const std::int64_t size = at_end ? 0 : source.shape[order[i]];
    const bool folded = !at_end && has(mask, order[i]);
    if (lanes.length > 1 && !folded && size != 1) {
      const Tensor partial = allocate({lanes.outer * lanes.inner}, dtype, source.device);
      // A complex sum is a real one with twice the columns.
      const std::int64_t parts = is_complex(dtype) ? 2 : 1;
      backend_of(source.device)
          .reduce(fold, as_real(impl(values)), {lanes.outer, lanes.length, lanes.inner * parts},
                  as_real(impl(partial)));
      values = partial;
      lanes.length = 1;
    }
    if (at_end) break;
    strides[order[i]] = lanes.inner;
    lanes.outer /= size;
    (folded ? lanes.length : lanes.inner) *= size;
  }
  for (std::size_t d = kept.size(); result.size() != kept.size() && d-- > 0;) {
    if (has(mask, d)) strides = erased(strides, d);
  }
  return make_tensor(impl(values).restrided(result, strides));
}

namespace {

/// The dimensions outside `mask`, then those in it.
Shape folded_last(Mask mask, std::size_t rank) {
  Shape order;
  for (const bool folded : {false, true}) {
    for (std::size_t d = 0; d < rank; ++d) {
      if (has(mask, d) == folded) order.push_back(static_cast<std::int64_t>(d));
    }
  }
  return order;
}

}  // namespace

Tensor Reduction::rows(const Tensor& x) const {
  return x.permute(folded_last(mask, kept.size()))
      .contiguous()
      .reshape({count_elements(kept), count});
}

Tensor Reduction::from_rows(const Tensor& rows, const Shape& shape) const {
  const Shape order = folded_last(mask, kept.size());
  return rows.reshape(permuted(shape, order)).permute(inverse_of(order));
}

// One kernel folds the longest run of dimensions that are adjacent in memory, and `sum` the rest.
std::pair<Tensor, Tensor> Reduction::moments(const Tensor& x, const Tensor& centres,
                                             const Tensor& weights) const {
  const GradMode mode(false);
  const Shape order = memory_order(impl(x));
  const auto packed = [&](const Tensor& each) { return widened(each.permute(order)).contiguous(); };
  const Tensor values = packed(x);
  const Tensor factors = weights.defined() ? packed(weights) : Tensor();
  Shape partial = values.shape();
  std::size_t from = 0;
  std::size_t to = 0;
  for (std::size_t begin = 0, end = 1; end <= order.size(); ++end) {
    if (!has(mask, order[end - 1]) && partial[end - 1] != 1) begin = end;
    if (product(partial, begin, end) > product(partial, from, to))
      std::tie(from, to) = std::pair(begin, end);
  }
  const Lanes lanes{product(partial, 0, from), product(partial, from, to),
                    product(partial, to, partial.size())};
  std::fill(partial.begin() + from, partial.begin() + to, 1);
  const Tensor middle = centres.expand(kept).permute(order).expand(partial).contiguous();
  const Tensor sums = allocate({2, middle.numel()}, float64, x.device());
  backend_of(x.device())
      .moments(impl(values), factors.defined() ? &impl(factors) : nullptr, lanes, impl(middle),
               impl(sums));
  const auto total = [&](std::int64_t k) {
    return sum_to(sums[k].reshape(partial).permute(inverse_of(order)), kept);
  };
  return {total(0), total(1)};
}

Reduction::Spread Reduction::spread(const Tensor& x) const {
  const GradMode mode(false);
  // float64 has digits to spare for narrower elements, so any one of them is centre enough.
  const Tensor centre = x.dtype() == float64
                            ? (fold(Fold::sum, x) / count).reshape(kept)
                            : make_tensor(impl(x).restrided(kept, impl(x).strides)).to(float64);
  const auto [first, second] = moments(x, centre);
  const auto [mean, squares] = fuse([&](Expr start, Expr offsets, Expr offsets_squared) {
    return std::array{start + offsets / count, relu(offsets_squared - offsets * (offsets / count))};
  })(centre, first, second);
  return {mean, squares};
}

Tensor share_among_ties(const Tensor& ties, const Tensor& g, const Tensor& count) {
  const auto share = fuse([](Expr tie, Expr total, Expr tied) {
    return where(tie || tied == 0, widened(total) * tie / tied, 0).to(total.dtype());
  });
  return share(ties, g, count);
}

RowExponentials::RowExponentials(const Tensor& x, bool keep_terms) {
  const Tensor wide = widened(x.detach());
  const View& in = impl(wide);
  Shape per_row = in.shape;
  per_row[per_row.size() - 1] = 1;
  peaks = allocate(per_row, in.dtype, in.device);
  sums = allocate(per_row, in.dtype, in.device);
  if (keep_terms) terms = allocate_like(in, in.dtype);
  if (in.numel != 0)
    backend_of(in.device).sum_exp(in, peaks.numel(), impl(peaks), impl(sums),
                                  keep_terms ? &impl(terms) : nullptr);
}

namespace {

Tensor wide_sum(const Reduction& reduction, const Tensor& x) {
  if (x.numel() == 0)
    return zeros(reduction.result, {.dtype = sum_type(x.dtype()), .device = x.device()});
  if (!impl(x).dense() && reduction.count == x.numel() && !is_complex(x.dtype())) {
    // A fused sum reads any strides, where `fold` would copy first.
    return fuse([](Expr value) { return sum(value.to(sum_type(value.dtype()))); })(x.detach())
        .reshape(reduction.result)
        .detach();
  }
  return reduction.fold(Fold::sum, x);
}

Tensor extreme(std::string_view op, Fold fold, const Tensor& x, const Dims& dims, bool keepdim) {
  const OpScope scope(op);
  const Reduction reduction(op, x, dims, keepdim);
  check_dtype(op, x.dtype(), ordered_types);
  reduction.check_not_empty();
  const Tensor out = x.numel() == 0 ? allocate(reduction.result, x.dtype(), x.device())
                                    : reduction.fold(fold, x).to(x.dtype());
  return record(op, out, {save(x), save(out)}, [dims, kept = reduction.kept](Pass& pass) {
    const Tensor best = pass.saved(1).detach().reshape(kept);
    const Tensor ties = pass.saved(0) == best;
    pass.send(0, share_among_ties(ties, pass.grad().reshape(kept), ties.sum(dims, true)));
  });
}

Tensor truth(std::string_view op, Fold fold, const Tensor& x, const Dims& dims, bool keepdim) {
  const OpScope scope(op);
  const Reduction reduction(op, x, dims, keepdim);
  if (x.numel() == 0) return full(reduction.result, fold == Fold::min, {.device = x.device()});
  Observer::tell(&Observer::read, impl(x));
  return reduction.fold(fold, x.to(boolean));
}

}  // namespace

}  // namespace detail

using namespace detail;

Tensor sum(const Tensor& x, const Dims& dims, bool keepdim) {
  const OpScope scope("sum");
  const Reduction reduction("sum", x, dims, keepdim);
  const Tensor total = wide_sum(reduction, x);
  return record("sum", rounded_to(x.dtype(), total), {x}, [kept = reduction.kept](Pass& pass) {
    pass.send(0, pass.grad().reshape(kept).expand(pass.shape(0)));
  });
}

Tensor mean(const Tensor& x, const Dims& dims, bool keepdim) {
  const OpScope scope("mean");
  const Reduction reduction("mean", x, dims, keepdim);
  check_dtype("mean", x.dtype(), dtypes::floating | dtypes::complex);
  return record("mean", (wide_sum(reduction, x) / reduction.count).to(x.dtype()), {x},
                [kept = reduction.kept, count = reduction.count](Pass& pass) {
                  pass.send(0, (pass.take_grad() / count).reshape(kept).expand(pass.shape(0)));
                });
}

Tensor amax(const Tensor& x, const Dims& dims, bool keepdim) {
  return extreme("amax", Fold::max, x, dims, keepdim);
}
Tensor amin(const Tensor& x, const Dims& dims, bool keepdim) {
  return extreme("amin", Fold::min, x, dims, keepdim);
}
Tensor any(const Tensor& x, const Dims& dims, bool keepdim) {
  return truth("any", Fold::max, x, dims, keepdim);
}
Tensor all(const Tensor& x, const Dims& dims, bool keepdim) {
  return truth("all", Fold::min, x, dims, keepdim);
}

Tensor logsumexp(const Tensor& x, const Dims& dims, bool keepdim) {
  const OpScope scope("logsumexp");
  const Reduction reduction("logsumexp", x, dims, keepdim);
  check_dtype("logsumexp", x.dtype(), ordered_types);
  if (!is_floating_point(x.dtype())) return logsumexp(x.to(float32), dims, keepdim);
  const Tensor out = off_tape([&] {
    if (x.numel() == 0)
      return full(reduction.result, -HUGE_VAL, {.dtype = x.dtype(), .device = x.device()});
    const RowExponentials row(reduction.rows(x), false);
    const auto combine = fuse([&](Expr peak, Expr total) {
      return where(abs(peak) == HUGE_VAL, peak, peak + log(total)).to(x.dtype());
    });
    return combine(row.peaks, row.sums).reshape(reduction.result).detach();
  });
  // The weights are normalised anew: exp(x - out) would carry the rounding of a large result.
  return record("logsumexp", out, {save(x)}, [dims, kept = reduction.kept](Pass& pass) {
    const Tensor input = pass.saved(0);
    if (input.numel() == 0) return pass.send(0, zeros_like(input));
    const auto shifted_exp = fuse([](Expr value, Expr peak) {
      return exp(where(value == HUGE_VAL, 0, widened(value) - where(peak == -HUGE_VAL, 0, peak)));
    });
    const Tensor terms = shifted_exp(input, input.detach().amax(dims, true));
    pass.send(0, (terms * (pass.grad().reshape(kept) / terms.sum(dims, true))).to(input.dtype()));
  });
}

}  // namespace spool
