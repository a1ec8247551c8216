#pragma once

#include "workloads.hpp"

// The ops that ported models reach for: indexing, contractions, resizing, recurrences and losses.

namespace bench {

template <class L>
void add_subscripts(Workloads<L>& w, std::int64_t rows, std::int64_t columns) {
  using Tensor = typename L::Tensor;
  const Sizes shape{rows, columns};
  const auto x = w.variable(shape), half = w.variable({rows / 2, columns}),
             some_rows = w.ids(rows, {rows / 2});
  const auto add = [&](const std::string& name, auto... arguments) {
    w.add_with_backward(sized("porting/" + name, shape), arguments...);
  };
  add(
      "index by rows", [](const Tensor& a, const Tensor& i) { return a.index({i}); }, x, some_rows);
  add(
      "index by pairs",
      [](const Tensor& a, const Tensor& i, const Tensor& j) {
        return a.index({i, j});
      },
      x, w.ids(rows, {rows * 8}), w.ids(columns, {rows * 8}));
  add(
      "index by a mask", [](const Tensor& a) { return a.index({a > 0}); }, x);
  add(
      "index_put_",
      [](const Tensor& a, const Tensor& i, const Tensor& v) {
        return Tensor(a.clone().index_put_({i}, v, true));
      },
      x, some_rows, half);
  add(
      "scatter",
      [](const Tensor& a, const Tensor& i, const Tensor& v) { return a.scatter(1, i, v); }, x,
      w.ids(columns, {rows, columns / 4}), w.variable({rows, columns / 4}));
  for (const std::string fold : {"mean", "amax", "prod"}) {
    add(
        "scatter_reduce " + fold,
        [=](const Tensor& a, const Tensor& i, const Tensor& v) {
          return a.scatter_reduce(0, i, v, fold);
        },
        x, w.ids(rows, {rows / 2, columns}), half);
  }
  add(
      "index_add",
      [](const Tensor& a, const Tensor& i, const Tensor& v) { return a.index_add(0, i, v); }, x,
      some_rows, half);
  add(
      "index_copy",
      [](const Tensor& a, const Tensor& i, const Tensor& v) { return a.index_copy(0, i, v); }, x,
      some_rows, half);
  add(
      "index_fill", [](const Tensor& a, const Tensor& i) { return a.index_fill(0, i, 1.5); }, x,
      some_rows);
  add(
      "roll",
      [](const Tensor& a) {
        return a.roll({3, 5}, {0, 1});
      },
      x);
  add(
      "repeat_interleave", [](const Tensor& a) { return a.repeat_interleave(3, 1); }, x);
  add(
      "repeat_interleave by counts",
      [](const Tensor& a, const Tensor& n) { return a.repeat_interleave(n, 0); }, x,
      w.ids(4, {rows}));
  add(
      "unbind", [](const Tensor& a) { return stack(a.unbind(0)); }, x);
  add(
      "diff", [](const Tensor& a) { return diff(a); }, x);
  add(
      "cumprod", [](const Tensor& a) { return a.cumprod(1); },
      w.leaf([=] { return 1 + 0.01 * L::randn(shape); }));
  w.add(
      sized("porting/bincount", shape), [](const Tensor& i) { return bincount(i); },
      w.ids(1000, {rows * columns}));
  w.add(
      sized("porting/searchsorted", shape),
      [](const Tensor& edges, const Tensor& a) { return searchsorted(edges, a); },
      [] { return L::arange(1000) * 0.004 - 2; }, w.normal(shape));
}

template <class L>
void add_sums_and_losses(Workloads<L>& w, std::int64_t rows, std::int64_t columns) {
  using Tensor = typename L::Tensor;
  const Sizes shape{rows, columns};
  const auto x = w.variable(shape), labels = w.ids(columns, {rows}), vector = w.variable({columns});
  const auto chances = [=] { return softmax(L::randn(shape), 1); };
  const auto add = [&](const std::string& name, auto... arguments) {
    w.add_with_backward(sized("porting/" + name, shape), arguments...);
  };
  const auto heads = w.variable({rows / 64, 64, 4, columns / 4});
  add(
      "einsum of heads",
      [](const Tensor& q, const Tensor& k) {
        return L::einsum("bihd,bjhd->bhij", {q, k});
      },
      heads, heads);
  add(
      "einsum of a chain",
      [](const Tensor& a, const Tensor& b, const Tensor& v) {
        return L::einsum("ij,jk,k->i", {a, b, v});
      },
      x, w.variable({columns, columns}), vector);
  add(
      "dot", [](const Tensor& a, const Tensor& b) { return dot(a, b); },
      w.variable({rows * columns}), w.variable({rows * columns}));
  add(
      "outer", [](const Tensor& a, const Tensor& b) { return outer(a, b); }, w.variable({rows}),
      vector);
  add(
      "cross", [](const Tensor& a, const Tensor& b) { return cross(a, b, 1); },
      w.variable({rows * columns / 4, 3}), w.variable({rows * columns / 4, 3}));
  add(
      "diag and trace", [](const Tensor& v) { return trace(diag(v)); }, vector);
  add("normalize", L::normalize, x);
  add(
      "cosine_similarity", [](const Tensor& a, const Tensor& b) { return cosine_similarity(a, b); },
      x, x);
  add("cross_entropy with weights", L::weighted_cross_entropy, x, labels,
      [=] { return abs(L::randn({columns})); });
  add("cross_entropy of probabilities", L::cross_entropy, x, chances);
  add(
      "nll_loss", [](const Tensor& a, const Tensor& i) { return nll_loss(a, i); }, x, labels);
  add(
      "kl_div", [](const Tensor& a, const Tensor& p) { return kl_div(a, p); }, x, chances);
  add(
      "binary_cross_entropy",
      [](const Tensor& a, const Tensor& p) { return binary_cross_entropy(a, p); }, w.leaf(chances),
      chances);
  w.add(
      sized("porting/bernoulli", shape), [](const Tensor& p) { return bernoulli(p); }, chances);
  for (const bool replacement : {true, false}) {
    w.add(
        sized(replacement ? "porting/multinomial" : "porting/multinomial without replacement",
              shape),
        [=](const Tensor& p) { return multinomial(p, 8, replacement); }, chances);
  }
}

template <class L>
void add_image_ops(Workloads<L>& w, std::int64_t batch, std::int64_t channels, std::int64_t side) {
  using Tensor = typename L::Tensor;
  const Sizes shape{batch, channels, side, side};
  const auto x = w.variable(shape), line = w.variable({batch, channels, side * side}),
             volume = w.variable({batch, channels, 4, side / 2, side / 2}),
             each = w.variable({channels});
  const auto add = [&](const std::string& name, auto... arguments) {
    w.add_with_backward(sized("porting/" + name, shape), arguments...);
  };
  add(
      "conv1d", [](const Tensor& a, const Tensor& k) { return conv1d(a, k); }, line,
      w.weight({channels, channels, 5}));
  add(
      "conv3d", [](const Tensor& a, const Tensor& k) { return conv3d(a, k); }, volume,
      w.weight({channels, channels, 3, 3, 3}));
  add(
      "conv_transpose1d", [](const Tensor& a, const Tensor& k) { return conv_transpose1d(a, k); },
      line, w.weight({channels, channels, 5}));
  add("conv_transpose2d", L::doubling_convolution, x, w.weight({channels, channels / 2, 4, 4}),
      w.variable({channels / 2}));
  add(
      "conv_transpose3d", [](const Tensor& a, const Tensor& k) { return conv_transpose3d(a, k); },
      volume, w.weight({channels, channels / 2, 3, 3, 3}));
  add(
      "max_pool1d", [](const Tensor& a) { return max_pool1d(a, 2); }, line);
  add(
      "avg_pool1d", [](const Tensor& a) { return avg_pool1d(a, 2); }, line);
  add(
      "max_pool3d", [](const Tensor& a) { return max_pool3d(a, 2); }, volume);
  add(
      "avg_pool3d", [](const Tensor& a) { return avg_pool3d(a, 2); }, volume);
  for (const std::int64_t size : {1, 7}) {
    add(
        "adaptive_avg_pool2d to " + std::to_string(size),
        [=](const Tensor& a) {
          return adaptive_avg_pool2d(a, {size, size});
        },
        x);
    add(
        "adaptive_max_pool2d to " + std::to_string(size),
        [=](const Tensor& a) { return L::adaptive_max_pool2d(a, size); }, x);
  }
  for (const std::string mode : {"nearest", "bilinear", "bicubic"})
    add(
        "interpolate " + mode, [=](const Tensor& a) { return L::doubled(a, mode); }, x);
  add(
      "group_norm",
      [](const Tensor& a, const Tensor& scale, const Tensor& shift) {
        return group_norm(a, 8, scale, shift);
      },
      x, each, each);
  add("instance_norm", L::instance_norm, x);
  add("dropout2d", L::dropout2d, x);
}

template <class L>
void add_porting(Workloads<L>& w) {
  for (const bool large : {false, true}) {
    add_subscripts(w, large ? 4096 : 256, large ? 512 : 128);
    add_sums_and_losses(w, large ? 4096 : 256, large ? 512 : 128);
    add_image_ops(w, large ? 16 : 8, large ? 64 : 32, large ? 32 : 16);
    const Sizes shape = large ? Sizes{64, 32, 256} : Sizes{50, 8, 64};
    w.list.push_back({sized("porting/LSTM", shape), [=] { return L::lstm_pass(shape); }});
    w.list.push_back({sized("porting/GRU", shape), [=] { return L::gru_pass(shape); }});
    w.list.push_back(
        {sized("porting/TransformerEncoderLayer", shape), [=] { return L::encoder_pass(shape); }});
  }
}

/// Forward and backward through a layer that keeps the shape of its input.
template <class L>
Run layer_pass(const Sizes& shape, auto parameters, auto output_of) {
  parameters.push_back(Workloads<L>::variable(shape)());
  return [=, upstream = L::randn(shape)]() mutable {
    for (const auto& parameter : parameters) L::drop_grad(parameter);
    output_of(parameters.back()).backward(upstream);
    for (const auto& parameter : parameters) force_gradient(parameter);
  };
}

}  // namespace bench
