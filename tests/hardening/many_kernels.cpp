// A program that makes new hot expressions without end.
#include "catch.hpp"
#include "support/process_memory.hpp"
#include "support/testing.hpp"

#include "backend/cpu/jit/jit.hpp"

#include <cstdlib>

using namespace testing;

TEST_CASE("machine code is freed with its kernel") {
  const char* setting = std::getenv("SPOOL_KERNELS");
  const int count = setting != nullptr ? std::atoi(setting) : 3000, settled = 1500;
  const Tensor x = ones({20});
  const std::int64_t compiled = detail::host::jit::counts().compiled;
  ProcessMemory before{};
  for (int number = 0; number < count; ++number) {
    // Ops that lower to nothing fill the cache of kernels, and cost the compiler no time.
    const auto function = fuse([&](Expr value) {
      for (int place = 0; place < 64; ++place)
        value = place < 16 && (number >> place & 1) != 0 ? -value : value.detach();
      return abs(value) + 1;
    });
    REQUIRE(function(x)[19].item<float>() == 2);
    if (number == settled) before = process_memory();
  }
  CHECK(detail::host::jit::counts().compiled - compiled >= count);
  // Code that stayed would hold a page for each.
  CHECK(process_memory().resident_bytes - before.resident_bytes < 2 << 20);
}
