// Mistakes that would else pass in silence, and the messages that name them.
#include "catch.hpp"
#include "support/testing.hpp"

using namespace testing;

TEST_CASE("a write that can reach nobody is an Error") {
  const Tensor source = tensor({{1, -2}, {3, 4}}, on(float64, GENERATE(false, true)));
  const Tensor x = source * 1;
  const Tensor first = make({0}, int64);
  std::optional<NoGrad> guard;
  if (GENERATE(false, true)) guard.emplace();
  CHECK_FAILS(x.masked_select(x > 0) = 0, "temporary", "masked_fill_");
  CHECK_FAILS(x.index_select(0, first) = make({5, 6}), "temporary");
  CHECK_FAILS(x.t().flatten()[0] = 100, "temporary", "flatten");
  CHECK_FAILS(x.t().reshape({4}).slice(0, 1, 3) = 100, "temporary");
  CHECK_FAILS(x.index_select(0, first).select(1, 0)[0] = 100, "temporary");
  CHECK_FAILS(x.flip({0}).diagonal() = 100, "temporary");
  CHECK_FAILS(x.to(float32)[0][1] = 100, "temporary");
  CHECK_FAILS(exp(x) = 0, "temporary");
  CHECK_FAILS(x.max(0).values = 0, "temporary");
  CHECK_CLOSE(x, source);
}

TEST_CASE("a write through a temporary reaches whoever else sees it") {
  std::optional<NoGrad> guard;
  if (GENERATE(false, true)) guard.emplace();
  const Tensor x = zeros({2, 3}, on(float64));
  x.flatten()[0] = 1;
  x.contiguous().t()[1][0] = 2;
  x.detach().slice(1, 2).select(0, 0) = make({3});
  x.to(float64).diagonal()[1] = 4;
  CHECK_CLOSE(x, Values{1, 2, 3, 0, 4, 0});

  const Tensor row = x.clone()[0];
  row[0] = 5;
  Tensor{row}[1] = 6;
  CHECK_CLOSE(row, Values{5, 6, 3});
  Tensor kept;
  const auto shared_part = [&] {
    Tensor part = x.clone()[1];
    kept = part.detach();
    return part;
  };
  shared_part()[0] = 7;
  CHECK_CLOSE(kept, Values{7, 4, 0});

  std::array<double, 2> memory{};
  from_blob(memory.data(), {2})[1] = 8;
  CHECK(memory[1] == 8);
}

TEST_CASE("messages name the remedy for a missing gradient and a hidden state") {
  const Tensor w = leaf({1, 2});
  CHECK_FAILS(w.grad() = make({0, 0}), "set_grad");
  CHECK_FAILS(w.grad().zero_(), "set_grad");

  Tensor hidden = tanh(w);
  hidden.sum().backward();
  CHECK_FAILS(tanh(hidden * w).sum().backward(), "hidden state", "detach()");
  w.grad() = make({5, 6});
  CHECK_CLOSE(w.grad(), Values{5, 6});

  hidden = w * w;
  hidden.sum().backward({.retain_graph = true});
  w.detach().sub_(1);
  CHECK_FAILS((hidden * w).sum().backward(), "optimizer", "detach()");
}

TEST_CASE("the profiler counts the bytes of every factory") {
  const TensorOptions options = on(float32);
  const auto bytes_of = [](const std::function<void()>& action) {
    const Profiler profiler;
    action();
    std::int64_t bytes = 0;
    for (const OpProfile& op : profiler.ops()) bytes += op.bytes;
    return std::pair(bytes, profiler.ops().size());
  };
  const std::pair<std::int64_t, std::size_t> one_row{1000, 1};
  CHECK(bytes_of([&] { zeros({250}, options); }) == one_row);
  CHECK(bytes_of([&] { empty({250}, options); }) == one_row);
  CHECK(bytes_of([&] { from_vector(std::vector<float>(250), {250}, options); }) == one_row);
  CHECK(bytes_of([&] { randperm(125, on(int64)); }).first >= 1000);
  CHECK(bytes_of([&] { rand({250}, options); }).first == 2000);
  CHECK(bytes_of([&] { arange(250, options); }).first == 3000);
}
