// What nearly every test file starts with, parsed once.

// Catch2 2 leaves out the declarations that its runner needs, unless it is told.
#define CATCH_CONFIG_ALL_PARTS
#include "catch.hpp"
#include "support/testing.hpp"
