// Running sums, and reductions of ragged batches.
#include "ops/family.hpp"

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

/// The result is in `sum_type`.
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
    const Tensor each = ones({rows}, {int64, values.device()});
    const Tensor counts = list_along(fold_segments(Fold::sum, each, offsets, 0), 0, shape.size());
    return where(counts == 0, of_empty, fold == Fold::sum ? distinct * counts : distinct)
        .expand(shape)
        .clone();
  }
  const Tensor wide = values.to(sum_type(values.dtype())).contiguous();
  Tensor out = full(shape, of_empty, like(wide));
  launch(task::FoldSegments{fold, impl(wide).repacked({rows, inner}), impl(offsets),
                            impl(out).repacked({shape[0], inner})});
  return out;
}

/// The segment that each row is in.
Tensor segment_of_rows(const Tensor& offsets, std::int64_t rows) {
  const Tensor ends = offsets.slice(0, 1);
  return cumsum(add_at(Selector::flat("segments"), {rows + 1}, ones_like(ends), ends), 0)
      .slice(0, 0, rows);
}

struct SegmentSum {
  static constexpr Info info{"segment_sum"};

  static Tensor forward(Saver saver, const Tensor& values, const Tensor& offsets) {
    saver.save(offsets);
    return rounded_to(values.dtype(), fold_segments(Fold::sum, values, offsets, 0));
  }
  static void backward(const Tensor& g, Input values, Input offsets) {
    values.send(g.index_select(0, segment_of_rows(offsets.value(), values.shape()[0])));
  }
};

struct SegmentMax {
  static constexpr Info info{"segment_max"};
  static constexpr bool saves_result = true;

  static Tensor forward(Saver saver, const Tensor& values, const Tensor& offsets) {
    saver.save(values);
    saver.save(offsets);
    const DType dtype = values.dtype();
    if (!is_integer(dtype)) return fold_segments(Fold::max, values, offsets, -HUGE_VAL).to(dtype);
    const std::int64_t least = dtype == uint8 ? 0 : INT64_MIN >> (64 - 8 * element_size(dtype));
    return clamp_min(fold_segments(Fold::max, values, offsets, INT64_MIN), least).to(dtype);
  }
  static void backward(const Tensor& g, Input values, Input offsets, const Tensor& result) {
    const Tensor segment = segment_of_rows(offsets.value(), values.shape()[0]);
    const Tensor ties = values.value() == result.detach().index_select(0, segment);
    values.send(share_among_ties(ties, g.index_select(0, segment),
                                 segment_sum(ties, offsets.value()).index_select(0, segment)));
  }
};

}  // namespace

Tensor segment_sum(const Tensor& values, const Tensor& offsets) {
  return composite("segment_sum", [&] {
    return apply(SegmentSum(), values,
                 checked_offsets("segment_sum", values, offsets, ordered_types));
  });
}

Tensor segment_mean(const Tensor& values, const Tensor& offsets) {
  return composite("segment_mean", [&] {
    const Tensor checked = checked_offsets("segment_mean", values, offsets, dtypes::floating);
    const Tensor counts =
        list_along(checked.slice(0, 1) - checked.slice(0, 0, -1), 0, values.dim());
    const Tensor wide = cast_keeping_repeats(values, compute_type(values.dtype()));
    const auto careful = [&] {
      const double scale = summable_scale(static_cast<double>(values.size(0)));
      const Tensor shrunk = (without_repeats(wide) * scale).expand(values.shape());
      return segment_sum(shrunk, checked) / (counts.to(wide.dtype()) * scale);
    };
    return without_overflow(segment_sum(wide, checked) / counts, careful).to(values.dtype());
  });
}

Tensor segment_max(const Tensor& values, const Tensor& offsets) {
  return composite("segment_max", [&] {
    return apply(SegmentMax(), values, checked_offsets("segment_max", values, offsets, real_types));
  });
}

void detail::add_segments(Registry& registry) {
  using namespace row;
  const auto values = input("values", "(rows, ...)");
  const auto offsets = input("offsets", "(segments + 1) integers from 0 to rows");
  registry.add({"segment_sum", "out[i] = sum(values[offsets[i] : offsets[i + 1]])", ordered_types},
               segment_sum, values, offsets);
  registry.add({"segment_mean", "out[i] = mean(values[offsets[i] : offsets[i + 1]])"}, segment_mean,
               values, offsets);
  registry.add({"segment_max", "out[i] = amax(values[offsets[i] : offsets[i + 1]])", real_types},
               segment_max, values, offsets);
}

}  // namespace spool
