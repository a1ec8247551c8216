// Convolution, pooling, norms, attention and losses, against their definitions.
#include "catch.hpp"
#include "support/testing.hpp"

#include <cmath>

using namespace testing;

namespace {

/// The function in `dtype` against itself in float64, where another path may run: value, gradients,
/// and the gradients of their squares.
void check_against_float64(const Function& function, const Tensors& inputs, DType dtype = float32) {
  const auto results = [&](DType as, Layout layout) {
    Tensors leaves;
    for (const Tensor& input : inputs)
      leaves.push_back(laid_out(input.to(dtype).to(as), layout).detach().requires_grad_());
    const Tensor out = function(leaves);
    CHECK(out.dtype() == as);
    const Tensor weights =
        laid_out((arange(out.numel(), on(int64)) % 5 - 2).reshape(out.shape()).to(as), layout);
    Tensors all = grad({out}, leaves, {.grad_outputs = {weights}, .retain_graph = true});
    if (dtype == float32) {
      Tensor total = zeros({}, on(as));
      for (const Tensor& g :
           grad({square(out)}, leaves, {.grad_outputs = {weights}, .create_graph = true}))
        total = total + square(g).mean();
      for (const Tensor& g : grad({total}, leaves)) all.push_back(g);
    }
    all.push_back(out);
    return all;
  };
  const Tensors expected = results(float64, Layout::packed);
  const double tolerance = dtype == float32 ? 2e-5 : dtype == float16 ? 4e-3 : 3e-2;
  for (const Layout layout : {Layout::packed, Layout::reversed_dims, Layout::unaligned}) {
    const Tensors actual = results(dtype, layout);
    for (std::size_t i = 0; i < actual.size(); ++i) {
      CAPTURE(layout, i);
      // An element that cancels keeps the rounding of terms as large as the others.
      const Tensor size = clamp_min(abs(expected[i]).amax(), std::numeric_limits<double>::min());
      CHECK_CLOSE(actual[i].to(float64) / size, expected[i] / size, tolerance);
    }
  }
}

Tensor normal(const Shape& shape) { return randn(shape, on(float64)); }

/// `fold` of each window of a padded x, which gives (batch, channels).
Tensor by_windows(const Tensor& x, Size2d size, const Conv2dFuncOptions& o, double fill,
                  const std::function<Tensor(const Tensor&)>& fold) {
  const Tensor source = pad(
      x, {o.padding.width, o.padding.width, o.padding.height, o.padding.height}, {.value = fill});
  const std::int64_t height = (size.height - 1) * o.dilation.height + 1,
                     width = (size.width - 1) * o.dilation.width + 1;
  Tensors rows;
  for (std::int64_t y = 0; y + height <= source.size(2); y += o.stride.height) {
    Tensors row;
    for (std::int64_t c = 0; c + width <= source.size(3); c += o.stride.width)
      row.push_back(fold(source.slice(2, y, y + height, o.dilation.height)
                             .slice(3, c, c + width, o.dilation.width)));
    rows.push_back(stack(row, 2));
  }
  return stack(rows, 2);
}

}  // namespace

TEST_CASE("conv2d matches its definition, with two derivatives") {
  manual_seed(0);
  for (const Conv2dFuncOptions& options :
       {Conv2dFuncOptions{}, Conv2dFuncOptions{.stride = {2, 3}, .padding = {1, 4}},
        Conv2dFuncOptions{.padding = 1, .dilation = {2, 1}, .groups = 2},
        Conv2dFuncOptions{.stride = 2, .groups = 4}}) {
    CAPTURE(options.groups, options.stride.width);
    const Tensors in{normal({2, 4, 7, 6}), normal({8, 4 / options.groups, 3, 2}), normal({8})};
    const Function function = [&](const Tensors& x) { return conv2d(x[0], x[1], x[2], options); };
    const auto weigh = [&](const Tensor& window) {
      return (window.reshape({2, options.groups, 1, -1}) *
              in[1].reshape({options.groups, 8 / options.groups, -1}))
                 .sum(3)
                 .flatten(1) +
             in[2];
    };
    CHECK_CLOSE(function(in), by_windows(in[0], {3, 2}, options, 0, weigh), 1e-12);
    CHECK_CLOSE(conv2d(in[0][1], in[1], in[2], options), function(in)[1], 1e-12);
    CHECK_GRADIENTS(function, in);
    check_against_float64(function, in);
    check_against_float64(function, in, bfloat16);
  }
  check_against_float64([](const Tensors& x) { return conv2d(x[0], x[1], {}, {.padding = 1}); },
                        {normal({3, 1, 9, 9}), normal({16, 1, 3, 3})});
  check_against_float64([](const Tensors& x) { return conv2d(x[0], x[1]); },
                        {normal({1, 19, 5, 1}), normal({1, 19, 1, 1})});

  const Tensor x = zeros({0, 4, 5, 5}, on(float32)), weight = ones({2, 4, 3, 3}, on(float32, true));
  CHECK_CLOSE(grad({conv2d(x, weight).sum()}, {weight})[0], zeros_like(weight));
  CHECK_FAILS(conv2d(x.slice(1, 1), weight), "conv2d", "(0, 3, 5, 5)", "(2, 4, 3, 3)");
  CHECK_FAILS(conv2d(x, weight, {}, {.dilation = 3}), "conv2d", "too small");
  CHECK_FAILS(conv2d(x, weight, {}, {.stride = 0}), "conv2d", "stride (0, 0)");
  CHECK_FAILS(conv2d(x, weight, weight), "conv2d", "bias");
  CHECK_FAILS(conv2d(x, weight.to(float64)), "conv2d", "float64");
}

TEST_CASE("pooling matches its definition, with two derivatives") {
  manual_seed(1);
  const Tensor x = normal({2, 19, 7, 8});
  for (const auto& [size, stride, padding] :
       {std::array<Size2d, 3>{2, 2, 0}, {{{3, 2}, {2, 1}, 1}}, {3, 3, 1}}) {
    const Conv2dFuncOptions o{stride, padding};
    const Function greatest = [&, size = size](const Tensors& in) {
      return max_pool2d(in[0], size, {o.stride, o.padding});
    };
    const Function mean = [&, size = size](const Tensors& in) {
      return avg_pool2d(in[0], size, {o.stride, o.padding});
    };
    const auto average = [](const Tensor& window) { return window.mean({2, 3}); };
    CHECK_CLOSE(greatest({x}), by_windows(x, size, o, -inf, [](const Tensor& window) {
                  return window.amax({2, 3});
                }));
    CHECK_CLOSE(mean({x}), by_windows(x, size, o, 0, average), 1e-12);
    CHECK_CLOSE(avg_pool2d(x, size, {stride, padding, false}),
                mean({x}) / by_windows(ones_like(x), size, o, 0, average), 1e-12);
    for (const Function& function : {greatest, mean}) {
      CHECK_GRADIENTS([&](const Tensors& in) { return square(function(in)); }, {x});
      check_against_float64(function, {x});
    }
  }
  CHECK_CLOSE(max_pool2d(x, 2, {1, 1, 3}),
              by_windows(x, 2, {1, 1, 3}, -inf, [](const Tensor& window) {
                return window.amax({2, 3});
              }));
  const Tensor ties = leaf({{{7, 7, -inf, -inf, not_a_number, 1}}}, float16);
  const Tensor pooled = max_pool2d(ties.expand({9, 1, 6}), {1, 2});
  CHECK_CLOSE(pooled[0], {7, -inf, not_a_number});
  CHECK_CLOSE(grad({pooled.sum()}, {ties})[0], {9, 0, 9, 0, 9, 0});
  CHECK_FAILS(max_pool2d(x, 2, {.padding = 2}), "max_pool2d", "half");
  CHECK_FAILS(avg_pool2d(x[0][0], 2), "avg_pool2d", "(7, 8)");
}

TEST_CASE("norms match their definitions, with two derivatives") {
  manual_seed(2);
  const auto standard = [](const Tensor& x, const Dims& dims) {
    return (x - x.mean(dims, true)) / sqrt(x.var(dims, {0, true}) + 1e-5);
  };
  for (const std::int64_t width : {3, 37}) {
    const Tensors in{normal({5, width, 7, width}) + 3, normal({width}), normal({width})};
    const Function batch = [](const Tensors& x) {
      return batch_norm(x[0], {}, {}, x[1], x[2], {.training = true});
    };
    const Function layer = [&](const Tensors& x) { return layer_norm(x[0], {width}, x[1], x[2]); };
    const Function rms = [&](const Tensors& x) {
      return rms_norm(x[0], {width}, x[1], 1e-3) + x[2];
    };
    const Function bare = [&](const Tensors& x) {
      return layer_norm(x[0], {7, width}) * x[1] + x[2];
    };
    CHECK_CLOSE(batch(in),
                standard(in[0], {0, 2, 3}) * in[1].reshape({-1, 1, 1}) + in[2].reshape({-1, 1, 1}),
                1e-12);
    CHECK_CLOSE(layer(in), standard(in[0], 3) * in[1] + in[2], 1e-12);
    CHECK_CLOSE(bare(in), standard(in[0], {2, 3}) * in[1] + in[2], 1e-12);
    CHECK_CLOSE(rms(in), in[0] * rsqrt(square(in[0]).mean(3, true) + 1e-3) * in[1] + in[2], 1e-12);
    for (const Function& function : {batch, layer, rms, bare}) {
      if (width == 3) CHECK_GRADIENTS(function, in);
      check_against_float64(function, in);
      check_against_float64(function, in, bfloat16);
    }
  }
  CHECK_CLOSE(layer_norm(50000 + arange(4, on(float32)), {4}),
              {-1.3416354, -0.4472118, 0.4472118, 1.3416354}, 1e-6);
  CHECK_CLOSE(layer_norm(make({0x1p24, 0x1p24 + 2}, float32), {2}, {}, {}, 0), {-1, 1}, 1e-6);
  CHECK_FAILS(layer_norm(normal({2, 3}), {2}), "layer_norm", "(2, 3)");
  CHECK_FAILS(rms_norm(normal({2, 3}), {3}, normal({2})), "rms_norm", "(3)", "(2)");
  CHECK_FAILS(batch_norm(normal({1, 3}), {}, {}, {}, {}, {.training = true}), "batch_norm",
              "more than one");
  CHECK_FAILS(batch_norm(normal({2, 3}), {}, {}), "batch_norm", "running");
}

TEST_CASE("batch norm follows its mode, and its own writes spoil no earlier gradient") {
  const nn::BatchNorm1d norm(1, {.eps = 0, .momentum = 0.5});
  norm.to(device);
  const Tensor x = leaf({{1}, {5}}, float32);
  norm.eval();
  const Tensor first = norm(x);
  norm.train();
  CHECK_CLOSE(norm(x), {-1, 1});
  CHECK_CLOSE(cat({norm.running_mean, norm.running_var, norm.num_batches_tracked.flatten()}),
              {1.5, 4.5, 1});
  first.sum().backward();
  CHECK_CLOSE(x.grad(), {1, 1});
  CHECK_CLOSE(norm.weight.grad(), Values{6});
  norm.eval();
  CHECK_CLOSE(norm(x), (x - 1.5) / std::sqrt(4.5), 1e-6);
}

TEST_CASE("attention matches its definition, with two derivatives") {
  manual_seed(3);
  for (const auto& [queries, keys, features] :
       {std::array<std::int64_t, 3>{5, 5, 3}, {70, 70, 32}, {33, 75, 40}, {41, 9, 8}}) {
    for (const bool causal : {false, true}) {
      CAPTURE(queries, keys, causal);
      const Tensors in{normal({2, 3, queries, features}), normal({2, 3, keys, features}),
                       normal({2, 3, keys, 7})};
      const Function function = [&](const Tensors& x) {
        return scaled_dot_product_attention(x[0], x[1], x[2], {.is_causal = causal});
      };
      const Tensor seen = ones({queries, keys}, on(boolean)).tril(causal ? 0 : keys);
      const Tensor scores = matmul(in[0], in[1].transpose(2, 3)) / std::sqrt(features);
      CHECK_CLOSE(function(in), matmul(softmax(scores.masked_fill(!seen, -inf), -1), in[2]), 1e-12);
      CHECK_CLOSE(scaled_dot_product_attention(in[0], in[1], in[2], {seen}), function(in), 1e-12);
      CHECK_CLOSE(scaled_dot_product_attention(in[0], in[1], in[2], {log(seen)}), function(in),
                  1e-12);
      if (queries == 5) CHECK_GRADIENTS(function, in);
      check_against_float64(function, in);
    }
  }
  check_against_float64(
      [](const Tensors& x) { return scaled_dot_product_attention(x[0], x[0], x[0]); },
      {normal({1, 2, 6, 4})});
  const Tensor x = normal({2, 4}).requires_grad_();
  const Tensor blind = scaled_dot_product_attention(x, x, x, {make({{0, 0}, {1, 0}}, boolean)});
  CHECK_CLOSE(blind, stack({zeros_like(x[0]), x[0]}));
  CHECK_CLOSE(grad({blind.sum()}, {x})[0], {1, 1, 1, 1, 0, 0, 0, 0}, 1e-12);
  const Tensor large = full({2, 64}, 40, on(float16));
  CHECK_CLOSE(scaled_dot_product_attention(large, large, large), large);
  CHECK_FAILS(scaled_dot_product_attention(x, x.t(), x), "attention", "(4, 2)");
}

TEST_CASE("multi-head attention has PyTorch's layout, and a causal one never looks ahead") {
  const nn::MultiheadAttention layer(8, 2, {.batch_first = true, .is_causal = true});
  const nn::MultiheadAttention plain(8, 2);
  layer.to(device);
  plain.to(device);
  nn::init::normal_(layer.in_proj_bias);
  plain.load_state_dict(layer.state_dict());
  CHECK(layer.state_dict().at("out_proj.weight").shape() == Shape{8, 8});
  const Tensor x = randn({3, 5, 8}, on(float32));
  const Tensor out = layer(x);
  CHECK_CLOSE(layer(x.slice(1, 0, 2)), out.slice(1, 0, 2), 1e-5);
  CHECK_CLOSE(layer(x[1]), out[1], 1e-5);
  const Tensor sequence = x.transpose(0, 1);
  CHECK_CLOSE(plain(sequence)[-1], out.select(1, -1), 1e-5);
  CHECK_CLOSE(plain(sequence.slice(0, 2, 3), sequence, sequence,
                    (arange(5, on(int64)) > 2).expand({3, 5}))[0],
              out.select(1, 2), 1e-5);
  const Tensors part = linear(x[0], layer.in_proj_weight, layer.in_proj_bias).chunk(6, 1);
  const auto head = [&](int h) {
    return scaled_dot_product_attention(part[h], part[2 + h], part[4 + h], {.is_causal = true});
  };
  CHECK_CLOSE(out[0], layer.out_proj(cat({head(0), head(1)}, 1)), 1e-5);
  CHECK_FAILS(layer(x.slice(0, 0, 1), x, x), "MultiheadAttention", "(1, 5, 8)");
  CHECK_FAILS(layer(x, x, x, make({0}, boolean)), "mask", "(3, 5)");
  CHECK_FAILS(nn::MultiheadAttention(8, 3), "3 heads", "8");
}

TEST_CASE("losses match their definitions, with two derivatives") {
  manual_seed(4);
  const Tensor logits = normal({4, 3}), labels = make({2, -100, 0, 1}, int64);
  const Tensor each =
      -(0.8 * log_softmax(logits, 1).gather(1, relu(labels).unsqueeze(1)).flatten() +
        0.2 * log_softmax(logits, 1).mean(1)) *
      (labels >= 0);
  CHECK_CLOSE(cross_entropy(logits, labels, {.reduction = "none", .label_smoothing = 0.2}), each,
              1e-12);
  CHECK_CLOSE(cross_entropy(logits, labels, {.reduction = "sum", .label_smoothing = 0.2}),
              each.sum(), 1e-12);
  CHECK_CLOSE(cross_entropy(logits, labels, {.label_smoothing = 0.2}), each.sum() / 3, 1e-12);
  CHECK_CLOSE(cross_entropy(logits, relu(labels), {.ignore_index = 0}),
              cross_entropy(logits.slice(0, 0, 4, 3), make({2, 1}, int64)), 1e-12);
  CHECK_GRADIENTS(
      [&](const Tensors& x) { return cross_entropy(x[0], labels, {.label_smoothing = 0.2}); },
      {logits});
  const Tensor ignored = leaf({{not_a_number, 1}});
  CHECK_CLOSE(grad({cross_entropy(ignored, make({-100}, int64))}, {ignored})[0], {0, 0});
  const Tensor slope = grad({cross_entropy(ignored, make({-100}, int64), {.reduction = "sum"})},
                            {ignored}, {.create_graph = true})[0];
  CHECK_CLOSE(grad({slope.sum()}, {ignored})[0], {0, 0});

  const Tensor x = make({-3, 0.5, 1000}), y = make({0, 1, 1});
  CHECK_CLOSE(mse_loss(x, y, {"none"}), {9, 0.25, 998001});
  CHECK_CLOSE(l1_loss(x, y, {"sum"}), make(1002.5));
  CHECK_CLOSE(huber_loss(x, y, {"none", 2}), {4, 0.125, 1996});
  CHECK_CLOSE(binary_cross_entropy_with_logits(x, y, {.pos_weight = make(2)}),
              make((std::log1p(std::exp(-3)) + 2 * std::log1p(std::exp(-0.5))) / 3), 1e-12);
  CHECK_GRADIENTS(
      [](const Tensors& in) {
        return mse_loss(in[0], in[1]) + l1_loss(in[0], in[1]) + huber_loss(in[0], in[1]) +
               binary_cross_entropy_with_logits(in[0], in[1]);
      },
      {make({-3, 0, 0.4}), make({0.25, 0.5, 1})});
  CHECK_FAILS(mse_loss(x, y.unsqueeze(1)), "mse_loss", "(3, 1)");
  CHECK_FAILS(l1_loss(x, y, {"average"}), "l1_loss", "average");
}

TEST_CASE("dropout, embeddings and initialisers") {
  manual_seed(5);
  const nn::Dropout drop(0.25);
  const Tensor x = ones({100, 400}, on(float32, true));
  const Tensor thinned = drop(x);
  CHECK_CLOSE((thinned == 0).to(float32).mean(), Values{0.25}, 0.01);
  CHECK_CLOSE(thinned.amax(), {4.0 / 3}, 1e-6);
  CHECK_CLOSE(grad({thinned.sum()}, {x})[0], thinned);
  CHECK_CLOSE(dropout(x, 1), zeros_like(x));
  drop.eval();
  CHECK_CLOSE(drop(x), x);

  const nn::Embedding table(3, 1, {.padding_idx = -1});
  table.to(device);
  const Tensor rows = table(make({{2, 0}, {0, 1}}, int32));
  CHECK_CLOSE(rows, table.weight.index_select(0, make({2, 0, 0, 1}, int64)).reshape({2, 2, 1}));
  CHECK_CLOSE(rows[0][0], Values{0});
  CHECK_CLOSE(grad({rows.sum()}, {table.weight})[0], {2, 1, 0});
  CHECK_FAILS(table(make({-1}, int64)), "out of range");

  const Tensor weight = x.detach().reshape({100, 100, 2, 2}).requires_grad_();
  CHECK_CLOSE(nn::init::xavier_uniform_(weight, 2).var() * 100, Values{1}, 0.03);
  CHECK_CLOSE(nn::init::xavier_normal_(x).var() * 250, Values{1}, 0.03);
  // The largest of 40,000 draws falls short of the bound by 5e-5 of it on average.
  CHECK_CLOSE(nn::init::kaiming_uniform_(weight).amax(), {std::sqrt(6.0 / 400)}, 5e-4);
  CHECK_CLOSE(nn::init::kaiming_normal_(x, 1).var() * 400, Values{1}, 0.03);
}

TEST_CASE("layers apply their functions, and print their settings") {
  const Tensor x = randn({2, 2, 4, 4}, on(float32));
  const nn::Conv2d conv(2, 4, {3, 1}, {.padding = 1, .groups = 2});
  const nn::Sequential net(conv, nn::GELU({"tanh"}), nn::MaxPool2d(2), nn::LeakyReLU(0.5),
                           nn::AvgPool2d({2, 1}), nn::ELU(2), nn::Flatten(), nn::LayerNorm(12),
                           nn::SiLU(), nn::RMSNorm(12), nn::Softplus(2), nn::Tanh(), nn::Sigmoid());
  net.to(device);
  const Tensor pooled =
      max_pool2d(gelu(conv2d(x, conv.weight, conv.bias, {.padding = 1, .groups = 2}), {"tanh"}), 2);
  const Tensor rows = elu(avg_pool2d(leaky_relu(pooled, 0.5), {2, 1}), 2).flatten(1);
  CHECK_CLOSE(net(x), sigmoid(tanh(softplus(rms_norm(silu(layer_norm(rows, {12})), {12}), 2))),
              1e-6);
  std::ostringstream summary;
  summary << net;
  for (const char* label : {"Conv2d(2, 4, (3, 1), padding=1, groups=2)", "GELU(approximate=tanh)",
                            "MaxPool2d(2)", "LayerNorm(12)"})
    CHECK(summary.str().find(label) != std::string::npos);
}

TEST_CASE("autocast multiplies in bfloat16, and keeps weights and losses float32") {
  manual_seed(6);
  const nn::Sequential net(nn::Conv2d(1, 4, 3), nn::BatchNorm2d(4), nn::Flatten(),
                           nn::Linear(16, 8), nn::LayerNorm(8), nn::MultiheadAttention(8, 2));
  net.to(device);
  const Tensor x = randn({6, 1, 4, 4}, on(float32)), labels = arange(6, on(int64));
  const Tensor outside = cross_entropy(net(x), labels);
  const Tensors exact = grad({outside}, net.parameters(), {.retain_graph = true});
  {
    const Autocast guard;
    CHECK_SAME_BITS(grad({outside}, net.parameters())[0], exact[0]);
    CHECK(net(x).dtype() == bfloat16);
    CHECK(matmul(x.to(float64), x.to(float64)).dtype() == float64);
    const Tensor narrow = x.to(bfloat16);
    for (const Tensor& wide :
         {softmax(narrow, 0), layer_norm(narrow, {4}), mse_loss(narrow, narrow)})
      CHECK(wide.dtype() == float32);
    const Autocast suspended(false);
    CHECK(net(x).dtype() == float32);
  }
  const Tensor loss = [&] {
    const Autocast guard;
    return cross_entropy(checkpoint(net, x), labels);
  }();
  CHECK(loss.dtype() == float32);
  loss.backward();
  for (std::size_t i = 0; i < exact.size(); ++i) {
    CHECK(net.parameters()[i].grad().dtype() == float32);
    CAPTURE(i);
    // Each element is a sum of rounded terms. The batch norm cancels all those of the first bias.
    const auto terms = abs(exact[i == 1 ? 0 : i]).amax().item<double>();
    CHECK_CLOSE(net.parameters()[i].grad(), exact[i], 0.02, std::min(1.0, terms));
  }
}

TEST_CASE("a norm's gradient is right where the variance is beyond float32") {
  const auto gradient = [](DType dtype, bool create_graph) {
    const Tensor x = leaf({1e24, 2e24, 4e24}, dtype);
    return grad({layer_norm(x, {3})[0]}, {x}, {.create_graph = create_graph})[0].to(float64) * 1e25;
  };
  for (const bool create_graph : {false, true})
    CHECK_CLOSE(gradient(float32, create_graph), gradient(float64, false), 1e-5);
}
