#include "catch.hpp"
#include "support/testing.hpp"

using namespace testing;
using namespace spool::linalg;

namespace {

Tensor flipped(const Tensor& a) { return a.transpose(-1, -2); }
Tensor identity_like(const Tensor& a) { return eye(a.size(-1), a.options()).expand(a.shape()); }
Tensor gram(const Tensor& a) { return matmul(flipped(a), a); }
Tensor gradient_of(const std::function<Tensor(const Tensor&)>& f, const Tensor& a) {
  return vjp(f, a).second;
}

/// From plain loops, through their unrolled sizes, to the libraries.
std::vector<std::int64_t> sizes() {
  if (device.is_cuda()) return {3, 40};
  return {1, 2, 3, 4, 5, 6, 7, 16, 17, 70};
}

}  // namespace

TEST_CASE("systems of any size are solved, in each dtype and layout") {
  manual_seed(1);
  for (const DType dtype : {float32, float64}) {
    const double tolerance = dtype == float32 ? 2e-4 : 1e-12;
    for (const std::int64_t n : sizes()) {
      CAPTURE(dtype, n);
      const Tensor noise = randn({3, n, n}, on(dtype)) / std::sqrt(n);
      const Tensor a = (noise + 4 * identity_like(noise)).roll(1, -1),
                   b = randn({3, n, 2}, on(dtype));
      CHECK_CLOSE(matmul(a, solve(a, b)), b, tolerance, 1);
      CHECK_CLOSE(matmul(a[0], solve(a[0], b)), b, tolerance, 1);
      CHECK_CLOSE(matmul(inv(a), a), identity_like(a), tolerance, 1);
      const Tensor factor = cholesky(tril(gram(a)));
      CHECK_CLOSE(gram(flipped(factor)), gram(a), 4 * tolerance, 1);
      CHECK_CLOSE(factor, tril(factor));
      CHECK_CLOSE(matmul(gram(a), cholesky_solve(b, factor)), b, tolerance, 1);
      CHECK_CLOSE(slogdet(a).logabsdet, log(diagonal(factor, 0, 1, 2)).sum(1), tolerance);
      CHECK_CLOSE(slogdet(a).sign, Values(3, n % 2 == 0 ? -1 : 1));
      for (int form = 0; form < 32; form += device.is_cuda() ? 3 : 1) {
        CAPTURE(form);
        const SolveTriangularOptions options{(form & 1) != 0, (form & 2) != 0, (form & 4) != 0};
        const auto stored = [&](const Tensor& x, int bit) {
          return (form & bit) != 0 ? flipped(flipped(x).contiguous()) : x.contiguous();
        };
        const Tensor whole = noise * 0.5 + 2 * identity_like(a),
                     sides = options.left ? b : flipped(b);
        Tensor triangle = options.upper ? triu(whole) : tril(whole);
        if (options.unitriangular) triangle = where(identity_like(a) == 1, 1, triangle);
        const Tensor x = solve_triangular(stored(whole, 8), stored(sides, 16), options);
        CHECK_CLOSE(options.left ? matmul(triangle, x) : matmul(x, triangle), sides, tolerance, 1);
      }
    }
  }
}

TEST_CASE("orthogonal factors rebuild their matrix, whatever its shape, rank and scale") {
  manual_seed(2);
  for (const DType dtype : {float32, float64}) {
    const double tolerance = dtype == float32 ? 1e-4 : 1e-13,
                 huge = dtype == float32 ? 1e25 : 1e200;
    for (const std::int64_t n : sizes()) {
      for (const std::int64_t m : {n, n + 3, n / 2 + 1}) {
        CAPTURE(dtype, m, n);
        const Tensor plain = randn({5, m, n}, on(dtype)) / std::sqrt(n);
        plain[1] = outer(plain[1].select(1, 0), plain[0][0]);
        plain[2] = 0;
        const Tensor scale = make({1, 1, 1, huge, 1 / huge}, dtype).reshape({5, 1, 1}),
                     a = plain * scale;
        const std::int64_t k = std::min(m, n);
        for (const bool full : {false, true}) {
          const auto [q, r] = qr(a, full ? "complete" : "reduced");
          CHECK(q.shape() == Shape{5, m, full ? m : k});
          CHECK_CLOSE(matmul(q, r) / scale, plain, tolerance, 1);
          CHECK_CLOSE(gram(q), identity_like(gram(q)), tolerance, 1);
          CHECK_CLOSE(r, triu(r));
          const auto [u, s, vh] = svd(a, {.full_matrices = full});
          CHECK(vh.shape() == Shape{5, full ? n : k, n});
          CHECK_CLOSE(matmul(u.slice(2, 0, k) * s.unsqueeze(1), vh.slice(1, 0, k)) / scale, plain,
                      tolerance, 1);
          for (const Tensor& each : {gram(u), gram(flipped(vh))})
            CHECK_CLOSE(each, identity_like(each), tolerance, 1);
          CHECK_CLOSE(s, sort(abs(s), -1, true).values);
        }
        if (m != n) continue;
        const auto [values, vectors] = eigh(a, "U");
        CHECK_CLOSE(triu(matmul(vectors * values.unsqueeze(1), flipped(vectors))) / scale,
                    triu(plain), tolerance, 1);
        CHECK_CLOSE(gram(vectors), identity_like(a), tolerance, 1);
        CHECK_CLOSE(values, sort(values).values);
      }
    }
  }
}

TEST_CASE("least squares gives the shortest best fit, and its rank") {
  const auto fit = lstsq(make({{1, 1}, {1, 1}, {1, 1}}), make({1, 2, 6}));
  CHECK_CLOSE(fit.solution, {1.5, 1.5}, 1e-14);
  CHECK_CLOSE(fit.residuals, {14}, 1e-14);
  CHECK_CLOSE(fit.rank, {1});
  CHECK_CLOSE(lstsq(make({{1, 0}, {0, 1e-3}}), make({1, 1}), {.rcond = 0.01}).solution, {1, 0},
              1e-14);
  // Equal singular values leave the vectors open, but not the solution.
  CHECK_GRADIENTS([](const Tensors& x) { return lstsq(x[0], x[1]).solution; },
                  {eye(3, 2, on(float64)), make({1, 2, 3})});
}

TEST_CASE("an Error names the matrix that an op cannot take") {
  for (const std::int64_t n : {2, 40}) {
    const Tensor a = eye(n, on(float64)).repeat({2, 3, 1, 1}), b = ones({n}, on(float64));
    a[1][2][1][1] = 0;
    CHECK_FAILS(cholesky(a), "cholesky", "matrix (1, 2) of the batch", "not positive definite",
                "order 2");
    CHECK_FAILS(solve(a[1], b), "solve", "matrix 2 of the batch", "singular");
    CHECK_FAILS(inv(a[1][2]), "inv", "the matrix is singular");
    CHECK_FAILS(solve_triangular(a, b, true), "(1, 2)", "singular");
    CHECK_FAILS(cholesky_solve(b, a), "cholesky_solve", "(1, 2)", "singular");
    CHECK_FAILS(vmap([](const Tensor& m) { return inv(m); })(a), "(1, 2)", "singular");
    CHECK_CLOSE(det(a[1]), {1, 1, 0});
    CHECK_CLOSE(slogdet(a[1]).logabsdet, {0, 0, -inf});
    CHECK_CLOSE(slogdet(a[1]).sign, {1, 1, 0});
    a[0][1][1][0] = not_a_number;
    CHECK_FAILS(cholesky(a), "(0, 1)", "not positive definite");
    CHECK_FAILS(eigh(a), "eigh", "(0, 1)", "NaN");
    CHECK_FAILS(svd(a), "svd", "(0, 1)", "NaN");
    CHECK_FAILS(lstsq(a, b), "lstsq", "(0, 1)", "NaN");
    CHECK_CLOSE(det(a[0]), {1, not_a_number, 1});
  }
  const Tensor wide = ones({2, 3}, on(float32));
  CHECK_FAILS(det(wide), "det", "not square");
  CHECK_FAILS(qr(wide[0]), "qr", "(3)");
  CHECK_FAILS(qr(wide, "thin"), "mode", "thin");
  CHECK_FAILS(svd(wide.to(int64)), "svd", "int64");
  CHECK_FAILS(solve(gram(wide), wide), "solve", "(2, 3)", "(3, 3)");
  CHECK_FAILS(solve(gram(wide), wide[0].to(float64)), "dtypes differ");
}

TEST_CASE("empty matrices have the results that the formulas give") {
  const Tensor none = zeros({2, 0, 0}, on(float32, true)), flat = zeros({3, 0}, on(float32, true));
  CHECK_CLOSE(det(none), {1, 1});
  CHECK_CLOSE(svd(flat).U, eye(3));
  CHECK_CLOSE(qr(flat, "complete").Q, eye(3));
  CHECK_CLOSE(lstsq(flipped(flat), zeros({0}, on(float32))).solution, {0, 0, 0});
  for (const Tensor& result : {inv(none), cholesky(none), det(none), slogdet(none).logabsdet,
                               eigh(none).eigenvectors, svd(none).U, qr(none).R})
    CHECK(grad({result.sum()}, {none})[0].shape() == none.shape());
}

TEST_CASE("a gradient is finite and right at repeated and zero values") {
  using T = const Tensor&;
  const Tensor unit = eye(3, on(float64)), weights = make({{1, 2, 3}, {4, 5, 6}, {7, 8, 10}});
  CHECK_CLOSE(gradient_of([](T a) { return eigh(a).eigenvalues.sum(); }, unit), unit, 1e-14, 1);
  CHECK_CLOSE(hessian([](T a) { return eigh(a).eigenvalues.sum(); }, unit), zeros({3, 3, 3, 3}),
              1e-14);
  CHECK_CLOSE(gradient_of([](T a) { return svd(a).S.sum(); }, unit), unit, 1e-14, 1);
  const Tensor spiked = diag(make({1, 1, 5}));
  const auto spectrum = [](T a) { return eigh(a + a.t()); };
  const std::vector<std::function<Tensor(T)>> functions{
      [&](T a) {
        return square(spectrum(a).eigenvectors.select(1, 2) + 0) * spectrum(a).eigenvalues[2];
      },
      [&](T a) { return gram(spectrum(a).eigenvectors.slice(1, 0, 2).t()); },
      [](T a) {
        const auto [u, s, vh] = svd(a);
        return matmul(u, vh);
      }};
  for (const auto& function : functions)
    CHECK_GRADIENTS([&](const Tensors& x) { return function(x[0]); }, {spiked}, 1);
  // The factors' gradients do not determine that of a function of the matrix, so it is not finite.
  const auto root = [&](T a) {
    const auto [values, vectors] = eigh(a);
    return (matmul(vectors * sqrt(values), vectors.t()) * weights).sum();
  };
  CHECK(isnan(gradient_of(root, unit)).any().item<bool>());

  const Tensor singular =
      stack({make({{1, 2, 3}, {2, 4, 6}, {1, 0, 1}}), ones_like(unit), 0 * unit, weights});
  CHECK_GRADIENTS([](const Tensors& x) { return det(x[0]); }, {singular});
  CHECK_FAILS(gradient_of([](T a) { return svd(a).U.sum(); }, weights.slice(1, 0, 2)), "reduced");
}

TEST_CASE("orthogonal_ gives orthonormal rows or columns") {
  const Tensor wide = nn::init::orthogonal_(empty({3, 2, 4}, on(float32, true)), 2).flatten(1);
  CHECK_CLOSE(gram(wide.t()), 4 * eye(3), 1e-5, 1);
  CHECK_CLOSE(gram(nn::init::orthogonal_(empty({5, 2}, on(bfloat16))).to(float32)), eye(2), 2e-2,
              1);
  CHECK_FAILS(nn::init::orthogonal_(empty({3})), "orthogonal_", "(3)");
}

TEST_CASE("a large Cholesky factor has the gradient and curvature of the log-determinant") {
  if (device.is_cuda()) return;  // The formulas are those of the CPU.
  const Tensor noise = randn({300, 300}, on(float64)) / 20, turn = noise + noise.t();
  const Tensor a = gram(noise) + identity_like(noise), inverse = inv(a);
  const auto through_factor = [](const Tensor& m) {
    return log(square(diagonal(cholesky(m)))).sum();
  };
  CHECK_CLOSE(gradient_of(through_factor, a), inverse, 1e-11);
  CHECK_CLOSE(hvp(through_factor, a, turn).second, -matmul(inverse, matmul(turn, inverse)), 1e-11);
}

TEST_CASE("a batch of small matrices gives what each would alone") {
  manual_seed(3);
  for (const std::int64_t n : {1, 2, 5, 12}) {
    CAPTURE(n);
    const Tensor a = randn({19, n, n}, on(float64)), b = randn({19, n, 3}, on(float64));
    const Tensor definite = gram(a) + identity_like(a), factors = cholesky(definite);
    const Tensor x = solve(a, b), determinants = det(a);
    for (const std::int64_t i : {0, 7, 18}) {
      CHECK_CLOSE(x[i], solve(a[i], b[i]), 1e-12);
      CHECK_CLOSE(determinants[i], det(a[i]), 1e-12);
      CHECK_CLOSE(factors[i], cholesky(definite[i]), 1e-12);
    }
    definite[17][-1] = 0;
    CHECK_FAILS(cholesky(definite), "matrix 17 ", text("order ", n));
    CHECK_FAILS(inv(definite), "matrix 17 ", "singular");
    CHECK_CLOSE(det(definite)[17], {0});
  }
}

TEST_CASE("a determinant's higher derivatives hold where it is nearly singular") {
  const Tensor a = make({{1, 2, 3}, {4, 5, 6}, {7, 8, 9}}), unit = identity_like(a);
  const auto written_out = [](const Tensor& m) { return dot(m[0], cross(m[1], m[2], 0)); };
  for (const double shift : {0.0, 1e-10, 1e-5, 1.0})
    CHECK_CLOSE(hessian(det, a + shift * unit), hessian(written_out, a + shift * unit), 1e-10, 1);
  const auto third = [](const std::function<Tensor(const Tensor&)>& f, const Tensor& m) {
    return jacobian([&](const Tensor& x) { return hessian(f, x, {.create_graph = true}); }, m);
  };
  CHECK_CLOSE(third(det, a + 3e-3 * unit), third(written_out, a), 1e-5, 1);
  CHECK_FAILS(third(det, a), "third derivative");
  const auto squares = [](const Tensor& m) { return square(svd(m, false).S).sum(); };
  const Tensor curvature = hessian(squares, make({{1, 0}, {0, 0}, {0, 0}}))[2][1][2][1];
  CHECK((curvature == 2 || isnan(curvature)).item<bool>());
}

TEST_CASE("least squares leaves the residual of rounding, however ill-conditioned") {
  const Tensor t = linspace(0, 1, 50, on(float64));
  const Tensor a = pow(t.unsqueeze(1), arange(17, on(int64))).requires_grad_();
  CHECK(abs(matmul(a, lstsq(a, exp(t)).solution) - exp(t)).amax().item<double>() < 1e-13);
}

TEST_CASE("a matrix that serves many right sides is held once, and so is its gradient") {
  if (device.is_cuda()) return;  // Too large for the emulator.
  const Tensor a = randn({2, 64, 64}, on(float64, true)), b = randn({200, 64, 1}, on(float64));
  CHECK(peak_bytes_of([&] {
          const auto with_each = [&](const Tensor& m) {
            return vmap([&](const Tensor& y) { return solve(m, y); })(b) +
                   solve_triangular(m, b, true);
          };
          vmap(with_each)(a).sum().backward();
        }) < 3 << 20);
}
