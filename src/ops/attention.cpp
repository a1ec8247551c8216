#include "ops/family.hpp"

namespace spool {

using namespace detail;

namespace {

constexpr std::string_view attention_op = "scaled_dot_product_attention";

/// Holds a score for every pair of positions.
Tensor attend_by_matmul(const Tensor& query, const Tensor& key, const Tensor& value,
                        const AttentionOptions& options) {
  const auto wide = [](const Tensor& x) {
    return cast_keeping_repeats(x, compute_type(x.dtype()));
  };
  const Tensor mask = wants_grad(options.attn_mask) ? wide(options.attn_mask) : options.attn_mask;
  // A scale that shrinks comes first, as a product could overflow where its score does not.
  const double scale = *options.scale;
  const bool shrinks = std::abs(scale) < 1;
  const Tensor products =
      matmul(shrinks ? wide(query) * scale : wide(query), wide(key).transpose(-1, -2));
  if (mask.defined() && !broadcasts_to(mask.shape(), products.shape()))
    fail(attention_op, "a mask of shape ", mask.shape(),
         " does not broadcast to the scores' shape ", products.shape());
  const auto score = fuse([&](Expr product, Expr row, Expr column) {
    Expr result = shrinks ? product : product * scale;
    if (mask.defined())
      result = mask.dtype() == boolean ? where(mask, result, -HUGE_VAL)
                                       : (result + mask).to(result.dtype());
    return options.is_causal ? where(column <= row, result, -HUGE_VAL) : result;
  });
  const Tensor scores = score(products, iota(query.size(-2), key.device()).unsqueeze(1),
                              iota(key.size(-2), key.device()));
  Tensor weights;
  if (mask.defined() && scores.numel() != 0) {
    const Tensor is_blind = scores.detach().amax(-1, true) == -HUGE_VAL;
    weights = where(is_blind, 0, softmax(where(is_blind, 0, scores), -1));
  } else {
    weights = softmax(scores, -1);
  }
  // float16 has too little range for the weights of many keys, and for their gradients.
  const Tensor values = value.dtype() == float16 ? wide(value) : value;
  return matmul(dropout(weights.to(values.dtype()), options.dropout_p), values).to(value.dtype());
}

/// Uninitialised, with the heads side by side in memory, which is how projections take them.
Tensor allocate_heads(const Shape& shape, Device device) {
  return allocate({shape[0], shape[2], shape[1], shape[3]}, float32, device)
      .transpose(1, 2)
      .detach();
}

/// For (batch, heads, positions, features) of float32.
struct AttendInBlocks {
  static constexpr Info info{attention_op};
  double scale;
  bool is_causal;

  Tensor forward(Saver saver, const Tensor& query, const Tensor& key, const Tensor& value) const {
    Tensor out = allocate_heads({query.size(0), query.size(1), query.size(2), value.size(3)},
                                query.device());
    const Tensor norms =
        allocate({query.size(0), query.size(1), 2, query.size(2)}, float32, query.device());
    launch(task::Attend{impl(query), impl(key), impl(value), impl(out), impl(norms), scale,
                        is_causal});
    for (const Tensor* input : {&query, &key, &value}) saver.save(*input);
    saver.keep(norms);
    return out;
  }

  void backward(const Tensor& g, Input query, Input key, Input value, const Tensor& norms) const {
    std::vector<Tensor> inputs{query.value(), key.value(), value.value()};
    std::vector<Tensor> grads;
    if (creates_graph()) {
      // Views of their own, so that each gets only its share where two are one tensor.
      for (Tensor& input : inputs)
        input =
            input.requires_grad() ? input.reshape(input.shape()) : input.detach().requires_grad_();
      const Tensor again = attend_by_matmul(inputs[0], inputs[1], inputs[2],
                                            {.is_causal = is_causal, .scale = scale});
      grads = grad({again}, inputs, {.grad_outputs = {g}, .create_graph = true});
    } else {
      for (const Tensor& input : inputs) grads.push_back(allocate_heads(input.shape(), g.device()));
      const std::array<const View*, 3> targets{&impl(grads[0]), &impl(grads[1]), &impl(grads[2])};
      launch(task::Attend{impl(inputs[0]), impl(inputs[1]), impl(inputs[2]), impl(g), impl(norms),
                          scale, is_causal, targets});
    }
    query.send(std::move(grads[0]));
    key.send(std::move(grads[1]));
    value.send(std::move(grads[2]));
  }
};

void check_shapes(const Shape& q, const Shape& k, const Shape& v) {
  const auto back = [](const Shape& shape, std::size_t n) { return shape[shape.size() - n]; };
  if (std::min({q.size(), k.size(), v.size()}) < 2 || back(q, 1) != back(k, 1) ||
      back(k, 2) != back(v, 2))
    fail(attention_op, "shapes ", q, ", ", k, " and ", v,
         " are not (..., queries, features), (..., keys, features) and (..., keys, outputs)");
  const auto check_pair = [&](const char* first, const Shape& a, const char* second,
                              const Shape& b) {
    if (batches_broadcast(a, b)) return;
    if (std::min(a.size(), b.size()) > 3 && back(a, 3) != back(b, 3) && back(a, 3) != 1 &&
        back(b, 3) != 1)
      fail(attention_op, "the ", first, " of shape ", a, " has ", back(a, 3), " heads, and the ",
           second, " of shape ", b, " has ", back(b, 3),
           "; the numbers of heads must be equal or 1, so repeat each head that a group shares");
    fail(attention_op, "the batches or heads of the ", first, ", of shape ", a, ", and of the ",
         second, ", of shape ", b, ", do not broadcast");
  };
  check_pair("query", q, "key", k);
  check_pair("query", q, "value", v);
  check_pair("key", k, "value", v);
}

}  // namespace

Tensor scaled_dot_product_attention(const Tensor& query, const Tensor& key, const Tensor& value,
                                    const AttentionOptions& options) {
  constexpr std::string_view op = attention_op;
  const auto body = [&](const Tensor& q, const Tensor& k, const Tensor& v) {
    check_alike(op, q, k);
    check_alike(op, q, v);
    check_dtype(op, q.dtype(), dtypes::floating);
    check_shapes(q.shape(), k.shape(), v.shape());
    if (options.attn_mask.defined()) {
      check_same_device(op, impl(q), impl(options.attn_mask));
      check_dtype(op, options.attn_mask.dtype(), dtypes::floating | DTypeSet{boolean});
    }
    AttentionOptions settled = options;
    settled.scale =
        options.scale.value_or(1 / std::sqrt(std::max(static_cast<double>(q.size(-1)), 1.0)));

    const auto has_heads_of_query = [&](const Tensor& x) {
      return x.dim() == 4 && x.numel() != 0 && x.size(0) == q.size(0) && x.size(1) == q.size(1);
    };
    if (supports<task::Attend>(q.device(), compute_type(q.dtype())) &&
        !options.attn_mask.defined() && options.dropout_p == 0 && has_heads_of_query(q) &&
        has_heads_of_query(k) && has_heads_of_query(v))
      return apply(AttendInBlocks{*settled.scale, options.is_causal}, widened(q), widened(k),
                   widened(v))
          .to(q.dtype());
    return attend_by_matmul(q, k, v, settled);
  };
  return composite({op, Precision::narrow}, body, query, key, value);
}

void detail::add_attention(Registry& registry) {
  using namespace row;
  using Options = AttentionOptions;
  registry.add(
      {attention_op, "out = softmax(query transpose(key) / sqrt(features) + mask) value"},
      scaled_dot_product_attention, input("query", "(..., queries, features)"),
      input("key", "(..., keys, features)"), input("value", "(..., keys, outputs)"),
      options(
          Member{&Options::attn_mask, input("mask", "real, boolean or undefined")},
          Member{&Options::is_causal, attribute<bool>("is_causal", 0, "1 hides later keys")},
          Member{&Options::dropout_p,
                 attribute<double>("dropout_p", 0, "the share of weights to drop")},
          Member{&Options::scale, attribute<std::optional<double>>(
                                      "scale", NAN, "of the scores; NaN for 1 / sqrt(features)")}));
}

}  // namespace spool
