// Catch2's runner. Catch2 2 keeps its code in its header, which the precompiled one has read once.
#undef TWOBLUECUBES_SINGLE_INCLUDE_CATCH_HPP_INCLUDED
#ifdef CATCH_CONFIG_ALL_PARTS
#define CATCH_CONFIG_IMPL_ONLY
#endif
#define CATCH_CONFIG_RUNNER
#if __has_include(<catch2/catch_all.hpp>)
#include <catch2/catch_session.hpp>
#else
#include <catch2/catch.hpp>
#endif

#include "support/setup.hpp"

int main(int argc, char** argv) {
  constexpr int skipped = 77;
  return testing::set_up() ? Catch::Session().run(argc, argv) : skipped;
}
