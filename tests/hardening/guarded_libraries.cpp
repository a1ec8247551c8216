// oneDNN and OpenBLAS on random sizes, with guards round every buffer that they are handed.
// SPOOL_GEOMETRIES=FIRST:COUNT picks other seeds.
#include "backend/cpu/loops.hpp"
#include "catch.hpp"
#include "hardening/guarded.hpp"

#include <dnnl.h>

#include <cstdio>
#include <cstdlib>

using namespace testing;
using detail::Convolution;

namespace {

/// Gives oneDNN the instructions of the SIMD target under test, unless it has run already.
bool prepare_libraries() {
  const std::string_view target = detail::host::loops().target;
  if (target == "avx2") dnnl_set_max_cpu_isa(dnnl_cpu_isa_avx2);
  if (target == "baseline") dnnl_set_max_cpu_isa(dnnl_cpu_isa_sse41);
  return device.is_cpu();
}

std::pair<unsigned long, unsigned long> seeds() {
  unsigned long first = 0, count = 150;
  if (const char* setting = std::getenv("SPOOL_GEOMETRIES"))
    std::sscanf(setting, "%lu:%lu", &first, &count);
  return {first, first + count};
}

void check_parts(const Geometry& geometry) {
  for (const auto part : {Convolution::output, Convolution::input, Convolution::weight}) {
    CAPTURE(geometry, part);
    CHECK(convolution_problem(geometry, part) == no_problem);
  }
}

}  // namespace

TEST_CASE("convolutions of random geometries stay within their buffers") {
  if (!prepare_libraries()) return;
  for (auto [seed, end] = seeds(); seed < end; ++seed) {
    CAPTURE(seed);
    check_parts(Geometry::of_seed(seed));
  }
}

TEST_CASE("convolutions that oneDNN gets wrong are right") {
  if (!prepare_libraries()) return;
  // Each axis is a size, a stride, a padding and a dilation.
  const auto check = [](const Shape& images, std::int64_t outputs, detail::Window window) {
    for (const int threads : {1, 3})
      check_parts(
          {{images[0], images[2], images[3], images[1]}, outputs, {window, 1}, threads, true});
  };
  // The weight's gradient overruns the scratchpad.
  check({8, 3, 32, 32}, 16, {{1, 2, 0, 1}, {1, 2, 0, 1}});
  check({2, 3, 5, 94}, 24, {{1, 1, 0, 1}, {1, 2, 0, 1}});
  // The output is wrong, or is read from beyond the images.
  check({3, 2, 15, 11}, 48, {{7, 2, 0, 1}, {7, 1, 6, 2}});
  check({1, 16, 3, 33}, 17, {{1, 1, 0, 1}, {35, 1, 17, 1}});
  // The weight's gradient is wrong.
  check({1, 7, 3, 89}, 3, {{1, 3, 0, 1}, {3, 2, 19, 19}});
  check({1, 3, 3, 63}, 1, {{2, 1, 0, 1}, {11, 2, 17, 2}});
  // The input's gradient is read from beyond its end.
  check({1, 3, 7, 7}, 555, {{2, 1, 0, 1}, {2, 1, 0, 1}});
  // Planning does not end.
  check({2, 3, 5, 5}, 4, {{3, 1 << 24, 1 << 24, 1}, {3, 1 << 24, 1 << 24, 1}});
}

TEST_CASE("products of random sizes and strides stay within their buffers") {
  if (!prepare_libraries()) return;
  for (auto [seed, end] = seeds(); seed < end; ++seed) {
    CAPTURE(seed);
    CHECK(product_problem(seed) == no_problem);
  }
}
