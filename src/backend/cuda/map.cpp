#include "backend/cuda/map.hpp"

#include "backend/cuda/codegen.hpp"

namespace spool::detail::gpu {

/// One generated kernel, loaded.
struct Module {
  Module(const Kernel& kernel, const Variant& variant, int architecture)
      : code(device_code_of(kernel.name, generate_source(kernel.program, variant), architecture)) {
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

namespace {

struct Variants {
  explicit Variants(const Program& /*program*/) {}
  Memo<std::pair<Variant, const Mapper*>, std::shared_ptr<const Module>, 4> modules;
};

}  // namespace

void Mapper::unload_unused() {
  const auto unused = std::partition(loaded_.begin(), loaded_.end(),
                                     [](const auto& module) { return module.use_count() > 1; });
  if (unused != loaded_.end())
    check(cudaStreamSynchronize(stream_.handle), "waiting for the device");
  loaded_.erase(unused, loaded_.end());
  kept_ = loaded_.size();
}

const std::shared_ptr<const Module>* Mapper::map(const task::Map& launch) {
  if (transform(stream_, launch)) return nullptr;
  KernelCall call(launch);
  const Variant& variant = call.variant;
  const auto& module = launch.kernel.prepared<Variants>().modules.get(
      {variant, this}, mix(variant.rank, variant.repeated + variant.width), [&] {
        return loaded_.emplace_back(
            std::make_shared<const Module>(launch.kernel, variant, stream_.architecture));
      });

  unsigned blocks = blocks_for(call.threads);
  Ref<Storage> partials;
  if (call.sums != 0) {
    blocks = std::min(blocks, 8U * stream_.processors);
    partials = stream_.scratch(call.sums * blocks * sizeof(double));
    call.words[KernelCall::partials] = reinterpret_cast<std::uintptr_t>(partials->data());
  }
  call.words[KernelCall::fault] = reinterpret_cast<std::uintptr_t>(stream_.faults);
  call.words[KernelCall::ticket] = reinterpret_cast<std::uintptr_t>(stream_.ticket);
  void* parameter = call.words.data();
  check(cudaLaunchKernel(module->entry, dim3(blocks), dim3(block_threads), &parameter, 0,
                         stream_.handle),
        "launching a kernel");
  return &module;
}

}  // namespace spool::detail::gpu
