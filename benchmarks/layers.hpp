#pragma once

#include "workloads.hpp"

// The layers that models are made of, at two sizes each.

namespace bench {

template <class L>
auto without_gradient(auto function) {
  return [=](const auto&... inputs) {
    const typename L::NoGrad guard;
    return function(inputs...);
  };
}

template <class L>
void add_row_functions(Workloads<L>& w, bool large) {
  using Tensor = typename L::Tensor;
  const std::int64_t rows = large ? 8192 : 2048, features = large ? 768 : 256;
  w.add_with_backward(
      sized("layers/layer_norm", {rows, features}),
      [](const Tensor& x, const Tensor& weight, const Tensor& bias) {
        return layer_norm(x, {x.size(1)}, weight, bias);
      },
      w.variable({rows, features}), w.variable({features}), w.variable({features}));

  const Sizes scores{rows, large ? 500 : 200};
  w.add_with_backward(
      sized("layers/softmax", scores), [](const Tensor& x) { return softmax(x, 1); },
      w.variable(scores));

  const std::int64_t tokens = large ? 256 : 64, vocabulary = large ? 50'257 : 32'000;
  w.add_with_backward(sized("layers/cross_entropy", {tokens, vocabulary}), L::cross_entropy,
                      w.variable({tokens, vocabulary}), w.ids(vocabulary, {tokens}));
  w.add_with_backward(sized("layers/embedding", {rows, features}), L::embedding,
                      w.ids(vocabulary, {rows}), w.variable({vocabulary, features}));

  const Sizes matrices = large ? Sizes{8192, 8, 8} : Sizes{4096, 3, 3};
  w.add_with_backward(
      sized("layers/small products", matrices),
      [](const Tensor& a, const Tensor& b) { return matmul(a, b); }, w.variable(matrices),
      w.variable(matrices));

  w.add_with_backward(
      sized("layers/dropout", {rows, features}),
      [](const Tensor& x) { return dropout(x, 0.1, true); }, w.variable({rows, features}));
  w.add(sized("layers/randn", {rows, features}), [=] { return L::randn({rows, features}); });
}

/// Rows that are short, long or odd, and that run along other axes.
template <class L>
void add_other_rows(Workloads<L>& w) {
  using Tensor = typename L::Tensor;
  for (const Sizes& shape : {Sizes{100'000, 3}, Sizes{1001, 333}, Sizes{24, 50'000}}) {
    w.add_with_backward(
        sized("beside/layer_norm", shape),
        [](const Tensor& x, const Tensor& weight, const Tensor& bias) {
          return layer_norm(x, {x.size(1)}, weight, bias);
        },
        w.variable(shape), w.variable({shape[1]}), w.variable({shape[1]}));
    w.add_with_backward(
        sized("beside/softmax", shape), [](const Tensor& x) { return softmax(x, 1); },
        w.variable(shape));
    w.add_with_backward(sized("beside/cross_entropy", shape), L::cross_entropy, w.variable(shape),
                        w.ids(shape[1], {shape[0]}));
  }
  for (const std::int64_t dim : {0, 1}) {
    const Sizes shape{50, 70, 300};
    w.add_with_backward(
        sized("beside/softmax along axis " + std::to_string(dim) + " of", shape),
        [=](const Tensor& x) { return softmax(x, dim); }, w.variable(shape));
  }
}

template <class L>
void add_attention(Workloads<L>& w, bool large) {
  using Tensor = typename L::Tensor;
  const std::int64_t batch = large ? 4 : 8, positions = large ? 512 : 128;
  const Sizes shape{batch, 8, positions, 64};
  const auto heads = w.variable(shape);
  // The sequences fill from half of the positions to all of them.
  const auto is_token = [=] {
    const Tensor lengths = positions - L::arange(batch) * (positions / 2 / (batch - 1));
    return (L::arange(positions) < lengths.unsqueeze(1)).reshape({batch, 1, 1, positions});
  };
  for (const auto& [name, rate] :
       {std::pair("masked attention", 0.0), std::pair("masked attention with dropout", 0.1)}) {
    const auto attend = [rate = rate](const Tensor& query, const Tensor& key, const Tensor& value,
                                      const Tensor& mask) {
      return L::attention(query, key, value, mask, rate);
    };
    for (const std::string group : {"layers/", "memory/"})
      w.add_with_backward(sized(group + name, shape), attend, heads, heads, heads, is_token);
  }
  const auto shared = w.variable({batch, 2, positions, 64});
  w.add_with_backward(sized("memory/attention with shared heads", shape),
                      L::attention_with_shared_heads, heads, shared, shared);
}

template <class L>
void add_blocks(Workloads<L>& w, bool large) {
  using Tensor = typename L::Tensor;
  const std::int64_t channels = large ? 64 : 32, side = large ? 28 : 16;
  const Sizes images{large ? 32 : 16, channels, side, side};
  const auto filters = w.weight({channels, channels, 3, 3});
  const auto per_channel = w.variable({channels});
  const auto statistic = [=] { return ones_like(L::randn({2, channels})); };
  const auto resnet_block = [](const Tensor& x, const Tensor& filters1, const Tensor& scale1,
                               const Tensor& shift1, const Tensor& filters2, const Tensor& scale2,
                               const Tensor& shift2, const Tensor& running1,
                               const Tensor& running2) {
    const Tensor h =
        relu(L::batch_norm(L::conv2d(x, filters1, 1), running1[0], running1[1], scale1, shift1));
    return relu(L::batch_norm(L::conv2d(h, filters2, 1), running2[0], running2[1], scale2, shift2) +
                x);
  };
  w.add_with_backward(sized("layers/ResNet block", images), resnet_block, w.variable(images),
                      filters, per_channel, per_channel, filters, per_channel, per_channel,
                      statistic, statistic);
  w.add_with_backward(
      sized("layers/depthwise convolution", images),
      [](const Tensor& x, const Tensor& weight) { return L::conv2d(x, weight, x.size(1)); },
      w.variable(images), w.weight({channels, 1, 3, 3}));

  const std::int64_t tokens = large ? 1024 : 512, width = large ? 512 : 128;
  const auto norm_and_mlp = [](const Tensor& x, const Tensor& scale, const Tensor& shift,
                               const Tensor& up, const Tensor& up_bias, const Tensor& down,
                               const Tensor& down_bias) {
    const Tensor h = gelu(linear(layer_norm(x, {x.size(1)}, scale, shift), up, up_bias));
    return x + linear(h, down, down_bias);
  };
  w.add_with_backward(sized("layers/transformer's norm and MLP", {tokens, width}), norm_and_mlp,
                      w.variable({tokens, width}), w.variable({width}), w.variable({width}),
                      w.weight({4 * width, width}), w.variable({4 * width}),
                      w.weight({width, 4 * width}), w.variable({width}));

  const std::int64_t uses = large ? 200 : 50;
  const auto reuse = [=](Tensor x, const Tensor& weight) {
    const typename L::Autocast guard;
    for (std::int64_t use = 0; use < uses; ++use) x = linear(x, weight);
    return x.sum();
  };
  w.add_with_backward(sized("memory/uses of one weight under autocast", {uses}), reuse,
                      w.variable({1, 1024}), w.weight({1024, 1024}));
}

template <class L>
void add_inference(Workloads<L>& w, bool large) {
  using Tensor = typename L::Tensor;
  const std::int64_t hidden = large ? 256 : 64;
  const auto policy = [](const Tensor& state, const Tensor& w1, const Tensor& b1, const Tensor& w2,
                         const Tensor& b2, const Tensor& w3, const Tensor& b3) {
    return softmax(linear(tanh(linear(tanh(linear(state, w1, b1)), w2, b2)), w3, b3), 1);
  };
  w.add(sized("layers/policy network on one row", {hidden}), without_gradient<L>(policy),
        w.normal({1, 24}), w.weight({hidden, 24}), w.variable({hidden}), w.weight({hidden, hidden}),
        w.variable({hidden}), w.weight({6, hidden}), w.variable({6}));

  const Sizes wide = large ? Sizes{4096, 2048} : Sizes{1536, 576};
  const auto up_and_down = [](const Tensor& x, const Tensor& up, const Tensor& down) {
    return linear(silu(linear(x, up)), down);
  };
  w.add(sized("layers/two wide products on one row", wide), without_gradient<L>(up_and_down),
        w.normal({1, wide[1]}), w.weight(wide), w.weight({wide[1], wide[0]}));
  for (const std::string group : {"layers/", "memory/"}) {
    w.add(sized(group + "bfloat16 linear of 8 rows", wide),
          without_gradient<L>(
              [](const Tensor& x, const Tensor& weight) { return linear(x, weight); }),
          w.normal({8, wide[1]}, L::bfloat16), w.normal(wide, L::bfloat16));
  }
}

template <class L>
void add_decoding(Workloads<L>& w, bool large) {
  using Tensor = typename L::Tensor;
  const std::int64_t heads = large ? 32 : 12, keys = 1024, features = large ? 128 : 64;
  const auto query = w.normal({1, heads, 1, features});
  const auto cache = w.normal({1, heads, keys, features});
  const auto shared_cache = w.normal({1, heads / 4, keys, features});
  const auto attend = [](const Tensor& q, const Tensor& k, const Tensor& v) {
    return scaled_dot_product_attention(q, k, v);
  };
  w.add(sized("layers/attention of one query", {heads, keys, features}),
        without_gradient<L>(attend), query, cache, cache);
  w.add(sized("layers/attention of one query with shared heads", {heads, keys, features}),
        without_gradient<L>(L::attention_with_shared_heads), query, shared_cache, shared_cache);
}

template <class L>
void add_layers(Workloads<L>& workloads) {
  for (const bool large : {false, true}) {
    add_row_functions(workloads, large);
    add_attention(workloads, large);
    add_blocks(workloads, large);
    add_inference(workloads, large);
    add_decoding(workloads, large);
  }
  add_other_rows(workloads);
}

/// A loss over every pair of elements of two vectors. `to_loss` is as for `add_chains`.
template <class L>
void add_pairwise_losses(Workloads<L>& w, const std::string& variant, auto to_loss) {
  const auto hinge = [](const auto& a, const auto& b) { return square(relu(1 - (a - b))); };
  for (const std::int64_t n : {1024, 2048}) {
    w.add_with_backward(sized("memory/pairwise loss", {n}) + variant, to_loss(hinge),
                        w.variable({n, 1}), w.variable({n}));
  }
}

}  // namespace bench
