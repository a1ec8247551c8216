// Systems of linear equations: Cholesky's factor, and what comes from LU or a triangle.
#include "ops/linalg/matrices.hpp"
#include "tape/mapping.hpp"

namespace spool {

using namespace detail;

namespace {

/// Right sides whose batch has been made that of their matrices: all that one matrix serves stand
/// side by side, as its columns.
class SideBySide {
 public:
  SideBySide(const Tensor& a, const Tensor& b) : columns(b) {
    const Shape own = batch_and(a);
    if (own == batch_and(b)) return;
    Shape whole = broadcast("solve", own, batch_and(b));
    const std::size_t rank = whole.size();
    const Mask shared = broadcast_dims(own, whole);
    whole.push_back(b.size(-2));
    whole.push_back(b.size(-1));
    for (const Mask wanted : {~shared & first(rank + 1), shared | bit(rank + 1)}) {
      for (Mask rest = wanted; rest != 0; rest &= rest - 1) order_.push_back(lowest(rest));
    }
    moved_ = permuted(whole, order_);
    const std::int64_t count = product(moved_, rank + 1 - std::popcount(shared), rank + 2);
    columns = b.expand(whole).permute(order_).reshape(batch_and(a, {b.size(-2), count}));
  }

  /// Puts their solutions back in the batch.
  Tensor restored(const Tensor& x) const {
    return order_.empty() ? x : x.reshape(moved_).permute(inverse_of(order_)).contiguous();
  }

  Tensor columns;

 private:
  Shape order_;
  Shape moved_;
};

/// Calls `solve(a, b)` with equal batches, off the tape. A matrix that serves several right sides,
/// be they a batch or samples, is not repeated.
Tensor with_equal_batches(const Tensor& a, const Tensor& b, const auto& solve) {
  if (const SampleAxes own = without(axes_of(impl(b)), axes_of(impl(a))); !own.empty()) {
    Tensor all = make_tensor(unbatched(impl(b), own.back()));
    while (all.dim() <= a.dim()) all = all.unsqueeze(1);
    return make_tensor(as_samples(impl(with_equal_batches(a, all, solve)), {own.back()}));
  }
  const SideBySide sides(a, b);
  return sides.restored(solve(a, sides.columns));
}

/// The gradient of the matrices, summed within the product over all that each served.
Tensor gradient_of_matrices(Input a, const Tensor& pulled, const Tensor& x) {
  const auto columns_of = [&](const Tensor& each) {
    return SideBySide(a.value(), samples_into(each, a.summed_axes(), -1)).columns;
  };
  return matmul(-columns_of(pulled), transposed(columns_of(x)));
}

struct Substitution {
  static constexpr Info info{"solve_triangular"};
  static constexpr bool saves_result = true;
  bool upper;
  bool unit;

  Tensor forward(Saver saver, const Tensor& triangles, const Tensor& sides) const {
    saver.save(triangles);
    return with_equal_batches(triangles, sides, [&](const Tensor& a, const Tensor& b) {
      // Neither is transposed in memory: the system is, instead.
      const auto lies_by_columns = [](const Tensor& x) {
        return !x.is_contiguous() && transposed(x).is_contiguous();
      };
      const bool flips_a = lies_by_columns(a), flips_b = lies_by_columns(b);
      const Tensor packed = (flips_a ? transposed(a) : a).contiguous();
      const Tensor x = (flips_b ? transposed(b) : b).clone();
      launch(task::Substitute{as_batch(packed, 2),
                              {upper != flips_a, unit, flips_a != flips_b, !flips_b},
                              as_batch(x, 2)});
      return flips_b ? transposed(x) : x;
    });
  }
  void backward(const Tensor& g, Input a, Input b, const Tensor& x) const {
    Tensor pulled = substituted(transposed(a.value()), g, !upper, unit);
    if (a.needs_grad()) {
      const Tensor columns = arange(x.size(-2), {int32, x.device()}), rows = columns.unsqueeze(1);
      const int gap = unit ? 1 : 0;
      a.send_total(where(upper ? columns >= rows + gap : rows >= columns + gap,
                         gradient_of_matrices(a, pulled, x), 0));
    }
    b.send(std::move(pulled));
  }
};

struct Solution {
  static constexpr Info info{"solve"};
  static constexpr bool saves_result = true;
  std::string_view checking_op = {};  ///< If set, a singular matrix is an Error.

  Tensor forward(Saver saver, const Tensor& matrices, const Tensor& sides) const {
    saver.save(matrices);
    return with_equal_batches(matrices, sides, [&](const Tensor& a, const Tensor& b) {
      const Factorization lu{a.clone(), transposed(b).clone()};
      const Tensor status = a.numel() != 0 ? lu.run(Factors::lu) : Tensor();
      if (status.defined() && !checking_op.empty())
        check_status(checking_op, status, [](std::int64_t pivot) {
          return "is singular: pivot " + std::to_string(pivot - 1) + " is zero";
        });
      return transposed(lu.sides);
    });
  }
  static void backward(const Tensor& g, Input a, Input b, const Tensor& x) {
    Tensor pulled = solved(transposed(a.value()), g);
    if (a.needs_grad()) a.send_total(gradient_of_matrices(a, pulled, x));
    b.send(std::move(pulled));
  }
};

struct Cholesky {
  static constexpr Info info{"cholesky"};
  static constexpr bool saves_result = true;

  static Tensor forward(const Tensor& a) {
    const Factorization factor{allocate(a.shape(), a.dtype(), a.device())};
    fuse([&](Expr x) {
      return where(depth_below_diagonal(a) >= 0, x, 0);
    }).assign({factor.matrices}, a);
    if (a.numel() != 0)
      check_status(info.name, factor.run(Factors::cholesky), [](std::int64_t order) {
        return "is not positive definite: its leading minor of order " + std::to_string(order) +
               " is not positive";
      });
    return factor.matrices;
  }
  static void backward(Tensor g, Input a, const Tensor& factor) {
    const std::int64_t n = factor.size(-1), block = std::max<std::int64_t>(n / 8, 128);
    // The gradient is inv(L') S inv(L), where the symmetric S has half the lower triangle of L' g.
    // Bands of rows leave out the work on zeros, and on the triangle that is mirrored.
    const auto band = [&](std::int64_t start, std::int64_t end) {
      return matmul(transposed(factor.slice(-2, start).slice(-1, start, end)),
                    g.slice(-2, start).slice(-1, 0, end));
    };
    Tensor lower = n > block ? zeros_like(factor) : band(0, n);
    for (std::int64_t start = 0; n > block && start < n; start += block)
      lower.slice(-2, start, start + block).slice(-1, 0, start + block) =
          band(start, start + block);
    g = Tensor();
    g = fuse([&](Expr x, Expr mirrored) {
      return where(depth_below_diagonal(factor) >= 0, x, mirrored) * 0.5;
    })(lower, transposed(lower));
    lower = Tensor();
    g = substituted(transposed(factor), g, true);
    g = transposed(substituted(transposed(factor), transposed(g), true));
    a.send(std::move(g));
  }
};

/// Calls `solve(a, b)` for the system a x = b that stands for the one given.
Tensor as_left_system(std::string_view op, const Tensor& a, const Tensor& b, bool left,
                      bool has_vectors, const auto& solve) {
  const Tensor sides = has_vectors ? b.unsqueeze(-1) : left || b.dim() < 2 ? b : transposed(b);
  check_sides(op, a, sides, b);
  const Tensor x = solve(left ? a : transposed(a), sides);
  return has_vectors ? x.squeeze(-1) : left ? x : transposed(x);
}

void check_diagonal(std::string_view op, const Tensor& a) {
  if (a.numel() == 0) return;
  check_status(op, (diagonal_of(a.detach()) == 0).any(-1),
               [](std::int64_t) { return "is singular: it has a zero on its diagonal"; });
}

}  // namespace

Tensor detail::solved(const Tensor& a, const Tensor& b) { return apply(Solution(), a, b); }

Tensor detail::substituted(const Tensor& a, const Tensor& b, bool upper, bool unit) {
  return apply(Substitution{upper, unit}, a, b);
}

Tensor linalg::cholesky(const Tensor& a, const CholeskyOptions& options) {
  return composite(Cholesky::info, [&] {
    check_square(Cholesky::info.name, a);
    return options.upper ? transposed(apply(Cholesky(), transposed(a))) : apply(Cholesky(), a);
  });
}

Tensor linalg::cholesky_solve(const Tensor& b, const Tensor& factor,
                              const CholeskyOptions& options) {
  constexpr std::string_view op = "cholesky_solve";
  return composite(op, [&] {
    check_square(op, factor);
    check_diagonal(op, factor);
    const bool has_vectors = impl(b, op).rank() != 0 && is_vectors(factor, b);
    return as_left_system(op, factor, b, true, has_vectors, [&](const Tensor& a, const Tensor& y) {
      const Tensor lower = options.upper ? transposed(a) : a;
      return substituted(transposed(lower), substituted(lower, y, false), true);
    });
  });
}

Tensor linalg::solve(const Tensor& a, const Tensor& b, const SolveOptions& options) {
  constexpr std::string_view op = Solution::info.name;
  return composite(op, [&] {
    check_square(op, a);
    const bool has_vectors = impl(b, op).rank() != 0 && is_vectors(a, b);
    return as_left_system(
        op, a, b, options.left, has_vectors,
        [&](const Tensor& m, const Tensor& y) { return apply(Solution{op}, m, y); });
  });
}

Tensor linalg::solve_triangular(const Tensor& a, const Tensor& b,
                                const SolveTriangularOptions& options) {
  constexpr std::string_view op = Substitution::info.name;
  return composite(op, [&] {
    check_square(op, a);
    if (!options.unitriangular) check_diagonal(op, a);
    return as_left_system(
        op, a, b, options.left, impl(b, op).rank() == 1, [&](const Tensor& m, const Tensor& y) {
          return substituted(m, y, options.upper == options.left, options.unitriangular);
        });
  });
}

Tensor linalg::inv(const Tensor& a) {
  constexpr std::string_view op = "inv";
  return composite(op, [&] {
    check_square(op, a);
    // Solutions come by columns, so that of the transpose is by rows.
    return transposed(
        apply(Solution{op}, transposed(a), eye(a.size(-1), like(a)).t().expand(a.shape())));
  });
}

void detail::add_systems(Registry& registry) {
  using namespace row;
  using namespace linalg;
  const auto a = input("a", "(..., n, n)"), b = input("b", "(..., n, k), or vectors");
  const auto upper = attribute<bool>("upper", 0, "1 for an upper triangle");
  const auto left = attribute<bool>("left", 1, "0 solves out a = b");
  const auto factor = options(Member{&CholeskyOptions::upper, upper});
  registry.add({"cholesky", "out = the lower triangle L of a = L transpose(L)", factorable_types},
               cholesky, a, factor);
  registry.add({"cholesky_solve", "out = inv(a transpose(a)) b", factorable_types}, cholesky_solve,
               b, a, factor);
  registry.add({"solve", "out = inv(a) b", factorable_types}, solve, a, b,
               options(Member{&SolveOptions::left, left}));
  registry.add(
      {"solve_triangular", "out = inv(a triangle of a) b", factorable_types}, solve_triangular, a,
      b,
      options(Member{&SolveTriangularOptions::upper, upper},
              Member{&SolveTriangularOptions::left, left},
              Member{&SolveTriangularOptions::unitriangular,
                     attribute<bool>("unitriangular", 0, "1 takes the diagonal as ones")}));
  registry.add({"inv", "out = the inverse of a", factorable_types}, inv, a);
}

}  // namespace spool
