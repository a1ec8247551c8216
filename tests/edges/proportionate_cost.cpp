// An op's memory, and the number of its launches, grow with what it reads and writes.
#include "catch.hpp"
#include "core/observer.hpp"
#include "support/testing.hpp"

using namespace testing;

namespace {

using Actions = std::vector<std::pair<const char*, std::function<void()>>>;

void check_peaks(const Actions& actions, std::size_t most_bytes) {
  for (const auto& [name, action] : actions) {
    CAPTURE(name);
    const auto before = memory_stats(cpu).live_bytes;
    reset_peak_memory_stats(cpu);
    action();
    CHECK(static_cast<std::size_t>(memory_stats(cpu).peak_bytes - before) < most_bytes);
  }
}

/// Counts the results of elementwise kernels.
struct Writes final : detail::Observer {
  void wrote(const detail::View& /*output*/) override { ++count; }
  int count = 0;
};

}  // namespace

TEST_CASE("an expanded tensor is never copied for a small result") {
  // 64 MB in either direction.
  const Tensor row = randn({1 << 14});
  for (const Tensor& x : {row.expand({1024, -1}), row.to(float64).expand({1024, -1}),
                          row.to(bfloat16).slice(0, 0, 1024).unsqueeze(1).expand({-1, 1 << 14})}) {
    CAPTURE(x.dtype());
    const Tensor picks = randint(0, 1024, {1024, 1}), column = row.to(x.dtype());
    check_peaks({{"sum", [&] { x.sum(1); }},
                 {"sum of rows", [&] { x.sum(0); }},
                 {"gather", [&] { x.gather(1, picks); }},
                 {"index_select", [&] { x.index_select(0, tensor({5})); }},
                 {"mean", [&] { x.mean(1); }},
                 {"prod", [&] { x.prod(1); }},
                 {"amax", [&] { x.amax(); }},
                 {"any", [&] { x.any(1); }},
                 {"var", [&] { x.var(0); }},
                 {"norm", [&] { x.norm(2, 1); }},
                 {"3-norm", [&] { x.norm(3, 1); }},
                 {"logsumexp", [&] { x.logsumexp(1); }},
                 {"argmax", [&] { x.argmax(); }},
                 {"max", [&] { x.max(1); }},
                 {"topk", [&] { x.topk(3); }},
                 {"segment_mean",
                  [&] {
                    segment_mean(x, tensor({0, 5, 1024}));
                  }},
                 {"matmul", [&] { matmul(x, column); }}},
                4 << 20);
    CHECK_CLOSE(matmul(x, column), matmul(x.clone(), column), 1e-2);
  }
}

TEST_CASE("picking from a slice, or adding into one, copies none of the rest") {
  for (const DType dtype : {float32, float16, int32, complex64}) {
    CAPTURE(dtype);
    const Tensor whole = zeros({20000, 129}, {dtype}), x = whole.slice(1, 1);
    const Tensor rows = randint(0, 20000, {64}), index = rows.unsqueeze(1).expand({64, 128});
    const Tensor source = ones({64, 128}, {dtype});
    check_peaks({{"index_select", [&] { x.index_select(0, rows); }},
                 {"embedding", [&] { embedding(rows, x); }},
                 {"gather", [&] { x.gather(0, index); }},
                 {"scatter_add_", [&] { whole.scatter_add_(0, index, source); }},
                 {"scatter_add_ into a slice", [&] { x.scatter_add_(0, index, source); }}},
                1 << 20);
    CHECK_CLOSE(whole.sum(), Values{2 * 64 * 128});
  }
  const Tensor weight = zeros({20000, 129}, {.requires_grad = true}), taped = weight * 2;
  const Tensor x = weight.slice(1, 1), mask = x > 0;
  mask[7][9] = true;
  check_peaks({{"on the tape",
                [&] {
                  taped.scatter_add_(0, tensor({{1}}), ones({1, 1}));
                }}},
              1 << 20);
  check_peaks({{"masked_select", [&] { x.masked_select(mask); }}}, 2 * mask.numel());
}

TEST_CASE("integer products of every shape are exact, in few launches and little memory") {
  manual_seed(1);
  const std::vector<std::pair<Shape, Shape>> shapes{
      {{200000}, {200000}},           {{3, 50000}, {50000}},
      {{50000}, {50000, 3}},          {{900, 300}, {300}},
      {{4, 1, 40000}, {4, 40000, 1}}, {{2, 1, 9, 3000}, {3, 3000, 5}},
      {{70, 40}, {40, 70}},           {{5000, 3}, {3, 2}}};
  for (const auto& [left, right] : shapes) {
    CAPTURE(left, right);
    const Tensor a = randint(-99, 99, left), b = randint(-99, 99, right);
    const Tensor exact = matmul(a.to(float64), b.to(float64)).to(int64);
    for (const DType dtype : {int8, int32, int64})
      CHECK_SAME_BITS(matmul(a.to(dtype), b.to(dtype)), exact.to(dtype));
    Writes writes;
    check_peaks({{"matmul", [&] { matmul(a, b); }}}, 1 << 20);
    CHECK(writes.count < 100);
  }
}
