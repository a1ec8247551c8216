// The paths that spare a copy of an expanded or sliced tensor give what the copy would.
#include "catch.hpp"
#include "support/testing.hpp"

using namespace testing;

namespace {

using Unary = std::function<Tensor(const Tensor&)>;

Tensor small_integers(const Shape& shape, DType dtype) {
  return randint(-2, 3, shape, on(int64)).to(dtype);
}

/// (3, 4, 5), expanded along the dimensions whose bits are set.
Tensor expanded(unsigned dims, DType dtype) {
  Shape shape{3, 4, 5};
  for (std::size_t d = 0; d < 3; ++d) shape[d] = (dims >> d & 1) != 0 ? 1 : shape[d];
  return small_integers(shape, dtype).expand({3, 4, 5});
}

}  // namespace

TEST_CASE("reductions of an expanded tensor match those of its copy") {
  manual_seed(1);
  for (unsigned dims = 1; dims < 8; ++dims) {
    for (const Dims& over : {Dims(), Dims(1), Dims{0, 2}}) {
      const std::optional<std::int64_t> dim = over.empty() ? std::nullopt : std::optional(over[0]);
      const std::vector<Unary> for_all{
          [&](const Tensor& x) { return x.sum(over); },
          [&](const Tensor& x) { return x.prod(over, true); },
          [&](const Tensor& x) { return x.amin(over); },
          [&](const Tensor& x) { return x.all(over); },
          [&](const Tensor& x) { return x.logsumexp(over); },
          [&](const Tensor& x) { return x.argmax(dim); },
          [&](const Tensor& x) { return x.min(dim.value_or(2)).values; },
          [&](const Tensor& x) { return x.topk(2, dim.value_or(2)).indices; },
          [&](const Tensor& x) {
            return segment_sum(x, make({0, 0, 2, 3}, int64));
          },
          [&](const Tensor& x) {
            return segment_max(x, make({0, 0, 2, 3}, int64));
          },
      };
      std::vector<Unary> for_reals{
          [&](const Tensor& x) { return x.mean(over, true); },
          [&](const Tensor& x) { return x.std(over); },
          [&](const Tensor& x) {
            return layer_norm(x, {4, 5});
          },
      };
      for (const double p : {0.0, 1.0, 2.0, 3.0, inf})
        for_reals.emplace_back([&, p](const Tensor& x) { return x.norm(p, over); });
      for (const DType dtype : {int32, float32, float64}) {
        std::vector<Unary> functions = for_all;
        if (dtype != int32) functions.insert(functions.end(), for_reals.begin(), for_reals.end());
        const Tensor x = expanded(dims, dtype);
        for (std::size_t i = 0; i < functions.size(); ++i) {
          CAPTURE(dims, over, dtype, i);
          const Tensor result = functions[i](x), expected = functions[i](x.clone());
          CHECK(result.dtype() == expected.dtype());
          CHECK_CLOSE(result, expected, 1e-5);
          if (dtype == float64 && is_floating_point(result.dtype())) {
            const Tensor view = x.detach().requires_grad_(), copy = x.clone().requires_grad_();
            const Tensor out = functions[i](view);
            // The sum of a layer norm is constant, so its gradient is rounding alone.
            if (out.requires_grad())
              CHECK_CLOSE(grad({out.sum()}, {view})[0], grad({functions[i](copy).sum()}, {copy})[0],
                          1e-9, 1e-4);
          }
          result.zero_();  // It has elements of its own.
        }
      }
    }
  }
  CHECK_CLOSE(make({Complex(inf, 1)}, complex64).expand({3}).sum(),
              make(Complex(inf, 3), complex64));
}

TEST_CASE("a few elements of any layout are picked as from its copy") {
  manual_seed(2);
  for (const DType dtype : {boolean, float16, float64, complex128}) {
    const Tensor whole = small_integers({7, 8, 9}, dtype);
    for (const Tensor& x : {whole.slice(2, 1, 8), whole.permute({2, 0, 1}),
                            whole[3].expand({7, 8, 9}), laid_out(whole, Layout::every_other)}) {
      for (std::int64_t dim = 0; dim < 3; ++dim) {
        const Tensor index = randint(-7, 7, {2, 2, 2}, on(int64));
        const Tensor mask = rand(x.shape(), on(float32)) < 0.1;
        for (const Unary& pick :
             std::vector<Unary>{[&](const Tensor& a) { return a.gather(dim, index); },
                                [&](const Tensor& a) { return a.index_select(dim, index[0][0]); },
                                [&](const Tensor& a) { return a.masked_select(mask); }}) {
          CHECK_SAME_BITS(pick(x), pick(x.clone()));
          if (dtype == float64)
            CHECK_GRADIENTS([&](const Tensors& in) { return pick(in[0]); }, {x});
        }
        for (const std::int64_t bad : {x.size(dim), -x.size(dim) - 1, INT64_MIN})
          CHECK_FAILS(x.index_select(dim, make({bad}, int64)), "index", "out of range");
      }
    }
  }
}

TEST_CASE("scatter_add_ writes what scatter_add gives, and nothing else") {
  manual_seed(3);
  for (const DType dtype : every_dtype) {
    for (const Shape& shape : {Shape{3, 2}, Shape{40, 5}}) {
      for (const std::int64_t first : {0, 1}) {
        CAPTURE(dtype, shape, first);
        const Tensor whole = small_integers({9, 5 + first}, dtype), expected = whole.clone();
        const Tensor index = randint(-2, 2, shape, on(int64)),
                     source = small_integers(shape, dtype);
        expected.slice(1, first) = expected.slice(1, first).scatter_add(0, index, source);
        whole.slice(1, first).scatter_add_(0, index, source);
        CHECK_SAME_BITS(whole, expected);
      }
    }
  }
  const Tensor own = make({1, 2, 0}, int64);
  CHECK_CLOSE(own.scatter_add_(0, own, own), {1, 3, 2});
  CHECK_FAILS(own.scatter_add_(0, make({3}, int64), own), "out of range");
  if (device.is_cpu()) CHECK_CLOSE(own, {1, 3, 2});  // A GPU finds out too late.

  const Tensor index = make({{1, 0}, {1, 2}}, int64);
  CHECK_GRADIENTS(
      [&](const Tensors& in) {
        const Tensor x = in[0] * 2;
        x.scatter_add_(0, index, in[1]);
        x.slice(1, 1).scatter_add_(0, index, x);
        return x * x;
      },
      {randn({6, 4}, on(float64)), randn({3, 2}, on(float64))});
  const Tensor x = leaf({{1, 2}, {3, 4}, {5, 6}}), y = exp(x);
  CHECK_FAILS(x.scatter_add_(0, index, x), "leaf");
  CHECK_FAILS(y.scatter_add_(0, index, x).sum().backward(), "modified");
}

TEST_CASE("messages name the user's mistake") {
  const Tensor table = zeros({3, 2}, on(float32));
  for (const int id : {3, -1}) {
    CHECK_FAILS(embedding(make({id}, int64), table), device.is_cpu() ? text("id ", id) : "index",
                "out of range");
  }
  const Tensor shared = zeros({1, 3, 4, 2}, on(float32));
  CHECK_FAILS(scaled_dot_product_attention(zeros({1, 9, 4, 2}, on(float32)), shared, shared),
              "9 heads", "has 3");
  CHECK_FAILS(scaled_dot_product_attention(shared.expand({2, 3, 4, 2}), shared,
                                           shared.expand({5, 3, 4, 2})),
              "batches", "value");
  CHECK_FAILS(cross_entropy(zeros({2, 5, 7}, on(float32)), zeros({2, 5}, on(int64))),
              "classes go in dimension 1", "(2, 7)");
}
