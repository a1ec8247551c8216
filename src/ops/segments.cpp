// Running sums, and reductions of ragged batches.

#include "ops/expanded.hpp"
#include "ops/factories.hpp"
#include "ops/indexing.hpp"
#include "ops/reduction.hpp"

#include <spool/fuse.hpp>
#include <spool/indexing.hpp>
#include <spool/reductions.hpp>

#include <cmath>

namespace spool {

using namespace detail;

namespace {

Tensor checked_offsets(std::string_view op, const Tensor& values, const Tensor& offsets,
                       DTypeSet dtypes) {
  const Tensor checked = checked_index(op, offsets, values);
  check_dtype(op, values.dtype(), dtypes);
  if (values.dim() == 0 || offsets.dim() != 1 || offsets.numel() == 0)
    fail(op, "values of shape ", values.shape(), " and offsets of shape ", offsets.shape(),
         " are not (rows, ...) and (segments + 1)");
  return checked;
}

/// Off the tape, in `sum_type`.
Tensor fold_segments(Fold fold, const Tensor& values, const Tensor& offsets,
                     const Scalar& of_empty) {
  Shape shape = values.shape();
  const std::int64_t rows = std::exchange(shape[0], offsets.numel() - 1);
  const std::int64_t inner = product(shape, 1, shape.size());
  if (impl(values).repeats() && inner > 1) {
    const Tensor distinct = without_repeats(values).to(sum_type(values.dtype()));
    if (distinct.size(0) == rows)
      return fold_segments(fold, distinct, offsets, of_empty).expand(shape).clone();
    // All rows are the same.
    Tensor counts = fold_segments(Fold::sum, ones({rows}, {int64, values.device()}), offsets, 0);
    while (counts.dim() < values.dim()) counts = counts.unsqueeze(1);
    return where(counts == 0, of_empty, fold == Fold::sum ? distinct * counts : distinct)
        .expand(shape)
        .clone();
  }
  const Tensor wide = values.detach().to(sum_type(values.dtype())).contiguous();
  Tensor out = full(shape, of_empty, like(wide));
  backend_of(out.device())
      .reduce_segments(fold, impl(wide).repacked({rows, inner}), impl(offsets),
                       impl(out).repacked({shape[0], inner}));
  return out;
}

/// The segment that each row is in.
Tensor segment_of_rows(const Tensor& offsets, std::int64_t rows) {
  const Tensor ends = offsets.slice(0, 1);
  return cumsum(add_at({"segments", 0, true}, {rows + 1}, ones_like(ends), ends), 0)
      .slice(0, 0, rows);
}

}  // namespace

Tensor cumsum(const Tensor& x, std::int64_t dim) {
  const OpScope scope("cumsum");
  const Shape& shape = impl(x, "cumsum").shape;
  Lanes lanes = Lanes::along(shape, wrap_dim("cumsum", dim, shape.size()));
  if (is_complex(x.dtype())) lanes.inner *= 2;
  const Tensor wide = x.detach().to(sum_type(x.dtype())).contiguous();
  const Tensor out = empty_like(wide);
  if (x.numel() != 0) backend_of(x.device()).scan(as_real(impl(wide)), lanes, as_real(impl(out)));
  return record("cumsum", rounded_to(x.dtype(), out), {x}, [dim](Pass& pass) {
    pass.send(0, flip(cumsum(flip(pass.grad(), dim), dim), dim));
  });
}

Tensor segment_sum(const Tensor& values, const Tensor& offsets) {
  constexpr std::string_view op = "segment_sum";
  const OpScope scope(op);
  const Tensor checked = checked_offsets(op, values, offsets, ordered_types);
  const Tensor out = fold_segments(Fold::sum, values, checked, 0);
  return record(op, rounded_to(values.dtype(), out), {values, save(checked)}, [](Pass& pass) {
    pass.send(0, pass.grad().index_select(0, segment_of_rows(pass.saved(1), pass.shape(0)[0])));
  });
}

Tensor segment_mean(const Tensor& values, const Tensor& offsets) {
  const OpScope scope("segment_mean");
  const Tensor checked = checked_offsets("segment_mean", values, offsets, dtypes::floating);
  Tensor counts = checked.slice(0, 1) - checked.slice(0, 0, -1);
  while (counts.dim() < values.dim()) counts = counts.unsqueeze(1);
  const Tensor wide = cast_keeping_repeats(values, compute_type(values.dtype()));
  const auto careful = [&] {
    const double scale = summable_scale(static_cast<double>(values.size(0)));
    const Tensor shrunk = (without_repeats(wide) * scale).expand(values.shape());
    return segment_sum(shrunk, checked) / (counts.to(wide.dtype()) * scale);
  };
  return without_overflow(segment_sum(wide, checked) / counts, careful).to(values.dtype());
}

Tensor segment_max(const Tensor& values, const Tensor& offsets) {
  constexpr std::string_view op = "segment_max";
  const OpScope scope(op);
  const Tensor checked = checked_offsets(op, values, offsets, real_types);
  const DType dtype = values.dtype();
  if (is_integer(dtype)) {
    const std::int64_t least = dtype == uint8 ? 0 : INT64_MIN >> (64 - 8 * element_size(dtype));
    return clamp_min(fold_segments(Fold::max, values, checked, INT64_MIN), least).to(dtype);
  }
  const Tensor out = fold_segments(Fold::max, values, checked, -HUGE_VAL).to(dtype);
  return record(op, out, {save(values), save(checked), save(out)}, [](Pass& pass) {
    const Tensor segment = segment_of_rows(pass.saved(1), pass.shape(0)[0]);
    const Tensor ties = pass.saved(0) == pass.saved(2).detach().index_select(0, segment);
    pass.send(0, share_among_ties(ties, pass.grad().index_select(0, segment),
                                  segment_sum(ties, pass.saved(1)).index_select(0, segment)));
  });
}

}  // namespace spool
