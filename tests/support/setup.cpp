#include "support/setup.hpp"

#include "backend/backend.hpp"
#include "backend/cpu/jit/llvm.hpp"
#include "backend/cpu/loops.hpp"
#include "support/testing.hpp"

#include <dlfcn.h>

#include <cstdlib>
#include <iostream>

namespace testing {
namespace {

std::string setting(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : "";
}

auto emulator_counter() {
  return reinterpret_cast<std::int64_t (*)(const char*)>(
      dlsym(RTLD_DEFAULT, "cuda_emulator_count"));
}

}  // namespace

bool is_emulated() { return emulator_counter() != nullptr; }

std::int64_t emulator_count(const char* kind) { return emulator_counter()(kind); }

bool set_up() {
  const std::string simd = setting("SPOOL_SIMD");
  if (!simd.empty() && simd != detail::host::loops().target) {
    std::cout << "skipped: this CPU does not have " << simd << '\n';
    return false;
  }
  if (setting("SPOOL_JIT") == "always" &&
      (detail::host::loops().machine_code == nullptr || !detail::host::jit::load_llvm())) {
    std::cout << "skipped: there is no LLVM, or no machine code for this CPU\n";
    return false;
  }
  const std::string name = setting("SPOOL_TEST_DEVICE");
  if (name == "cuda" && !cuda_available()) {
    std::cout << "skipped: " << detail::cuda_problem() << '\n';
    return false;
  }
  if (name == "cuda" || name == "emulated") device = cuda(0);
  if (device.is_cuda() && is_emulated() != (name == "emulated"))
    throw Error("SPOOL_TEST_DEVICE must be \"emulated\" on the emulator, and nowhere else");
  if (is_emulated()) std::cout << "emulated: no GPU takes part in this run\n";
  return true;
}

}  // namespace testing
