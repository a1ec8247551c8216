// Tensors on the caller's memory, and from the caller's containers.
#include "catch.hpp"
#include "support/testing.hpp"

#include <span>

using namespace testing;

TEST_CASE("const memory is read where it is, and never written") {
  const std::array<double, 4> numbers{1, 2, 3, 4};
  const Tensor x = from_blob(numbers.data(), {2, 2}, {});
  CHECK(x.data_ptr() == numbers.data());
  CHECK_CLOSE(from_blob(numbers.data(), {4}) * 2, {2, 4, 6, 8});
  CHECK_FAILS(x += 1, "const");
  CHECK_FAILS(x[0].zero_(), "const");
  CHECK_FAILS(x.index_put_({tensor({0})}, 0), "const");
  CHECK_FAILS(vmap([](const Tensor& row) { return row.zero_(); })(x), "const");
  CHECK_CLOSE(x, {1, 2, 3, 4});
}

TEST_CASE("from_blob takes strides") {
  std::array<float, 8> numbers{0, 1, 2, 3, 4, 5, 6, 7};
  const Tensor by_columns = from_blob(numbers.data(), {2, 2}, {1, 3}, {.requires_grad = true});
  CHECK_CLOSE(by_columns, {0, 3, 1, 4});
  square(by_columns).sum().backward();
  CHECK_CLOSE(by_columns.grad(), {0, 6, 2, 8});
  const Tensor windows = from_blob(numbers.data(), {3, 2}, std::vector<std::size_t>{1, 1});
  CHECK_CLOSE(windows.sum(1), {1, 3, 5});
  CHECK_FAILS(windows += 1, "overlap");
  from_blob(numbers.data(), {2}, {4}).fill_(9);
  CHECK(numbers == std::array<float, 8>{9, 1, 2, 3, 9, 5, 6, 7});
  CHECK_FAILS(from_blob(numbers.data(), {2, 2}, {1}), "strides", "(2, 2)");
  CHECK_FAILS(from_blob(numbers.data(), {2}, {-1}), "negative");
  CHECK_FAILS(from_blob(numbers.data(), {2}, {INT64_MAX}), "beyond");
  CHECK_FAILS(from_blob(numbers.data(), {2, 2, 2}, {1, 3, 3}), "repeat and skip");
}

TEST_CASE("a deleter runs once, when no tensor or tape has the memory") {
  int calls = 0;
  std::array<float, 2> numbers{1, 2};
  const auto count = [&](void* data) { calls += data == numbers.data() ? 1 : 100; };
  const Tensor w = tensor({1.0, 1.0}, {.requires_grad = true});
  const Tensor loss = (from_blob(numbers.data(), {2}, count) * w).sum();
  CHECK(calls == 0);
  loss.backward();
  CHECK(calls == 1);
  CHECK_FAILS(from_blob(numbers.data(), {2}, {1}, count, {.dtype = int64}), "from_blob");
  CHECK(calls == 1);
  auto owner = std::make_unique<double>(3);
  double* const data = owner.get();
  CHECK_CLOSE(from_blob(data, {2}, {0}, [owner = std::move(owner)](double*) {}), {3, 3});
}

TEST_CASE("from_vector copies a span or an array") {
  std::array<std::int16_t, 4> numbers{1, 2, 3, 4};
  const Tensor whole = from_vector(numbers),
               part = from_vector(std::span(numbers).subspan(2), {2, 1}, on(float64));
  numbers.fill(0);
  CHECK_SAME_BITS(whole, tensor({1, 2, 3, 4}, int16));
  CHECK_CLOSE(part, make({{3}, {4}}));
  CHECK_FAILS(from_vector(numbers, {3}), "4 values", "(3)");
}
