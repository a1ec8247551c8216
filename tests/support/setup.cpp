#include "support/setup.hpp"

#include "backend/cpu/loops.hpp"
#include "support/host_gpu.hpp"
#include "support/testing.hpp"

#include <cstdlib>
#include <iostream>

namespace testing {
namespace {

std::string setting(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : "";
}

}  // namespace

bool set_up() {
  const std::string simd = setting("SPOOL_SIMD");
  if (!simd.empty() && simd != detail::host::loops().target) {
    std::cout << "skipped: this CPU does not have " << simd << '\n';
    return false;
  }
  const std::string name = setting("SPOOL_TEST_DEVICE");
  if (name == "cuda" && !cuda_available()) {
    std::cout << "skipped: " << detail::cuda_problem() << '\n';
    return false;
  }
  if (name == "cuda") device = cuda(0);
  if (name == "host-gpu") device = host_gpu();
  return true;
}

}  // namespace testing
