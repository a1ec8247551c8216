// Random programs of ops, views, writes and backward passes, against the model in model.hpp.
// SPOOL_PROGRAMS=FIRST:COUNT picks other seeds.
#include "catch.hpp"
#include "hardening/program.hpp"

#include <cstdlib>
#include <sstream>

using namespace testing;

TEST_CASE("random programs agree with a plain model and with finite differences") {
  std::uint64_t first = 0;
  std::uint64_t count = 400;
  const char* setting = std::getenv("SPOOL_PROGRAMS");
  if (setting != nullptr) {
    std::istringstream fields(setting);
    REQUIRE(((fields >> first).ignore() >> count));
  }
  Tally tally;
  const std::int64_t before = memory_stats(device).live_bytes;
  for (std::uint64_t seed = first; seed < first + count; ++seed) {
    std::string listing;
    {
      RandomProgram program(seed, tally);
      try {
        program.run();
      } catch (const std::exception& error) {
        FAIL_CHECK("seed " << seed << ": " << error.what() << '\n' << program.listing());
      }
      listing = program.listing();
    }
    if (memory_stats(device).live_bytes != before) FAIL("seed " << seed << " leaks\n" << listing);
  }
  if (setting != nullptr) return;
  for (const char* kind :
       {"elementwise", "reduction", "indexing", "cat", "matmul", "view", "reshape", "detach",
        "write through a view", "backward", "finite differences", "share memory",
        "a leaf that requires a gradient", "made under NoGrad", "a second backward",
        "modified in place", "does not require a gradient", "do not depend on input"}) {
    CAPTURE(kind);
    CHECK(tally[kind] >= 10);
  }
}
