#pragma once

#include "workloads.hpp"

// One workload for each op that workloads.hpp leaves out. Matrices have 256 columns.

// clang-format off
#define UNARY(name, input) w.add(named(#name), [](const Tensor& x) { return name(x); }, input)
#define BINARY(name, first, second) w.add(named(#name), [](const Tensor& x, const Tensor& y) { return name(x, y); }, first, second)
#define OF_X(name, ...) w.add(named(name), [](const Tensor& x) { return __VA_ARGS__; }, normal)
#define OF_X_AND_Y(name, second, ...) w.add(named(name), [](const Tensor& x, const Tensor& y) { return __VA_ARGS__; }, normal, second)
// clang-format on

namespace bench {

template <class L>
void add_ops(Workloads<L>& w, std::int64_t n) {
  using Tensor = typename L::Tensor;
  using Make = typename Workloads<L>::Make;
  const auto named = [&](const char* op) { return std::string("ops/") + op + ' ' + label(n); };
  const Make normal = w.normal({n / 256, 256});
  const Make unit = [=] { return tanh(normal()) * 0.999; };
  const Make above_one = [=] { return exp(normal()) + 1; };
  const Make mask = [=] { return normal() > 0; };
  const Make columns = [=] { return (normal() * 1e4).to(L::int64) % 256; };
  const Make counts = [=] { return columns() % 32; };
  // Segments of 4 to 60 rows, for the same elements in rows of 16.
  const Make offsets = [=] {
    const Tensor steps = L::arange(n / 512 + 1);
    return steps * 32 + steps % 2 * 28;
  };

  UNARY(sin, normal);
  UNARY(cos, normal);
  UNARY(tan, normal);
  UNARY(atan, normal);
  UNARY(sinh, normal);
  UNARY(cosh, normal);
  UNARY(asinh, normal);
  UNARY(expm1, normal);
  UNARY(reciprocal, normal);
  UNARY(square, normal);
  UNARY(erf, normal);
  UNARY(floor, normal);
  UNARY(ceil, normal);
  UNARY(round, normal);
  UNARY(trunc, normal);
  UNARY(sign, normal);
  UNARY(softplus, normal);
  UNARY(gelu, normal);
  UNARY(silu, normal);
  UNARY(leaky_relu, normal);
  UNARY(elu, normal);
  UNARY(isnan, normal);
  UNARY(isinf, normal);
  UNARY(isfinite, normal);
  UNARY(nan_to_num, normal);
  UNARY(asin, unit);
  UNARY(acos, unit);
  UNARY(atanh, unit);
  UNARY(acosh, above_one);
  UNARY(log1p, above_one);
  UNARY(log2, above_one);
  UNARY(log10, above_one);
  UNARY(rsqrt, above_one);
  BINARY(atan2, normal, normal);
  BINARY(fmax, normal, normal);
  BINARY(fmin, normal, normal);
  BINARY(fmod, normal, normal);
  BINARY(hypot, normal, normal);
  BINARY(logaddexp, normal, normal);
  BINARY(copysign, normal, normal);
  BINARY(isclose, normal, normal);
  BINARY(allclose, normal, normal);
  BINARY(bitwise_and, columns, counts);
  BINARY(bitwise_or, columns, counts);
  BINARY(bitwise_xor, columns, counts);
  BINARY(bitwise_left_shift, columns, counts);
  BINARY(bitwise_right_shift, columns, counts);
  // libtorch's are views, which leave the work to the next op. Here both libraries do it.
  const Make complex = w.normal({n / 256, 256}, L::complex64);
  w.add(
      named("conj"), [](const Tensor& x) { return L::conj(x); }, complex);
  w.add(
      named("real"), [](const Tensor& x) { return real(x).contiguous(); }, complex);
  w.add(
      named("imag"), [](const Tensor& x) { return imag(x).contiguous(); }, complex);
  OF_X("clamp", clamp(x, -0.5, 0.5));
  OF_X_AND_Y("lerp", normal, lerp(x, y, 0.3));

  OF_X("prod", x.prod(1));
  OF_X("var", x.var());
  OF_X("std rows", x.std(1));
  OF_X("var columns", x.var(0));
  OF_X("norm", x.norm());
  OF_X("norm rows", x.norm(2, 1));
  OF_X("logsumexp", x.logsumexp(1));
  OF_X("max rows", x.max(1));
  OF_X("min columns", x.min(0));
  OF_X("argmin", x.argmin());
  OF_X("cumsum", x.flatten().cumsum(0));
  OF_X("cumsum rows", x.cumsum(1));
  OF_X("sort", x.flatten().sort(0));
  OF_X("argsort rows", x.argsort(std::int64_t{1}, false));
  OF_X("topk", x.topk(10));
  OF_X_AND_Y("segment_sum", offsets, L::segment_sum(x.reshape({-1, 16}), y));
  OF_X_AND_Y("segment_mean", offsets, L::segment_mean(x.reshape({-1, 16}), y));
  OF_X_AND_Y("segment_max", offsets, L::segment_max(x.reshape({-1, 16}), y));

  OF_X_AND_Y("cat", normal, cat(std::vector{x, y}, 1));
  OF_X_AND_Y("stack", normal, stack(std::vector{x, y}));
  OF_X("repeat", x.repeat({1, 2}));
  OF_X("flip", x.flip({1}));
  OF_X("pad", pad(x, {2, 2, 1, 1}));
  OF_X("tril", x.reshape({-1, 256, 256}).tril());
  OF_X("triu", x.reshape({512, -1}).triu());
  OF_X_AND_Y("gather", columns, x.gather(1, y));
  OF_X_AND_Y("scatter_add", columns, x.scatter_add(1, y, x));
  OF_X_AND_Y("masked_fill", mask, x.masked_fill(y, 0.5));
  OF_X_AND_Y("masked_select", mask, x.masked_select(y));
  UNARY(nonzero, mask);
  OF_X_AND_Y(
      "one_hot", [=] { return columns().select(1, 0).contiguous(); }, one_hot(y, x.size(1)));
}

/// These take constant time, so they stay out of the ops' mean.
template <class L>
void add_views(Workloads<L>& w) {
  using Tensor = typename L::Tensor;
  const auto named = [](const char* op) { return std::string("views/") + op; };
  const auto normal = w.normal({1024, 256});
  OF_X("split", x.split(64, 1));
  OF_X("chunk", x.chunk(4));
  OF_X("diagonal", x.diagonal());
}

template <class L>
void add_ops(Workloads<L>& workloads) {
  add_views(workloads);
  for (const std::int64_t n : {workloads.sizes[1], workloads.sizes[2]}) add_ops(workloads, n);
}

}  // namespace bench

#undef UNARY
#undef BINARY
#undef OF_X
#undef OF_X_AND_Y
