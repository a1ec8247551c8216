#include "autograd/record.hpp"
#include "ops/autocast.hpp"
#include "ops/factories.hpp"

#include <spool/autograd.hpp>
#include <spool/functional.hpp>
#include <spool/fuse.hpp>
#include <spool/nn/functional.hpp>

#include <cmath>

namespace spool {

using namespace detail;

namespace {

constexpr std::string_view attention_op = "scaled_dot_product_attention";

/// Holds a score for every pair of positions.
Tensor attend_by_matmul(const Tensor& query, const Tensor& key, const Tensor& value,
                        const AttentionOptions& options) {
  const Tensor& mask = options.attn_mask;
  const Tensor products = matmul(widened(query), widened(key).transpose(-1, -2));
  if (mask.defined() && !broadcasts_to(mask.shape(), products.shape()))
    fail(attention_op, "a mask of shape ", mask.shape(),
         " does not broadcast to the scores' shape ", products.shape());
  const auto score = fuse([&](Expr product, Expr row, Expr column) {
    Expr result = product * *options.scale;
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
  return matmul(dropout(weights.to(value.dtype()), options.dropout_p), value);
}

/// Uninitialised, with the heads side by side in memory, which is how projections take them.
Tensor allocate_heads(const Shape& shape, Device device) {
  return allocate({shape[0], shape[2], shape[1], shape[3]}, float32, device)
      .transpose(1, 2)
      .detach();
}

/// For (batch, heads, positions, features) of float32.
Tensor attend_in_blocks(const Tensor& query, const Tensor& key, const Tensor& value, double scale,
                        bool is_causal) {
  const Tensor out =
      allocate_heads({query.size(0), query.size(1), query.size(2), value.size(3)}, query.device());
  const Tensor norms =
      allocate({query.size(0), query.size(1), 2, query.size(2)}, float32, query.device());
  backend_of(out.device())
      .attend({impl(query), impl(key), impl(value), impl(out), impl(norms), scale, is_causal});
  return record(
      attention_op, out, {save(query), save(key), save(value), save(norms)}, [=](Pass& pass) {
        const std::array inputs{pass.saved(0), pass.saved(1), pass.saved(2)};
        std::array<Tensor, 3> grads;
        if (pass.create_graph()) {
          // Views of their own, so that each gets only its share where two are one tensor.
          std::vector<Tensor> own;
          own.reserve(inputs.size());
          for (const Tensor& input : inputs)
            own.push_back(input.requires_grad() ? input.reshape(input.shape())
                                                : input.detach().requires_grad_());
          const Tensor again =
              attend_by_matmul(own[0], own[1], own[2], {.is_causal = is_causal, .scale = scale});
          std::copy_n(
              grad({again}, own, {.grad_outputs = {pass.grad()}, .create_graph = true}).begin(), 3,
              grads.begin());
        } else {
          for (std::size_t i = 0; i < 3; ++i)
            grads[i] = allocate_heads(pass.shape(i), inputs[i].device());
          const std::array<View, 3> targets{impl(grads[0]), impl(grads[1]), impl(grads[2])};
          backend_of(grads[0].device())
              .attend({impl(inputs[0]), impl(inputs[1]), impl(inputs[2]), impl(pass.grad()),
                       impl(pass.saved(3)), scale, is_causal, &targets});
        }
        for (std::size_t i = 0; i < 3; ++i) pass.send(i, std::move(grads[i]));
      });
}

}  // namespace

Tensor scaled_dot_product_attention(const Tensor& query, const Tensor& key, const Tensor& value,
                                    const AttentionOptions& options) {
  constexpr std::string_view op = attention_op;
  const OpScope scope(op);
  const Tensor q = autocast_down(query), k = autocast_down(key), v = autocast_down(value);
  const Autocast suspended(false);
  check_alike(op, q, k);
  check_alike(op, q, v);
  check_dtype(op, q.dtype(), dtypes::floating);
  if (std::min({q.dim(), k.dim(), v.dim()}) < 2 || q.size(-1) != k.size(-1) ||
      k.size(-2) != v.size(-2) || !batches_broadcast(q.shape(), k.shape()) ||
      !batches_broadcast(q.shape(), v.shape()) || !batches_broadcast(k.shape(), v.shape()))
    fail(op, "shapes ", q.shape(), ", ", k.shape(), " and ", v.shape(),
         " are not (..., queries, features), (..., keys, features) and (..., keys, outputs)");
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
  if (backend_of(q.device()).attends() && q.dtype() != float64 && !options.attn_mask.defined() &&
      options.dropout_p == 0 && has_heads_of_query(q) && has_heads_of_query(k) &&
      has_heads_of_query(v))
    return attend_in_blocks(widened(q), widened(k), widened(v), *settled.scale, options.is_causal)
        .to(q.dtype());
  return attend_by_matmul(q, k, v, settled);
}

}  // namespace spool
