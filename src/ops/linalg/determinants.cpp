#include "ops/linalg/matrices.hpp"

namespace spool {

using namespace detail;

namespace {

/// Numbers whose product is the determinant, off the tape.
Tensor pivots_of(const Tensor& a) {
  const GradMode mode(false);
  const Factorization lu{a.clone()};
  if (a.numel() != 0) lu.run(Factors::lu);
  return diagonal_of(lu.matrices);
}

Tensor sign_of_product(const Tensor& pivots) {
  return where(isnan(pivots), pivots, sign(pivots)).prod(-1) + 0.0;
}

Tensor for_each_element(const Tensor& of_matrix) { return of_matrix.unsqueeze(-1).unsqueeze(-1); }

Tensor inverse_transposed(const Tensor& a) {
  return transposed(solved(a, eye(a.size(-1), like(a)).t().expand(a.shape())));
}

/// About how much each matrix magnifies rounding, given its inverse; NaN or infinite if singular.
Tensor condition_of(const Tensor& a, const Tensor& inverse) {
  return abs(a.detach()).amax({-2, -1}, true) * abs(inverse.detach()).amax({-2, -1}, true);
}

/// The determinant's third derivative along two directions, by Jacobi's formula.
Tensor third_derivative(const Tensor& a, const Tensor& e, const Tensor& f) {
  const Tensor inverse = transposed(inverse_transposed(a));
  if (!holds(condition_of(a, inverse) < 0.1 / std::cbrt(epsilon_of(a.dtype()))))
    fail("det", "a third derivative is not implemented at a matrix that is singular, or nearly");
  const auto trace_of = [](const Tensor& x) { return for_each_element(diagonal_of(x).sum(-1)); };
  const Tensor p = matmul(inverse, e), q = matmul(inverse, f), both = matmul(p, q);
  const Tensor factor = (trace_of(p) * trace_of(q) - trace_of(both)) * eye(a.size(-1), like(a)) -
                        trace_of(p) * q - trace_of(q) * p + both + matmul(q, p);
  return transposed(matmul(factor, inverse)) * for_each_element(linalg::det(a));
}

/// For each element along the last dimension, the product of the others.
Tensor products_of_others(const Tensor& x) {
  const auto of_earlier = [](const Tensor& y) {
    return cumprod(cat({ones_like(y.slice(-1, 0, 1)), y.slice(-1, 0, -1)}, -1), -1);
  };
  return of_earlier(x) * of_earlier(x.flip(-1)).flip(-1);
}

/// The matrix of cofactors, which is the determinant's gradient, from the singular values. So it
/// holds for a singular matrix too. If there is a `direction`, it is the derivative of that.
struct Cofactors {
  static constexpr Info info{"det"};
  bool is_derivative = false;

  static Tensor forward(Saver saver, const Tensor& a, const Tensor& direction) {
    saver.save(a);
    saver.save(direction);
    const auto [u, s, vh] = thin_svd(info.name, a);
    const Tensor orientation = sign_of_product(pivots_of(u)) * sign_of_product(pivots_of(vh));
    Tensor turned = u * products_of_others(s).unsqueeze(-2);
    if (direction.defined()) {
      const Tensor is_diagonal = eye(a.size(-1), {boolean, a.device()});
      const Tensor of_all_but_two =
          where(is_diagonal, 0, products_of_others(where(is_diagonal, 1, s.unsqueeze(-2))));
      const Tensor local = matmul(transposed(u), matmul(direction, transposed(vh)));
      turned =
          matmul(u, where(is_diagonal, matmul(of_all_but_two, diagonal_of(local).unsqueeze(-1)),
                          -of_all_but_two * transposed(local)));
    }
    return matmul(turned, vh) * for_each_element(orientation);
  }
  // The second derivative is symmetric, so it is its own transpose.
  void backward(const Tensor& g, Input a, Input direction) const {
    if (is_derivative && a.needs_grad()) a.send(third_derivative(a.value(), direction.value(), g));
    (is_derivative ? direction : a).send(apply(Cofactors{true}, a.value(), g));
  }
};

struct Determinant {
  static constexpr Info info{"det"};
  static constexpr bool saves_result = true;

  static Tensor forward(Saver saver, const Tensor& a) {
    saver.save(a);
    return pivots_of(a).prod(-1) + 0.0;
  }
  static void backward(const Tensor& g, Input input, const Tensor& determinant) {
    const Tensor a = input.value(), size = for_each_element(determinant);
    if (a.numel() == 0) return input.send(zeros_like(a));
    const Tensor inverse = inverse_transposed(a), quick = inverse * size;
    // The quick formula is accurate near a singular matrix, but its derivative cancels there.
    const double most =
        creates_graph() ? 0.1 / std::sqrt(std::sqrt(epsilon_of(a.dtype()))) : HUGE_VAL;
    const Tensor is_regular = off_tape([&] {
      return ((isfinite(quick) && size != 0).all({-2, -1}, true) &&
              condition_of(a, inverse) <= most) ||
             !isfinite(a).all({-2, -1}, true);
    });
    if (holds(is_regular)) return input.send(quick * for_each_element(g));
    const Tensor identity = eye(a.size(-1), like(a));
    const Tensor regular = inverse_transposed(where(is_regular, a, identity)) * size;
    const Tensor singular = apply(Cofactors(), where(is_regular, identity, a), Tensor());
    input.send(where(is_regular, regular, singular) * for_each_element(g));
  }
};

struct LogDeterminant {
  static constexpr Info info{"slogdet"};

  static Tensor forward(Saver saver, const Tensor& a, const Tensor& pivots) {
    saver.save(a);
    return log(abs(pivots)).sum(-1);
  }
  static void backward(const Tensor& g, Input a, Input /*pivots*/) {
    a.send(inverse_transposed(a.value()) * for_each_element(g));
  }
};

}  // namespace

Tensor linalg::det(const Tensor& a) {
  check_square(Determinant::info.name, a);
  return apply(Determinant(), a);
}

linalg::SlogdetResult linalg::slogdet(const Tensor& a) {
  SlogdetResult result;
  result.logabsdet = composite(LogDeterminant::info, [&] {
    check_square(LogDeterminant::info.name, a);
    const Tensor pivots = pivots_of(a);
    result.sign = sign_of_product(pivots);
    return apply(LogDeterminant(), a, pivots);
  });
  return result;
}

void detail::add_determinants(Registry& registry) {
  using namespace row;
  const auto a = input("a", "(..., n, n)");
  registry.add({"det", "out = the determinant of a", factorable_types}, linalg::det, a);
  registry.add<std::vector<Tensor>>(
      {"slogdet", "out = ln(abs(det(a))), and its sign", factorable_types},
      [](const Tensor& x) {
        const auto [sign, logarithm] = linalg::slogdet(x);
        return std::vector{logarithm, sign};
      },
      a);
}

}  // namespace spool
