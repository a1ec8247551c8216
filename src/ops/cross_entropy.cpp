#include "ops/family.hpp"
#include "ops/losses.hpp"

namespace spool {

using namespace detail;

namespace {

/// value - peak, for one of a row's values and one of `peaks`. A value of +inf is 0 below its peak.
Expr below_peak(Expr value, Expr peak, const Tensor& peaks) {
  return known_finite(peaks) ? value - peak : where(value == HUGE_VAL, 0, value - peak);
}

/// For each row: its greatest element, and the sum of exp(x - peak).
struct Exponentials {
  Tensor peaks;
  Tensor sums;
};

Exponentials exponentials_of(const Tensor& rows) {
  if (rows.numel() == 0) {
    const Tensor unused = zeros({rows.size(0), 1}, {compute_type(rows.dtype()), rows.device()});
    return {unused, unused};
  }
  const auto fold = [&](bool may_be_infinite) {
    const auto [peaks, sums] = fuse([&](Expr logit) {
      const Expr value = widened(logit), peak = amax(value, 1, true);
      // Logits of +inf share all the probability.
      return std::array{
          peak, sum(exp(may_be_infinite ? where(value == HUGE_VAL, 0, value - peak) : value - peak),
                    1, true)};
    })(rows);
    return Exponentials{peaks, sums};
  };
  if (queues_tasks(rows.device())) return fold(true);
  const Exponentials quick = fold(false);
  return known_finite(quick.peaks) ? quick : fold(true);
}

/// The loss of rows of logits, in float32 or wider. Forward makes nothing of the logits' size, and
/// backward is one pass.
struct CrossEntropy {
  static constexpr Info info{"cross_entropy"};
  std::int64_t ignored;
  double smoothing;
  Reduce reduce;

  /// All that the loss needs of the logits, as columns.
  struct Scores {
    Exponentials exponentials;
    Tensor picked;
    Tensor half_means;  ///< If there is smoothing.
  };

  /// Those kernels give a row to one block at most, and a few huge rows need more.
  static bool has_kernels(const Tensor& rows) {
    return supports<task::ScoreLogits>(rows.device(), rows.dtype()) && rows.numel() != 0 &&
           (rows.size(1) <= 1 << 18 || rows.size(0) >= 64);
  }

  Scores scores_of(const Tensor& rows, const Tensor& labels) const {
    if (!has_kernels(rows)) {
      const auto usable = fuse([&](Expr label) { return where(label == ignored, 0, label); });
      return {exponentials_of(rows),
              take({.op = info.name, .dim = 1, .labels = true}, rows, usable(labels)),
              smoothing != 0 ? widened(rows).mean(1, true) * 0.5 : Tensor()};
    }
    const auto column = [&] {
      return allocate(labels.shape(), compute_type(rows.dtype()), rows.device());
    };
    Scores scores{{column(), column()}, column(), smoothing != 0 ? column() : Tensor()};
    launch(task::ScoreLogits{{impl(rows), impl(labels), ignored, impl(scores.exponentials.peaks),
                              impl(scores.exponentials.sums)},
                             impl(scores.picked),
                             Access::get(scores.half_means)});
    return scores;
  }

  Tensor forward(Saver saver, const Tensor& rows, const Tensor& labels) const {
    const Scores scores = scores_of(rows, labels);
    const Exponentials& row = scores.exponentials;
    const auto loss = [&](Expr label, Expr picked, Expr peak, Expr total) {
      Expr score = below_peak(picked, peak, row.peaks);
      if (smoothing != 0) {
        // Halves, as a share of a difference that overflows may not.
        score = smoothing * where(peak == HUGE_VAL, -HUGE_VAL, peak * -0.5 + scores.half_means);
        if (smoothing != 1)
          score =
              score + (1 - smoothing) * below_peak(widened(picked) * 0.5, peak * 0.5, row.peaks);
        score = score * 2;
      }
      return where(label == ignored, 0, log(total) - score);
    };
    const auto each_or_sum = [&](auto... all) {
      return reduce == Reduce::sum ? sum(loss(all...)) : loss(all...);
    };
    const auto mean_and_share = [&](Expr label, auto... rest) {
      const Expr each = loss(label, rest...), count = sum(label != ignored).to(float64);
      const double scale = summable_scale(static_cast<double>(labels.numel()));
      return std::array{(sum(each.to(float64) * scale) / (count * scale)).to(each.dtype()),
                        (1 / maximum(count, 1)).to(each.dtype())};
    };
    auto [result, share] =
        reduce == Reduce::mean
            ? fuse(mean_and_share)(labels, scores.picked, row.peaks, row.sums)
            : std::array{fuse(each_or_sum)(labels, scores.picked, row.peaks, row.sums), Tensor()};
    saver.save(rows);
    saver.save(labels);
    saver.keep(row.peaks, row.sums, share);
    return std::move(result);
  }

  void backward(const Tensor& total_grad, Input rows, Input labels, const Tensor& peaks,
                const Tensor& sums, const Tensor& share) const {
    const Tensor x = rows.value();
    if (!creates_graph() && has_kernels(x)) {
      Tensor slopes = allocate(x.shape(), x.dtype(), x.device());
      launch(task::LogitSlopes{{impl(x), impl(labels.value()), ignored, impl(peaks), impl(sums)},
                               smoothing,
                               impl(total_grad.expand(peaks.shape())),
                               Access::get(share),
                               impl(slopes)});
      return rows.send(std::move(slopes));
    }
    const Tensor grad = scaled(total_grad, share);
    const Tensor classes = arange(x.size(1), {x.size(1) <= INT32_MAX ? int32 : int64, x.device()});
    const Tensor targets = fuse([&](Expr label) {
      return where(label == ignored, -1, label).to(classes.dtype());
    })(labels.value());
    const auto slope = [&](Expr probability, Expr column, Expr label, Expr g) {
      if (smoothing != 0) probability = probability - smoothing / static_cast<double>(x.size(1));
      return where(label < 0, 0,
                   where(column == label, probability - (1 - smoothing), probability) * g)
          .to(x.dtype());
    };
    if (creates_graph()) {
      const auto shifted = fuse([&](Expr value, Expr peak, Expr label) {
        return where(label == ignored, 0, below_peak(value, peak, peaks));
      });
      return rows.send(
          fuse(slope)(softmax(shifted(x, peaks, labels.value()), 1), classes, targets, grad));
    }
    const auto from_saved = fuse([&](Expr value, Expr peak, Expr norm, auto... rest) {
      return slope(exp(below_peak(value, peak, peaks)) * norm, rest...);
    });
    rows.send(from_saved(x, peaks, 1 / sums, classes, targets, grad));
  }
};

/// Checks the scores and the classes' weights, and gives the dimension of the classes.
std::int64_t class_dim_of(std::string_view op, const Tensor& scores, const Tensor& weight) {
  check_dtype(op, impl(scores, op).dtype, dtypes::floating);
  if (scores.dim() == 0) fail(op, "0-d logits have no classes");
  const std::int64_t dim = scores.dim() > 1 ? 1 : 0;
  if (!weight.defined()) return dim;
  check_same_device(op, impl(scores), impl(weight));
  check_dtype(op, weight.dtype(), real_types);
  if (weight.shape() != Shape{scores.size(dim)})
    fail(op, "a weight of shape ", weight.shape(), " is not one for each of ", scores.size(dim),
         " classes");
  return dim;
}

Tensor checked_labels(std::string_view op, const Tensor& logits, const Tensor& target,
                      std::int64_t class_dim) {
  Tensor labels = checked_index(op, target, logits);
  if (erased(logits.shape(), class_dim) == target.shape()) return labels;
  const bool has_classes_last = erased(logits.shape(), logits.dim() - 1) == target.shape();
  fail(op, "logits of shape ", logits.shape(), " do not match labels of shape ", target.shape(),
       ": the classes go in dimension ", class_dim, ", so the labels must have shape ",
       erased(logits.shape(), class_dim),
       has_classes_last ? "; if they are last, permute the logits, or flatten to (batch, classes)"
                        : "");
}

/// The weight of each label: 0 if it is ignored, and otherwise that of its class, or 1.
Tensor label_weights(std::string_view op, const Tensor& labels, std::int64_t ignored,
                     const Tensor& weight, DType dtype) {
  const Tensor counts = labels != ignored;
  if (!weight.defined()) return counts.to(dtype);
  const Tensor usable = where(counts, labels, 0).flatten();
  return where(counts,
               take({.op = op, .dim = 0, .shared = true, .labels = true}, weight.to(dtype), usable)
                   .reshape(labels.shape()),
               0);
}

Tensor weighted_total(const Tensor& losses, const Tensor& weights, Reduce reduce) {
  if (reduce == Reduce::none) return losses;
  if (reduce == Reduce::sum) return losses.sum();
  // A batch whose labels are all ignored has a mean of NaN, and a gradient of 0.
  return fuse([](Expr loss, Expr weight) {
    const Expr total = sum(weight.to(float64));
    return where(total == 0, NAN, sum(loss.to(float64)) / where(total == 0, 1, total))
        .to(loss.dtype());
  })(losses, weights);
}

/// -sum(share * weight * log_softmax(logits)) along the classes, where `share` maps a target.
template <class Share>
Tensor expected_losses(const Tensor& logits, const Tensor& target, const Tensor& weight,
                       std::int64_t dim, const Share& share) {
  const Tensor scores = log_softmax(widened(logits), dim);
  const Tensor factors =
      weight.defined() ? list_along(weight.to(scores.dtype()), dim, logits.dim()) : weight;
  return fuse([&](Expr score, Expr y) {
    return sum(elementwise<Weighted>(scaled(share(y.to(score.dtype())), factors), -score), dim);
  })(scores, target);
}

Tensor loss_of_probabilities(const Tensor& logits, const Tensor& target, std::int64_t dim,
                             const CrossEntropyOptions& options, Reduce reduce) {
  check_same_device(CrossEntropy::info.name, impl(logits), impl(target));
  const double smoothing = options.label_smoothing;
  const Tensor losses = expected_losses(logits, target, options.weight, dim, [&](Expr y) {
    return smoothing == 0 ? y
                          : y * (1 - smoothing) + smoothing / static_cast<double>(logits.size(dim));
  });
  return reduce == Reduce::none ? losses : reduce == Reduce::sum ? losses.sum() : losses.mean();
}

Tensor loss_of_labels(const Tensor& logits, const Tensor& labels, std::int64_t dim,
                      const CrossEntropyOptions& options, Reduce reduce) {
  constexpr std::string_view op = CrossEntropy::info.name;
  const Tensor rows =
      logits.dim() == 2 ? logits.contiguous() : Reduction(op, logits, dim, true).rows(logits);
  const auto unweighted = [&](double smoothing, Reduce how) {
    Tensor result = apply(CrossEntropy{options.ignore_index, smoothing, how}, rows,
                          labels.reshape({rows.size(0), 1}).contiguous());
    return how == Reduce::none ? result.reshape(labels.shape()) : result;
  };
  const double smoothing = options.label_smoothing;
  if (!options.weight.defined()) return unweighted(smoothing, reduce);
  const Tensor weights =
      label_weights(op, labels, options.ignore_index, options.weight, compute_type(logits.dtype()));
  Tensor losses = elementwise<Weighted>(weights * (1 - smoothing), unweighted(0, Reduce::none));
  if (smoothing != 0) {
    losses = std::move(losses) +
             expected_losses(logits, (labels != options.ignore_index).unsqueeze(dim),
                             options.weight, dim, [&](Expr counts) {
                               return counts * (smoothing / static_cast<double>(logits.size(dim)));
                             });
  }
  return weighted_total(losses, weights, reduce);
}

}  // namespace

Tensor detail::cross_entropy(const Tensor& logits, const Tensor& target,
                             const CrossEntropyOptions& options) {
  constexpr std::string_view op = "cross_entropy";
  return composite(op, [&] {
    const std::int64_t dim = class_dim_of(op, logits, options.weight);
    const Reduce reduce = parse_reduction(op, options.reduction);
    if (!(options.label_smoothing >= 0 && options.label_smoothing <= 1))
      fail(op, "label_smoothing must be from 0 to 1, not ", options.label_smoothing);
    const Tensor result =
        is_floating_point(impl(target, op).dtype) && target.shape() == logits.shape()
            ? loss_of_probabilities(logits, target, dim, options, reduce)
            : loss_of_labels(logits, checked_labels(op, logits, target, dim), dim, options, reduce);
    return autocast_enabled ? result : result.to(logits.dtype());
  });
}

template <>
Tensor nll_loss(const Tensor& log_probabilities, const Tensor& target,
                const NllLossOptions& options) {
  constexpr std::string_view op = "nll_loss";
  return composite(op, [&] {
    const std::int64_t dim = class_dim_of(op, log_probabilities, options.weight);
    const Reduce reduce = parse_reduction(op, options.reduction);
    const Tensor labels = checked_labels(op, log_probabilities, target, dim);
    const Tensor picked =
        take({.op = op, .dim = static_cast<std::size_t>(dim), .labels = true}, log_probabilities,
             where(labels == options.ignore_index, 0, labels).unsqueeze(dim))
            .squeeze(dim);
    const Tensor weights = label_weights(op, labels, options.ignore_index, options.weight,
                                         compute_type(picked.dtype()));
    const Tensor losses = fuse([&](Expr score, Expr weight, Expr label) {
      return elementwise<Weighted>(weight,
                                   where(label == options.ignore_index, 0, -widened(score)));
    })(picked, weights, labels);
    const Tensor result = weighted_total(losses, weights, reduce);
    return autocast_enabled ? result : result.to(picked.dtype());
  });
}

}  // namespace spool
