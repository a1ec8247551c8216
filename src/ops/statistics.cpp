// The variance, norms and the product.
#include "ops/family.hpp"

namespace spool {

using namespace detail;

namespace {

/// value / size, or 0 where `size` is. No derivative of it divides by zero either. This quotient
/// comes before the product with a gradient, which over a tiny size could overflow.
Expr over_nonzero(Expr value, Expr size) {
  return where(size == 0, 0, value / where(size == 0, 1, size));
}

/// As `Reduction::spread`, with zeros for an empty x.
Reduction::Spread spread_of(const Reduction& reduction, const Tensor& x, bool centred) {
  if (x.numel() != 0) return reduction.spread(x, centred);
  const Tensor zero = zeros(reduction.kept, {float64, x.device()});
  return {zero, zero};
}

/// The variance, or its `root`.
struct Deviation {
  Reduction reduction;
  double correction;
  bool root;
  Info info = reduction.op;

  double freedom() const {
    return std::max(static_cast<double>(reduction.count) - correction, 0.0);
  }

  Tensor forward(Saver saver, const Tensor& x) const {
    check_dtype(info.name, x.dtype(), dtypes::floating);
    const Reduction::Spread spread = spread_of(reduction, x, true);
    saver.save(x);
    saver.keep(spread.mean, spread.squares, spread.scale);
    if (x.numel() == 0) return full(reduction.result, NAN, like(x));
    const auto finish = fuse([&](Expr squares) {
      const Expr variance = squares / freedom();
      return unscaled(root ? sqrt(variance) : unscaled(variance, spread.scale), spread.scale)
          .to(x.dtype());
    });
    return finish(spread.squares).reshape(reduction.result);
  }

  void backward(const Tensor& g, Input x, const Tensor& means, const Tensor& squares,
                const Tensor& scale) const {
    const DType wide = compute_type(x.dtype());
    const Tensor offsets = fuse([&](Expr value, Expr mean) {
      return scaled(widened(value), scale) - mean.to(wide);
    })(x.value(), means);
    // The mean of the offsets is what rounding took from that of the elements.
    const Tensor rest = offsets.mean(reduction.dims, true);
    const Tensor rate = widened(g.reshape(reduction.kept)) * ((root ? 1 : 2) / freedom());
    if (!root) {
      const auto slope =
          fuse([&](Expr offset) { return unscaled((offset - rest) * rate, scale).to(x.dtype()); });
      return x.send(slope(offsets));
    }
    const auto slope = fuse([&](Expr offset, Expr size) {
      return (over_nonzero(offset - rest, size) * rate).to(x.dtype());
    });
    x.send(slope(offsets, creates_graph() ? spool::std(offsets, reduction.dims, {correction, true})
                                          : sqrt(squares / freedom()).to(wide)));
  }
};

struct EuclideanNorm {
  static constexpr Info info{"norm"};
  Reduction reduction;

  Tensor forward(Saver saver, const Tensor& x) const {
    const Reduction::Spread spread = spread_of(reduction, x, false);
    saver.save(x);
    saver.keep(spread.squares, spread.scale);
    const auto root =
        fuse([&](Expr squares) { return unscaled(sqrt(squares), spread.scale).to(x.dtype()); });
    return root(spread.squares).reshape(reduction.result);
  }

  void backward(const Tensor& g, Input input, const Tensor& squares, const Tensor& scale) const {
    const Tensor x = input.value();
    const Tensor size = creates_graph() ? norm(scaled(widened(x), scale), 2, reduction.dims, true)
                                        : sqrt(squares).to(compute_type(x.dtype()));
    const auto slope = fuse([&](Expr value, Expr length, Expr grad) {
      return (over_nonzero(scaled(widened(value), scale), length) * grad).to(value.dtype());
    });
    input.send(slope(x, size, g.reshape(reduction.kept)));
  }
};

/// Numbers of any size, as float64 `digits` times `step` to the power of `steps`.
struct Unbounded {
  static constexpr double step = 0x1p700;

  explicit Unbounded(const Tensor& x) : Unbounded(x, zeros({}, {int64, x.device()})) {}

  /// Brings the digits near enough to 1 that a product of two is in range.
  Unbounded(const Tensor& raw, const Tensor& raw_steps) {
    const auto parts = fuse([](Expr narrow, Expr count) {
      const Expr value = narrow.to(float64);
      const Expr is_large = abs(value) > std::sqrt(step) && isfinite(value);
      const Expr is_small = abs(value) < 1 / std::sqrt(step) && value != 0;
      const Expr factor = where(is_large, 1 / step, where(is_small, step, Expr(1).to(float64)));
      return std::array{value * factor, count + is_large.to(int64) - is_small.to(int64)};
    })(raw, raw_steps);
    digits = parts[0];
    steps = parts[1];
  }

  Unbounded operator*(const Unbounded& other) const {
    return {digits * other.digits, steps + other.steps};
  }

  /// The first and second half of each row, after padding it with a 1 to an even length.
  std::array<Unbounded, 2> halves() const {
    const std::int64_t odd = digits.size(1) % 2;
    const std::vector<Tensor> d = pad(digits, {0, odd}, {.value = 1}).chunk(2, 1);
    const std::vector<Tensor> s = pad(steps, {0, odd}).chunk(2, 1);
    return {{{d[0], s[0]}, {d[1], s[1]}}};
  }

  Tensor to(DType dtype) const {
    return fuse([&](Expr value, Expr count) {
      for (const int k : {1, 2, 3})  // Three steps cross the whole range.
        value = value * where(count >= k, step, where(count <= -k, 1 / step, Expr(1).to(float64)));
      return value.to(dtype);
    })(digits, steps);
  }

  Tensor digits;
  Tensor steps;
};

Unbounded product_of_rows(const Unbounded& rows) {
  if (rows.digits.size(1) == 1) return rows;
  const auto [left, right] = rows.halves();
  return product_of_rows(left * right);
}

/// For each element of each row, `factor` times the product of the others. It halves the rows and
/// never divides, so zeros are no special case for it or its derivatives.
Unbounded product_of_others(const Unbounded& rows, const Unbounded& factor) {
  const std::int64_t length = rows.digits.size(1);
  if (length == 1) return factor;
  const auto [left, right] = rows.halves();
  const Unbounded outside = product_of_others(left * right, factor);
  const Unbounded first = outside * right, second = outside * left;
  return {cat({first.digits, second.digits}, 1).slice(1, 0, length),
          cat({first.steps, second.steps}, 1).slice(1, 0, length)};
}

/// The product of floats in float64, where any value will do for one that is far below `least`.
Tensor product_without_limits(const Reduction& reduction, const Tensor& x, Tensor quick,
                              double least) {
  if (known_within(quick, DBL_MIN, HUGE_VAL)) return quick;
  const auto [part, values, copies] = reduction.distinct(x);
  if (known_finite(quick)) {
    // Long products often do end in 0, which their logarithms show far sooner than what follows.
    const Tensor logs = fuse([](Expr value) { return log2(abs(widened(value))); })(values);
    const Tensor size = reduction.broadcast_result(part.fold(Fold::sum, logs).reshape(part.kept));
    const Tensor is_right = abs(quick) >= DBL_MIN || ((quick == 0 || least > DBL_MIN) &&
                                                      size * copies < 2 * std::log2(least));
    if (known_within(is_right.to(float32), 1, 1)) return quick;
  }
  const Tensor careful = pow(product_of_rows(Unbounded(part.rows(values))).to(float64), copies);
  return where(isfinite(quick) && abs(quick) >= DBL_MIN, quick,
               reduction.broadcast_result(careful.reshape(part.kept)));
}

/// The product in `sum_type`.
Tensor wide_product(const Reduction& reduction, const Tensor& x) {
  if (x.numel() == 0) return ones(reduction.result, {sum_type(x.dtype()), x.device()});
  Tensor quick = reduction.fold(Fold::prod, x);
  if (x.dtype() == float64) return product_without_limits(reduction, x, quick, DBL_MIN);
  if (!is_floating_point(x.dtype()) || known_within(quick, FLT_MIN, HUGE_VAL)) return quick;
  // Most products that leave the range of float32 stay in that of float64.
  const Tensor wide = reduction.fold(Fold::prod, cast_keeping_repeats(x, float64));
  return where(isfinite(quick) && abs(quick) >= FLT_MIN, quick,
               product_without_limits(reduction, x, wide, FLT_MIN).to(float32));
}

struct Product {
  static constexpr Info info{"prod"};
  Reduction reduction;

  Tensor forward(Saver saver, const Tensor& x) const {
    check_dtype(info.name, x.dtype(), ordered_types);
    saver.save(x);
    return rounded_to(x.dtype(), wide_product(reduction, x));
  }
  void backward(const Tensor& g, Input input) const {
    const Tensor x = input.value();
    if (x.numel() == 0) return input.send(zeros_like(x));
    const Unbounded others =
        product_of_others(Unbounded(reduction.rows(x)), Unbounded(g.reshape({-1, 1})));
    input.send(reduction.from_rows(others.to(x.dtype()), x.shape()));
  }
};

}  // namespace

Tensor var(const Tensor& x, const Dims& dims, const VarOptions& options) {
  return apply(Deviation{{"var", x, dims, options.keepdim}, options.correction, /*root=*/false}, x);
}

Tensor std(const Tensor& x, const Dims& dims, const VarOptions& options) {
  return apply(Deviation{{"std", x, dims, options.keepdim}, options.correction, /*root=*/true}, x);
}

Tensor norm(const Tensor& x, double p, const Dims& dims, bool keepdim) {
  return composite("norm", [&] {
    const Reduction reduction("norm", x, dims, keepdim);
    check_dtype("norm", x.dtype(), inexact_types);
    if (std::isnan(p)) fail("norm", "p is NaN");
    if (p == 2 && !is_complex(x.dtype())) return apply(EuclideanNorm{reduction}, x);
    if (impl(x).repeats() && !wants_grad(x)) {
      const auto [part, values, copies] = reduction.distinct(x);
      const double growth = std::pow(static_cast<double>(copies), p == 0 ? 1 : 1 / p);
      return reduction.broadcast_result(
          (norm(widened(values), p, dims, true).to(float64) * growth).to(real_type(x.dtype())));
    }
    if (is_complex(x.dtype())) return norm(abs(x), p, dims, keepdim);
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
      return where(total == 0, p > 0 ? 0 : HUGE_VAL,
                   scale * pow(where(total == 0, 1, total), 1 / p))
          .to(x.dtype());
    });
    return root(power(x, unit).sum(dims, true), unit).reshape(reduction.result);
  });
}

Tensor prod(const Tensor& x, const Dims& dims, bool keepdim) {
  return apply(Product{{"prod", x, dims, keepdim}}, x);
}

template <>
Tensor normalize(const Tensor& input, const NormalizeOptions& options) {
  const auto body = [&](const Tensor& x) {
    check_dtype("normalize", impl(x, "normalize").dtype, inexact_types);
    wrap_dim("normalize", options.dim, x.dim());
    const Tensor wide = widened(x);
    return (wide / maximum(norm(wide, options.p, options.dim, true), options.eps)).to(x.dtype());
  };
  return composite({"normalize", Precision::wide}, body, input);
}

template <>
Tensor cosine_similarity(const Tensor& first, const Tensor& second,
                         const CosineSimilarityOptions& options) {
  constexpr std::string_view op = "cosine_similarity";
  const auto body = [&](const Tensor& a, const Tensor& b) {
    check_same_device(op, impl(a, op), impl(b, op));
    const DType dtype = promote_types(a.dtype(), b.dtype());
    check_dtype(op, dtype, dtypes::floating);
    const Shape shape = broadcast(op, a.shape(), b.shape());
    const auto dim =
        static_cast<std::int64_t>(existing_dim(op, options.dim, shape.size()) - shape.size());
    const auto unit_vectors = [&](const Tensor& x) {
      Shape own = x.shape();
      while (own.size() < shape.size()) own = inserted(own, 0, 1);
      own[shape.size() + dim] = shape[shape.size() + dim];
      return normalize(x.to(compute_type(dtype)).expand(own), {.dim = dim, .eps = options.eps});
    };
    return fuse([&](Expr x, Expr y) { return sum(x * y, dim).to(dtype); })(unit_vectors(a),
                                                                           unit_vectors(b));
  };
  return composite({op, Precision::wide}, body, first, second);
}

void detail::add_statistics(Registry& registry) {
  using namespace row;
  registry.add({"normalize", "out = x / max(norm(x), eps)", inexact_types}, normalize, input(),
               options(Member{&NormalizeOptions::p, attribute<double>("p", 2, "the norm's order")},
                       Member{&NormalizeOptions::dim, dim(1)},
                       Member{&NormalizeOptions::eps,
                              attribute<double>("eps", 1e-12, "the least that is divided by")}));
  registry.add(
      {"cosine_similarity", "out = sum(normalize(x) normalize(y))"}, cosine_similarity,
      input("x", "vectors"), input("y", "vectors"),
      options(Member{&CosineSimilarityOptions::dim, dim(1)},
              Member{&CosineSimilarityOptions::eps,
                     attribute<double>("eps", 1e-8, "the least that a length counts as")}));
  const auto var_options =
      options(Member{&VarOptions::keepdim, keepdim()},
              Member{&VarOptions::correction, attribute<double>("correction", 1, "taken from n")});
  registry.add({"var", "out = sum((x - mean(x)) ^ 2) / (n - correction)"}, var, input(), dims(),
               var_options);
  registry.add({"std", "out = sqrt(var(x))"}, spool::std, input(), dims(), var_options);
  registry.add({"norm", "out = sum(abs(x) ^ p) ^ (1 / p)", inexact_types}, norm, input(),
               attribute<double>("p", 2, "the order"), dims(), keepdim());
  registry.add({"prod", "out = the product of x", ordered_types}, prod, input(), dims(), keepdim());
}

}  // namespace spool
