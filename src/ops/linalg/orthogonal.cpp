// Factorisations with orthogonal factors, and least squares.
#include "ops/linalg/matrices.hpp"

namespace spool {

using namespace detail;

namespace {

using Gradients = std::span<const Tensor>;

/// As `apply`, for an op of one input whose backward takes all of its results.
template <class Op>
auto apply_for_several(const Op& op, const Tensor& a) {
  const Ref<Node> node = node_for(op, wants_grad(a), a);
  auto results = run_forward(op, node.get(), a);
  for (std::uint32_t k = 0; k < results.size(); ++k) {
    results[k] = as_result(results[k].detach());
    if (!node) continue;
    Slot& slot = node->slots.emplace_back(Slot::of(results[k], true));
    slot.is_output = true;
    slot.edge.output = k;
  }
  if (node) node->enter_tape(results);
  return results;
}

/// Runs `body` as one op, with products in the dtype that they are given.
auto whole_op(std::string_view op, const auto& body) {
  const Autocast suspended(false);
  decltype(body()) results;
  composite(op, [&] {
    results = body();
    for (const Tensor& result : results) take_ownership(result);
    return results[0];
  });
  return results;
}

/// LAPACK may never converge on such a matrix, or may print.
void check_finite(std::string_view op, const Tensor& a) {
  check_status(op, !isfinite(a.detach()).all({-2, -1}),
               [](std::int64_t) { return "has an element that is NaN or infinite"; });
}

void check_converged(std::string_view op, const Tensor& status) {
  check_status(op, status, [](std::int64_t) { return "could not be decomposed: no convergence"; });
}

/// The room for QR or the SVD of a matrix that is no wider than tall.
Factorization by_columns(const Tensor& a, bool complete) {
  const std::int64_t m = a.size(-2), n = a.size(-1);
  const Shape left = batch_and(a, {complete ? m : n, m});
  return {.matrices = transposed(a).clone(),
          .values = empty(batch_and(a, {n}), like(a)),
          .left = n != 0 ? empty(left, like(a))
                         : eye(complete ? m : n, m, like(a)).expand(left).clone()};
}

/// The first `count` columns of a gradient. The others complete a basis in an arbitrary way.
Tensor determined_columns(std::string_view op, const Tensor& g, std::int64_t count) {
  if (!g.defined() || g.size(-1) == count) return g;
  if (!holds(g.slice(-1, count) == 0))
    fail(op,
         "the columns that only complete a square factor have no gradient; ask for the reduced "
         "factors");
  return g.slice(-1, 0, count);
}

struct Qr {
  static constexpr Info info{"qr"};
  static constexpr bool has_several_outputs = true;
  bool complete;

  std::array<Tensor, 2> forward(const Tensor& a) const {
    const Factorization qr = by_columns(a, complete);
    if (a.numel() != 0) qr.run(Factors::qr);
    return {transposed(qr.left), triu(transposed(qr.matrices).slice(-2, 0, a.size(-1)))};
  }
  static void backward(Gradients grads, Input a, const Tensor& whole_q, const Tensor& r) {
    const Tensor q = whole_q.slice(-1, 0, r.size(-1));
    const Tensor of_q = determined_columns(info.name, grads[0], r.size(-1));
    Tensor inner = grads[1].defined() ? matmul(r, transposed(grads[1])) : zeros_like(r);
    if (of_q.defined()) inner = inner - matmul(transposed(of_q), q);
    Tensor total = matmul(q, tril(inner) + transposed(tril(inner, -1)));
    if (of_q.defined()) total = std::move(total) + of_q;
    a.send(transposed(substituted(r, transposed(total), true)));
  }
};

/// What the turning of vectors adds to a gradient in their own basis, where `overlaps` is their
/// products with their gradients.
///
/// Vectors of equal values are not determined. Their turning adds nothing to a function that does
/// not use them, or that uses only their span. Any other, such as a function of the matrix, has a
/// term here that the gradients of the values and vectors do not tell, and gets NaN.
Tensor turning(const Tensor& overlaps, const Tensor& values, bool uses_values) {
  if (values.numel() == 0) return overlaps;
  const double rounding = 8 * epsilon_of(values.dtype());
  const auto [unit, noise] = off_tape([&] {
    return std::pair(abs(values).amax(-1, true).unsqueeze(-1) * rounding,
                     abs(overlaps).amax({-2, -1}, true) * (4 * rounding * values.size(-1)));
  });
  const auto quotient =
      fuse([&](Expr x, Expr mirrored, Expr row, Expr column, Expr least, Expr most) {
        const Expr gap = column - row, is_tied = abs(gap) <= least;
        const Expr is_idle = depth_below_diagonal(overlaps) == 0 ||
                             (uses_values ? x == 0 && mirrored == 0 : abs(x - mirrored) <= most);
        return (x - mirrored) / where(is_tied, 1, gap) *
               where(is_tied, where(is_idle, Expr(0).to(x.dtype()), NAN), 0.5);
      });
  return quotient(overlaps, transposed(overlaps), values.unsqueeze(-1), values.unsqueeze(-2), unit,
                  noise);
}

Tensor diagonal_matrices(const Tensor& values) {
  return where(eye(values.size(-1), {boolean, values.device()}), values.unsqueeze(-2), 0);
}

struct Eigen {
  static constexpr Info info{"eigh"};
  static constexpr bool has_several_outputs = true;

  static std::array<Tensor, 2> forward(const Tensor& a) {
    const Factorization eigen{.matrices = tril(a).contiguous(),
                              .values = empty(batch_and(a, {a.size(-1)}), like(a)),
                              .left = empty(a.shape(), like(a))};
    check_finite(info.name, eigen.matrices);
    if (a.numel() != 0) check_converged(info.name, eigen.run(Factors::eigen));
    return {eigen.values, transposed(eigen.left)};
  }
  static void backward(Gradients grads, Input a, const Tensor& values, const Tensor& vectors) {
    if (!grads[1].defined())
      return a.send(matmul(vectors * grads[0].unsqueeze(-2), transposed(vectors)));
    Tensor local = turning(matmul(transposed(vectors), grads[1]), values, grads[0].defined());
    if (grads[0].defined()) local = std::move(local) + diagonal_matrices(grads[0]);
    a.send(matmul(matmul(vectors, local), transposed(vectors)));
  }
};

/// Of a matrix that is no wider than tall: U, S and V.
struct Svd {
  Info info;
  static constexpr bool has_several_outputs = true;
  bool full;
  /// Whether its backward has been recorded, so that a later pass may be for a second derivative.
  std::shared_ptr<std::atomic<bool>> was_recorded = std::make_shared<std::atomic<bool>>();

  std::array<Tensor, 3> forward(const Tensor& a) const {
    check_finite(info.name, a);
    Factorization svd = by_columns(a, full);
    svd.right = empty(batch_and(a, {a.size(-1), a.size(-1)}), like(a));
    if (a.numel() != 0) check_converged(info.name, svd.run(Factors::singular));
    return {transposed(svd.left), svd.values, svd.right};
  }
  void backward(Gradients grads, Input a, const Tensor& whole_u, const Tensor& s,
                const Tensor& v) const {
    // At a singular value of 0, a vector with no gradient is not used, and adds nothing. But in a
    // second derivative that 0 may be the value's own.
    const bool may_skip = !*was_recorded;
    const auto ratio_of_used = [&](const Tensor& x, const Tensor& y) {
      return x / (may_skip ? where(x == 0 && y == 0, 1, y) : y);
    };
    if (creates_graph()) *was_recorded = true;
    const Tensor u = whole_u.slice(-1, 0, s.size(-1));
    const Tensor of_u = determined_columns(info.name, grads[0], s.size(-1));
    if (!of_u.defined() && !grads[2].defined())
      return a.send(matmul(u * grads[1].unsqueeze(-2), transposed(v)));
    const Tensor left = of_u.defined() ? matmul(transposed(u), of_u) : zeros_like(v);
    const Tensor right = grads[2].defined() ? matmul(transposed(v), grads[2]) : zeros_like(v);
    // The two sets of vectors turn together, and against each other.
    const Tensor against = left - right;
    Tensor local =
        turning(left + right, s, grads[1].defined()) +
        ratio_of_used(against - transposed(against),
                      2 * (s.unsqueeze(-1) + s.unsqueeze(-2)) + eye(s.size(-1), like(s)));
    if (grads[1].defined()) local = std::move(local) + diagonal_matrices(grads[1]);
    Tensor total = matmul(u, local);
    if (of_u.defined() && u.size(-2) > u.size(-1))
      total = std::move(total) + ratio_of_used(of_u - matmul(u, left), s.unsqueeze(-2));
    a.send(matmul(total, transposed(v)));
  }
};

std::array<Tensor, 3> singular_factors(std::string_view op, const Tensor& a, bool full) {
  const bool is_wide = a.size(-2) < a.size(-1);
  const auto [u, s, v] = apply_for_several(Svd{op, full}, is_wide ? transposed(a) : a);
  return {is_wide ? v : u, s, transposed(is_wide ? u : v)};
}

/// Takes `given` as the pseudo-inverse of a matrix that is no wider than tall. Its gradient needs
/// no singular vectors, and so holds where those are not determined.
struct PseudoInverse {
  static constexpr Info info{"lstsq"};
  static constexpr bool saves_result = true;

  static Tensor forward(Saver saver, const Tensor& a, const Tensor& given) {
    saver.save(a);
    return given.detach();
  }
  static void backward(const Tensor& g, Input input, Input /*given*/, const Tensor& p) {
    const Tensor a = input.value(), inner = matmul(p, transposed(g));
    const Tensor outside = matmul(transposed(g), matmul(p, transposed(p)));
    input.send(matmul(transposed(p), inner - transposed(inner) - matmul(inner, matmul(p, a))) +
               outside - matmul(a, matmul(p, outside)));
  }
};

/// Better values for a tensor, with its gradient.
struct WithValues {
  static constexpr Info info = PseudoInverse::info;

  static Tensor forward(const Tensor& /*x*/, const Tensor& values) { return values.detach(); }
  static void backward(Tensor g, Input x, Input /*values*/) { x.send(std::move(g)); }
};

}  // namespace

linalg::SvdResult detail::thin_svd(std::string_view op, const Tensor& a) {
  const auto [u, s, vh] = singular_factors(op, a, false);
  return {u, s, vh};
}

linalg::QrResult linalg::qr(const Tensor& a, const QrOptions& options) {
  constexpr std::string_view op = Qr::info.name;
  const auto [q, r] = whole_op(op, [&]() -> std::array<Tensor, 2> {
    check_matrices(op, a);
    if (options.mode != "reduced" && options.mode != "complete" && options.mode != "r")
      fail(op, R"(the mode is "reduced", "complete" or "r", not ")", options.mode, '"');
    const std::int64_t m = a.size(-2), n = a.size(-1);
    const bool is_complete = options.mode == "complete" && m > n;
    auto [basis, triangle] = apply_for_several(Qr{is_complete}, n > m ? a.slice(-1, 0, m) : a);
    if (n > m) triangle = cat({triangle, matmul(transposed(basis), a.slice(-1, m))}, -1);
    if (is_complete) triangle = cat({triangle, zeros(batch_and(a, {m - n, n}), like(a))}, -2);
    return {options.mode == "r" ? empty({0}, like(a)) : basis, triangle};
  });
  return {q, r};
}

linalg::EighResult linalg::eigh(const Tensor& a, const EighOptions& options) {
  constexpr std::string_view op = Eigen::info.name;
  const auto [values, vectors] = whole_op(op, [&] {
    check_square(op, a);
    if (options.UPLO != "L" && options.UPLO != "U")
      fail(op, R"(UPLO is "L" or "U", not ")", options.UPLO, '"');
    return apply_for_several(Eigen(), options.UPLO == "U" ? transposed(a) : a);
  });
  return {values, vectors};
}

linalg::SvdResult linalg::svd(const Tensor& a, const SvdOptions& options) {
  const auto [u, s, vh] = whole_op("svd", [&] {
    check_matrices("svd", a);
    return singular_factors("svd", a, options.full_matrices);
  });
  return {u, s, vh};
}

linalg::LstsqResult linalg::lstsq(const Tensor& a, const Tensor& b, const LstsqOptions& options) {
  constexpr std::string_view op = PseudoInverse::info.name;
  const auto [solution, residuals, rank, values] = whole_op(op, [&]() -> std::array<Tensor, 4> {
    check_matrices(op, a);
    const bool has_vectors = impl(b, op).rank() != 0 && is_vectors(a, b);
    const Tensor sides = has_vectors ? b.unsqueeze(-1) : b;
    check_sides(op, a, sides, b);
    const std::int64_t m = a.size(-2), n = a.size(-1);
    const double rcond =
        options.rcond.value_or(epsilon_of(a.dtype()) * static_cast<double>(std::max(m, n)));
    if (!(rcond >= 0)) fail(op, "rcond must not be negative, not ", rcond);
    const Tensor tall = m < n ? transposed(a) : a;
    const SvdResult factors = thin_svd(op, tall);
    const Tensor s = factors.S.detach(), counts = s > s.slice(-1, 0, 1) * rcond;
    const Tensor u = factors.U.detach(), v = transposed(factors.Vh.detach()),
                 shrinking = where(counts, 1 / s, 0).unsqueeze(-2);
    // Applied factor by factor, the inverse leaves residuals as small as rounding allows.
    Tensor x =
        matmul((m < n ? u : v) * shrinking, matmul(transposed(m < n ? v : u), sides.detach()));
    if (wants_grad(a) || wants_grad(b)) {
      const Tensor inverse = apply(PseudoInverse(), tall, matmul(v * shrinking, transposed(u)));
      x = apply(WithValues(), matmul(m < n ? transposed(inverse) : inverse, sides), x);
    }
    return {has_vectors ? x.squeeze(-1) : x,
            m > n ? square(matmul(a, x) - sides).sum(-2) : empty({0}, like(a)), counts.sum(-1),
            factors.S};
  });
  return {solution, residuals, rank, values};
}

void detail::add_orthogonal(Registry& registry) {
  using namespace row;
  using namespace linalg;
  using Parts = std::vector<Tensor>;
  const auto a = input("a", "(..., m, n)");
  registry.add<Parts>(
      {"qr", "out = Q and R", factorable_types},
      [](const Tensor& x, const QrOptions& settings) {
        const QrResult result = qr(x, settings);
        return Parts{result.Q, result.R};
      },
      a,
      options(Member{&QrOptions::mode, choice("mode", 0, "0 reduced, 1 complete, 2 r",
                                              {"reduced", "complete", "r"})}));
  registry.add<Parts>(
      {"eigh", "out = the eigenvalues and eigenvectors", factorable_types},
      [](const Tensor& x, const EighOptions& settings) {
        const EighResult result = eigh(x, settings);
        return Parts{result.eigenvalues, result.eigenvectors};
      },
      input("a", "(..., n, n)"),
      options(Member{&EighOptions::UPLO, choice("upper", 0, "1 reads that triangle", {"L", "U"})}));
  registry.add<Parts>(
      {"svd", "out = U, S and Vh", factorable_types},
      [](const Tensor& x, const SvdOptions& settings) {
        const SvdResult result = svd(x, settings);
        return Parts{result.U, result.S, result.Vh};
      },
      a,
      options(Member{&SvdOptions::full_matrices,
                     attribute<bool>("full_matrices", 1, "1 makes U and Vh square")}));
  registry.add<Parts>(
      {"lstsq", "out = the solution, residuals, rank and singular values", factorable_types},
      [](const Tensor& x, const Tensor& b, const LstsqOptions& settings) {
        const LstsqResult result = lstsq(x, b, settings);
        return Parts{result.solution, result.residuals, result.rank, result.singular_values};
      },
      a, input("b", "(..., m, k), or vectors"),
      options(Member{
          &LstsqOptions::rcond,
          attribute<std::optional<double>>("rcond", NAN, "the relative cut-off; NaN picks one")}));
}

}  // namespace spool
