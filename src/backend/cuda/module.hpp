#pragma once

#include "backend/cuda/codegen.hpp"
#include "backend/cuda/runtime.hpp"

namespace spool::detail::gpu {

/// One kernel from NVRTC. Compiling it needs no device, and so no lock.
class Module {
 public:
  Module(std::string_view op, const std::string& source, int architecture)
      : code_(device_code_of(op, source, architecture)) {}

  bool is_loaded() const { return entry_ != nullptr; }
  /// Lets its launches have so much dynamic shared memory.
  void load(int most_shared_bytes) {
    cudaLibrary_t loaded = nullptr;
    check(cudaLibraryLoadData(&loaded, code_.data(), nullptr, nullptr, 0, nullptr, nullptr, 0),
          "loading a kernel");
    library_.reset(loaded);
    cudaKernel_t entry = nullptr;
    check(cudaLibraryGetKernel(&entry, loaded, kernel_name), "finding a kernel");
    if (most_shared_bytes != 0)
      check(cudaFuncSetAttribute(entry, cudaFuncAttributeMaxDynamicSharedMemorySize,
                                 most_shared_bytes),
            "asking for shared memory");
    entry_ = entry;
  }
  void launch(cudaStream_t stream, unsigned blocks, unsigned threads, std::size_t shared_bytes,
              void* parameter) const {
    check(cudaLaunchKernel(entry_, dim3(blocks), dim3(threads), &parameter, shared_bytes, stream),
          "launching a kernel");
  }

 private:
  std::string code_;
  Owned<CUlib_st> library_{nullptr, cudaLibraryUnload};
  cudaKernel_t entry_ = nullptr;
};

}  // namespace spool::detail::gpu
