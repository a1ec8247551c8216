// Sorting, running sums and ragged batches, against plain loops.
#include "catch.hpp"
#include "support/testing.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>

using namespace testing;

namespace {

/// Many ties, and for floats the special values.
Tensor awkward(const Shape& shape, DType dtype) {
  const Tensor x = randint(dtype <= uint8 ? 0 : -40, dtype == boolean ? 2 : 40, shape, on(dtype));
  if (!is_floating_point(dtype)) return x;
  return where(
      x == 1, -0.0,
      where(x == 2, not_a_number, where(x == 3, -not_a_number, where(abs(x) == 4, x * inf, x))));
}

/// The order of each lane, by the standard library.
Tensor stable_order(const Tensor& x, std::int64_t dim, bool descending) {
  const Tensor rows = x.transpose(dim, -1);
  const Values all = values(rows);
  std::vector<std::int64_t> order(all.size());
  for (std::size_t start = 0; start < all.size(); start += rows.size(-1)) {
    const auto lane = std::span(order).subspan(start, rows.size(-1));
    std::iota(lane.begin(), lane.end(), 0);
    std::stable_sort(lane.begin(), lane.end(), [&](std::int64_t i, std::int64_t j) {
      const double a = all[start + (descending ? j : i)], b = all[start + (descending ? i : j)];
      return a < b || (std::isnan(b) && !std::isnan(a));
    });
  }
  return from_vector(order, rows.shape(), {.device = device}).transpose(dim, -1);
}

void check_order(const Tensor& x, std::int64_t dim, bool descending) {
  CAPTURE(x.dtype(), x.shape(), dim, descending);
  const Tensor expected = stable_order(x, dim, descending);
  const auto [sorted, indices] = x.sort(dim, descending);
  CHECK_SAME_BITS(indices, expected);
  CHECK_SAME_BITS(sorted, x.gather(dim, expected));
  CHECK_SAME_BITS(x.argsort(dim, descending), expected);
  for (const std::int64_t k : {0, 1, 3}) {
    const ValuesAndIndices top = x.topk(k, dim, descending);
    CHECK_SAME_BITS(top.indices, expected.slice(dim, 0, k));
    CHECK_SAME_BITS(top.values, sorted.slice(dim, 0, k));
  }
}

}  // namespace

TEST_CASE("sort, argsort and topk are stable, with NaN greatest") {
  manual_seed(0);
  for (const DType dtype : every_dtype) {
    if (is_complex(dtype)) {
      CHECK_FAILS(zeros({2}, on(dtype)).sort(), "sort", "complex");
      continue;
    }
    for (const bool descending : {false, true}) {
      for (const std::int64_t dim : {0, 1, -1})
        check_order(laid_out(awkward({3, 90, 4}, dtype), every_layout[dim + 1]), dim, descending);
    }
  }
  check_order(randn({40, 500}, on(float32)), 1, true);
  check_order(arange(3000, on(float64)), 0, true);
  check_order(make({INT64_MAX, 0, INT64_MIN, -1}, int64), 0, false);
  CHECK_CLOSE(make({INT64_MAX, INT64_MAX - 1}, int64).argsort(), {1, 0});
  CHECK_CLOSE(make(5).sort().values, make(5));
  CHECK(zeros({0, 3}, on(float32)).topk(2).values.shape() == Shape{0, 2});
  CHECK_FAILS(make({1, 2}).topk(3), "topk", "3", "size 2");
  CHECK_FAILS(make({1, 2}).topk(-1), "topk", "-1");
}

TEST_CASE("rows of every short length are sorted alike") {
  manual_seed(2);
  for (const std::int64_t length : {3, 7, 16, 32, 33}) {
    for (const DType dtype : {int8, float32, float64})
      check_order(awkward({9, length}, dtype), 1, length % 2 == 0);
  }
  CHECK_CLOSE(make({{2, 1}, {1, 2}, {1, 1}}).argsort(1), {1, 0, 0, 1, 0, 1});
}

TEST_CASE("max and min along a dimension pick the first extreme, or the first NaN") {
  const Tensor x = leaf({{2, 7, 7, 2}, {1, not_a_number, 9, not_a_number}});
  for (const bool transposed : {false, true}) {
    const Tensor input = transposed ? x.t().contiguous() : x;
    const auto [greatest, where_greatest] = input.max(transposed ? 0 : 1);
    CHECK_CLOSE(greatest, {7, not_a_number});
    CHECK_CLOSE(where_greatest, {1, 1});
    CHECK_CLOSE(input.min(transposed ? 0 : 1).indices, {0, 1});
    CHECK_CLOSE(grad({greatest.sum()}, {x})[0], {0, 1, 0, 0, 0, 1, 0, 0});
  }
  CHECK(x.min(0, true).values.shape() == Shape{1, 4});
  CHECK_CLOSE(x[0].max() - min(x[0]), make(5));
  CHECK_CLOSE(make({3, INT64_MIN, INT64_MIN}, int64).argmin(), make(1));
  CHECK_CLOSE(make(4).max(0).values, make(4));
  CHECK_FAILS(zeros({2, 0}, on(float32)).min(1), "min", "size 0");
}

TEST_CASE("cumsum gives the sum of each prefix") {
  for (const DType dtype : every_dtype) {
    const Tensor x = randint(0, 2, {3, 39, 5}, on(dtype)) *
                     (is_complex(dtype) ? Scalar(Complex(1, 2)) : Scalar(true));
    for (const std::int64_t dim : {0, 1, -1}) {
      CAPTURE(dtype, dim);
      Tensors prefixes;
      for (std::int64_t k = 1; k <= x.size(dim); ++k)
        prefixes.push_back(x.slice(dim, 0, k).sum(dim));
      CHECK_SAME_BITS(laid_out(x, every_layout[dim + 1]).cumsum(dim), stack(prefixes, dim));
    }
  }
  CHECK_CLOSE(full({3'000'001}, 0.1F, on(float32)).cumsum(0)[-1], {300000.1}, 1e-7);
  CHECK_CLOSE(ones({700, 300}, on(int8)).cumsum(0)[-1], full({300}, 700));
  CHECK_CLOSE(ones({1024}, on(bfloat16)).cumsum(0)[-1], Values{1024});
  CHECK_CLOSE(make({1, inf, 1, -inf, 1}).cumsum(0), {1, inf, inf, not_a_number, not_a_number});
}

TEST_CASE("segments are reduced by their offsets") {
  const std::vector<std::int64_t> starts{0, 0, 3, 4, 4, 700, 700};
  const Tensor offsets = from_vector(starts).to(device, int32);
  for (const DType dtype : {int8, int64, bfloat16, float32, float64}) {
    for (const Shape& shape : {Shape{700}, Shape{700, 2, 3}, Shape{700, 130}}) {
      CAPTURE(dtype, shape);
      const Tensor x = randint(-4, 5, shape, on(dtype));
      const Tensor sums = segment_sum(x, offsets);
      const Tensor peaks = segment_max(x, offsets);
      for (int i = 0; i < 6; ++i) {
        const Tensor rows = x.slice(0, starts[i], starts[i + 1]);
        CHECK_SAME_BITS(sums[i], rows.sum(0));
        if (rows.numel() != 0) CHECK_SAME_BITS(peaks[i], rows.amax(0));
        if (is_floating_point(dtype)) CHECK_SAME_BITS(segment_mean(x, offsets)[i], rows.mean(0));
      }
    }
  }
  CHECK_CLOSE(segment_mean(full({1 << 22}, 0.1, on(float32)), make({0, 1 << 22}, int64)) * 10,
              Values{1}, 2e-6);
  CHECK_CLOSE(segment_max(make({5}, int8), make({0, 0, 1}, int64)), {-128, 5});
  const Tensor x = leaf({2, 7, 7, 1});
  const Tensor peaks = segment_max(x, make({0, 3, 3, 4}, int64));
  CHECK_CLOSE(peaks, {7, -inf, 1});
  CHECK_CLOSE(grad({peaks.sum()}, {x})[0], {0, 0.5, 0.5, 1});
  CHECK(segment_sum(zeros({0, 2}, on(float32)), make({0}, int64)).shape() == Shape{0, 2});
  for (const Tensor& bad :
       {make({1, 4}, int64), make({0, 3}, int64), make({0, 9, 4}, int64), make({0, -1, 4}, int64)})
    CHECK_FAILS(segment_sum(x, bad), "offsets must");
  CHECK_FAILS(segment_mean(x, make({0, 4})), "segment_mean", "float64");
}

TEST_CASE("ordering, running sums and segments have first and second derivatives") {
  manual_seed(1);
  const Tensor offsets = make({0, 2, 3, 6}, int64);
  for (const Function& function :
       std::vector<Function>{[](const Tensors& x) { return x[0].sort(0).values; },
                             [](const Tensors& x) { return x[0].topk(2).values; },
                             [](const Tensors& x) { return x[0].min(0).values; },
                             [](const Tensors& x) { return x[0].cumsum(0); },
                             [&](const Tensors& x) { return segment_sum(x[0], offsets); },
                             [&](const Tensors& x) { return segment_mean(x[0], offsets); },
                             [&](const Tensors& x) { return segment_max(x[0], offsets); }}) {
    CHECK_GRADIENTS([&](const Tensors& x) { return square(function(x)); },
                    {randn({6, 3}, on(float64))});
  }
  const Tensor x = leaf({1, 2, 3});
  CHECK_CLOSE(grad({segment_mean(x, make({0, 2, 2, 3}, int64)).sum()}, {x})[0], {0.5, 0.5, 1});
}
