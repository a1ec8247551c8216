// Joining, cutting, padding, indices and masks.
#include "catch.hpp"
#include "support/setup.hpp"
#include "support/testing.hpp"

using namespace testing;

namespace {

Tensor integers(const detail::Literal& values) { return make(values, int64); }

struct Example {
  std::string name;
  std::function<Tensor(const Tensor&)> function;
  detail::Literal expected;  ///< For [[1, 2, 3], [4, 5, 6]].
};

#define OF_X(...) [](const Tensor& x) { return __VA_ARGS__; }

std::vector<Example> examples() {
  return {
      {"cat", OF_X(cat({x, x.slice(0, 0, 0), x.slice(0, 1)})), {{1, 2, 3}, {4, 5, 6}, {4, 5, 6}}},
      {"cat of columns",
       OF_X(cat({x.slice(1, 2), x[0].slice(0, 0, 0), x}, -1)),
       {{3, 1, 2, 3}, {6, 4, 5, 6}}},
      {"stack", OF_X(stack({x[1], x[0]}, -1)), {{4, 1}, {5, 2}, {6, 3}}},
      {"split", OF_X(x.split(2, 1).back()), {{3}, {6}}},
      {"split by sizes", OF_X(x.split({1, 0, 2}, -1)[2]), {{2, 3}, {5, 6}}},
      {"chunk", OF_X(x.chunk(2, 1)[0]), {{1, 2}, {4, 5}}},
      {"repeat", OF_X(x[0].repeat({2, 2})), {{1, 2, 3, 1, 2, 3}, {1, 2, 3, 1, 2, 3}}},
      {"flip", OF_X(x.flip(-1)), {{3, 2, 1}, {6, 5, 4}}},
      {"flip of both", OF_X(x.flip({0, 1})), {{6, 5, 4}, {3, 2, 1}}},
      {"pad", OF_X(pad(x, {1, -1, 0, 1}, {.value = 9})), {{9, 1, 2}, {9, 4, 5}, {9, 9, 9}}},
      {"reflect", OF_X(pad(x[0], {2, 1}, {"reflect"})), {3, 2, 1, 2, 3, 2}},
      {"replicate", OF_X(pad(x, {-1, 1, 1, 0}, {"replicate"})), {{2, 3, 3}, {2, 3, 3}, {5, 6, 6}}},
      {"circular", OF_X(pad(x[0], {1, 2}, {"circular"})), {3, 1, 2, 3, 1, 2}},
      {"tril", OF_X(x.tril()), {{1, 0, 0}, {4, 5, 0}}},
      {"triu", OF_X(x.triu(1)), {{0, 2, 3}, {0, 0, 6}}},
      {"triu of all", OF_X(x.triu(INT64_MIN)), {{1, 2, 3}, {4, 5, 6}}},
      {"diagonal", OF_X(x.diagonal(1)), {2, 6}},
      {"diagonal below", OF_X(x.diagonal(-1, 1, 0)), {2, 6}},
      {"gather", OF_X(x.gather(1, integers({{2, -3}, {1, 1}}))), {{3, 1}, {5, 5}}},
      {"gather from a corner", OF_X(x.gather(0, integers({{1, 0}}))), {{4, 2}}},
      {"scatter_add",
       OF_X(x.scatter_add(1, integers({{0, 0}, {-1, 1}}), x)),
       {{4, 2, 3}, {4, 10, 10}}},
      {"scatter_add to a corner",
       OF_X(x.scatter_add(0, integers({{1, 0}}), x)),
       {{1, 4, 3}, {5, 5, 6}}},
      {"scatter_add_",
       OF_X(x.clone().scatter_add_(0, integers({{1, 1, 0}}), x)),
       {{1, 2, 6}, {5, 7, 6}}},
      {"masked_fill", OF_X(x.masked_fill(integers({0, 1, 0}) == 1, 7)), {{1, 7, 3}, {4, 7, 6}}},
      {"masked_fill_",
       OF_X(x.clone().masked_fill_(integers({{0}, {1}}) == 1, x[0][1])),
       {{1, 2, 3}, {2, 2, 2}}},
      {"masked_select", OF_X(x.masked_select(integers({1, 0, 1}) == 1)), {1, 3, 4, 6}},
      {"a write through a diagonal",
       [](const Tensor& x) {
         Tensor y = x.clone();
         y.diagonal().mul_(x[1].slice(0, 1));
         y.select(1, -1) = x.select(1, 0);
         return y;
       },
       {{5, 2, 1}, {4, 30, 4}}},
  };
}

}  // namespace

TEST_CASE("each op gives its example in each dtype and layout, and has derivatives") {
  manual_seed(0);
  for (const Example& example : examples()) {
    CAPTURE(example.name);
    for (const DType dtype : every_dtype) {
      for (const Layout layout : every_layout) {
        CAPTURE(dtype, layout);
        CHECK_SAME_BITS(example.function(laid_out(make({{1, 2, 3}, {4, 5, 6}}, dtype), layout)),
                        make(example.expected, dtype));
      }
    }
    for (const DType dtype : {float64, complex128})
      CHECK_GRADIENTS([&](const Tensors& x) { return square(example.function(x[0])); },
                      {randn({2, 3}, on(dtype))});
  }
}

TEST_CASE("large operands are split between threads with nothing lost") {
  const Tensor x = randn({301, 517}, on(float32));
  for (const std::int64_t dim : {0, 1}) {
    const Tensor backwards = arange(x.size(dim) - 1, -1, -1, on(int64));
    CHECK_SAME_BITS(x.flip(dim), x.index_select(dim, backwards));
    CHECK_SAME_BITS(x.t().flip(1 - dim), x.flip(dim).t());
    const Tensor order = x.argsort(dim);
    CHECK_SAME_BITS(zeros_like(x).scatter_add(dim, order, x.gather(dim, order)), x);
    CHECK_SAME_BITS(cat(x.chunk(7, dim), dim), x);
  }
  const Tensor votes = ones({2, 9000, 2}, on(float64, true));
  const Tensor boxes = arange(9000, on(int64)) % 3 - 1;
  CHECK_CLOSE(grad({votes.index_select(1, boxes).sum()}, {votes})[0].slice(1, 0, 3).sum({0, 2}),
              {12000, 12000, 0});
  CHECK_CLOSE(
      zeros({2, 3, 2}, on(float64)).scatter_add(1, boxes.unsqueeze(1).expand({2, 9000, 2}), votes),
      full({2, 3, 2}, 3000));
  CHECK_SAME_BITS(x.tril(3) + x.triu(4), x);
  const Tensor at = nonzero(x > 0);
  const Tensor flat = at.select(1, 0) * 517 + at.select(1, 1);
  CHECK_CLOSE(make(at.size(0)), (x > 0).sum());
  CHECK((flat.slice(0, 1) > flat.slice(0, 0, -1)).all().item<bool>());
  CHECK((x.flatten().index_select(0, flat) > 0).all().item<bool>());
  CHECK_SAME_BITS(x.masked_select(x > 0), x.flatten().index_select(0, flat));
}

TEST_CASE("wide rows reach their targets in order, be the indices spread or crowded") {
  const Tensor rows = randint(-9, 10, {700, 65}, on(float32));
  for (const std::int64_t reach : {301, 3}) {
    const Tensor index = randint(-reach, reach, {700}, on(int64));
    const Tensor each = index.unsqueeze(1).expand({700, 65}).contiguous();
    const Tensor base = ones({301, 65}, on(float32));
    CHECK_SAME_BITS(base.index_add(0, index, rows), base.scatter_add(0, each, rows));
    CHECK_SAME_BITS(base.index_copy(0, index, rows), base.scatter(0, each, rows));
  }
  const Tensor beyond = arange(700, on(int64)) % 302;
  CHECK_FAILS(zeros({301, 65}, on(float32)).index_add(0, beyond, rows).to(cpu), "out of range");
}

TEST_CASE("nonzero and one_hot give int64") {
  CHECK_SAME_BITS(make({{{0, 2}}, {{not_a_number, -0.0}}}).nonzero(),
                  integers({{0, 0, 1}, {1, 0, 0}}));
  CHECK(zeros({2, 3}, on(int8)).nonzero().shape() == Shape{0, 2});
  const Tensor bytes = make({2, 0, 0, 255}, uint8);
  CHECK_SAME_BITS(from_blob(bytes.data_ptr(), {4}, on(boolean)).nonzero(), integers({{0}, {3}}));
  CHECK(make(1).nonzero().shape() == Shape{1, 0});
  CHECK_SAME_BITS(one_hot(make({2, 0}, uint8)), integers({{0, 0, 1}, {1, 0, 0}}));
  CHECK_SAME_BITS(one_hot(integers(1), 3), integers({0, 1, 0}));
}

TEST_CASE("cat promotes, and gives each part a gradient of its own dtype") {
  const Tensor a = leaf({1}, float32);
  const Tensor joined = cat({a, integers({2}), make({3}), a});
  CHECK_SAME_BITS(joined, make({1, 2, 3, 1}));
  joined.backward(joined.detach() + 1);
  CHECK_SAME_BITS(a.grad(), make({4}, float32));
}

TEST_CASE("an index out of range, and shapes that do not fit, are named") {
  const Tensor x = zeros({2, 3}, on(float32));
  for (const std::int64_t bad : {INT64_C(3), INT64_C(-4), INT64_MIN, INT64_MAX}) {
    CHECK_FAILS(x.gather(1, integers({{0}, {bad}})), "out of range");
    CHECK_FAILS(x.scatter_add(1, integers({{0}, {bad}}), x), "out of range");
    CHECK_FAILS(one_hot(integers({bad}), 3), "out of range");
  }
  CHECK_FAILS(x.slice(1, 0, 0).gather(1, integers({{0}})), "out of range");
  CHECK_FAILS(x.gather(1, integers({0})), "gather", "(1)", "(2, 3)");
  CHECK_FAILS(x.gather(0, integers({{0, 0, 0, 0}})), "gather", "(1, 4)");
  CHECK_FAILS(x.scatter_add(0, integers({{0}}), x.to(float64)), "scatter_add", "float64");
  CHECK_FAILS(cat({}), "cat", "no tensors");
  CHECK_FAILS(cat({x, x.t()}), "cat", "(2, 3)", "(3, 2)");
  CHECK_FAILS(cat({x, Tensor()}), "cat", "undefined");
  CHECK_FAILS(stack({x, x[0]}), "stack", "(3)");
  CHECK_FAILS(x.split({1, 1}, 1), "split", "add up");
  CHECK_FAILS(x.split(0), "split", "positive");
  CHECK_FAILS(x.slice(0, 0, 0).chunk(INT64_MAX), "chunk", "empty");
  CHECK_FAILS(x.chunk(0), "chunk", "positive");
  CHECK_FAILS(x.repeat({2}), "repeat", "(2, 3)");
  CHECK_FAILS(x.flip({0, -2}), "flip", "twice");
  CHECK_FAILS(pad(x, {1}), "pad", "pairs");
  CHECK_FAILS(pad(x, {-2, -2}), "pad", "size 3");
  CHECK_FAILS(pad(x, {3, 0}, {"reflect"}), "pad", "too short");
  CHECK_FAILS(pad(x, {1, 1}, {"mirror"}), "pad", "mirror");
  CHECK_FAILS(x[0].tril(), "tril", "(3)");
  CHECK_FAILS(x.diagonal(0, 1, -1), "diagonal", "same");
  CHECK_FAILS(x.masked_select(x), "masked_select", "boolean");
  CHECK_FAILS(x.to(int8).masked_fill(x == 0, 200), "masked_fill", "200");
  CHECK_FAILS(x[0].masked_fill_(x == 0, 1), "masked_fill_", "(2, 3)");
  CHECK_FAILS(one_hot(integers({-1})), "out of range");
}

TEST_CASE("copies that are written past the cache put each row in its place") {
  const std::int64_t bytes = is_emulated() ? 1 << 20 : 17 << 20;  // The cache is the CPU's.
  // Rows of whole cache lines or not, at offsets that are aligned or not.
  for (const auto& [width, margin] : {std::pair{48, 16}, {48, 8}, {48, 3}, {1040, 16}, {50, 14}}) {
    CAPTURE(width, margin);
    const std::int64_t rows = bytes / 4 / width;
    const Tensor x = arange(rows * width, on(int32)).reshape({rows, width});
    const Tensor column = arange(-margin, width + margin, on(int32));
    const Tensor expected = where(column >= 0 && column < width, x.slice(1, 0, 1) + column, -1);
    const Tensor out = full(expected.shape(), -1, on(int32));
    out.slice(1, margin, margin + width) = x;
    CHECK((out == expected).all().item<bool>());
    CHECK((flip(x, 1) + x == 2 * x.slice(1, 0, 1) + (width - 1)).all().item<bool>());
  }
}

TEST_CASE("circular padding wraps what a negative amount leaves") {
  const Tensor x = make({0, 1, 2, 3});
  CHECK_CLOSE(pad(x, {-1, 2}, {.mode = "circular"}), {1, 2, 3, 1, 2});
  CHECK_CLOSE(pad(x, {2, -1}, {.mode = "circular"}), {1, 2, 0, 1, 2});
  CHECK_FAILS(pad(x, {-4, 2}, {.mode = "circular"}), "pad", "too short");
}

TEST_CASE("indexing takes a 0-d tensor for a vector of one") {
  const Tensor zero = make(0, int64);
  const Tensor twice = make({0, 0}, int64);
  CHECK_SAME_BITS(index_select(make(3), 0, zero), make(3));
  CHECK_SAME_BITS(gather(make(3), 0, twice), make({3, 3}));
  CHECK_SAME_BITS(gather(make({4, 5}), -1, zero + 1), make(5));
  CHECK_SAME_BITS(scatter_add(make(3), 0, twice, make({1, 1})), make(5));
  CHECK_SAME_BITS(scatter_add(make({4, 5}), 0, zero, make(2)), make({6, 5}));
}

TEST_CASE("a fill by name keeps every digit of an integer") {
  const Tensor x = make({0}, int64);
  const std::int64_t odd = (std::int64_t{1} << 53) + 1;
  CHECK(ops::call("masked_fill", {x, x == 0}, {{"value", odd}}).item<std::int64_t>() == odd);
  CHECK(ops::call("pad", {x, tensor({1, 0})}, {{"value", INT64_MAX}})[0].item<std::int64_t>() ==
        INT64_MAX);
}
