#pragma once

#include "core/check.hpp"

#include <dlfcn.h>

#include <string>

#define SPOOL_QUOTE(text) #text
/// In a LateLibrary, a member that points to the function of its own name, which may be a macro.
#define SPOOL_LATE(name) \
  decltype(&::name) name = reinterpret_cast<decltype(&::name)>(find(SPOOL_QUOTE(name)))

namespace spool::detail::gpu {

/// A library that is loaded on first use, and for good. Linked, cuBLAS and NVRTC would add 150 ms
/// and 250 MB to the start of every program, with or without a GPU.
class LateLibrary {
 protected:
  LateLibrary(const std::string& stem, int major)
      : handle_(dlopen((stem + ".so." + std::to_string(major)).c_str(), RTLD_NOW)) {
    if (handle_ == nullptr) fail("cuda", dlerror());
  }

  void* find(const char* name) const {
    void* function = dlsym(handle_, name);
    if (function == nullptr) fail("cuda", dlerror());
    return function;
  }

 private:
  void* handle_;
};

}  // namespace spool::detail::gpu
