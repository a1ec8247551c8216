// Catch2's runner. It includes none of Spool, because it is slow to compile.
#define CATCH_CONFIG_RUNNER
#include "catch.hpp"
#include "support/setup.hpp"

int main(int argc, char** argv) {
  constexpr int skipped = 77;
  return testing::set_up() ? Catch::Session().run(argc, argv) : skipped;
}
