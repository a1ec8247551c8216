#pragma once

#include "backend/cuda/codegen.hpp"
#include "backend/cuda/runtime.hpp"

namespace spool::detail::gpu {

/// One kernel from NVRTC, loaded.
struct Module {
  Module(std::string_view op, const std::string& source, int architecture)
      : code(device_code_of(op, source, architecture)) {
    cudaLibrary_t loaded = nullptr;
    check(cudaLibraryLoadData(&loaded, code.data(), nullptr, nullptr, 0, nullptr, nullptr, 0),
          "loading a kernel");
    library.reset(loaded);
    check(cudaLibraryGetKernel(&entry, loaded, kernel_name), "finding a kernel");
  }

  std::string code;
  Owned<CUlib_st> library{nullptr, cudaLibraryUnload};
  cudaKernel_t entry = nullptr;
};

}  // namespace spool::detail::gpu
