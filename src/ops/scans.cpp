// Running sums and products, and the differences that undo a running sum.
#include "ops/family.hpp"

namespace spool {

using namespace detail;

namespace {

Tensor scanned(std::string_view op, Fold fold, const Tensor& x, std::int64_t dim) {
  const Shape& shape = impl(x, op).shape;
  Lanes lanes = Lanes::along(shape, wrap_dim(op, dim, shape.size()));
  if (is_complex(x.dtype())) lanes.inner *= 2;
  const Tensor wide = x.to(sum_type(x.dtype())).contiguous();
  const Tensor out = empty_like(wide);
  launch(task::Scan{as_real(impl(wide)), lanes, as_real(impl(out)), fold});
  return rounded_to(x.dtype(), out);
}

Tensor sums_from_end(const Tensor& x, std::int64_t dim) {
  return flip(cumsum(flip(x, dim), dim), dim);
}

struct CumSum {
  static constexpr Info info{"cumsum"};
  std::int64_t dim;

  Tensor forward(const Tensor& x) const { return scanned(info.name, Fold::sum, x, dim); }
  void backward(const Tensor& g, Input x) const { x.send(sums_from_end(g, dim)); }
};

/// Of real numbers, along a dimension that is there.
struct CumProd {
  static constexpr Info info{"cumprod"};
  static constexpr bool saves_result = true;
  std::int64_t dim;

  Tensor forward(Saver saver, const Tensor& x) const {
    saver.save(x);
    return scanned(info.name, Fold::prod, x, dim);
  }
  void backward(const Tensor& g, Input input, const Tensor& result) const {
    const Tensor x = input.value();
    const double most = x.dtype() == float64 ? 0x1p900 : 0x1p90;
    if (x.numel() == 0 || known_within(result, 1 / most, most))
      return input.send(sums_from_end(g * result, dim) / x);
    // With no division: later[i] = g[i] + x[i + 1] later[i + 1], over distances that double.
    Tensor later = g, factors = x.slice(dim, 1);
    for (std::int64_t reach = 1; reach < x.size(dim); reach *= 2) {
      const Tensor ahead = later.slice(dim, reach);
      // Factors that overflow together must not make NaN of a zero.
      later = cat(
          {later.slice(dim, 0, -reach) + where(ahead == 0 && isinf(factors), 0, factors) * ahead,
           later.slice(dim, -reach)},
          dim);
      const Tensor near = factors.slice(dim, 0, -reach), far = factors.slice(dim, reach);
      factors = where(far == 0 && isinf(near), 0, near) * where(near == 0 && isinf(far), 0, far);
    }
    input.send(cat({later.slice(dim, 0, 1), later.slice(dim, 1) * result.slice(dim, 0, -1)}, dim));
  }
};

}  // namespace

Tensor cumsum(const Tensor& x, std::int64_t dim) { return apply(CumSum{dim}, x); }

template <>
Tensor cumprod(const Tensor& x, std::int64_t dim) {
  return composite("cumprod", [&] {
    wrap_dim("cumprod", dim, impl(x, "cumprod").rank());
    if (x.dim() == 0) return cumprod(x.flatten(), 0).squeeze();
    if (!is_complex(x.dtype())) return rounded_to(x.dtype(), apply(CumProd{dim}, widened(x)));
    Tensor products = x.clone();
    for (std::int64_t reach = 1; reach < x.size(dim); reach *= 2)
      products = cat({products.slice(dim, 0, reach),
                      products.slice(dim, reach) * products.slice(dim, 0, -reach)},
                     dim);
    return products;
  });
}

template <>
Tensor diff(const Tensor& x, std::int64_t n, std::int64_t dim, const Tensor& prepend,
            const Tensor& append) {
  return composite("diff", [&] {
    existing_dim("diff", dim, impl(x, "diff").rank());
    if (n < 0) fail("diff", "the order must not be negative, not ", n);
    if (n == 0) return x.clone();
    Tensor values = x;
    if (prepend.defined()) values = cat({prepend, values}, dim);
    if (append.defined()) values = cat({values, append}, dim);
    if (n >= values.size(dim)) return values.slice(dim, 0, 0).clone();
    for (std::int64_t order = 0; order < n; ++order) {
      const Tensor later = values.slice(dim, 1), earlier = values.slice(dim, 0, -1);
      values = values.dtype() == boolean ? later != earlier : later - earlier;
    }
    return values;
  });
}

void detail::add_scans(Registry& registry) {
  using namespace row;
  registry.add({"cumsum", "out[i] = x[0] + ... + x[i]", dtypes::all}, cumsum, input(), dim(-1));
  registry.add({"cumprod", "out[i] = x[0] ... x[i]", dtypes::all}, cumprod, input(), dim(-1));
  registry.add({"diff", "out[i] = x[i + 1] - x[i]", dtypes::all}, diff, input(),
               attribute("n", 1, "how many times"), dim(-1),
               optional_input("prepend", "joined on before x; may be left out"),
               optional_input("append", "joined on after x; may be left out"));
}

}  // namespace spool
