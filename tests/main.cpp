// Runs Catch2 on the device and SIMD target that the environment names, or reports a skip.
#define CATCH_CONFIG_RUNNER
#include "catch.hpp"

#include "backend/cpu/loops.hpp"
#include "support/host_gpu.hpp"
#include "support/testing.hpp"

#include <cstdlib>
#include <iostream>

namespace {

constexpr int skipped = 77;

std::string setting(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : "";
}

}  // namespace

int main(int argc, char** argv) {
  const std::string simd = setting("SPOOL_SIMD");
  if (!simd.empty() && simd != spool::detail::host::loops().target) {
    std::cout << "skipped: this CPU does not have " << simd << '\n';
    return skipped;
  }
  const std::string device = setting("SPOOL_TEST_DEVICE");
  if (device == "cuda" && !spool::cuda_available()) {
    std::cout << "skipped: " << spool::detail::cuda_problem() << '\n';
    return skipped;
  }
  if (device == "cuda") testing::device = spool::cuda(0);
  if (device == "host-gpu") testing::device = testing::host_gpu();
  return Catch::Session().run(argc, argv);
}
