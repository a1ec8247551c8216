#pragma once

#include "workloads.hpp"

// Fitting and statistics: factorisations, and special functions.

namespace bench {

template <class L>
void add_science(Workloads<L>& w) {
  using Tensor = typename L::Tensor;
  const auto wide = [](const Sizes& shape) { return Workloads<L>::normal(shape, L::float64); };
  const auto likelihood = [](const Tensor& logarithms, const Tensor& x, const Tensor& y) {
    const Tensor p = exp(logarithms), gaps = (x.unsqueeze(1) - x) / p[0];
    const Tensor factor =
        L::cholesky(p[1] * exp(-0.5 * gaps * gaps) + diag(p[2].expand({x.size(0)})));
    return 0.5 * sum(y * L::cholesky_solve(y, factor)) + sum(log(diagonal(factor)));
  };
  for (const std::int64_t n : {100, 900, 2000}) {
    for (const std::string group : {"science/", "memory/"}) {
      if (group == "science/" || n == 900)
        w.add_with_backward(sized(group + "Gaussian process", {n}), likelihood,
                            w.leaf([=] { return wide({3})() * 0.1; }), wide({n}), wide({n, 1}));
    }
  }
  for (const Sizes& shape :
       {Sizes{10'000, 4, 4}, Sizes{1000, 12, 12}, Sizes{50, 64, 64}, Sizes{1, 500, 500}}) {
    const auto a = wide(shape);
    const auto definite = [=] {
      const Tensor root = a();
      return matmul(root, root.transpose(1, 2)) + diag(L::arange(shape[1]) + 1);
    };
    const auto name = [&](const std::string& op) { return sized("science/" + op, shape); };
    w.add(name("solve"), L::solve, a, wide({shape[0], shape[1], 1}));
    w.add(name("cholesky"), L::cholesky, definite);
    w.add(name("inv"), L::inv, a);
    w.add(name("qr"), L::qr, a);
    w.add(name("eigh"), L::eigh, definite);
    w.add(name("svd"), L::singular_vectors, a);
  }
  const auto chances = [] { return sigmoid(L::randn({256 << 10})); };
  const auto add = [&](const std::string& name, auto function) {
    w.add_with_backward("science/" + name + " 256K", function, w.leaf(chances));
  };
  add("lgamma", [](const Tensor& x) { return lgamma(x); });
  add("digamma", [](const Tensor& x) { return digamma(x); });
  add("erfc", [](const Tensor& x) { return erfc(x); });
  add("erfinv", [](const Tensor& x) { return erfinv(x); });
  add("log_ndtr", L::log_ndtr);
  add("xlogy", [](const Tensor& x) { return xlogy(x, x); });
}

}  // namespace bench
