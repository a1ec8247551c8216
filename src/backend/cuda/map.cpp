#include "backend/cuda/codegen.hpp"
#include "backend/cuda/compiler.hpp"
#include "backend/cuda/stream.hpp"

namespace spool::detail::gpu {
namespace {

/// A kernel that is loaded for all devices of one architecture, and stays so.
struct Loaded {
  Loaded(const Kernel& kernel, const Variant& variant, int architecture)
      : cubin(cubin_of(kernel.name, generate_source(kernel.program, variant), architecture)) {
    cudaLibrary_t library = nullptr;
    check(cudaLibraryLoadData(&library, cubin.data(), nullptr, nullptr, 0, nullptr, nullptr, 0),
          "loading a kernel");
    check(cudaLibraryGetKernel(&entry, library, kernel_name), "finding a kernel");
  }

  std::string cubin;
  cudaKernel_t entry = nullptr;
};

struct Variants final : Prepared {
  explicit Variants(const Program& /*program*/) {}
  Memo<std::pair<Variant, int>, Loaded, 4> loaded;
};

}  // namespace

void map(const Stream& stream, const Launch& launch) {
  if (transform(stream, launch)) return;
  KernelCall call(launch);
  const Variant& variant = call.variant;
  const Loaded& kernel = launch.kernel.prepared<Variants>().loaded.get(
      {variant, stream.architecture}, mix(variant.rank, variant.repeated + variant.width),
      [&] { return Loaded(launch.kernel, variant, stream.architecture); });

  unsigned blocks = blocks_for(ceil_div(launch.numel, variant.width));
  Ref<Storage> partials;
  if (call.sums != 0) {
    blocks = std::min(blocks, 8U * stream.processors);
    partials = stream.scratch(call.sums * blocks * sizeof(double));
    call.words[KernelCall::partials] = reinterpret_cast<std::uintptr_t>(partials->data());
  }
  call.words[KernelCall::fault] = reinterpret_cast<std::uintptr_t>(stream.fault);
  call.words[KernelCall::ticket] = reinterpret_cast<std::uintptr_t>(stream.ticket);
  void* parameter = call.words.data();
  check(cudaLaunchKernel(kernel.entry, dim3(blocks), dim3(block_threads), &parameter, 0,
                         stream.handle),
        "launching a kernel");
}

}  // namespace spool::detail::gpu
