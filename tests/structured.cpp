// Reductions, matmul, indexing and losses, by dtype and layout, against plain loops.
#include "catch.hpp"
#include "support/testing.hpp"

#include <algorithm>
#include <cmath>
#include <map>
#include <numeric>

using namespace testing;

namespace {

using Lane = std::vector<Complex>;

/// The elements of each result of a reduction over the dimensions in `mask`.
std::vector<Lane> lanes_of(const Tensor& x, unsigned mask) {
  const Shape& shape = x.shape();
  const Lane elements = x.to_vector<Complex>();
  std::map<std::int64_t, Lane> by_result;
  for (std::size_t i = 0; i < elements.size(); ++i) {
    std::int64_t result = 0;
    auto rest = static_cast<std::int64_t>(i);
    for (std::int64_t d = x.dim() - 1, stride = 1; d >= 0; stride *= shape[d], rest /= shape[d--])
      result += (mask >> d & 1) != 0 ? 0 : rest % shape[d] * stride;
    by_result[result].push_back(elements[i]);
  }
  std::vector<Lane> lanes;
  lanes.reserve(by_result.size());
  for (auto& entry : by_result) lanes.push_back(std::move(entry.second));
  return lanes;
}

Dims dims_of(unsigned mask) {
  Dims dims;
  for (int d = 0; d < 8; ++d) {
    if ((mask >> d & 1) != 0) dims.push_back(d);
  }
  return dims;
}

double tolerance_of(DType dtype) {
  if (dtype == float16 || dtype == bfloat16) return 1e-2;
  return dtype == float64 || dtype == complex128 ? 1e-12 : 1e-5;
}

Tensor small_values(const Shape& shape, DType dtype) {
  if (is_complex(dtype)) return randn(shape, on(dtype));
  return randint(dtype <= uint8 ? 0 : -4, dtype == boolean ? 2 : 5, shape, on(dtype));
}

bool by_real(Complex a, Complex b) { return a.real() < b.real(); }
Complex total(const Lane& lane) { return std::accumulate(lane.begin(), lane.end(), Complex()); }
Complex log_total_exp(const Lane& lane) {
  return std::log(std::accumulate(lane.begin(), lane.end(), 0.0,
                                  [](double sum, Complex x) { return sum + std::exp(x.real()); }));
}

Complex variance(const Lane& lane) {
  const Complex mean = total(lane) / static_cast<double>(lane.size());
  const auto add = [&](double sum, Complex x) { return sum + std::norm(x - mean); };
  return std::accumulate(lane.begin(), lane.end(), 0.0, add) /
         (static_cast<double>(lane.size()) - 1);
}

template <int P>
Complex p_norm(const Lane& lane) {
  const auto add = [](double sum, Complex x) { return sum + std::pow(std::abs(x), P); };
  return std::pow(std::accumulate(lane.begin(), lane.end(), 0.0, add), 1.0 / P);
}

template <int P>
Tensor norm_of(const Tensor& x, const Dims& dims, bool keepdim) {
  return x.norm(P, dims, keepdim);
}

struct ReductionRow {
  std::string name;
  Tensor (*function)(const Tensor&, const Dims&, bool);
  std::function<Complex(const Lane&)> oracle;
};

const std::vector<ReductionRow>& reductions() {
  static const std::vector<ReductionRow> rows{
      {"sum", sum, total},
      {"mean", mean,
       [](const Lane& lane) { return total(lane) / static_cast<double>(lane.size()); }},
      {"amax", amax,
       [](const Lane& lane) { return *std::max_element(lane.begin(), lane.end(), by_real); }},
      {"amin", amin,
       [](const Lane& lane) { return *std::min_element(lane.begin(), lane.end(), by_real); }},
      {"any", any,
       [](const Lane& lane) {
         return std::count(lane.begin(), lane.end(), 0.0) != std::ssize(lane);
       }},
      {"all", all, [](const Lane& lane) { return std::count(lane.begin(), lane.end(), 0.0) == 0; }},
      {"logsumexp", logsumexp, log_total_exp},
      {"var",
       [](const Tensor& x, const Dims& dims, bool keepdim) {
         return x.var(dims, {.keepdim = keepdim});
       },
       variance},
      {"std",
       [](const Tensor& x, const Dims& dims, bool keepdim) {
         return x.std(dims, {.keepdim = keepdim});
       },
       [](const Lane& lane) { return std::sqrt(variance(lane).real()); }},
      {"norm", norm_of<2>, p_norm<2>},
      {"norm", norm_of<3>, p_norm<3>},
  };
  return rows;
}

bool takes(const std::string& op, DType dtype) {
  const std::vector<DType>& dtypes = ops::find(op)->dtypes;
  return std::find(dtypes.begin(), dtypes.end(), dtype) != dtypes.end();
}

Tensor per_lane(const std::vector<Lane>& lanes, const std::function<Complex(const Lane&)>& oracle) {
  Lane results(lanes.size());
  std::transform(lanes.begin(), lanes.end(), results.begin(), oracle);
  return from_vector(results);
}

void check_reductions(const Shape& shape, DType dtype, std::span<const Layout> layouts) {
  const Tensor x = small_values(shape, dtype);
  for (unsigned mask = 1; mask < 1U << shape.size(); ++mask) {
    const std::vector<Lane> lanes = lanes_of(x, mask);
    const Dims dims = dims_of(mask);
    for (const Layout layout : layouts) {
      CAPTURE(shape, dtype, mask, layout);
      const Tensor input = laid_out(x, layout);
      for (const ReductionRow& row : reductions()) {
        CAPTURE(row.name);
        if (!takes(row.name, dtype)) {
          CHECK_FAILS(row.function(input, dims, false), row.name, std::string(to_string(dtype)));
          continue;
        }
        const Tensor result = row.function(input, dims, mask % 2 == 0);
        CHECK(result.dim() == x.dim() - (mask % 2 == 0 ? 0 : std::ssize(dims)));
        CHECK_CLOSE(result.flatten(), per_lane(lanes, row.oracle),
                    tolerance_of(dtype) * (is_complex(dtype) ? 30 : 1));
      }
      if (is_complex(dtype) || (dims.size() != 1 && dims.size() != shape.size())) continue;
      const auto dim = dims.size() == 1 ? std::optional(dims[0]) : std::nullopt;
      CHECK_CLOSE(input.argmax(dim).flatten(), per_lane(lanes, [](const Lane& lane) {
                    return static_cast<double>(std::max_element(lane.begin(), lane.end(), by_real) -
                                               lane.begin());
                  }));
    }
  }
}

/// The matrix product by its definition, in ops that the elementwise table has checked.
Tensor by_definition(const Tensor& a, const Tensor& b) {
  return (a.to(complex128).unsqueeze(-1) * b.to(complex128).unsqueeze(-3)).sum(-2);
}

}  // namespace

TEST_CASE("reductions match plain loops in each dtype and layout") {
  manual_seed(0);
  for (const DType dtype : every_dtype) check_reductions({3, 1, 5, 2}, dtype, every_layout);
}

TEST_CASE("reductions match plain loops at sizes that split the work") {
  manual_seed(1);
  for (const Shape& shape :
       {Shape{40'001, 3}, Shape{3, 40'001}, Shape{130, 1030}, Shape{20, 77, 70}}) {
    for (const DType dtype : {int16, float32})
      check_reductions(shape, dtype, std::array{Layout::packed});
  }
}

TEST_CASE("reductions have first and second derivatives") {
  manual_seed(2);
  for (const ReductionRow& row : reductions()) {
    for (const DType dtype : {float64, complex128}) {
      if (!ops::find(row.name)->has_gradient || !takes(row.name, dtype)) continue;
      for (const Dims& dims : {Dims(), Dims(-1), Dims{0, 2}}) {
        CAPTURE(row.name, dtype, dims);
        CHECK_GRADIENTS(
            [&](const Tensors& x) { return row.function(x[0] * x[0], dims, dims.size() == 1); },
            {randn({2, 3, 4}, on(dtype))});
      }
    }
  }
}

TEST_CASE("prod and the other norms match their definitions") {
  for (const DType dtype : {int8, int64, bfloat16, float32, float64}) {
    const Tensor x = where(randint(0, 2, {5, 70, 3}, on(int8)) == 0, -1, ones({}, on(dtype))) *
                     where(arange(70, on(int8)).unsqueeze(1) % 30 == 0, 2, 1).to(dtype);
    for (unsigned mask = 1; mask < 8; ++mask) {
      const auto product = [](const Lane& lane) {
        return std::accumulate(lane.begin(), lane.end(), Complex(1), std::multiplies());
      };
      CHECK_CLOSE(laid_out(x, every_layout[mask % 4]).prod(dims_of(mask)).flatten(),
                  per_lane(lanes_of(x, mask), product));
    }
  }
  for (const Dims& dims : {Dims(), Dims(0), Dims{0, 2}})
    CHECK_GRADIENTS([&](const Tensors& x) { return x[0].prod(dims); },
                    {randn({3, 2, 3}, on(float64))});
  const Tensor x = make({-3, 0, 4});
  CHECK_CLOSE(stack({x.norm(0), x.norm(1), x.norm(inf), x.norm(-inf), x.norm(-1)}),
              {2, 7, 4, 0, 0});
  CHECK_CLOSE(zeros({2, 0}, on(int8)).prod(1), {1, 1});
}

TEST_CASE("reductions of nothing, and of one element") {
  const Tensor none = zeros({2, 0}, on(float32));
  CHECK_CLOSE(none.sum(), Values{0});
  CHECK_CLOSE(none.mean(1), {not_a_number, not_a_number});
  CHECK_CLOSE(none.any(1), {0, 0});
  CHECK_CLOSE(none.all(1), {1, 1});
  CHECK_CLOSE(none.logsumexp(1), {-inf, -inf});
  CHECK(none.amax(0).shape() == Shape{0});
  CHECK_FAILS(none.amax(1), "amax", "size 0");
  CHECK_FAILS(none.argmax(), "argmax", "size 0");
  const Tensor one = make(5, int8);
  CHECK_SAME_BITS(one.sum(0), make(5, int64));
  CHECK(one.amax().data_ptr() != one.data_ptr());
  CHECK(one.argmax().item<int>() == 0);
  CHECK_FAILS(none.sum({1, -1}), "twice");
  CHECK_FAILS(none.sum(2), "sum", "dimension 2");
}

TEST_CASE("matmul matches its definition in each dtype and layout") {
  manual_seed(3);
  const std::vector<std::pair<Shape, Shape>> shapes{
      {{5, 7}, {7, 3}},          {{1, 4}, {4, 1}}, {{3, 1}, {1, 2}}, {{4, 2, 3}, {3, 5}},
      {{2, 1, 3, 4}, {3, 4, 2}}, {{2, 0}, {0, 3}}, {{0, 2}, {2, 3}}, {{70, 33}, {33, 90}}};
  for (const DType dtype : every_dtype) {
    if (dtype <= int8) continue;
    for (const auto& [left, right] : shapes) {
      const Tensor a = small_values(left, dtype);
      const Tensor b = small_values(right, dtype);
      const Tensor expected = by_definition(a, b);
      for (const Layout layout : every_layout) {
        CAPTURE(dtype, left, right, layout);
        CHECK_CLOSE(matmul(laid_out(a, layout), b), expected, tolerance_of(dtype));
        CHECK_CLOSE(matmul(a.transpose(-1, -2).clone().transpose(-1, -2), laid_out(b, layout)),
                    expected, tolerance_of(dtype));
      }
    }
  }
  CHECK_CLOSE(matmul(make({1, 2}), make({3, 4})), make(11));
  CHECK_CLOSE(matmul(make({{1, 2}, {3, 4}}), make({1, 1})), make({3, 7}));
  CHECK_CLOSE(matmul(make({1, 1}), make({{1, 2}, {3, 4}})), make({4, 6}));
  CHECK_CLOSE(matmul(make({{0.0}}, float32), make({{inf}}, float32)), {not_a_number});
  CHECK_FAILS(matmul(ones({2, 3}), ones({4, 5})), "matmul", "(2, 3)", "(4, 5)");
  CHECK_FAILS(matmul(make({1}, float32), make({1})), "float32", "float64");
}

TEST_CASE("a deep product with a small result is right at ragged sizes, and adds to a gradient") {
  const Tensor x = small_values({1100, 47}, float32).slice(1, 2);
  const Tensor g = small_values({1100, 71}, float32);
  const Tensor expected = matmul(g.t().to(float64), x.to(float64));
  CHECK_CLOSE(matmul(g.t(), x), expected);
  const Tensor weight = zeros({71, 45}, on(float32, true));
  for (int turn = 0; turn < 2; ++turn) linear(x, weight).backward(g);
  CHECK_CLOSE(weight.grad(), 2 * expected);
}

TEST_CASE("matmul and linear have first and second derivatives") {
  manual_seed(4);
  for (const DType dtype : {float64, complex128}) {
    const auto draw = [&](const Shape& shape) { return randn(shape, on(dtype)); };
    const Function product = [](const Tensors& x) { return matmul(x[0], x[1]); };
    CHECK_GRADIENTS(product, {draw({3, 4}), draw({2, 4}).transpose(0, 1)});
    CHECK_GRADIENTS(product, {draw({2, 1, 3, 4}), draw({3, 4, 2})});
    CHECK_GRADIENTS(product, {draw({2, 3, 4}), draw({4})});
    CHECK_GRADIENTS([](const Tensors& x) { return matmul(matmul(x[0], x[0]), x[0]); },
                    {draw({3, 3})});
    const Tensors layer{draw({2, 3, 4}), draw({5, 4}), draw({5})};
    CHECK_GRADIENTS([](const Tensors& x) { return linear(x[0], x[1], x[2]); }, layer);
    CHECK_CLOSE(linear(layer[0], layer[1], layer[2]),
                matmul(layer[0], layer[1].transpose(0, 1)) + layer[2], 1e-12);
  }
  CHECK_FAILS(linear(ones({2, 3}), ones({5, 4})), "linear", "(2, 3)", "(5, 4)");
}

TEST_CASE("index_select picks slices in each dtype and layout") {
  manual_seed(5);
  const std::vector<std::int64_t> picks{2, 0, -1, 2};
  const Tensor index = from_vector(picks).to(int32).to(device);
  for (const DType dtype : every_dtype) {
    const Tensor x = small_values({3, 4, 3}, dtype);
    for (const Layout layout : every_layout) {
      for (const int dim : {0, 1, 2}) {
        const Tensor picked = laid_out(x, layout).index_select(dim, index);
        for (int i = 0; i < 4; ++i) CHECK_SAME_BITS(picked.select(dim, i), x.select(dim, picks[i]));
        if (dtype == float64 || dtype == complex128)
          CHECK_GRADIENTS(
              [&](const Tensors& in) {
                return in[0].index_select(dim, index) * in[0].index_select(dim, 1 - index);
              },
              {x});
      }
    }
  }
  CHECK_FAILS(make({1, 2}).index_select(0, index), "index", "out of range");
  CHECK_FAILS(make({1, 2}).index_select(0, make({0})), "integer", "float64");
}

TEST_CASE("softmax and cross_entropy match their definitions") {
  manual_seed(6);
  for (const DType dtype : {float16, bfloat16, float32, float64}) {
    for (const Shape& shape : {Shape{7, 10}, Shape{2, 5000}, Shape{3000, 3}, Shape{2, 3, 4}}) {
      const Tensor x = randn(shape, on(dtype));
      const Tensor terms = exp(x.to(float64));
      for (const int dim : {0, 1, -1}) {
        const Tensor shares = terms / terms.sum(dim, true), logs = log(shares);
        for (const Layout layout : every_layout) {
          const Tensor moved = laid_out(x, layout);
          CHECK_CLOSE(softmax(moved, dim), shares, tolerance_of(dtype));
          CHECK_CLOSE(log_softmax(moved, dim), logs, tolerance_of(dtype));
        }
      }
      const Tensor surprises = -log(terms / terms.sum(1, true)).transpose(1, -1);
      for (const Layout layout : every_layout) {
        const Tensor labels = randint(0, 3, x.select(1, 0).shape(), on(uint8));
        const Tensor is_label = arange(shape[1], on(int64)) == labels.unsqueeze(-1);
        const Tensor losses = surprises * is_label;
        CHECK_CLOSE(cross_entropy(laid_out(x, layout), labels), losses.sum() / labels.numel(),
                    tolerance_of(dtype));
      }
    }
  }
  const Tensor x = randn({3, 4}, on(float64));
  CHECK_GRADIENTS([](const Tensors& in) { return softmax(in[0], 0); }, {x});
  CHECK_GRADIENTS([](const Tensors& in) { return log_softmax(in[0], 1); }, {x});
  CHECK_GRADIENTS(
      [](const Tensors& in) {
        return cross_entropy(in[0], make({3, 0, 3}, int64));
      },
      {x});
  CHECK(softmax(zeros({0, 3}, on(float32)), 1).shape() == Shape{0, 3});
  CHECK_FAILS(cross_entropy(x, make({0, 4, 1}, int64)), "label", "out of range");
  CHECK_FAILS(cross_entropy(x, make({0, -1, 1}, int64)), "label", "out of range");
  CHECK_FAILS(cross_entropy(x, make({0, 1}, int64)), "(3, 4)", "(2)");
}

TEST_CASE("errors show the op and the whole shapes that it was given") {
  const auto shaped = [](const Shape& shape) { return ones(shape, on(float32)); };
  CHECK_FAILS(matmul(shaped({2, 3, 4}), shaped({5, 4, 3})), "(2, 3, 4)", "(5, 4, 3)");
  CHECK_FAILS(scaled_dot_product_attention(shaped({4, 3, 8}), shaped({2, 3, 8}), shaped({2, 3, 8})),
              "attention", "(4, 3, 8)");
  CHECK_FAILS(shaped({2}).expand({-1, 2}), "expand", "(-1, 2)");
}

TEST_CASE("on the CPU, cumsum overflows only where a prefix does") {
  const Tensor x = tensor({-1e308, 0.0, 0.0, 0.0, 1e308, 1e308, 0.0, 0.0}, {float64});
  CHECK(cumsum(x, 0)[-1].item<double>() == 1e308);
}
