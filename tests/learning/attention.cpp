// Attention in blocks, against its definition.
#include "catch.hpp"
#include "support/testing.hpp"

#include "backend/launch.hpp"

#include <random>

using namespace testing;

namespace {

Tensor by_definition(const Tensor& query, const Tensor& key, const Tensor& value,
                     const AttentionOptions& options) {
  const auto repeated = [&](const Tensor& x) {
    const std::int64_t heads = query.size(1);
    return x.index_select(1, floor_divide(arange(heads, on(int64)), heads / x.size(1)));
  };
  const std::int64_t queries = query.size(2), keys = key.size(2);
  Tensor scores = matmul(query, repeated(key).transpose(2, 3)) / std::sqrt(query.size(3));
  const Tensor& mask = options.attn_mask;
  if (mask.defined()) scores = mask.dtype() == boolean ? where(mask, scores, -inf) : scores + mask;
  if (options.is_causal || options.is_causal_from_end)
    scores = where(
        ones({queries, keys}, on(boolean)).tril(options.is_causal_from_end ? keys - queries : 0),
        scores, -inf);
  const Tensor is_blind = scores.amax(3, true) == -inf;
  const Tensor weights = where(is_blind, 0, softmax(where(is_blind, 0, scores), 3));
  return matmul(dropout(weights, options.dropout_p), repeated(value));
}

}  // namespace

TEST_CASE("attention with any mask, dropout and shared heads matches its definition") {
  for (unsigned seed = 0; seed < (device.is_cpu() ? 150 : 12); ++seed) {
    CAPTURE(seed);
    std::mt19937 engine(seed);
    const auto any_of = [&](const Shape& values) { return values[engine() % values.size()]; };
    const std::int64_t batch = any_of({1, 2}), shared = any_of({1, 2, 3}),
                       heads = shared * any_of({1, 1, 2, 3});
    const std::int64_t queries = any_of({1, 3, 5, 32, 45, 70}), keys = any_of({1, 6, 33, 131}),
                       features = any_of({1, 8, 35});
    manual_seed(seed);
    Tensors in;
    for (const Shape& shape :
         {Shape{batch, heads, queries, features}, Shape{batch, shared, keys, features},
          Shape{batch, seed % 3 == 0 ? heads / shared : shared, keys, 5}})
      in.push_back(laid_out(randn(shape, on(float32)), every_layout[engine() % 4])
                       .detach()
                       .requires_grad_());
    AttentionOptions options{.dropout_p = engine() % 3 != 0 ? 0
                                          : seed % 8 == 0   ? 1
                                                            : 0.3,
                             .is_causal = engine() % 4 == 0,
                             .enable_gqa = true,
                             .is_causal_from_end = engine() % 4 == 0};
    if (const unsigned kind = engine() % 3; kind != 0) {
      const Shape shape{any_of({1, batch}), any_of({1, heads}), any_of({1, queries}),
                        any_of({1, keys, keys})};
      const Tensor seen = laid_out(rand(shape, on(float32)) < 0.7, every_layout[engine() % 4]);
      options.attn_mask = kind == 1 ? seen : where(seen, randn(shape, on(float32)), -inf);
    }
    const Tensor direction = randn({batch, heads, queries, 5}, on(float32));
    const bool twice = seed % 5 == 0;
    const auto results_of = [&](const auto& attend) {
      manual_seed(seed);
      const Tensor out = attend(in[0], in[1], in[2], options);
      Tensors all = grad({out}, in, {.grad_outputs = {direction}, .create_graph = twice});
      if (twice) all.push_back(grad({(all[0] * all[0]).sum()}, {in[1]})[0]);
      all.insert(all.end(), {out, rand({2}, on(float32))});
      return all;
    };
    const Tensors actual = results_of(scaled_dot_product_attention),
                  expected = results_of(by_definition);
    for (std::size_t i = 0; i < actual.size(); ++i) CHECK_CLOSE(actual[i], expected[i], 1e-4, 1);
  }
}

TEST_CASE("heads are shared only when that is asked for, and in whole groups") {
  const Tensor query = ones({1, 4, 2, 3}, on(float32));
  const Tensor two = ones({1, 2, 5, 3}, on(float32)), three = ones({1, 3, 5, 3}, on(float32));
  CHECK_FAILS(scaled_dot_product_attention(query, two, two), "4 heads", "enable_gqa");
  CHECK_FAILS(scaled_dot_product_attention(query, three, three, {.enable_gqa = true}), "multiple");
  CHECK_FAILS(scaled_dot_product_attention(query, query, query, {.dropout_p = 2}), "dropout_p");
}

TEST_CASE("attention in blocks takes memory linear in the sequence") {
  if (!detail::supports<detail::task::Attend>(device, float32)) return;
  const std::int64_t positions = device.is_cpu() ? 1024 : 256;
  const Tensor query = randn({1, 4, positions, 8}, on(float32, true)),
               key = randn({1, 2, positions, 8}, on(float32, true));
  const Tensor mask = rand({positions}, on(float32)) < 0.9;
  const int threads = get_num_threads();
  set_num_threads(2);
  reset_peak_memory_stats(device);
  const std::int64_t before = memory_stats(device).live_bytes;
  scaled_dot_product_attention(query, key, key,
                               {.attn_mask = mask, .dropout_p = 0.1, .enable_gqa = true})
      .sum()
      .backward();
  set_num_threads(threads);
  // Less than the scores of one of the four heads.
  CHECK(memory_stats(device).peak_bytes - before < 4 * positions * positions);
}
