#pragma once

#include "core/check.hpp"

#include <dlfcn.h>

#include <string>

#define SPOOL_QUOTE(text) #text
/// In a LateLibrary, a member that points to the function of its own name, which may be a macro.
#define SPOOL_LATE(name) \
  decltype(&::name) name = reinterpret_cast<decltype(&::name)>(find(SPOOL_QUOTE(name)))

namespace spool::detail {

/// A library that is loaded on first use, and for good. Linked, OpenBLAS, cuBLAS and NVRTC would
/// each add time and hundreds of MB to the start of every program.
class LateLibrary {
 protected:
  /// Looks where the dynamic linker does, and then in `folder`, if there is one.
  LateLibrary(const std::string& stem, int major, const std::string& folder = "")
      : LateLibrary(stem + ".so." + std::to_string(major), folder) {}
  explicit LateLibrary(const std::string& file, const std::string& folder = "")
      : handle_(dlopen(file.c_str(), RTLD_NOW)) {
    if (handle_ != nullptr) return;
    const std::string problem = dlerror();
    if (!folder.empty()) handle_ = dlopen((folder + '/' + file).c_str(), RTLD_NOW);
    if (handle_ == nullptr) fail("loading a library", problem);
  }

  void* find(const char* name) const {
    void* function = dlsym(handle_, name);
    if (function == nullptr) fail("loading a library", dlerror());
    return function;
  }

 private:
  void* handle_;
};

}  // namespace spool::detail
