#include "ops/family.hpp"
#include "ops/random_stream.hpp"
#include "program/trace.hpp"

#include <numeric>

namespace spool {

using namespace detail;

namespace {

constexpr std::string_view attention_op = "scaled_dot_product_attention";

/// 1 if x has no such dimension.
std::int64_t heads_of(const Shape& x) { return x.size() < 3 ? 1 : x[x.size() - 3]; }

/// Whether each head of x can serve a group of `heads`.
bool serves_groups(const Shape& x, std::int64_t heads) {
  return x.size() >= 3 && heads_of(x) != 0 && heads % heads_of(x) == 0;
}

Shape with_last_three(Shape shape, const Shape& last) {
  while (shape.size() < 3) shape = inserted(shape, 0, 1);
  std::copy(last.begin(), last.end(), shape.end() - 3);
  return shape;
}

/// a b, where the rows of a group of a's heads go together, so that their head of b is read once.
Tensor matmul_by_groups(const Tensor& a, const Tensor& b) {
  const std::int64_t heads = heads_of(a.shape()), shared = heads_of(b.shape());
  if (heads == shared || !serves_groups(b.shape(), heads)) return matmul(a, b);
  const Tensor products = matmul(
      a.reshape(with_last_three(a.shape(), {shared, heads / shared * a.size(-2), a.size(-1)})), b);
  return products.reshape(with_last_three(products.shape(), {heads, a.size(-2), b.size(-1)}));
}

/// Holds a score for every pair of positions.
Tensor attend_by_matmul(const Tensor& query, const Tensor& key, const Tensor& value,
                        const Tensor& any_mask, const task::Weighting& weighting) {
  const auto wide = [](const Tensor& x) {
    return cast_keeping_repeats(x, compute_type(x.dtype()));
  };
  const Tensor mask = wants_grad(any_mask) ? wide(any_mask) : any_mask;
  // A scale that shrinks comes first, as a product could overflow where its score does not.
  const double scale = weighting.scale;
  const bool shrinks = std::abs(scale) < 1;
  Tensor scores =
      matmul_by_groups(shrinks ? wide(query) * scale : wide(query), wide(key).transpose(-1, -2));
  const auto score = fuse([&](Expr product) {
    Expr result = shrinks ? product : product * scale;
    if (mask.defined())
      result = mask.dtype() == boolean ? where(mask, result, -HUGE_VAL)
                                       : (result + mask).to(result.dtype());
    if (!weighting.diagonal) return result;
    const Expr row = Trace::current().tensor(iota(query.size(-2), key.device()).unsqueeze(1));
    return where(iota(key.size(-2), key.device()) <= row + *weighting.diagonal, result, -HUGE_VAL);
  });
  if (!shrinks || mask.defined() || weighting.diagonal) scores = score(scores);
  Tensor weights;
  if ((mask.defined() || weighting.diagonal.value_or(0) < 0) && scores.numel() != 0) {
    const Tensor is_blind = scores.detach().amax(-1, true) == -HUGE_VAL;
    weights = where(is_blind, 0, softmax(where(is_blind, 0, scores), -1));
  } else {
    weights = softmax(scores, -1);
  }
  // float16 has too little range for the weights of many keys, and for their gradients.
  const Tensor values = value.dtype() == float16 ? wide(value) : value;
  return matmul_by_groups(dropout(weights.to(values.dtype()), weighting.dropout_p), values)
      .to(value.dtype());
}

/// Uninitialised, with the heads side by side in memory, which is how projections take them.
Tensor allocate_heads(const Shape& shape, const Tensor& model) {
  return allocate({shape[0], shape[2], shape[1], shape[3]}, model.dtype(), model.device())
      .transpose(1, 2)
      .detach();
}

/// While it lives, a draw starts at one position, and leaves the stream where it is.
struct Redraw final : RandomScope {
  explicit Redraw(RandomPosition position) : position(position) {}
  RandomPosition reserve(std::int64_t /*count*/) override { return position; }

  RandomPosition position;
};

/// For the operands of `task::Attend`.
struct AttendInBlocks {
  static constexpr Info info{attention_op};
  task::Weighting weighting;
  bool packed;  ///< The result is contiguous, rather than as `allocate_heads` lays it out.

  Tensor forward(Saver saver, const Tensor& query, const Tensor& key, const Tensor& value,
                 const Tensor& mask) const {
    const Shape shape{query.size(0), query.size(1), query.size(2), value.size(3)};
    Tensor out =
        packed ? allocate(shape, query.dtype(), query.device()) : allocate_heads(shape, query);
    const Tensor norms = allocate({shape[0], shape[1], 2, shape[2]}, float32, query.device());
    launch(task::Attend{impl(query), impl(key), impl(value), Access::get(mask), impl(out),
                        impl(norms), weighting});
    for (const Tensor* input : {&query, &key, &value, &mask}) saver.save(*input);
    saver.keep(norms);
    return out;
  }

  void backward(const Tensor& g, Input query, Input key, Input value, Input saved_mask,
                const Tensor& norms) const {
    std::vector<Tensor> inputs{query.value(), key.value(), value.value()};
    const Tensor mask = saved_mask.value();
    std::vector<Tensor> grads;
    if (creates_graph()) {
      // Views of their own, so that each gets only its share where two are one tensor.
      for (Tensor& input : inputs)
        input =
            input.requires_grad() ? input.reshape(input.shape()) : input.detach().requires_grad_();
      const Redraw redraw(weighting.key_and_counter);
      const Tensor again = attend_by_matmul(inputs[0], inputs[1], inputs[2], mask, weighting);
      grads = grad({again}, inputs, {.grad_outputs = {g}, .create_graph = true});
    } else {
      for (const Tensor& input : inputs) grads.push_back(allocate_heads(input.shape(), g));
      const std::array<const View*, 3> targets{&impl(grads[0]), &impl(grads[1]), &impl(grads[2])};
      launch(task::Attend{impl(inputs[0]), impl(inputs[1]), impl(inputs[2]), Access::get(mask),
                          impl(g), impl(norms), weighting, targets});
    }
    query.send(std::move(grads[0]));
    key.send(std::move(grads[1]));
    value.send(std::move(grads[2]));
  }
};

/// The shapes of one call, each of which ends in (heads, queries, something) or the last two.
struct Shapes {
  Shape scores;
  Shape result;
};

/// Whether `task::Attend` takes the call, and is the better way.
bool suits_blocks(const Tensor& q, const Tensor& k, const Tensor& v,
                  const AttentionOptions& options, const Shapes& shapes) {
  // A few queries would leave the vectors empty, and have few scores anyway.
  constexpr std::int64_t least_queries = 5;
  const bool draws_for_each_result = erased(shapes.scores, shapes.scores.size() - 1) ==
                                     erased(shapes.result, shapes.result.size() - 1);
  const double p = options.dropout_p;
  const bool fits = !queues_tasks(q.device()) ||
                    std::max(q.size(-1), v.size(-1)) <= task::Attend::most_queued_features;
  return supports<task::Attend>(q.device(), compute_type(q.dtype())) && fits &&
         std::min({q.numel(), k.numel(), v.numel()}) != 0 && q.size(-2) >= least_queries &&
         !wants_grad(options.attn_mask) &&
         (p == 0 || (draws_for_each_result && Observer::replaying() == nullptr &&
                     MappedCall::innermost == nullptr));
}

Tensor attend_in_blocks(const Tensor& q, const Tensor& k, const Tensor& v, Tensor mask,
                        task::Weighting weighting, const Shapes& shapes) {
  const auto as_batch = [&](const Tensor& x, std::int64_t heads) {
    const Shape whole = with_last_three(shapes.result, {heads, x.size(-2), x.size(-1)});
    if (whole.size() == 4 && x.shape() == whole) return x;
    Tensor all = x;
    // The key and the value may have different numbers of heads.
    if (const std::int64_t own = heads_of(x.shape()); own != heads && own != 1)
      all = x.index_select(-3, floor_divide(iota(heads, x.device()), heads / own));
    return all.expand(whole).reshape({-1, heads, x.size(-2), x.size(-1)});
  };
  const std::int64_t heads = heads_of(shapes.result);
  const std::int64_t shared = std::lcm(heads_of(k.shape()), heads_of(v.shape()));
  const auto taken = [](const Tensor& x) {
    return supports<task::Attend>(x.device(), x.dtype()) ? x : widened(x);
  };
  const Tensor queries = as_batch(taken(q), heads);
  if (mask.defined()) {
    mask = without_repeats(mask);
    // The caller may change a mask that is added, as the gradient of a sum does not read its terms.
    if (mask.dtype() != boolean)
      mask = mask.dtype() == float32 && grad_enabled ? mask.clone() : mask.to(float32);
    while (mask.dim() < 2) mask = mask.unsqueeze(0);
    mask = as_batch(mask, heads_of(mask.shape())).expand({-1, heads, q.size(-2), k.size(-2)});
  }
  if (weighting.dropout_p != 0)
    weighting.key_and_counter = reserve_random_blocks(ceil_div(count_elements(shapes.scores), 4));
  const auto has_heads_of_query = [&](const Tensor& x) {
    return x.dim() == 4 && x.size(0) == queries.size(0) && x.size(1) == heads;
  };
  // `data_ptr` shows the layout, so which calls give which stays the same from release to release.
  const bool packed = queues_tasks(q.device()) || mask.defined() || weighting.dropout_p != 0 ||
                      !std::ranges::all_of(std::array{q, k, v}, has_heads_of_query);
  const Tensor out = apply(AttendInBlocks{weighting, packed}, queries, as_batch(taken(k), shared),
                           as_batch(taken(v), shared), mask);
  return (packed ? out.reshape(shapes.result) : out).to(q.dtype());
}

Shapes checked_shapes(const Shape& q, const Shape& k, const Shape& v, bool enable_gqa) {
  const auto back = [](const Shape& shape, std::size_t n) { return shape[shape.size() - n]; };
  if (std::min({q.size(), k.size(), v.size()}) < 2 || back(q, 1) != back(k, 1) ||
      back(k, 2) != back(v, 2))
    fail(attention_op, "shapes ", q, ", ", k, " and ", v,
         " are not (..., queries, features), (..., keys, features) and (..., keys, outputs)");
  // x's batch and heads as the queries see them, and then a matrix of one element.
  const auto spread = [&](Shape x) {
    if (enable_gqa && serves_groups(x, heads_of(q))) x[x.size() - 3] = heads_of(q);
    std::fill(x.end() - 2, x.end(), 1);
    return x;
  };
  const auto check_pair = [&](const char* first, const Shape& a, const char* second,
                              const Shape& b) {
    if (batches_broadcast(spread(a), spread(b))) return;
    const auto [fewer, more] = std::minmax({heads_of(spread(a)), heads_of(spread(b))});
    if ((enable_gqa || std::min(a.size(), b.size()) > 3) && fewer != more && fewer != 1 &&
        more != 1)
      fail(attention_op, "the ", first, " of shape ", a, " has ", back(a, 3), " heads, and the ",
           second, " of shape ", b, " has ", back(b, 3),
           enable_gqa ? "; the query's number must be a multiple of the others"
                      : "; the numbers of heads must be equal or 1, so repeat each head that a "
                        "group shares, or pass {.enable_gqa = true}");
    fail(attention_op, "the batches or heads of the ", first, ", of shape ", a, ", and of the ",
         second, ", of shape ", b, ", do not broadcast");
  };
  check_pair("query", q, "key", k);
  check_pair("query", q, "value", v);
  check_pair("key", k, "value", v);
  const Shape batch = broadcast(attention_op, spread(q), spread(k));
  return {
      broadcast(attention_op, batch, {back(q, 2), back(k, 2)}),
      broadcast(attention_op, broadcast(attention_op, batch, spread(v)), {back(q, 2), back(v, 1)})};
}

}  // namespace

Tensor scaled_dot_product_attention(const Tensor& query, const Tensor& key, const Tensor& value,
                                    const AttentionOptions& options) {
  constexpr std::string_view op = attention_op;
  const auto body = [&](const Tensor& q, const Tensor& k, const Tensor& v) {
    check_alike(op, q, k);
    check_alike(op, q, v);
    check_dtype(op, q.dtype(), dtypes::floating);
    const Shapes shapes = checked_shapes(q.shape(), k.shape(), v.shape(), options.enable_gqa);
    if (!(options.dropout_p >= 0 && options.dropout_p <= 1))
      fail(op, "dropout_p must be from 0 to 1, not ", options.dropout_p);
    const Tensor& mask = options.attn_mask;
    if (mask.defined()) {
      check_same_device(op, impl(q), impl(mask));
      check_dtype(op, mask.dtype(), dtypes::floating | DTypeSet{boolean});
      if (!broadcasts_to(mask.shape(), shapes.scores))
        fail(op, "a mask of shape ", mask.shape(), " does not broadcast to the scores' shape ",
             shapes.scores);
    }
    task::Weighting weighting{.scale = options.scale.value_or(
                                  1 / std::sqrt(std::max(static_cast<double>(q.size(-1)), 1.0))),
                              .diagonal = {},
                              .dropout_p = options.dropout_p};
    if (options.is_causal || options.is_causal_from_end)
      weighting.diagonal = options.is_causal_from_end ? k.size(-2) - q.size(-2) : 0;
    return suits_blocks(q, k, v, options, shapes)
               ? attend_in_blocks(q, k, v, mask, weighting, shapes)
               : attend_by_matmul(q, k, v, mask, weighting);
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
                                      "scale", NAN, "of the scores; NaN for 1 / sqrt(features)")},
          Member{&Options::enable_gqa,
                 attribute<bool>("enable_gqa", 0, "1 lets groups of heads share a key and value")},
          Member{&Options::is_causal_from_end,
                 attribute<bool>("is_causal_from_end", 0,
                                 "1 hides later keys, counting from the last query and key")}));
}

}  // namespace spool
