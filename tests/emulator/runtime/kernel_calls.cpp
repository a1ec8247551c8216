// Loading and launching kernels.
#include "ptx/module.hpp"
#include "ptx/warp.hpp"
#include "runtime/image.hpp"
#include "runtime/spills.hpp"
#include "runtime/stream.hpp"

#include <cstring>
#include <utility>

using namespace emulator;

namespace {

struct Library {
  /// Loads it on the current device.
  Module& module() {
    const int device = use_device();
    if (!modules.contains(device)) modules.try_emplace(device, source(device), device);
    return modules.at(device);
  }
  std::string source(int device) const {
    return image != nullptr ? ptx_of(image, architecture(device)) : ptx;
  }

  const void* image = nullptr;  ///< What nvcc registered, or null if there is `ptx`.
  std::string ptx{};
  std::map<int, Module> modules{};
};

struct Entry {
  cudaLibrary_t library;
  std::string name;
  std::string readable_name{};
  bool is_assembled = false;
};

struct Configuration {
  dim3 grid, block;
  std::size_t shared;
  cudaStream_t stream;
};

Handles<cudaLibrary_t, Library, cudaErrorInvalidResourceHandle> libraries("library");
/// By the address of a kernel's host function, or by a cudaKernel_t.
auto& entries = *new std::map<const void*, Entry>;
thread_local std::vector<Configuration> configurations;

Kernel& kernel_of(const void* function) {
  const auto found = entries.find(function);
  if (found == entries.end()) fail(cudaErrorInvalidDeviceFunction, "this is not a kernel");
  Entry& entry = found->second;
  Kernel* kernel = libraries[entry.library]->module().kernel(entry.name);
  if (kernel == nullptr) fail(cudaErrorInvalidDeviceFunction, "no PTX for ", entry.name);
  if (entry.readable_name.empty()) entry.readable_name = readable(entry.name);
  return *kernel;
}

std::string shape(dim3 size) { return text('(', size.x, ", ", size.y, ", ", size.z, ')'); }

void launch(const void* function, const Configuration& configuration, void** arguments) {
  auto [grid, block, shared, handle] = configuration;
  const Kernel& kernel = kernel_of(function);
  const std::string name = text(entries[function].readable_name, " with a grid of ", shape(grid),
                                " and blocks of ", shape(block));
  const Word threads = Word{block.x} * block.y * block.z;
  if (grid.x - 1 >= 0x7FFFFFFF || grid.y - 1 >= 0xFFFF || grid.z - 1 >= 0xFFFF || block.x > 1024 ||
      block.y > 1024 || block.z > 64 || threads - 1 >= 1024)
    fail(cudaErrorInvalidConfiguration, "no GPU can launch ", name);
  if (threads > kernel.max_threads)
    fail(cudaErrorInvalidValue, "more than the ", kernel.max_threads, " threads allowed: ", name);
  if (kernel.max_dynamic_shared < 0 || shared > static_cast<Word>(kernel.max_dynamic_shared))
    fail(cudaErrorInvalidValue, shared, " bytes of dynamic shared memory, where ",
         kernel.max_dynamic_shared, " are allowed: ", name);
  if (kernel.parameter_bytes > 32764) fail(cudaErrorInvalidValue, "too many parameters: ", name);

  if (Entry& entry = entries[function];
      setting("CUDA_EMULATOR_SPILLS", 0) != 0 && !std::exchange(entry.is_assembled, true)) {
    count("kernels assembled", name);
    count("bytes spilled", name,
          spilled_bytes(libraries[entry.library]->source(use_device()), entry.name,
                        architecture(use_device())));
  }

  Launch launch{&kernel, grid, block, shared, std::vector<std::byte>(kernel.parameter_bytes)};
  for (const auto [offset, size] : kernel.parameters)
    std::memcpy(&launch.parameters[offset], *arguments++, size);
  stream_for_kernel(handle).enqueue(
      "kernel launches",
      {name, [launch = std::move(launch), library = entries[function].library] {
         libraries[library];  // Nothing promises that unloading it waits for its kernels.
         Traffic traffic;
         const bool counts_bytes = setting("CUDA_EMULATOR_BYTES", 0) != 0;
         execute(launch, counts_bytes ? &traffic : nullptr);
         if (counts_bytes) count("bytes read", "", traffic.read);
         if (counts_bytes) count("bytes written", "", traffic.written);
       }});
}

}  // namespace

extern "C" {

// What nvcc's generated code calls.

void** __cudaRegisterFatBinary(void* image) {
  const std::lock_guard lock(api_mutex());
  return reinterpret_cast<void**>(libraries.add({.image = image}));
}

void __cudaRegisterFunction(void** library, const char* function, char*, const char* name, int,
                            uint3*, uint3*, dim3*, dim3*, int*) {
  const std::lock_guard lock(api_mutex());
  entries[function] = {reinterpret_cast<cudaLibrary_t>(library), name};
}

// A module allocates its own variables, and no emulated call names one from the host.
void __cudaRegisterVar(void**, char*, char*, const char*, int, size_t, int, int) {}
void __cudaRegisterFatBinaryEnd(void**) {}
void __cudaUnregisterFatBinary(void**) {}

unsigned __cudaPushCallConfiguration(dim3 grid, dim3 block, size_t shared, cudaStream_t stream) {
  configurations.push_back({grid, block, shared, stream});
  return 0;
}

cudaError_t __cudaPopCallConfiguration(dim3* grid, dim3* block, size_t* shared, void* stream) {
  return call(__func__, [&] {
    if (configurations.empty()) fail(cudaErrorMissingConfiguration, "a kernel without <<< >>>");
    const Configuration& last = configurations.back();
    *grid = last.grid, *block = last.block, *shared = last.shared;
    *static_cast<cudaStream_t*>(stream) = last.stream;
    configurations.pop_back();
  });
}

cudaError_t __cudaGetKernel(cudaKernel_t* kernel, const void* function) {
  *kernel = static_cast<cudaKernel_t>(const_cast<void*>(function));
  return cudaSuccess;
}

cudaError_t __cudaLaunchKernel(cudaKernel_t kernel, dim3 grid, dim3 block, void** arguments,
                               size_t shared, cudaStream_t stream) {
  return cudaLaunchKernel(kernel, grid, block, arguments, shared, stream);
}

// What programs call.

cudaError_t cudaLaunchKernel(const void* function, dim3 grid, dim3 block, void** arguments,
                             size_t shared, cudaStream_t stream) {
  return call(__func__, [&] { launch(function, {grid, block, shared, stream}, arguments); });
}

cudaError_t cudaLaunchKernelExC(const cudaLaunchConfig_t* config, const void* function,
                                void** arguments) {
  return call(__func__, [&] {
    for (unsigned i = 0; i < config->numAttrs; ++i) {
      if (config->attrs[i].id != cudaLaunchAttributeProgrammaticStreamSerialization)
        unsupported("the launch attribute ", static_cast<int>(config->attrs[i].id));
    }
    launch(function, {config->gridDim, config->blockDim, config->dynamicSmemBytes, config->stream},
           arguments);
  });
}

cudaError_t cudaLibraryLoadData(cudaLibrary_t* library, const void* image, cudaJitOption*, void**,
                                unsigned jit_options, cudaLibraryOption*, void**,
                                unsigned library_options) {
  return call(__func__, [&] {
    if (jit_options + library_options != 0) unsupported("cudaLibraryLoadData with options");
    const int present = architecture(use_device());
    Library loaded{.ptx = ptx_of(image, present)};
    const int target = loaded.module().target;
    if (target == 0) fail(cudaErrorInvalidKernelImage, "this is not device code");
    if (target > present || (loaded.ptx.starts_with(cubin_mark) && target / 10 != present / 10))
      fail(cudaErrorNoKernelImageForDevice, "code for sm_", target, " on sm_", present);
    *library = libraries.add(std::move(loaded));
    count("libraries loaded");
  });
}

cudaError_t cudaLibraryUnload(cudaLibrary_t library) {
  return call(__func__, [&] {
    libraries.remove(library);
    count("libraries unloaded");
  });
}

cudaError_t cudaLibraryGetKernel(cudaKernel_t* kernel, cudaLibrary_t library, const char* name) {
  return call(__func__, [&] {
    if (!libraries[library]->module().functions.contains(name))
      fail(cudaErrorSymbolNotFound, "the library has no kernel ", name);
    // NOLINTNEXTLINE(performance-no-int-to-ptr): a handle is a number
    *kernel = reinterpret_cast<cudaKernel_t>(fresh_handle());
    entries[*kernel] = {library, name};
  });
}

cudaError_t cudaFuncGetAttributes(cudaFuncAttributes* attributes, const void* function) {
  return call(__func__, [&] {
    const Kernel& kernel = kernel_of(function);
    *attributes = {};
    attributes->sharedSizeBytes = kernel.shared_bytes;
    attributes->localSizeBytes = kernel.local_bytes;
    attributes->maxThreadsPerBlock = kernel.max_threads;
    attributes->maxDynamicSharedSizeBytes = kernel.max_dynamic_shared;
    attributes->numRegs = 32;
    attributes->ptxVersion = libraries[entries[function].library]->module().target;
    attributes->binaryVersion = architecture(use_device());
  });
}

cudaError_t cudaFuncSetAttribute(const void* function, cudaFuncAttribute attribute, int value) {
  return call(__func__, [&] {
    Kernel& kernel = kernel_of(function);
    if (attribute == cudaFuncAttributePreferredSharedMemoryCarveout) return;
    if (attribute != cudaFuncAttributeMaxDynamicSharedMemorySize)
      unsupported("the function attribute ", static_cast<int>(attribute));
    int limit = 0;
    cudaDeviceGetAttribute(&limit, cudaDevAttrMaxSharedMemoryPerBlockOptin, use_device());
    if (value < 0 || kernel.shared_bytes + value > static_cast<Word>(limit))
      fail(cudaErrorInvalidValue, "a block cannot have ", value, " bytes of dynamic shared memory");
    kernel.max_dynamic_shared = value;
  });
}

/// Registers set no limit here.
cudaError_t cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(int* blocks,
                                                                   const void* function,
                                                                   int threads, size_t shared,
                                                                   unsigned) {
  return call(__func__, [&] {
    if (threads <= 0) fail(cudaErrorInvalidValue, "a block of ", threads, " threads");
    cudaDeviceProp device;
    cudaGetDeviceProperties(&device, use_device());
    shared += kernel_of(function).shared_bytes + device.reservedSharedMemPerBlock;
    *blocks = std::min<Word>({Word(device.maxBlocksPerMultiProcessor),
                              device.maxThreadsPerMultiProcessor / round_up(threads, warp_size),
                              device.sharedMemPerMultiprocessor / shared});
  });
}

cudaError_t cudaOccupancyMaxActiveBlocksPerMultiprocessor(int* blocks, const void* function,
                                                          int threads, size_t shared) {
  return cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(blocks, function, threads, shared,
                                                                0);
}
}
