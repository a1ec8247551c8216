#include "ops/family.hpp"
#include "program/folds.hpp"
#include "program/trace.hpp"

namespace spool {
namespace detail {

Reduction::Reduction(std::string_view op, const Tensor& x, const Dims& dims, bool keepdim)
    : op(op), dims(dims), mask(dim_mask(op, dims, impl(x, op).rank())), kept(impl(x).shape) {
  for (std::size_t d = 0; d < kept.size(); ++d) {
    if (has(mask, d)) count *= std::exchange(kept[d], 1);
    if (keepdim || !has(mask, d)) result.push_back(kept[d]);
  }
}

void Reduction::check_not_empty() const {
  if (count == 0) fail(op, "a dimension of size 0 has no such element");
}

Reduction::Distinct Reduction::distinct(const Tensor& x) const {
  const Tensor values = without_repeats(x);
  Reduction part = *this;
  part.count = 1;
  for (std::size_t d = 0; d < kept.size(); ++d)
    has(mask, d) ? part.count *= impl(values).shape[d] : part.kept[d] = impl(values).shape[d];
  part.result = part.kept;
  return {part, values, count / part.count};
}

Tensor Reduction::broadcast_result(const Tensor& lanes) const {
  return lanes.expand(kept).clone().reshape(result).detach();
}

namespace {

constexpr std::int64_t least_mapped = 8192;

/// The fold of `copies` of each of the values, which are in `fold_type`.
Tensor fold_copies(Fold fold, const Tensor& values, std::int64_t copies) {
  if (fold == Fold::sum) {
    // A complex product would mix an infinite part into the other.
    make_tensor(as_real(impl(values))).mul_(copies);
  }
  if (fold != Fold::prod) return values;
  // float32 could not tell an odd count from an even one.
  return pow(values.to(natural_type(values.dtype())), copies).to(values.dtype());
}

/// Whether it folds wide columns, which `FoldLanes` takes faster, several rows at a time.
bool has_wide_columns(const Reduction& reduction, const View& in) {
  if (in.numel < least_mapped || !in.dense() || queues_tasks(in.device)) return false;
  const Shape order = memory_order(in);
  std::int64_t columns = 1;
  for (std::size_t d = order.size(); d-- > 0 && reduction.kept[order[d]] == in.shape[order[d]];)
    columns *= in.shape[order[d]];
  return columns >= 64;
}

/// A generated kernel takes one launch for any dimensions and strides. CUB keeps what it is best
/// at.
bool suits_queued_map(const Reduction& reduction, const View& in, DType dtype) {
  return in.numel < least_mapped || reduction.count != in.numel || in.dtype != dtype;
}

/// Folds x as a Map, which the CPU can splice with the ops that make x. Undefined where `FoldLanes`
/// is better.
Tensor fold_as_map(const Reduction& reduction, Fold fold, const Tensor& x, DType dtype) {
  const View& in = impl(x);
  const bool is_queued = queues_tasks(in.device);
  if (!(is_queued ? suits_queued_map(reduction, in, dtype) : in.numel >= least_mapped) ||
      fold == Fold::prod || is_complex(in.dtype) ||
      (fold != Fold::sum && !is_floating_point(in.dtype)))
    return {};
  const Reduce reduce = fold == Fold::sum && sum_type(in.dtype) == float32 && !is_queued
                            ? Reduce::quick_sum
                            : reduce_of(fold);
  const Shape order = memory_order(in);
  View out;
  out.dtype = dtype;
  out.device = in.device;
  out.set_packed(permuted(reduction.kept, order));
  out = out.restrided(reduction.kept, permuted(out.strides, inverse_of(order)));
  std::array<const View*, 2> operands{&out, &in};
  const task::Map map{fold_kernel(reduce, in.dtype, dtype), in.shape, in.numel, operands, nullptr};
  if (!is_queued && backend_of(in.device).deferral_of(map) != Deferral::spliced) return {};
  const Tensor kept = allocate_like(out, dtype);
  operands[0] = &impl(kept);
  launch(map);
  return make_tensor(impl(kept).restrided(reduction.result, reduction.result_strides(out.strides)));
}

}  // namespace

Shape Reduction::result_strides(Shape strides) const {
  for (std::size_t d = kept.size(); result.size() != kept.size() && d-- > 0;) {
    if (has(mask, d)) strides = erased(strides, d);
  }
  return strides;
}

// Works in memory order, and folds each run of adjacent dimensions with one kernel.
Tensor Reduction::fold(Fold fold, const Tensor& x) const {
  const GradMode mode(false);
  const DType dtype = fold_type(fold, x.dtype());
  if (count == 1) return x.detach().reshape(result).to(dtype).clone();
  if (impl(x).repeats()) {
    const auto [part, values, copies] = distinct(x);
    return broadcast_result(fold_copies(fold, part.fold(fold, values), copies));
  }
  if (!has_wide_columns(*this, impl(x))) {
    if (Tensor folded = fold_as_map(*this, fold, x, dtype); folded.defined()) return folded;
  }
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
      launch(task::FoldLanes{fold,
                             as_real(impl(values)),
                             {lanes.outer, lanes.length, lanes.inner * parts},
                             as_real(impl(partial))});
      values = partial;
      lanes.length = 1;
    }
    if (at_end) break;
    strides[order[i]] = lanes.inner;
    lanes.outer /= size;
    (folded ? lanes.length : lanes.inner) *= size;
  }
  return make_tensor(impl(values).restrided(result, result_strides(strides)));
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

Reduction::SpreadOf<Expr> Reduction::quick_spread(Expr x, bool centred) const {
  if (!centred) return {Expr(0).to(float64), total(x * x)};
  const Expr mean = total(x) / count, centre = mean.to(x.dtype()), distance = x - centre;
  // How far the centre is from the mean. Only a mean of float64 is itself too coarse to tell.
  const Expr rest = x.dtype() == float64 ? total(distance) / count : mean - centre.to(float64);
  return {x.dtype() == float64 ? mean + rest : mean,
          relu(total(distance * distance) - rest * (rest * count))};
}

namespace {

/// Sums of squares from the inverse of this up to it need no scale.
double most_squares(DType dtype) { return dtype == float64 ? 0x1p900 : 0x1p200; }

/// In float64, which has digits to spare for narrower elements, so that their mean is centre
/// enough.
Reduction::SpreadOf<Expr> wide_spread(const Reduction& reduction, Expr x, bool centred,
                                      const Tensor& samples = {}) {
  if (x.dtype() == float64 || !centred) return reduction.quick_spread(x.to(float64), centred);
  if (!samples.defined()) {
    const Expr mean = reduction.total(x) / reduction.count, distance = x.to(float64) - mean;
    return {mean, reduction.total(distance * distance)};
  }
  // One pass. No element is so far from the mean that the difference below would lose those digits.
  const Expr sample = Trace::current().tensor(samples).to(float64),
             origin = where(isfinite(sample), sample, 0);
  const Expr distance = x.to(float64) - origin, total = reduction.total(distance),
             shift = total / reduction.count;
  return {origin + shift, relu(reduction.total(distance * distance) - total * shift)};
}

}  // namespace

Tensor Reduction::samples_of(const Tensor& x) const {
  if (!queues_tasks(x.device())) return {};
  return make_tensor(impl(x).restrided(kept, impl(x).strides));
}

Reduction::SpreadOf<Expr> Reduction::careful_spread(Expr x, const Tensor& samples, bool centred,
                                                    double eps) const {
  const bool is_double = x.dtype() == float64;
  const double most = most_squares(x.dtype()), step = is_double ? 0x1p600 : 0x1p64;
  const double least = eps >= 1 / most ? 0 : 1 / most;
  const SpreadOf<Expr> plain = wide_spread(*this, x, centred, samples);
  // Distances from a larger mean are not small, unless they are 0.
  const Expr is_small = plain.squares < least && abs(plain.mean) < 1 / std::sqrt(step);
  const Expr scale =
      where(plain.squares <= most, where(is_small, step, Expr(1).to(float64)), 1 / step);
  // The sums of narrower elements are in range as they are.
  const SpreadOf<Expr> scaled =
      is_double ? wide_spread(*this, x * scale, centred)
                : SpreadOf<Expr>{plain.mean * scale, plain.squares * scale * scale};
  // A constant lane needs no scale, under which `eps` could vanish.
  const Expr is_constant = scaled.squares == 0;
  return {where(is_constant, scaled.mean / scale, scaled.mean), scaled.squares,
          where(is_constant, 1, scale).to(compute_type(x.dtype()))};
}

Reduction::Spread Reduction::spread(const Tensor& x, bool centred) const {
  const GradMode mode(false);
  if (impl(x).repeats()) {
    const auto [part, values, copies] = distinct(x);
    const Spread once = part.spread(values, centred);
    return {centred ? once.mean.expand(kept) : Tensor(), (once.squares * copies).expand(kept),
            once.scale};
  }
  const Tensor samples = samples_of(x);
  if (x.dtype() == float16 || !queues_tasks(x.device())) {
    const auto [mean, squares] = fuse([&](Expr value) {
      const SpreadOf<Expr> plain = wide_spread(*this, value, centred, samples);
      return std::array{centred ? plain.mean : plain.squares, plain.squares};
    })(x);
    const double most = most_squares(x.dtype());
    if (x.dtype() == float16 || known_within(squares, 1 / most, most))
      return {centred ? mean : Tensor(), squares};
  }
  const auto [mean, squares, scale] = fuse([&](Expr value) {
    const SpreadOf<Expr> careful = careful_spread(value, samples, centred, 0);
    return std::array{careful.mean, careful.squares, careful.scale};
  })(x);
  return {centred ? mean : Tensor(), squares, scale};
}

Tensor share_among_ties(const Tensor& ties, const Tensor& g, const Tensor& count) {
  const auto share = fuse([](Expr tie, Expr total, Expr tied) {
    return where(tie || tied == 0, widened(total) * tie / tied, 0).to(total.dtype());
  });
  return share(ties, g, count);
}

namespace {

Tensor wide_sum(const Reduction& reduction, const Tensor& x) {
  if (x.numel() == 0)
    return zeros(reduction.result, {.dtype = sum_type(x.dtype()), .device = x.device()});
  if (!impl(x).dense() && !impl(x).repeats() && reduction.count == x.numel() &&
      !is_complex(x.dtype())) {
    // A fused sum reads any strides, where `fold` would copy first.
    return fuse([](Expr value) { return sum(value.to(sum_type(value.dtype()))); })(x.detach())
        .reshape(reduction.result)
        .detach();
  }
  return reduction.fold(Fold::sum, x);
}

struct Sum {
  static constexpr Info info{"sum"};
  Reduction reduction;

  Tensor forward(const Tensor& x) const { return rounded_to(x.dtype(), wide_sum(reduction, x)); }
  void backward(const Tensor& g, Input x) const {
    x.send(g.reshape(reduction.kept).expand(x.shape()));
  }
};

struct Mean {
  static constexpr Info info{"mean"};
  Reduction reduction;

  Tensor forward(const Tensor& x) const {
    check_dtype(info.name, x.dtype(), inexact_types);
    return reduction.mean(x).to(x.dtype());
  }
  void backward(Tensor g, Input x) const {
    Sum{reduction}.backward(std::move(g) / reduction.count, x);
  }
};

struct Extreme {
  static constexpr bool saves_result = true;
  Fold fold;
  Reduction reduction;
  Info info = reduction.op;

  Tensor forward(Saver saver, const Tensor& x) const {
    check_dtype(info.name, x.dtype(), ordered_types);
    reduction.check_not_empty();
    saver.save(x);
    if (x.numel() == 0) return allocate(reduction.result, x.dtype(), x.device());
    return reduction.fold(fold, x).to(x.dtype());
  }
  void backward(const Tensor& g, Input x, const Tensor& result) const {
    const Tensor ties = x.value() == result.detach().reshape(reduction.kept);
    x.send(share_among_ties(ties, g.reshape(reduction.kept), ties.sum(reduction.dims, true)));
  }
};

struct LogSumExp {
  static constexpr Info info{"logsumexp"};
  Reduction reduction;

  Tensor forward(Saver saver, const Tensor& x) const {
    saver.save(x);
    if (x.numel() == 0) return full(reduction.result, -HUGE_VAL, {x.dtype(), x.device()});
    if (!impl(x).repeats())
      return fuse([&](Expr value) { return logsumexp(value, reduction.dims, true); })(x).reshape(
          reduction.result);
    const Reduction::Distinct part = reduction.distinct(x);
    return reduction.broadcast_result(fuse([&](Expr value) {
      return (logsumexp(widened(value), reduction.dims, true) + std::log(part.copies))
          .to(x.dtype());
    })(part.values));
  }
  void backward(const Tensor& g, Input input) const {
    const Tensor x = input.value();
    if (x.numel() == 0) return input.send(zeros_like(x));
    const auto slope = fuse([&](Expr value, Expr grad) {
      const auto fold = [&](const OpDef& op, Expr terms) {
        return Trace::current().note_fold(op, terms, reduction.dims, true);
      };
      return logsumexp_gradient(widened(grad), widened(value), fold).to(x.dtype());
    });
    input.send(slope(x, g.reshape(reduction.kept)));
  }
};

Tensor truth(std::string_view op, Fold fold, const Tensor& x, const Dims& dims, bool keepdim) {
  return composite(op, [&] {
    const Reduction reduction(op, x, dims, keepdim);
    if (x.numel() == 0) return full(reduction.result, fold == Fold::min, {.device = x.device()});
    return reduction.fold(fold, cast_keeping_repeats(x.detach(), boolean));
  });
}

}  // namespace

Tensor Reduction::mean(const Tensor& x) const {
  const GradMode mode(false);
  if (impl(x).repeats()) {
    const Distinct part = distinct(x);
    return broadcast_result(part.reduction.mean(part.values));
  }
  if (x.dtype() == float16 || x.numel() == 0) return wide_sum(*this, x) / count;
  // It would take both formulas, where a fused mean takes one launch.
  if (queues_tasks(x.device()) && compute_type(x.dtype()) == float32)
    return fuse([&](Expr value) { return spool::mean(widened(value), dims, true); })(x).reshape(
        result);
  // Neither of the next two looks at its result, which would end a window of auto-fusion.
  if (compute_type(x.dtype()) == float32) {
    if (Tensor total = fold_as_map(*this, Fold::sum, x, float64); total.defined())
      return (std::move(total) / count).to(float32);
  }
  const double scale = summable_scale(static_cast<double>(count));
  if (x.dtype() == float64 && x.numel() >= least_mapped) {
    const auto [quick, scaled] = fuse([&](Expr value) {
      return std::array{sum(value, dims, true), sum(value * scale, dims, true)};
    })(x);
    return as_result(fuse([&](Expr first, Expr second) {
                       return where(isfinite(first), first / count, second / (count * scale));
                     })(quick, scaled)
                         .reshape(result));
  }
  const auto careful = [&] {
    const Tensor total =
        fuse([&](Expr value) { return sum(widened(value) * scale, dims, true); })(x);
    return total.reshape(result) / (static_cast<double>(count) * scale);
  };
  // A few more small ops cost less than ending the window that makes x.
  if (x.numel() < least_mapped && impl(x).storage->is_awaited())
    return mended(wide_sum(*this, x) / count, careful);
  return without_overflow(wide_sum(*this, x) / count, careful);
}

}  // namespace detail

using namespace detail;

Tensor sum(const Tensor& x, const Dims& dims, bool keepdim) {
  return apply(Sum{{"sum", x, dims, keepdim}}, x);
}
Tensor mean(const Tensor& x, const Dims& dims, bool keepdim) {
  return apply(Mean{{"mean", x, dims, keepdim}}, x);
}
Tensor amax(const Tensor& x, const Dims& dims, bool keepdim) {
  return apply(Extreme{Fold::max, {"amax", x, dims, keepdim}}, x);
}
Tensor amin(const Tensor& x, const Dims& dims, bool keepdim) {
  return apply(Extreme{Fold::min, {"amin", x, dims, keepdim}}, x);
}
Tensor any(const Tensor& x, const Dims& dims, bool keepdim) {
  return truth("any", Fold::max, x, dims, keepdim);
}
Tensor all(const Tensor& x, const Dims& dims, bool keepdim) {
  return truth("all", Fold::min, x, dims, keepdim);
}

Tensor logsumexp(const Tensor& x, const Dims& dims, bool keepdim) {
  return composite("logsumexp", [&] {
    const Reduction reduction("logsumexp", x, dims, keepdim);
    check_dtype("logsumexp", x.dtype(), ordered_types);
    return apply(LogSumExp{reduction},
                 is_floating_point(x.dtype()) ? x : cast_keeping_repeats(x, default_type()));
  });
}

void detail::add_reductions(Registry& registry) {
  const auto add = [&](const OpInfo& info, Tensor (*function)(const Tensor&, const Dims&, bool)) {
    registry.add(info, function, row::input(), row::dims(), row::keepdim());
  };
  add({"sum", "out = the sum of x", dtypes::all}, sum);
  add({"mean", "out = sum(x) / n", inexact_types}, mean);
  add({"amax", "out = the greatest of x", ordered_types}, amax);
  add({"amin", "out = the least of x", ordered_types}, amin);
  add(without_gradient("any", "out = some x != 0", dtypes::all), any);
  add(without_gradient("all", "out = every x != 0", dtypes::all), all);
  add({"logsumexp", "out = ln(sum(exp(x)))", ordered_types}, logsumexp);
}

}  // namespace spool
