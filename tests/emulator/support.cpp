#include "support.hpp"

#include <cxxabi.h>
#include <dlfcn.h>

namespace emulator {

int architecture(int device) {
  std::istringstream list{std::string(text_setting("CUDA_EMULATOR_ARCH"))};
  int value = 80;
  for (std::string each; device-- >= 0 && std::getline(list, each, ',');) value = std::stoi(each);
  return value;
}

void* real_function(const char* library, const char* name) {
  void* handle = dlopen(text(TOOLKIT_LIBRARIES, '/', library).c_str(), RTLD_NOW);
  void* function = handle != nullptr ? dlsym(handle, name) : nullptr;
  if (function == nullptr) unsupported(name, " without the toolkit's own: ", dlerror());
  return function;
}

std::string readable(const std::string& name) {
  char* spelled = abi::__cxa_demangle(name.c_str(), nullptr, nullptr, nullptr);
  std::string result = spelled != nullptr ? spelled : name;
  std::free(spelled);
  for (const std::string_view noise : {"void ", "(anonymous namespace)::"}) {
    for (std::size_t at = 0; (at = result.find(noise)) != result.npos;)
      result.erase(at, noise.size());
  }
  return result.substr(0, 300);
}

}  // namespace emulator

/// The build sends here each function of a real library that no source defines.
extern "C" void emulator_lacks(const char* name) { emulator::unsupported("the call ", name); }
