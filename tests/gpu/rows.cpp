// Each way in which a GPU shares rows and tiles out among its threads, against the CPU.
#include "gpu/gpu.hpp"

using namespace testing;

namespace {

/// The result, and the gradient of its product with fixed weights.
void check_like_cpu(const Tensor& x, Layout layout,
                    const std::function<Tensor(const Tensor&)>& function, double tolerance) {
  const Tensor here = x.detach().requires_grad_(),
               there = laid_out(x.to(device), layout).requires_grad_();
  const Tensor expected = function(here), actual = function(there), weights = rand_like(expected);
  CHECK_CLOSE(actual, expected, tolerance);
  CHECK_CLOSE(grad({actual}, {there}, {.grad_outputs = {weights.to(device)}})[0],
              grad({expected}, {here}, {.grad_outputs = {weights}})[0], tolerance);
}

}  // namespace

TEST_CASE("rows of any length fold alike, held in shared memory, read again, or in parts") {
  manual_seed(0);
  for (const Shape& shape : {Shape{300, 3}, Shape{33, 20}, Shape{9, 257}, Shape{3, 2052},
                             Shape{2, 20'004}, Shape{1, 17'001}}) {
    const Tensor x = randn(shape) + 3;
    for (const Layout layout : {Layout::packed, Layout::reversed_dims, Layout::unaligned}) {
      INFO(shape << " in layout " << static_cast<int>(layout));
      check_like_cpu(
          x, layout, [](const Tensor& v) { return softmax(v, 1); }, 2e-5);
      check_like_cpu(
          x, layout, [&](const Tensor& v) { return layer_norm(v, {shape[1]}); }, 1e-4);
      check_like_cpu(
          x, layout, [](const Tensor& v) { return v.sum(0) * v.amax(1).sum(); }, 1e-5);
    }
  }
  // So many rows are not cut into parts, and each is longer than shared memory.
  const Tensor wide = randn({120, 9000}, {float64});
  CHECK_CLOSE(fuse([](auto v) { return v - mean(v, 1, true); })(wide.to(device)),
              wide - mean(wide, 1, true), 1e-12);
}

TEST_CASE("threads beyond the last row report no fault, and those within do") {
  const auto shares = fuse([](Expr v) { return v % sum(v, 1, true); });
  CHECK_CLOSE(shares(make({{1, 2}, {3, 4}, {5, 0}}, int64)), {1, 2, 3, 4, 0, 0});
  CHECK_FAILS(shares(make({{1, 2}, {3, -3}}, int64)), "division by zero");
  CHECK_FAILS(shares(zeros({2, 40'000}, on(int64))), "division by zero");
}

TEST_CASE("a variance in one pass keeps its digits beside a large mean or a wild first element") {
  manual_seed(0);
  Tensor x = randn({3, 3000});
  x[0].add_(1e6);
  x[1][0].fill_(1e30);
  x[2].fill_(0.1);
  CHECK_CLOSE(x.to(device).to(float32).std(1) / x.to(float64).std(1).clamp(1e-30, inf).to(device),
              {1, 1, 0}, 1e-6);
}

TEST_CASE("transposes of any size go tile by tile") {
  for (const DType dtype : {uint8, bfloat16, float32, float64}) {
    for (const Shape& shape : {Shape{1, 16, 32}, Shape{3, 17, 33}, Shape{2, 64, 70}}) {
      const Tensor x = randint(0, 100, shape, {dtype}), y = randint(0, 100, {shape[2], 1}, {dtype});
      const Tensor sum = x.to(device).transpose(1, 2).contiguous() + y.to(device);
      CHECK_SAME_BITS(sum, x.transpose(1, 2) + y);
      CHECK_SAME_BITS(sum.transpose(1, 2) - x.to(device), y.t().expand(shape));
    }
  }
}

TEST_CASE("dropout draws and scales as the CPU does") {
  for (const DType dtype : {float16, bfloat16, float32, float64}) {
    for (const Layout layout : every_layout) {
      const Tensor x = randn({7, 9}, {dtype});
      const auto dropped = [](const Tensor& v) {
        manual_seed(3);
        const Tensor out = dropout(v.requires_grad_(), 0.3, true);
        return cat({out.detach(), grad({out}, {v}, {.grad_outputs = {v.detach()}})[0],
                    rand({1, 9}, {v.dtype(), v.device()})});
      };
      CHECK_SAME_BITS(dropped(laid_out(x.to(device), layout)), dropped(x));
    }
  }
}

TEST_CASE("cross-entropy in one pass is the CPU's, however its rows are aligned") {
  manual_seed(0);
  for (const DType dtype : {bfloat16, float32, float64}) {
    for (const std::int64_t classes : {1, 10, 131, 5003}) {
      // The peak rises all along the first row.
      const Tensor x =
          cat({arange(classes).unsqueeze(0) * 0.01, randn({4, classes}) * 4}).to(dtype);
      const Tensor labels = randint(0, classes, {5});
      labels[2].fill_(-100);
      for (const char* reduction : {"mean", "none"}) {
        INFO(dtype << ' ' << classes << ' ' << reduction);
        check_like_cpu(
            x, classes == 131 ? Layout::unaligned : Layout::packed,
            [&](const Tensor& v) {
              return cross_entropy(
                  v, labels.to(v.device()),
                  {.reduction = reduction, .label_smoothing = classes == 10 ? 0.2 : 0});
            },
            dtype == bfloat16  ? 1e-2
            : dtype == float32 ? 1e-5
                               : 1e-13);
      }
    }
  }
}
