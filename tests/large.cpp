// Tensors of more than 2^31 elements, which take 2.5 GB.
#include "catch.hpp"
#include "support/testing.hpp"

using namespace testing;

TEST_CASE("indexing is 64 bits wide") {
  const Tensor column = zeros({50'000, 1}, on(uint8));
  column[-1] = 1;
  const Tensor grid = column + column.transpose(0, 1);
  CHECK(grid.amax().item<int>() == 2);
  CHECK(grid[-1][-1].item<int>() == 2);
  CHECK(grid.sum().item<int>() == 100'000);
  CHECK(grid.index_select(0, make({49'999}, int64)).sum().item<int>() == 50'001);
}
