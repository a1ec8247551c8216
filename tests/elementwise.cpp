// Every elementwise op, by dtype and layout, against the scalar oracle and finite differences.
#include "catch.hpp"
#include "support/op_table.hpp"

#include <algorithm>
#include <numeric>

using namespace testing;

namespace {

bool takes(const OpRow& row, DType dtype) {
  const std::vector<DType>& dtypes = ops::find(row.name)->dtypes;
  return std::find(dtypes.begin(), dtypes.end(), dtype) != dtypes.end();
}

/// Operands away from the op's kinks, the later ones broadcast.
Tensors smooth_inputs(const OpRow& row, DType dtype) {
  const std::array<Shape, 3> shapes{{{3, 4}, {4}, {3, 1}}};
  Tensors inputs;
  for (std::size_t i = 0; i < ops::find(row.name)->inputs.size(); ++i) {
    const Tensor unit = rand(shapes[i], on(dtype));
    inputs.push_back(i == 0 ? row.low + unit * (row.high - row.low) : 0.6 + unit * 1.8);
  }
  if (row.name == "where") inputs[0] = real(inputs[0]) > 0;
  return inputs;
}

}  // namespace

TEST_CASE("each op matches the scalar oracle in each dtype and layout") {
  int turn = 0;
  for (const OpRow& row : op_table()) {
    for (const DType dtype : every_dtype) {
      CAPTURE(row.name, dtype);
      const Tensors inputs = samples(row, dtype, device);
      if (!takes(row, dtype)) {
        CHECK_FAILS(ops::call(row.name, inputs), row.name, std::string(to_string(dtype)));
        continue;
      }
      const Tensor packed = ops::call(row.name, inputs);
      CHECK(oracle_mismatch(row, inputs, packed) == no_problem);
      // On a GPU each layout is a run of NVRTC, and is written alike for all ops: they take turns.
      if (device.is_cuda() && ++turn % 3 != 0) continue;
      for (std::size_t shift = 1; shift < every_layout.size(); ++shift) {
        Tensors moved;
        for (const Tensor& input : inputs)
          moved.push_back(
              laid_out(input, every_layout[(shift + moved.size()) % every_layout.size()]));
        CHECK_SAME_BITS(ops::call(row.name, moved), packed);
      }
      for (const Tensor& smaller :
           {inputs.back()[5], inputs.back().slice(1, 3, 4), inputs.back()[4][4]}) {
        Tensors broadcast = inputs;
        broadcast.back() = smaller;
        CHECK(oracle_mismatch(row, broadcast, ops::call(row.name, broadcast)) == no_problem);
      }
      Tensors none;
      for (const Tensor& input : inputs) none.push_back(input.slice(0, 0, 0));
      CHECK(ops::call(row.name, none).shape() == none[0].shape());
    }
  }
}

TEST_CASE("each op has first and second derivatives, or none by its entry") {
  manual_seed(1);
  for (const OpRow& row : op_table()) {
    for (const DType dtype : {float64, complex128}) {
      if (!takes(row, dtype)) continue;
      CAPTURE(row.name, dtype);
      const Function function = [&](const Tensors& x) { return ops::call(row.name, x); };
      Tensors inputs = smooth_inputs(row, dtype);
      if (ops::find(row.name)->has_gradient) CHECK_GRADIENTS(function, inputs);
      inputs.back().requires_grad_();
      CHECK(function(inputs).requires_grad() == ops::find(row.name)->has_gradient);
    }
  }
}

TEST_CASE("gradients agree in each dtype, asked for one by one or together") {
  manual_seed(2);
  for (const OpRow& row : op_table()) {
    for (const DType dtype : {float16, bfloat16, float32}) {
      if (!takes(row, dtype) || !ops::find(row.name)->has_gradient) continue;
      CAPTURE(row.name, dtype);
      const Tensors inputs = smooth_inputs(row, dtype);
      const auto gradients = [&](DType as, unsigned wanted) {
        Tensors leaves;
        for (const Tensor& input : inputs) {
          const bool is_real = input.dtype() != boolean;
          leaves.push_back(
              is_real ? input.to(as).detach().requires_grad_((wanted >> leaves.size() & 1) != 0)
                      : input);
        }
        const Tensor out = ops::call(row.name, leaves);
        if (out.requires_grad()) out.backward(ones_like(out));
        for (Tensor& each : leaves) each = each.grad();
        return leaves;
      };
      const Tensors together = gradients(dtype, 7);
      const Tensors reference = gradients(float64, 7);
      for (std::size_t i = 0; i < inputs.size(); ++i) {
        CHECK_CLOSE(together[i], reference[i], dtype == float32 ? 1e-5 : 4e-2);
        CHECK_CLOSE(gradients(dtype, 1U << i)[i], together[i]);
      }
    }
  }
}

TEST_CASE("a value does not depend on its position, the length or the threads") {
  for (const OpRow& row : op_table()) {
    const DType dtype = takes(row, float32) ? float32 : ops::find(row.name)->dtypes.back();
    CAPTURE(row.name);
    const Tensors inputs = samples(row, dtype, device);
    const Tensor whole = ops::call(row.name, inputs).flatten();
    for (const std::int64_t length : {1, 7, 17, 70, 100'003}) {
      const Tensor picks = arange(length, on(int64)) * 13 % whole.numel();
      Tensors picked;
      for (const Tensor& input : inputs) picked.push_back(input.flatten().index_select(0, picks));
      CHECK_SAME_BITS(ops::call(row.name, picked), whole.index_select(0, picks));
    }
  }
}

TEST_CASE("casts between all dtypes keep small values, and round to nearest even") {
  for (const DType from : every_dtype) {
    for (const DType to : every_dtype) {
      CAPTURE(from, to);
      const Tensor cast = make({0, 1, 2, 100}, from).to(to);
      CHECK(cast.dtype() == to);
      CHECK_CLOSE(cast,
                  from == boolean || to == boolean ? Values{0, 1, 1, 1} : Values{0, 1, 2, 100});
    }
  }
  CHECK_CLOSE(make({257.0, 259.0, not_a_number, 3.4e38}, float32).to(bfloat16),
              {256, 260, not_a_number, inf});
  CHECK_CLOSE(
      make({2049.0, 2051.0, 65519.0, 65520.0, 0x1p-25, 0x3p-25, not_a_number}, float32).to(float16),
      {2048, 2052, 65504, inf, 0, 0x1p-23, not_a_number});
  CHECK_CLOSE(make({-1.9, 1.9, 1e30, -1e30, not_a_number}).to(int32),
              {-1, 1, 2147483647, -2147483648.0, 0});
  CHECK_CLOSE(make({not_a_number, -0.0, 0.25}).to(boolean), {1, 0, 1});
  CHECK_CLOSE(make({Complex(0, 2), Complex(0, 0)}, complex64).to(boolean), {1, 0});
  CHECK_GRADIENTS([](const Tensors& x) { return x[0].to(complex128) * x[1].to(float64); },
                  {randn({3}, on(float64)), randn({3}, on(complex128))});
}

TEST_CASE("every float16 survives the trip through float32, at any length") {
  std::vector<std::uint16_t> patterns(1 << 16);
  std::iota(patterns.begin(), patterns.end(), 0);
  const Tensor halves = from_blob(patterns.data(), {1 << 16}, {.dtype = float16}).to(device);
  const Tensor wide = halves.to(float32);
  CHECK_SAME_BITS(wide.to(float16), halves);
  CHECK_CLOSE(wide.index_select(0, make({1, 0x3C00, 0x7BFF, 0x7C00, 0xC000}, int64)),
              {0x1p-24, 1, 65504, inf, -2});
  for (const std::int64_t start : {1, 0x3FF, 0x7BFE, 0xFBFF})
    CHECK_SAME_BITS(halves.slice(0, start, start + 3).to(float32), wide.slice(0, start, start + 3));
}

TEST_CASE("dtypes promote as in PyTorch") {
  const auto vector = [](DType dtype) { return ones({2}, on(dtype)); };
  const auto zero_dim = [](DType dtype) { return ones({}, on(dtype)); };
  CHECK((vector(uint8) + vector(int8)).dtype() == int16);
  CHECK((vector(float16) + vector(bfloat16)).dtype() == float32);
  CHECK((vector(int64) + vector(float16)).dtype() == float16);
  CHECK((vector(float64) + vector(complex64)).dtype() == complex128);
  CHECK((vector(float32) + zero_dim(float64)).dtype() == float32);
  CHECK((vector(int32) + zero_dim(float64)).dtype() == float64);
  CHECK((vector(int8) + zero_dim(int64)).dtype() == int8);
  CHECK((zero_dim(float16) + 1.5).dtype() == float16);
  CHECK((vector(int8) * 2).dtype() == int8);
  CHECK((vector(int8) * 2.0).dtype() == float32);
  CHECK((vector(boolean) + 1).dtype() == int64);
  CHECK((vector(boolean) + true).dtype() == boolean);
  CHECK((vector(float64) * Complex(0, 1)).dtype() == complex128);
  CHECK((vector(int64) / 2).dtype() == float32);
  CHECK(where(vector(boolean), 1.0, 0).dtype() == float32);
}

TEST_CASE("a number may stand on either side, and keeps its digits") {
  const Tensor x = make({2, -4});
  CHECK_CLOSE(1 - x, {-1, 5});
  CHECK_CLOSE(1 / x, {0.5, -0.25});
  CHECK_CLOSE(7 % x, {1, -1});
  CHECK_CLOSE(pow(2, x), {4, 0.0625}, 1e-15);
  CHECK_CLOSE(0 < x, {1, 0});
  CHECK_CLOSE(x * 0.1, {0.2, -0.4});
  CHECK_CLOSE(make({1000}, float16) * 1e-8 * 1e7, {100}, 1e-2);
  CHECK_CLOSE(make({0.1}, bfloat16) == 0.1, Values{1});
  CHECK((make({1}, int64) + 9007199254740992L).item<std::int64_t>() == 9007199254740993L);
}

TEST_CASE("pow with a number as the exponent agrees with pow of tensors") {
  const Tensor x = make({-inf, -2.0, -0.0, 0.0, 0.25, 3.0, inf, not_a_number});
  for (const double exponent : {-2.0, -1.0, 0.0, 0.5, 1.0, 2.0, 3.0, 4.0}) {
    CAPTURE(exponent);
    CHECK_CLOSE(pow(x, exponent), pow(x, full_like(x, exponent)), 1e-15);
    CHECK_CLOSE(1 / pow(x, exponent), 1 / pow(x, full_like(x, exponent)), 1e-15);
    CHECK_GRADIENTS([&](const Tensors& in) { return in[0].pow(exponent); }, {make({0.5, 2.0})});
  }
  CHECK_SAME_BITS(pow(make({3}, int32), 2), make({9}, int32));
  CHECK_FAILS(pow(make({3}, int32), -2), "negative exponent", "int32");
}

TEST_CASE("functions, methods and operators reach the ops of their names") {
  const Tensor x = make({-3, 0, 2, 5}, int32);
  const Tensor y = make({2, 4, 2, -1}, int32);
  const std::vector<std::pair<std::string, Tensors>> binary{
      {"add", {add(x, y), x.add(y), x + y, x.clone().add_(y), x.clone() += y}},
      {"sub", {sub(x, y), x.sub(y), x - y, x.clone().sub_(y), x.clone() -= y}},
      {"mul", {mul(x, y), x.mul(y), x * y, x.clone().mul_(y), x.clone() *= y}},
      {"div", {div(x, y), x.div(y), x / y, x.to(float32).div_(y), x.to(float32) /= y}},
      {"floor_divide", {floor_divide(x, y), x.floor_divide(y), x.clone().floor_divide_(y)}},
      {"remainder",
       {remainder(x, y), x.remainder(y), x % y, x.clone().remainder_(y), x.clone() %= y}},
      {"pow", {pow(x, y), x.pow(y), x.clone().pow_(y)}},
      {"maximum", {maximum(x, y), x.maximum(y)}},
      {"minimum", {minimum(x, y), x.minimum(y, Ties::first)}},
      {"heaviside", {heaviside(x, y), x.heaviside(y)}},
      {"less", {less(x, y), x.lt(y), x < y}},
      {"less_equal", {less_equal(x, y), x.le(y), x <= y}},
      {"greater", {greater(x, y), x.gt(y), x > y}},
      {"greater_equal", {greater_equal(x, y), x.ge(y), x >= y}},
      {"equal", {equal(x, y), x.eq(y), x == y}},
      {"not_equal", {not_equal(x, y), x.ne(y), x != y}},
      {"logical_and", {logical_and(x, y), x.logical_and(y), x && y}},
      {"logical_or", {logical_or(x, y), x.logical_or(y), x || y}},
      {"logical_xor", {logical_xor(x, y), x.logical_xor(y)}},
      {"bitwise_and", {bitwise_and(x, y), x & y, x.clone() &= y}},
      {"bitwise_or", {bitwise_or(x, y), x | y, x.clone() |= y}},
      {"bitwise_xor", {bitwise_xor(x, y), x ^ y, x.clone() ^= y}},
  };
  for (const auto& [name, spellings] : binary) {
    for (const Tensor& result : spellings) CHECK_SAME_BITS(result, ops::call(name, {x, y}));
  }
  CHECK_CLOSE(~x, {2, -1, -3, -6});
  CHECK_CLOSE(!x, {0, 1, 0, 0});
  CHECK_CLOSE(x.reshape({2, 2}).t(), {-3, 2, 0, 5});
}

TEST_CASE("each further function reaches the op of its name") {
  const Tensor x = make({-0.75, 0.25, 1.5, inf, not_a_number});
  const Tensor y = make({2, -1, 0.5, 1, 3});
#define CHECK_FUNCTION(name, ...) \
  CHECK_SAME_BITS(name(__VA_ARGS__), ops::call(#name, {__VA_ARGS__}))
#define CHECK_METHOD(name) \
  CHECK_FUNCTION(name, x); \
  CHECK_SAME_BITS(x.name(), name(x))
#define CHECK_IN_PLACE(name) \
  CHECK_METHOD(name);        \
  CHECK_SAME_BITS(x.clone().name##_(), name(x))
  CHECK_METHOD(expm1);
  CHECK_METHOD(log1p);
  CHECK_METHOD(log2);
  CHECK_METHOD(log10);
  CHECK_METHOD(erf);
  CHECK_METHOD(tan);
  CHECK_METHOD(asin);
  CHECK_METHOD(acos);
  CHECK_METHOD(atan);
  CHECK_METHOD(sinh);
  CHECK_METHOD(cosh);
  CHECK_METHOD(asinh);
  CHECK_METHOD(acosh);
  CHECK_METHOD(atanh);
  CHECK_METHOD(isnan);
  CHECK_METHOD(isinf);
  CHECK_METHOD(isfinite);
  CHECK_IN_PLACE(floor);
  CHECK_IN_PLACE(ceil);
  CHECK_IN_PLACE(round);
  CHECK_IN_PLACE(trunc);
  CHECK_IN_PLACE(sign);
  CHECK_IN_PLACE(square);
  CHECK_IN_PLACE(reciprocal);
  CHECK_IN_PLACE(rsqrt);
  CHECK_IN_PLACE(sin);
  CHECK_IN_PLACE(cos);
  CHECK_FUNCTION(fmod, x, y);
  CHECK_FUNCTION(fmax, x, y);
  CHECK_FUNCTION(fmin, x, y);
  CHECK_FUNCTION(atan2, x, y);
  CHECK_FUNCTION(hypot, x, y);
  CHECK_FUNCTION(logaddexp, x, y);
  CHECK_FUNCTION(copysign, x, y);
  CHECK_FUNCTION(clamp_min, x, y);
  CHECK_FUNCTION(clamp_max, x, y);
  CHECK_FUNCTION(silu, x);
  CHECK_SAME_BITS(x.clone().clamp_(0, y), ops::call("clamp", {x, make(0), y}));
  CHECK_SAME_BITS(x.clone().lerp_(y, 0.25), ops::call("lerp", {x, y, make(0.25)}));
  CHECK_SAME_BITS((make({-8, 8}, int8) >> 2) << 1, make({-4, 4}, int8));
  CHECK_SAME_BITS(make({1}, int8) << 256, make({0}, int8));
  CHECK_GRADIENTS(
      [](const Tensors& in) { return (in[0] * 1).lerp_(in[1], in[2]).clamp_(in[1], 9); },
      {y, y.flip(0) + 0.3, y / 7});
}

TEST_CASE("settings change what an op computes") {
  const Tensor x = make({-2, 0.5, 30});
  CHECK_CLOSE(leaky_relu(x, 0.25), {-0.5, 0.5, 30});
  CHECK_CLOSE(elu(x, 3), where(x > 0, x, 3 * (exp(x) - 1)), 1e-14);
  CHECK_CLOSE(softplus(x, 2, 0.9), {std::log1p(std::exp(-4)) / 2, 0.5, 30}, 1e-14);
  CHECK_CLOSE(softplus(make({1000}), 1, inf), Values{1000});
  CHECK_CLOSE(gelu(x, {.approximate = "tanh"}),
              0.5 * x * (1 + tanh(0.7978845608028654 * (x + 0.044715 * x.pow(3)))), 1e-14);
  CHECK_GRADIENTS(
      [](const Tensors& in) { return gelu(in[0], {"tanh"}) + elu(in[0], 3) + softplus(in[0], 2); },
      {x});
  CHECK_FAILS(gelu(x, {"erf"}), "gelu", "\"erf\"");

  const Tensor odd = make({not_a_number, inf, -inf, 1}, float16);
  CHECK_SAME_BITS(nan_to_num(odd), make({0, 65504, -65504, 1}, float16));
  CHECK_CLOSE(nan_to_num(odd.to(bfloat16), {.nan = 2, .neginf = -3}), {2, 0x1.fep127, -3, 1});
  CHECK_CLOSE(isclose(odd, odd), {0, 1, 1, 1});
  CHECK(allclose(odd, odd, {.equal_nan = true}));
  CHECK(allclose(x, x * 1.009, {.rtol = 0.01}));
  CHECK(!allclose(x, x + 0.1, {.rtol = 0, .atol = 0.09}));
  CHECK(!allclose(make({16777217}, int64), 16777216, {0, 0}));
  CHECK_FAILS(isclose(x, x, {.rtol = -1}), "isclose", "negative");
}

TEST_CASE("ties go where Ties says") {
  for (const auto& [ties, share] :
       {std::pair(Ties::split, 0.5), std::pair(Ties::first, 1.0), std::pair(Ties::second, 0.0)}) {
    const Tensor x = leaf({1, 2, 3});
    const Tensor y = leaf({3, 2, 1});
    const Tensors of_max = grad({maximum(x, y, ties).sum()}, {x, y});
    const Tensors of_min = grad({minimum(x, y, ties).sum()}, {x, y});
    CHECK_CLOSE(of_max[0], {0, share, 1});
    CHECK_CLOSE(of_max[1], {1, 1 - share, 0});
    CHECK_CLOSE(of_min[0], {1, share, 0});
    CHECK_CLOSE(of_min[1], {0, 1 - share, 1});
  }
}

TEST_CASE("gradients at kinks are as documented") {
  const Tensor x = leaf({-1.0, -0.0, 0.0, 1.0});
  const Tensor y = leaf({5, 5, 5, 5});
  CHECK_CLOSE(grad({relu(x).sum()}, {x})[0], {0, 0, 0, 1});
  CHECK_CLOSE(grad({abs(x).sum()}, {x})[0], {-1, 0, 0, 1});
  const Tensors of_step = grad({heaviside(x, y).sum()}, {x, y});
  CHECK_CLOSE(of_step[0], {0, 0, 0, 0});
  CHECK_CLOSE(of_step[1], {0, 1, 1, 0});
  CHECK_CLOSE(
      grad({where(x > 0, x, y)}, {x}, {.grad_outputs = {make({inf, not_a_number, 1.0, 2.0})}})[0],
      {0, 0, 0, 2});
}

TEST_CASE("clamp passes the gradient at its bounds, and fmax to what it keeps") {
  const Tensor x = leaf({-1, 0, 1, 2, not_a_number});
  CHECK_CLOSE(grad({clamp(x, 0, 1).sum()}, {x})[0], {0, 1, 1, 0, 0});
  CHECK_CLOSE(grad({(x.clamp_min(0) + 2 * x.clamp_max(0)).sum()}, {x})[0], {2, 3, 1, 1, 0});
  CHECK_CLOSE(grad({fmax(x, 1).sum()}, {x})[0], {0, 0, 1, 1, 0});
}

TEST_CASE("mismatched operands are named") {
  CHECK_FAILS(ones({2, 3}, on(float32)) + ones({4}, on(float32)), "add", "(2, 3)", "(4)");
  CHECK_FAILS(Tensor() * 2, "mul", "undefined");
  CHECK_FAILS(where(make({1}), 1, 2), "where", "boolean", "float64");
  CHECK_FAILS(floor_divide(make({1, 2}, int32), make({1, 0}, int32)), "division by zero");
  CHECK_FAILS(ones({100'000}, on(int64)) % 0, "division by zero");
  CHECK_CLOSE(make({7}, int32) % 4, Values{3});
}

TEST_CASE("bounds and weights give the same bits as numbers and as tensors") {
  const Values specials{-inf, -2, -0.0, 0.0, 0.25, 1, inf, not_a_number};
  for (const DType dtype : {float32, float64}) {
    const Tensor x = from_vector(specials).to(device).to(dtype).repeat({5});
    const Tensor y = flip(x, 0);
    for (const double a : specials) {
      CAPTURE(dtype, a);
      CHECK_SAME_BITS(lerp(x, y, a), lerp(x, y, full_like(x, a)));
      for (const double b : specials)
        CHECK_SAME_BITS(clamp(x, a, b), clamp(x, full_like(x, a), full_like(x, b)));
    }
    CHECK(clamp(x.slice(0, 0, 0), 0, 1).numel() == 0);
  }
}
