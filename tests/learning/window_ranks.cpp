// Convolution and pooling over one to six dimensions, against their definitions.
#include "ops/windows.hpp"

#include "catch.hpp"
#include "support/testing.hpp"

#include <random>

using namespace testing;
using detail::WindowSettings;

namespace {

struct Problem {
  WindowSettings window;
  Shape images;
};

Problem random_problem(std::size_t rank, std::mt19937& engine, bool dilates) {
  const auto from = [&](std::int64_t low, std::int64_t high) {
    return low + static_cast<std::int64_t>(engine() % (high - low + 1));
  };
  Problem problem{{}, {2, 4}};
  auto& [size, stride, padding, dilation] = problem.window;
  for (std::size_t d = 0; d < rank; ++d) {
    size.push_back(from(1, rank > 3 ? 2 : 3));
    stride.push_back(from(1, 2));
    padding.push_back(from(0, size[d] / 2));
    dilation.push_back(from(1, dilates && rank <= 3 ? 2 : 1));
    problem.images.push_back((size[d] - 1) * dilation[d] + from(1, rank > 3 ? 2 : 4));
  }
  return problem;
}

/// For each element of the window in row-major order, what all windows have there.
Tensors taps_of(const Tensor& x, const WindowSettings& window, double outside) {
  Tensors taps{x};
  for (std::size_t d = 0; d < window.size.size(); ++d) {
    const auto dim = static_cast<std::int64_t>(d + 2);
    const std::int64_t length = x.size(dim), padding = window.padding[d];
    const std::int64_t last = length + padding - (window.size[d] - 1) * window.dilation[d];
    const Tensor starts = arange(-padding, last, window.stride[d], on(int64));
    Shape along = x.shape();
    std::fill(along.begin(), along.end(), 1);
    along[dim] = -1;
    for (const Tensor& part : std::exchange(taps, {})) {
      for (std::int64_t k = 0; k < window.size[d]; ++k) {
        const Tensor at = starts + k * window.dilation[d];
        taps.push_back(where((at >= 0 && at < length).reshape(along),
                             part.index_select(dim, clamp(at, 0, length - 1)), outside));
      }
    }
  }
  return taps;
}

/// Compares results and gradients with those of `definition` in float64.
void check_like(const Function& function, const Function& definition, const Tensors& inputs) {
  const auto results = [&](const Function& of, DType dtype) {
    Tensors leaves;
    for (const Tensor& input : inputs) leaves.push_back(input.to(dtype).detach().requires_grad_());
    const Tensor out = of(leaves);
    const Tensor seed = cos(arange(out.numel(), on(dtype))).reshape(out.shape());
    Tensors all = grad({out}, leaves, {.grad_outputs = {seed}});
    all.push_back(out);
    return all;
  };
  const Tensors expected = results(definition, float64);
  for (const DType dtype : {float32, float64}) {
    const Tensors actual = results(function, dtype);
    for (std::size_t i = 0; i < actual.size(); ++i) {
      CAPTURE(dtype, i);
      CHECK_CLOSE(actual[i].to(float64), expected[i], dtype == float32 ? 1e-4 : 1e-12);
    }
  }
}

}  // namespace

TEST_CASE("convolution has any number of dimensions") {
  const std::size_t rank = GENERATE(1, 3, 4, 6);
  std::mt19937 engine(rank);
  for (const std::int64_t groups : {1, 2}) {
    const Problem problem = random_problem(rank, engine, true);
    CAPTURE(problem.images, problem.window.size, groups);
    const auto convolution = [&](const Tensors& x) {
      return detail::convolve("conv", x[0], x[1], x[2], problem.window, groups);
    };
    const auto definition = [&](const Tensors& x) {
      const Tensors taps = taps_of(x[0], problem.window, 0);
      Tensor total = x[2].unsqueeze(1);
      for (std::int64_t k = 0; k < std::ssize(taps); ++k)
        total = total + matmul(x[1].flatten(2).select(2, k).reshape({groups, 6 / groups, -1}),
                               taps[k].reshape({2, groups, 4 / groups, -1}))
                            .flatten(1, 2);
      Shape shape = taps[0].shape();
      shape[1] = 6;
      return total.reshape(shape);
    };
    Shape weight{6, 4 / groups};
    for (const std::int64_t size : problem.window.size) weight.push_back(size);
    check_like(
        convolution, definition,
        {randn(problem.images, on(float32)), randn(weight, on(float32)), randn({6}, on(float32))});
  }
}

TEST_CASE("pooling has any number of dimensions") {
  const std::size_t rank = GENERATE(1, 3, 4, 6);
  const bool tiles = GENERATE(false, true);
  std::mt19937 engine(rank);
  Problem problem = random_problem(rank, engine, false);
  WindowSettings& window = problem.window;
  if (tiles) {
    window.stride = window.size;
    std::fill(window.padding.begin(), window.padding.end(), 0);
  }
  CAPTURE(problem.images, window.size, window.stride, window.padding);
  const auto stacked = [&](const Tensor& x, double outside) {
    Tensors taps = taps_of(x, window, outside);
    for (Tensor& each : taps) each = each.flatten(2);
    return stack(taps);
  };
  const Tensors images{randn(problem.images, on(float32))};
  check_like([&](const Tensors& x) { return detail::max_pool("pool", x[0], window).flatten(2); },
             [&](const Tensors& x) { return stacked(x[0], -inf).amax(0); }, images);
  check_like(
      [&](const Tensors& x) { return detail::avg_pool("pool", x[0], window, true).flatten(2); },
      [&](const Tensors& x) { return stacked(x[0], 0).mean(0); }, images);
  check_like(
      [&](const Tensors& x) { return detail::avg_pool("pool", x[0], window, false).flatten(2); },
      [&](const Tensors& x) {
        return stacked(x[0], 0).sum(0) / stacked(ones_like(x[0]), 0).sum(0);
      },
      images);
}
