// The registry, and Paddle's operators.
#include "catch.hpp"
#include "support/op_table.hpp"

#include <spool/paddle.hpp>

#include <algorithm>

using namespace testing;

TEST_CASE("every entry is documented, and every elementwise op has a row in the test table") {
  for (const ops::Entry& entry : ops::all()) {
    CAPTURE(entry.name);
    CHECK(ops::find(entry.name) == &entry);
    CHECK(entry.equation.starts_with("out"));
    CHECK(!entry.dtypes.empty());
    for (const ops::Input& input : entry.inputs) CHECK((!input.name.empty() && !input.doc.empty()));
    const bool has_row = std::any_of(op_table().begin(), op_table().end(),
                                     [&](const OpRow& row) { return row.name == entry.name; });
    // No header names the functors of Paddle's heaviside, so they are not in the library's table.
    const bool has_functors =
        entry.name == "elementwise_heaviside" ||
        !error_mismatch([&] { detail::find_builtin(entry.name); }, {}).empty();
    CHECK(has_row == has_functors);
  }
}

TEST_CASE("ops are called by name, on the tape") {
  const Tensor x = leaf({{1, 2}, {3, 3}});
  const Tensor three = make(3);
  ops::call("maximum", {x, three}, {{"ties", 1}}).sum().backward();
  CHECK_CLOSE(x.grad(), {0, 0, 1, 1});
  CHECK_CLOSE(ops::call("sum", {x}), make(9));
  CHECK_CLOSE(ops::call("amax", {x}, {{"dim", 1}, {"keepdim", true}}), make({{2}, {3}}));
  CHECK(ops::call("cast", {x}, {{"dtype", static_cast<int>(int8)}}).dtype() == int8);
  CHECK(!ops::find("floor_divide")->has_gradient);
  CHECK(ops::find("nothing") == nullptr);
  CHECK_FAILS(ops::call("nothing", {x}), "\"nothing\"");
  CHECK_FAILS(ops::call("add", {x}), "2 inputs", "not 1");
  CHECK_FAILS(ops::call("maximum", {x, x}, {{"tie", 1}}), "\"tie\"", "ties");
  CHECK_FAILS(ops::call("sum", {x}, {{"dim", 0.5}}), "dim", "0.5");
}

TEST_CASE("a call by name reaches every parameter") {
  const Tensor x = randn({2, 3, 5, 6}, on(float64));
  const Tensor w = randn({4, 3, 2, 3}, on(float64));
  const Tensor ids = make({2, 0}, int64);
  CHECK_SAME_BITS(ops::call("var", {x}, {{"dims", 0b1010}, {"correction", 0}}),
                  var(x, {1, 3}, {.correction = 0}));
  CHECK_SAME_BITS(ops::call("flip", {x}, {{"dims", 0b0011}}), flip(x, {0, 1}));
  CHECK_SAME_BITS(ops::call("flip", {x}), flip(x, -1));
  CHECK_SAME_BITS(ops::call("topk", {x}, {{"k", 2}, {"indices", true}}), topk(x, 2).indices);
  CHECK_SAME_BITS(ops::call("chunk", {x}, {{"chunks", 3}, {"dim", 1}, {"part", 2}}), x.slice(1, 2));
  CHECK_SAME_BITS(ops::call("conv2d", {x, w, {}}, {{"stride", 2}, {"padding_width", 1}}),
                  conv2d(x, w, {}, {.stride = 2, .padding = {0, 1}}));
  CHECK_SAME_BITS(ops::call("max_pool2d", {x}, {{"kernel_width", 3}}), max_pool2d(x, {2, 3}));
  CHECK_SAME_BITS(ops::call("layer_norm", {x, {}, {}}, {{"normalized_dims", 2}}),
                  layer_norm(x, {5, 6}));
  CHECK_SAME_BITS(ops::call("dropout", {x}, {{"training", false}}), x);
  CHECK_SAME_BITS(ops::call("scaled_dot_product_attention", {x, x, x, {}}, {{"scale", 2}}),
                  scaled_dot_product_attention(x, x, x, {.scale = 2}));
  const char* loss = "binary_cross_entropy_with_logits";
  CHECK_SAME_BITS(ops::call(loss, {x, x}), binary_cross_entropy_with_logits(x, x));
  CHECK_SAME_BITS(ops::call(loss, {x, x, x[0]}),
                  binary_cross_entropy_with_logits(x, x, {.pos_weight = x[0]}));
  CHECK_FAILS(ops::call(loss, {x}), "2 inputs", "not 1");
  const Tensor table = ones({3, 1}, on(float64, true));
  ops::call("embedding", {ids, table}, {{"padding_idx", 0}}).sum().backward();
  CHECK_CLOSE(table.grad(), {0, 0, 1});
}

TEST_CASE("axis places the lower-rank operand, whichever it is") {
  const Tensor big = randn({2, 3, 4, 5}, on(float64));
  const std::vector<std::tuple<Shape, int, Shape>> cases{{{3, 4}, 1, {1, 3, 4, 1}},
                                                         {{2}, 0, {2, 1, 1, 1}},
                                                         {{2, 1}, 0, {2, 1, 1, 1}},
                                                         {{4, 5}, -1, {1, 1, 4, 5}},
                                                         {Shape(), 0, Shape()}};
  for (const auto& [shape, axis, acts_as] : cases) {
    const Tensor small = randn(shape, on(float64));
    const Tensor padded = small.reshape(acts_as);
    CHECK_CLOSE(paddle::elementwise_add(big, small, axis), big + padded);
    CHECK_CLOSE(paddle::elementwise_sub(small, big, axis), padded - big);
    CHECK_CLOSE(paddle::elementwise_mul(big, small, axis), big * padded);
    CHECK_CLOSE(ops::call("elementwise_div", {small, big}, {{"axis", axis}}), padded / big);
    CHECK_CLOSE(paddle::less_than(small, big, axis), padded < big);
    CHECK_CLOSE(paddle::less_equal(big, small, axis), big <= padded);
    CHECK_CLOSE(paddle::greater_than(small, big, axis), padded > big);
    CHECK_CLOSE(paddle::greater_equal(big, small, axis), big >= padded);
    CHECK_GRADIENTS(
        [axis = axis](const Tensors& x) { return paddle::elementwise_mul(x[0], x[1], axis); },
        {small, big});
  }
  CHECK_FAILS(paddle::elementwise_add(big, big[0][0], 3), "axis 3", "(4, 5)");
  CHECK_FAILS(paddle::elementwise_add(big, big[0][0], 0), "elementwise_add", "(2, 3, 4, 5)");
}

TEST_CASE("Paddle's equal has a tolerance for reals only") {
  const Tensor a = make({inf, inf, not_a_number, 9e-9, 1e-8});
  const Tensor b = make({inf, -inf, not_a_number, 0.0, 0.0});
  CHECK_CLOSE(paddle::equal(a, b), {1, 0, 0, 1, 0});
  CHECK_CLOSE(paddle::not_equal(a, b), {0, 1, 1, 0, 1});
  CHECK_CLOSE(paddle::equal(make({INT64_MAX}, int64), make({INT64_MAX - 1}, int64)), Values{0});
}

TEST_CASE("Paddle's max and min give ties to y") {
  for (const auto function : {paddle::elementwise_max, paddle::elementwise_min}) {
    const Tensors x{leaf({2}), leaf({2})};
    function(x[0], x[1], -1).backward();
    CHECK_CLOSE(x[0].grad(), Values{0});
    CHECK_CLOSE(x[1].grad(), Values{1});
  }
  CHECK_FAILS(paddle::elementwise_heaviside(make({1}, float32), make({1})), "float32", "float64");
}

TEST_CASE("Paddle's floordiv scales y, and is exact when it does not") {
  const Tensor x = make({7, -7, INT64_MAX}, int64);
  CHECK_SAME_BITS(paddle::elementwise_floordiv(x, make({2, 2, 1}, int64)),
                  make({3, -4, INT64_MAX}, int64));
  const Tensor small = make({7, -7}, int32);
  CHECK_SAME_BITS(ops::call("elementwise_floordiv", {small, make({2}, int32)}, {{"Scale_y", 2.0}}),
                  make({1, -2}, int32));
  CHECK_SAME_BITS(paddle::elementwise_floordiv(small, make({3}, int32), -1, 0.5F),
                  make({4, -5}, int32));
  CHECK_FAILS(paddle::elementwise_floordiv(small, small, -1, 0), "division by zero");
  CHECK_FAILS(paddle::elementwise_floordiv(make({1}), make({1})), "float64", "int32");
  const ops::Entry& entry = *ops::find("elementwise_floordiv");
  CHECK(entry.version == 1);
  CHECK(entry.checkpoints.at(0).note.find("Scale_y") != std::string::npos);
  CHECK(entry.attributes.back().default_value == 1);
}
