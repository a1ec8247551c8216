// The error of each approximated function, against the C library's long double over its whole
// range.
#include "catch.hpp"
#include "support/op_table.hpp"

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <numbers>

using namespace testing;

namespace {

/// Eight times `count` values: any bit pattern, ranges of several sizes, and the neighbours of 1
/// and of multiples of pi / 2.
Tensor sweep(DType dtype, std::int64_t count) {
  const Tensor bits = randint(0, 256, {count * element_size(dtype)}, {.dtype = uint8});
  Tensors parts{from_blob(bits.data_ptr(), {count}, {.dtype = dtype}).to(float64)};
  const auto unit = [&] { return rand({count}, {.dtype = float64}) * 2 - 1; };
  for (const double reach : {1e-3, 1.0, 4.0, 110.0, 760.0}) parts.push_back(unit() * reach);
  parts.push_back(sign(unit()) + unit() * exp(-40 * abs(unit())));
  parts.push_back(round(unit() * 6000) * (std::numbers::pi / 2));
  return cat(parts).to(device, dtype);
}

/// Over the sweep, and over every pair of special values.
double measure(const OpRow& row, DType dtype, std::int64_t count) {
  Tensors inputs = samples(row, dtype, device);
  for (Tensor& input : inputs) input = cat({input.flatten(), sweep(dtype, count)});
  const Tensor result = ops::call(row.name, inputs);
  CHECK(oracle_mismatch(row, inputs, result) == no_problem);
  return worst_error(row, inputs, result);
}

}  // namespace

// With SPOOL_SAMPLES set, this prints the table of docs/accuracy.md.
TEST_CASE("each function keeps its error bound over its whole range") {
  manual_seed(3);
  const char* setting = std::getenv("SPOOL_SAMPLES");
  const std::int64_t count = (setting != nullptr ? std::stoll(setting) : 12'000) / 8;
  for (const OpRow& row : op_table()) {
    if (row.ulps == 0) continue;
    const double single = measure(row, float32, count);
    const double wide = measure(row, float64, count);
    if (setting != nullptr)
      std::printf("| `%s` | %.2f | %.2f | %g |\n", row.name.c_str(), single, wide, row.ulps);
  }
}

TEST_CASE("results at the ends of the range, and exact ones, are kept") {
  CHECK_CLOSE(exp(make({-103.0, 88.72}, float32)) / make({0x1p-149, 3.3931806e38}), {1, 1}, 1e-6);
  CHECK_CLOSE(exp(make({-744.0, 709.782712893})) / make({0x1p-1073, 1.7976931341720e308}), {1, 1},
              1e-9);
  CHECK_CLOSE(sinh(make({89.4}, float32)), {std::sinh(double{89.4F})}, 1e-6);
  CHECK_CLOSE(cosh(make({-710.47})), {std::cosh(710.47)}, 1e-14);
  for (const DType dtype : {float32, float64}) {
    const Tensor powers = arange(-140, 128, on(dtype));
    // CUDA's functions may miss a whole number by a unit in the last place.
    const double slack = !device.is_cuda() ? 0 : dtype == float32 ? 3e-7 : 1e-15;
    CHECK_CLOSE(log2(pow(2, powers)), powers, slack);
    CHECK_CLOSE(log10(make({1, 10, 100, 1e3, 1e4, 1e5, 1e6, 1e7, 1e8, 1e9, 1e10}, dtype)),
                arange(11), slack);
    const Tensor zero = make({-0.0, 0.0}, dtype);
    for (const char* odd :
         {"sin", "tan", "asin", "atan", "sinh", "tanh", "asinh", "atanh", "expm1", "log1p", "erf"})
      CHECK_SAME_BITS(ops::call(odd, {zero}), zero);
  }
}
