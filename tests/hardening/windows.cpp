// Windows at the ends of what convolution and pooling accept.
#include "catch.hpp"
#include "support/testing.hpp"

using namespace testing;

namespace {

constexpr std::int64_t far = 1 << 24;

/// The result of conv2d in `dtype`, and its two gradients, as one row.
Tensor convolution_in(DType dtype, const Tensor& images, const Tensor& kernels,
                      const Conv2dFuncOptions& options) {
  const Tensor x = images.to(dtype).detach().requires_grad_();
  const Tensor weight = kernels.to(dtype).detach().requires_grad_();
  const Tensor y = conv2d(x, weight, {}, options);
  const Tensors grads = grad({(y * (y.detach() % 3 - 1)).sum()}, {x, weight});
  return cat({y.flatten(), grads[0].flatten(), grads[1].flatten()}).detach().to(float64);
}

Tensor small_integers(const Shape& shape) { return randint(-2, 3, shape, on(float64)); }

}  // namespace

TEST_CASE("a strided 1 x 1 convolution of few channels has the gradients of float64") {
  manual_seed(0);
  const Tensor x = small_integers({8, 3, 32, 32}), weight = small_integers({16, 3, 1, 1});
  CHECK_CLOSE(convolution_in(float32, x, weight, {.stride = 2}),
              convolution_in(float64, x, weight, {.stride = 2}));
}

TEST_CASE("a convolution costs no more for padding that its windows step over") {
  manual_seed(1);
  const Tensor x = small_integers({2, 3, 5, 6}), weight = small_integers({4, 3, 3, 2});
  // In each pair the windows see the same pixels.
  const std::vector<std::pair<Conv2dFuncOptions, Conv2dFuncOptions>> pairs{
      {{.stride = far, .padding = far}, {.stride = 16, .padding = 16}},
      {{.stride = {far, 1}, .padding = {far + 1, 1}}, {.stride = {16, 1}, .padding = {17, 1}}},
      {{.stride = {1 << 30, 1 << 30}}, {.stride = 6}},
      {{.padding = {far, 0}, .dilation = {far, 1}}, {.padding = {5, 0}, .dilation = {5, 1}}}};
  for (const auto& pair : pairs) {
    for (const DType dtype : {float32, float64}) {
      CAPTURE(&pair - pairs.data(), dtype);
      Tensor result;
      CHECK(peak_bytes_of([&] { result = convolution_in(dtype, x, weight, pair.first); }) <
            1 << 20);
      CHECK_CLOSE(result, convolution_in(float64, x, weight, pair.second));
    }
  }
}

TEST_CASE("pooling costs no more for a window that is nearly all padding") {
  const Tensor x = arange(12, on(float64)).reshape({1, 3, 4}).detach().requires_grad_();
  const std::int64_t size = 1 << 30;
  const Tensor greatest = max_pool2d(x, size, {.stride = 1, .padding = size / 2});
  CHECK_CLOSE(greatest, full({1, 4, 5}, 11));
  const Tensor means =
      avg_pool2d(x, size, {.stride = 1, .padding = size / 2, .count_include_pad = false});
  CHECK_CLOSE(means, full({1, 4, 5}, 5.5));
  CHECK_CLOSE(grad({means.sum()}, {x})[0], Values(12, 20.0 / 12), 1e-14);
  CHECK_CLOSE(avg_pool2d(x, {1, far}, {.padding = {0, far / 2}, .count_include_pad = false}),
              {1.5, 5.5, 9.5});
}
