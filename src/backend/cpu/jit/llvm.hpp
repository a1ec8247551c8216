#pragma once

#include "backend/cpu/jit/target.hpp"

#include <string>

// LLVM as a function from IR text to an object file. It takes only calls of the C API that releases
// 14 to 23 share, and none of LLVM's own JITs: so no code depends on LLVM once it is made.

namespace spool::detail::host::jit {

/// Loads LLVM at the first call. False if there is none.
bool load_llvm();

/// An ELF object. LLVM must be loaded, and only one thread may be in here. Throws if it fails.
std::string compile_to_object(const std::string& ir, const Target& target);

}  // namespace spool::detail::host::jit
