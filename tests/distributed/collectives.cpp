#include "distributed/transport.hpp"
#include "ranks.hpp"

using namespace testing;

namespace {

/// Small numbers that differ by rank, with zeros among them.
Tensor share_of(int rank, DType dtype) {
  const Tensor whole = ((arange(12, on(int64)) * (rank + 1) + rank) % 5).reshape({3, 4}).to(dtype);
  return is_complex(dtype) ? whole * Complex(1, rank + 1) : whole;
}

Tensor all_shares(DType dtype) {
  Tensors shares;
  for (int each = 0; each < world_size(); ++each) shares.push_back(share_of(each, dtype));
  return stack(shares);
}

Tensor reduced(const Tensor& x, ReduceOp op) {
  all_reduce(x, op);
  return x;
}

}  // namespace

TEST_CASE_METHOD(OnRanks, "ranks are numbered from 0, on one host") {
  CHECK_CLOSE(all_gather(make(me)), arange(ranks));
  CHECK(local_rank() == me);
  CHECK(local_device().is_cuda() == cuda_available());
}

TEST_CASE_METHOD(OnRanks, "collectives take every dtype and layout") {
  for (const DType dtype : every_dtype) {
    const Tensor all = all_shares(dtype);
    for (const Layout layout : every_layout) {
      CAPTURE(dtype, layout);
      const auto own = [&] { return laid_out(share_of(me, dtype), layout); };
      CHECK_SAME_BITS(all_gather(own()), all);
      const Tensor received = own();
      broadcast(received, ranks - 1);
      CHECK_SAME_BITS(received, all[ranks - 1]);
      CHECK_CLOSE(reduced(own(), ReduceOp::sum), all.sum(0).to(dtype));
      if (dtype >= float16) CHECK_CLOSE(reduced(own(), ReduceOp::avg), all.mean(0), 1e-6);
      if (is_complex(dtype)) continue;
      CHECK_CLOSE(reduced(own(), ReduceOp::product), all.to(float64).prod(0).to(dtype));
      CHECK_SAME_BITS(reduced(own(), ReduceOp::min), all.amin(0));
      CHECK_SAME_BITS(reduced(own(), ReduceOp::max), all.amax(0));
    }
  }
}

TEST_CASE_METHOD(OnRanks, "reductions wrap integers, widen narrow floats and keep NaN") {
  CHECK_CLOSE(reduced(full({100}, 200, on(uint8)), ReduceOp::sum), full({100}, 200 * ranks % 256));
  CHECK_CLOSE(reduced(make(60000, float16), ReduceOp::avg), Values{60000});
  const std::int64_t large = (std::int64_t{1} << 60) + 1;
  CHECK(reduced(make(large, int64), ReduceOp::sum).item<std::int64_t>() == large * ranks);
  for (const ReduceOp op : {ReduceOp::min, ReduceOp::max}) {
    const Tensor own = ones({ranks + 1}, on(float32));
    own[me] = not_a_number;
    Values expected(ranks, not_a_number);
    expected.push_back(1);
    CHECK_CLOSE(reduced(own, op), expected);
  }
}

TEST_CASE_METHOD(OnRanks, "collectives take empty tensors, and write as in-place ops do") {
  const Tensor nothing = zeros({0, 3}, on(float32));
  all_reduce(nothing);
  broadcast(nothing);
  CHECK(all_gather(nothing).shape() == Shape{ranks, 0, 3});

  const Tensor x = leaf({1.0 + me});
  const Tensor square = x * x;
  broadcast(x);
  CHECK_CLOSE(x, Values{1});
  CHECK(x.is_leaf());
  CHECK_FALSE(all_gather(x).requires_grad());
  if (ranks > 1) CHECK_FAILS(square.backward(), "modified in place");
}

TEST_CASE_METHOD(OnRanks, "collectives refuse bad arguments") {
  CHECK_FAILS(all_reduce(Tensor()), "all_reduce", "undefined");
  CHECK_FAILS(all_gather(Tensor()), "all_gather", "undefined");
  CHECK_FAILS(all_reduce(make(1).expand({2})), "expanded");
  CHECK_FAILS(all_reduce(make(1, int64), ReduceOp::avg), "avg", "int64");
  CHECK_FAILS(all_reduce(make(1, complex64), ReduceOp::max), "max", "complex64");
  CHECK_FAILS(broadcast(make(1), ranks), "broadcast", "world_size");
  CHECK_FAILS(broadcast(make(1), -1), "broadcast", "-1");
}

TEST_CASE_METHOD(OnRanks, "ranks that are out of step all throw, and can go on") {
  if (ranks == 1) return;
  const bool odd_one = me == ranks - 1;
  CHECK_FAILS(all_reduce(ones({odd_one ? 0 : 2}, on(float32))), "out of step", "(2)", "(0)");
  CHECK_FAILS(all_gather(make(1, odd_one ? int32 : float32)), "int32", "float32");
  CHECK_FAILS(broadcast(make(1), me), "from 0", "from 1");
  CHECK_FAILS(odd_one ? barrier() : all_reduce(make(1)), "barrier", "all_reduce");
  CHECK(reduced(make(1), ReduceOp::sum).item<int>() == ranks);
}

TEST_CASE_METHOD(OnRanks, "counts beyond 2^31", "[.][large]") {
  constexpr std::int64_t count = (std::int64_t{1} << 31) + 5;
  const Tensor x = full({count}, me + 1, on(uint8));
  x[-1] = 10 * (me + 1);
  const auto is_filled = [](const Tensor& bytes, int value) {
    const Tensor body = bytes.slice(0, 0, -1);
    return body.amin().item<int>() == value && body.amax().item<int>() == value &&
           bytes[-1].item<int>() == 10 * value;
  };
  {
    const Tensor all = all_gather(x.slice(0, count / 2));
    for (int each = 0; each < ranks; ++each) CHECK(is_filled(all[each], each + 1));
  }
  const int total = ranks * (ranks + 1) / 2;
  all_reduce(x);
  CHECK(is_filled(x, total));
  if (me != 0) x.zero_();
  broadcast(x);
  CHECK(is_filled(x, total));
}

TEST_CASE("each core is split between the ranks that may use it") {
  using detail::Cores;
  const auto threads = [](const std::vector<Cores>& all) {
    std::vector<int> counts;
    counts.reserve(all.size());
    for (const Cores& own : all) counts.push_back(detail::fair_threads(own, all));
    return counts;
  };
  CHECK(threads({0x3f, 0x3f, 0x3f}) == std::vector{2, 2, 2});
  CHECK(threads({0x7f, 0x7f}) == std::vector{3, 3});
  CHECK(threads({0x0f, 0xf0}) == std::vector{4, 4});
  CHECK(threads({0x0f, 0xf0, 0x0f}) == std::vector{2, 4, 2});
  CHECK(threads({0x1, 0x1, 0x1}) == std::vector{1, 1, 1});
}

// The emulator's NCCL fails in its second call.
TEST_CASE_METHOD(OnRanks, "a failure within NCCL is an Error, and no hang", "[.][broken-network]") {
  CHECK_CLOSE(reduced(make(1), ReduceOp::sum), Values{1.0 * ranks});
  for (int i = 0; i < 2; ++i) CHECK_FAILS(all_reduce(make(1)), "failed in NCCL", "network");
  CHECK_CLOSE(make(1) + 1, Values{2});
}
