#pragma once

#include "backend/cpu/loops.hpp"
#include "backend/elements.hpp"

#include <algorithm>
#include <bit>
#include <cstring>
#include <numbers>

// The start of each file that Highway compiles once per SIMD target.

// Every further target would cost build time and size, and SLEEF's names must be known for it.
#define HWY_DISABLED_TARGETS (~(HWY_AVX3 | HWY_AVX2 | HWY_NEON | HWY_EMU128 | HWY_SCALAR))

/// The type of a functor that calls the prelude's function `name`.
#define SPOOL_SCALAR(name) \
  decltype([](auto... v) __attribute__((always_inline)) { return prelude::name(v...); })
