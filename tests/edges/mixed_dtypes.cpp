// Sums of narrow floats, autocast of mixed operands, and conversions of single numbers.
#include "catch.hpp"
#include "support/testing.hpp"

#include <climits>

using namespace testing;

namespace {

/// The gradients in float16 are those in float64, rounded.
void check_narrow_gradients(const Function& function, const Tensors& inputs,
                            const Tensor& upstream) {
  const auto gradients = [&](DType dtype) {
    Tensors leaves;
    for (const Tensor& input : inputs)
      leaves.push_back(input.to(float16).to(dtype).detach().requires_grad_());
    return grad({function(leaves)}, leaves, {.grad_outputs = {upstream.to(float16).to(dtype)}});
  };
  const Tensors narrow = gradients(float16), wide = gradients(float64);
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    CHECK(narrow[i].dtype() == float16);
    CHECK_CLOSE(narrow[i], wide[i].to(float16), 2e-3);
  }
}

template <class... Types>
void check_item_as_to_vector(const Tensor& x) {
  CHECK(((x.item<Types>() == x.to_vector<Types>()[0]) && ...));
}

}  // namespace

TEST_CASE("float16 gradients are summed in float32, from terms that were not rounded") {
  const Function log_probabilities = [](const Tensors& x) { return log_softmax(x[0], -1); };
  check_narrow_gradients(log_probabilities, {zeros({128}, on(float64))},
                         full({128}, 1024, on(float64)));
  check_narrow_gradients([](const Tensors& x) { return softmax(x[0], 0); }, {make({0, -1, -9})},
                         make({60000, 60000, 0}));
  check_narrow_gradients([](const Tensors& x) { return x[0].norm(); }, {make({60000, 60000})},
                         make(1));
  check_narrow_gradients([](const Tensors& x) { return x[0].std(); }, {make({60000, -60000})},
                         make(1));

  // Terms that overflow, and cancel.
  const Tensor opposed = make({1000, -1000});
  check_narrow_gradients([](const Tensors& x) { return matmul(x[0], x[1]); },
                         {make({{1}}), make({{{100}}, {{99}}})}, opposed.reshape({2, 1, 1}));
  check_narrow_gradients(
      [](const Tensors& x) { return batch_norm(x[0], zeros_like(x[1]), ones_like(x[1]), x[1]); },
      {make({{100}, {99}}), make({1})}, opposed.reshape({2, 1}));
  check_narrow_gradients(
      [](const Tensors& x) {
        return binary_cross_entropy_with_logits(x[0], ones_like(x[0]), {"none", x[1]});
      },
      {make({-100, -99}), make({1})}, opposed);
  check_narrow_gradients(
      [](const Tensors& x) { return scaled_dot_product_attention(x[0], x[1], x[2]); },
      {make({{0}}), make({{1}, {2}}), make({{100}, {99}})}, make({{1000}}));
}

TEST_CASE("autocast takes any mixture of narrow floats and float32") {
  const std::vector<std::pair<Function, std::array<Shape, 3>>> products{
      {[](const Tensors& x) { return linear(x[0], x[1], x[2]); }, {{{2, 3}, {4, 3}, {4}}}},
      {[](const Tensors& x) { return matmul(matmul(x[0], x[1]), x[2]); }, {{{2, 3}, {3, 4}, {4}}}},
      {[](const Tensors& x) { return conv2d(x[0], x[1], x[2]); },
       {{{1, 2, 2, 2}, {3, 2, 2, 2}, {3}}}},
      {[](const Tensors& x) { return scaled_dot_product_attention(x[0], x[1], x[2]); },
       {{{2, 3}, {4, 3}, {4, 2}}}},
  };
  constexpr std::array kinds{float16, bfloat16, float32};
  for (const auto& [product, shapes] : products) {
    for (int mixture = 0; mixture < 27; ++mixture) {
      Tensors inputs, exact;
      for (int i = 0, rest = mixture; i < 3; ++i, rest /= 3) {
        exact.push_back(randint(-2, 3, shapes[i], on(int64)).to(float64));
        inputs.push_back(exact[i].to(kinds[rest % 3]).requires_grad_());
      }
      CAPTURE(shapes[0], mixture);
      const Autocast guard;
      const Tensor out = product(inputs);
      CHECK(out.dtype() == (mixture == 0 ? float16 : bfloat16));
      CHECK_CLOSE(out, product(exact), 0.02);
      CHECK(grad({out.sum()}, inputs)[0].dtype() == inputs[0].dtype());
    }
  }
}

TEST_CASE("item converts as to_vector does, and saturates") {
  CHECK(tensor(3e9).item<int>() == INT_MAX);
  CHECK(tensor(-3e9).item<int>() == INT_MIN);
  CHECK(Scalar(1e19).to<std::uint64_t>() == 10'000'000'000'000'000'000ULL);
  CHECK(Scalar(5e9).to<unsigned>() == UINT_MAX);
  CHECK(Scalar(-1.0).to<unsigned>() == 0);
  for (const DType dtype : {float32, float64, complex128}) {
    for (const double size :
         {0.9, 300.5, 7e4, 0x1p31, 3e9, 5e9, 0x1p63, 1e19, 1e30, inf, not_a_number}) {
      for (const double value : {size, -size}) {
        CAPTURE(dtype, value);
        check_item_as_to_vector<bool, char, std::int8_t, std::uint8_t, short, unsigned short, int,
                                unsigned, long long, std::uint64_t>(make(value, dtype));
      }
    }
  }
  // A number in a kernel is cast as a tensor is.
  const Tensor three_billion = make({3e9});
  CHECK_CLOSE(fuse([](Expr x) { return x.to(int32) == Expr(3e9).to(int32); })(three_billion),
              Values{1});
}
