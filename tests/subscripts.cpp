// What the fixtures cannot hold of indexing and sampling: NumPy's rules, writes, errors and laws.
#include "catch.hpp"
#include "support/testing.hpp"

using namespace testing;
using namespace spool::indexing;

TEST_CASE("integers count among the index tensors, as in NumPy") {
  const Tensor x = arange(24, on(float64)).view({2, 3, 4}), i = make({3, 0}, int64);
  CHECK_CLOSE(x.index({1, Slice(), i}), make({{15, 19, 23}, {12, 16, 20}}));
  CHECK_CLOSE(x.index({Slice(), 1, i}), make({{7, 4}, {19, 16}}));
  CHECK(x.index({Slice(), make({1}, int64), Ellipsis, i}).shape() == Shape{2, 2});
  CHECK(x.index({make({1}, int64), None, make({0, 1, 2}, int64)}).shape() == Shape{3, 1, 4});
  CHECK(x.index({tensor(false), 0}).shape() == Shape{0, 3, 4});
}

TEST_CASE("a negative step reads and writes backward") {
  const Tensor x = arange(10, on(float64)).view({2, 5}), rows = make({1, 0}, int64);
  CHECK_CLOSE(x.index({0, Slice(None, None, -2)}), {4, 2, 0});
  CHECK_CLOSE(x.index({rows, Slice(3, 0, -2)}), make({{8, 6}, {3, 1}}));
  CHECK(x.index({Slice(0, 1, -1)}).shape() == Shape{0, 5});
  CHECK_CLOSE(x.index({0, Slice(99, -99, INT64_MIN)}), Values{4});
  x.index_put_({rows, Slice(-1, 2, -1)}, make({-1, -2}));
  CHECK_CLOSE(x, {0, 1, 2, -2, -1, 5, 6, 7, -2, -1});
}

TEST_CASE("writes by index agree with a loop, in any layout and dtype") {
  const std::vector<std::int64_t> rows{2, -1, 2, 0}, columns{1, 3, 1, 0};
  for (const DType dtype : {int8, bfloat16, float32, complex128}) {
    for (const Layout layout : every_layout) {
      for (const bool accumulate : {false, true}) {
        for (const std::int64_t height : {3, 9}) {
          CAPTURE(dtype, layout, accumulate, height);
          const Tensor start = randint(-9, 9, {2, height, 4}, on(dtype)),
                       source = randint(-9, 9, {2, 4}, on(dtype));
          const Tensor x = laid_out(start.clone(), layout), expected = start.clone();
          for (int k = 0; k < 4; ++k) {
            const Tensor place = expected.index({Slice(), rows[k], columns[k]});
            place.copy_(accumulate ? place + source.select(1, k) : source.select(1, k));
          }
          CHECK_CLOSE(x.index_put_({Slice(), tensor(rows), tensor(columns)}, source, accumulate),
                      expected);
          CHECK_CLOSE(x.index({Ellipsis, tensor(rows), tensor(columns)}).select(1, 3),
                      expected.index({Slice(), 0, 0}));
        }
      }
    }
  }
}

TEST_CASE("of repeated writes the last wins, and it alone has a gradient") {
  const Tensor i = make({1, 1, 0}, int64), x = leaf({1, 2, 3}), source = leaf({4, 5, 6});
  const Tensor out = x.index_copy(0, i, source);
  CHECK_CLOSE(out, {6, 5, 3});
  out.sum().backward();
  CHECK_CLOSE(x.grad(), {0, 0, 1});
  CHECK_CLOSE(source.grad(), {0, 1, 1});
  CHECK_GRADIENTS([&](const Tensors& v) { return square(v[0].scatter(0, i, v[1])); }, {x, source});
  CHECK_GRADIENTS(
      [&](const Tensors& v) {
        Tensor y = v[0] * 2;
        return square(y.index_put_({i}, y));
      },
      {x});
}

TEST_CASE("bad indices, shapes and equations are named") {
  const Tensor x = zeros({2, 3}, on(float64));
  CHECK_FAILS(x.index({0, 0, 0}), "3 dimensions", "(2, 3)");
  CHECK_FAILS(x.index({Ellipsis, Ellipsis}), "one Ellipsis");
  CHECK_FAILS(x.index({Slice(0, 1, 0)}), "step");
  CHECK_FAILS(x.index({x[0] > 0}), "mask of shape (3)");
  CHECK_FAILS(x.index({x}), "integer dtype");
  CHECK_FAILS(x.index({make({0}, int64), make({3}, int64)}), "out of range");
  CHECK_FAILS(x.index_put_({make({0, 2}, int64)}, 1), "out of range");
  if (device.is_cpu()) CHECK_CLOSE(x, zeros_like(x));
  CHECK_FAILS(x.index_put_({0}, x), "(2, 3)", "(3)");
  CHECK_FAILS(x.index({make({0}, int64)}) = 1, "temporary copy", "index_put_");
  CHECK_FAILS(x.t().view({6}), "without a copy");
  CHECK_FAILS(x.narrow(1, 2, 2), "size 3");
  CHECK_FAILS(x.data_ptr<float>(), "float64", "float32");
  CHECK_FAILS(einsum("ij,jk", {x, x}), "j has size 2", "3 elsewhere");
  CHECK_FAILS(einsum("ij->ik", {x}), "label k");
  CHECK_FAILS(einsum("i,j", {x}), "2 term");
  CHECK_FAILS(bincount(make({1, -1}, int64)), "negative");
  CHECK_FAILS(repeat_interleave(x, make({1, -1}, int64), 0), "negative");
  CHECK_FAILS(interpolate(x.unsqueeze(0), {.size = 2, .mode = Interpolation::bilinear}),
              "height, width");
  CHECK_FAILS(multinomial(make({1, 0}), 2), "as many weights");
  CHECK_FAILS(multinomial(make({1, -1}), 1), "negative");
}

TEST_CASE("einsum multiplies in the order that holds the least") {
  const Tensor tall = ones({300, 2}, on(float32)), v = ones({300}, on(float32));
  CHECK(peak_bytes_of([&] {
          CHECK_CLOSE(einsum("ij,kj,k->i", {tall, tall, v}), v * 600);
        }) < 20'000);
}

namespace {
Tensor normalize(const Tensor& x) { return x + 1; }
}  // namespace

TEST_CASE("a program's own function wins over a later one of Spool's") {
  CHECK_CLOSE(normalize(make({1})), Values{2});
}

TEST_CASE("natural spellings compile, and mean what they say") {
  CHECK(zeros({3}, float64).dtype() == float64);
  CHECK(tensor(std::vector<float>{1, 2}).shape().back() == 2);
  CHECK(max_pool2d(ones({1, 5, 5}), 3, {.stride = {2, 1}}).shape() == Shape{1, 2, 3});
  const int width = 4;
  CHECK(nn::LayerNorm({width}).weight.shape() == Shape{4});
  CHECK_CLOSE(nn::Sequential(spool::relu)(tensor({-1.0, 2.0})), {0, 2});
  const Tensor model = make({1.5});
  CHECK_SAME_BITS(ones({1}).type_as(model), ones({1}, model.options()));
  CHECK(*tensor({1.5}).data_ptr<float>() == 1.5);
}

TEST_CASE("draws follow their probabilities, in bfloat16 too") {
  manual_seed(1);
  const auto share = [](const Tensor& hits) { return hits.to(float64).mean().item<double>(); };
  const std::int64_t count = device.is_cpu() ? 400'000 : 40'000;
  const auto check_share = [&](const Tensor& hits, double p) {
    CHECK(std::abs(share(hits) - p) < 4 * std::sqrt(p * (1 - p) / hits.numel()));
  };
  check_share(bernoulli(full({count}, 0x1p-11, on(bfloat16))), 0x1p-11);
  // A running sum in bfloat16 would stop at 256.
  const Tensor weights = ones({1024}, on(bfloat16));
  weights[5] = 0;
  const Tensor drawn = multinomial(weights, count / 8, true);
  check_share(drawn >= 512, 512.0 / 1023);
  CHECK(share(drawn == 5) == 0);
  const Tensor pairs = multinomial(make({1, 0, 2, 5}, bfloat16).expand({count / 40, 4}), 2);
  check_share(pairs.select(1, 0) == 3, 5.0 / 8);
  check_share(pairs.select(1, 1) == 0, 2.0 / 8 / 6 + 5.0 / 8 / 3);
  CHECK(share(pairs.select(1, 0) == pairs.select(1, 1) || (pairs == 1).any(1)) == 0);

  const Tensor tail = nn::init::trunc_normal_(empty({count / 8}, on(float32)), 1, 2, 21, 99);
  CHECK(tail.amin().item<double>() >= 21);
  check_share(tail > 21.2, std::erfc(10.1 / std::sqrt(2.0)) / std::erfc(10 / std::sqrt(2.0)));
  check_share(abs(nn::init::trunc_normal_(tail)) < 1,
              std::erf(1 / std::sqrt(2.0)) / std::erf(std::sqrt(2.0)));
  const Tensor thinned = dropout2d(ones({40, 50, 2}, on(float32)), 0.75);
  check_share(thinned.select(2, 0) == 4, 0.25);
  CHECK_CLOSE(thinned.select(2, 0), thinned.select(2, 1));
}

TEST_CASE("a softmax lets its input be written, in any dtype") {
  for (const DType dtype : {float32, bfloat16}) {
    const Tensor p = leaf({1, 1}, dtype), h = p * 2;
    h.add_(softmax(h, 0)).sum().backward();
    CHECK_CLOSE(p.grad(), {2, 2});
  }
}

TEST_CASE("counts and draws do not depend on the blocks that they are made in") {
  CHECK_CLOSE(bincount(arange(40'001, on(int64)) % 4), {10'001, 10'000, 10'000, 10'000});
  const Tensor labels = arange(device.is_cpu() ? 700 : 7, on(int64)) % 200;
  CHECK_CLOSE(multinomial(one_hot(labels, 200).to(float32), 2, true), stack({labels, labels}, 1));
}

TEST_CASE("a group norm's gradients hold on long channels") {
  CHECK_GRADIENTS(
      [](const Tensors& x) { return sin(group_norm(x[0], 2, x[1], x[2])); },
      {randn({2, 4, 17}, on(float64)), randn({4}, on(float64)), randn({4}, on(float64))}, 1);
}

TEST_CASE("an update of a copy that index made is refused, not lost") {
  const Tensor x = make({1, 2, 3});
  CHECK_FAILS(x.index({x > 1}) *= 2, "index", "copy");
  CHECK_FAILS(x.index({x > 1}).narrow(0, 0, 1) = 1, "temporary copy");
  CHECK_FAILS(x.index({x > 1}).index({0}) = 1, "temporary copy");
  x.index({indexing::Slice(1)}) *= 2;
  CHECK_CLOSE(x, {1, 4, 6});
  CHECK_FAILS(zeros({3, 4}).index({0, 7}), "index 7", "(3, 4)");
}

TEST_CASE("a group norm is the same with the channels last") {
  const Tensor last = (randn({2, 5, 4, 6}, on(float64)) + 100).requires_grad_();
  const Tensor images = last.permute({0, 3, 1, 2});
  for (const Tensor& weight : {Tensor(), randn({6}, on(float64))}) {
    const Tensor found = group_norm(images, 2, weight),
                 due = group_norm(images.contiguous(), 2, weight);
    CHECK_CLOSE(found, due, 1e-12);
    CHECK_CLOSE(grad({sin(found).sum()}, {last})[0],
                grad({sin(due).sum()}, {last}, {.create_graph = true})[0], 1e-11);
  }
}
