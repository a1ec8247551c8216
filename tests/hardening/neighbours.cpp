// A value depends on its own operands alone, and not on those that share a vector or a tile.
#include "catch.hpp"
#include "support/op_table.hpp"

#include <numbers>

using namespace testing;

namespace {

/// Bands of sizes, between which kernels and their libraries change method.
constexpr std::array sizes{1.0, 14.0, 120.0, 3e4, 1e9, 1e15, 1e30};

/// A row for each size. Half of each is next to a multiple of pi / 2.
Tensor banded(std::int64_t count) {
  Tensors rows;
  for (const double size : sizes) {
    const Tensor x = (rand({count / 2}, on(float64)) * 2 - 1) * size;
    rows.push_back(cat({x, round(x * 2 / std::numbers::pi) * (std::numbers::pi / 2)}));
  }
  return stack(rows);
}

}  // namespace

TEST_CASE("cos gives the same bits beside 1e15") {
  const Tensor x = arange(1, 200, on(float64)) * 1000003.1;
  CHECK_SAME_BITS(cos(stack({x, full_like(x, 1e15)}, 1)).select(1, 0), cos(x));
}

TEST_CASE("every elementwise op gives the same bits whatever lies beside its operands") {
  if (!device.is_cpu()) return;  // A GPU gives each element a thread.
  manual_seed(0);
  const Tensor specials = make({0.0, inf, not_a_number, -1e-310}).repeat({128}).unsqueeze(0);
  const std::array operands{cat({banded(512), specials}), cat({banded(512), specials.flip({1})}),
                            cat({specials, banded(512)})};
  for (const OpRow& row : op_table()) {
    const ops::Entry& entry = *ops::find(row.name);
    for (const DType dtype : entry.dtypes) {
      if (row.divides && dtype <= int64) continue;
      CAPTURE(row.name, dtype);
      Tensors apart, mixed;
      for (std::size_t i = 0; i < entry.inputs.size(); ++i) {
        const bool is_condition = row.name == "where" && i == 0;
        apart.push_back(operands[i % 3].to(is_condition ? boolean : dtype));
        mixed.push_back(apart.back().t().contiguous());
      }
      CHECK_SAME_BITS(ops::call(row.name, mixed).t(), ops::call(row.name, apart));
    }
  }
}

TEST_CASE("a quotient of integers is the same beside one that no double holds") {
  for (const DType dtype : {int32, int64}) {
    const Tensor x = randint(-1000, 1000, {100}, on(dtype));
    const Tensor y = randint(-9, 9, {100}, on(dtype)) | 1;
    const auto beside = [&](const Tensor& each) {
      return cat({each, full({1}, dtype == int32 ? INT32_MIN : INT64_MIN, on(dtype))});
    };
    for (const char* name : {"floor_divide", "remainder", "fmod"})
      CHECK_SAME_BITS(ops::call(name, {beside(x), beside(y)}).slice(0, 0, 100),
                      ops::call(name, {x, y}));
  }
}
