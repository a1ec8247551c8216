// The devices, each of which describes itself as an A100.
#include "runtime/api.hpp"

#include <cuda.h>

#include <cstring>
#include <set>

using namespace emulator;

namespace {

void check_device(int device) {
  if (device < 0 || device >= device_count())
    fail(cudaErrorInvalidDevice, "there is no device ", device);
}

cudaDeviceProp properties_of(int device) {
  check_device(device);
  cudaDeviceProp p{};
  std::strcpy(p.name, "Emulated NVIDIA A100");
  p.uuid.bytes[0] = static_cast<char>(1 + device);
  p.pciBusID = setting("CUDA_EMULATOR_SLICES", 0) != 0 ? 1 : 1 + device;
  p.major = architecture(device) / 10;
  p.minor = architecture(device) % 10;
  p.multiProcessorCount = setting("CUDA_EMULATOR_PROCESSORS", 108);
  p.totalGlobalMem = total_memory();
  p.totalConstMem = 64 << 10;
  p.l2CacheSize = 40 << 20;
  p.sharedMemPerBlock = 48 << 10;
  p.sharedMemPerBlockOptin = 163 << 10;
  p.sharedMemPerMultiprocessor = 164 << 10;
  p.reservedSharedMemPerBlock = 1 << 10;
  p.regsPerBlock = p.regsPerMultiprocessor = 64 << 10;
  p.warpSize = 32;
  p.maxThreadsPerBlock = p.maxThreadsDim[0] = p.maxThreadsDim[1] = 1024;
  p.maxThreadsDim[2] = 64;
  p.maxGridSize[0] = 0x7FFFFFFF;
  p.maxGridSize[1] = p.maxGridSize[2] = 0xFFFF;
  p.maxThreadsPerMultiProcessor = 2048;
  p.maxBlocksPerMultiProcessor = 32;
  p.memoryBusWidth = 5120;
  p.unifiedAddressing = p.canMapHostMemory = p.concurrentKernels = p.streamPrioritiesSupported = 1;
  return p;
}

int attribute_of(cudaDeviceAttr attribute, const cudaDeviceProp& p) {
  switch (attribute) {
    case cudaDevAttrComputeCapabilityMajor: return p.major;
    case cudaDevAttrComputeCapabilityMinor: return p.minor;
    case cudaDevAttrMultiProcessorCount: return p.multiProcessorCount;
    case cudaDevAttrL2CacheSize: return p.l2CacheSize;
    case cudaDevAttrMaxSharedMemoryPerBlock: return p.sharedMemPerBlock;
    case cudaDevAttrMaxSharedMemoryPerBlockOptin: return p.sharedMemPerBlockOptin;
    case cudaDevAttrMaxSharedMemoryPerMultiprocessor: return p.sharedMemPerMultiprocessor;
    case cudaDevAttrReservedSharedMemoryPerBlock: return p.reservedSharedMemPerBlock;
    case cudaDevAttrMaxRegistersPerBlock: return p.regsPerBlock;
    case cudaDevAttrMaxRegistersPerMultiprocessor: return p.regsPerMultiprocessor;
    case cudaDevAttrWarpSize: return p.warpSize;
    case cudaDevAttrMaxThreadsPerBlock: return p.maxThreadsPerBlock;
    case cudaDevAttrMaxBlockDimX: return p.maxThreadsDim[0];
    case cudaDevAttrMaxBlockDimY: return p.maxThreadsDim[1];
    case cudaDevAttrMaxBlockDimZ: return p.maxThreadsDim[2];
    case cudaDevAttrMaxGridDimX: return p.maxGridSize[0];
    case cudaDevAttrMaxGridDimY: return p.maxGridSize[1];
    case cudaDevAttrMaxGridDimZ: return p.maxGridSize[2];
    case cudaDevAttrMaxThreadsPerMultiProcessor: return p.maxThreadsPerMultiProcessor;
    case cudaDevAttrMaxBlocksPerMultiprocessor: return p.maxBlocksPerMultiProcessor;
    case cudaDevAttrGlobalMemoryBusWidth: return p.memoryBusWidth;
    case cudaDevAttrUnifiedAddressing: return p.unifiedAddressing;
    case cudaDevAttrCanMapHostMemory: return p.canMapHostMemory;
    case cudaDevAttrPageableMemoryAccess: return p.pageableMemoryAccess;
    default: unsupported("the device attribute ", static_cast<int>(attribute));
  }
}

CUresult current_context(CUcontext* context) {
  *context =
      // NOLINTNEXTLINE(performance-no-int-to-ptr): a handle is a number
      reinterpret_cast<CUcontext>(Word{this_thread().has_context} * (1 + this_thread().device));
  return CUDA_SUCCESS;
}

}  // namespace

extern "C" {

cudaError_t cudaGetDeviceCount(int* count) {
  return call(__func__, [&] { *count = device_count(); });
}

cudaError_t cudaGetDevice(int* device) {
  return call(__func__, [&] { *device = this_thread().device; });
}

cudaError_t cudaSetDevice(int device) {
  return call(__func__, [&] {
    check_device(device);
    if (device == setting("CUDA_EMULATOR_OCCUPIED", -1)) fail(cudaErrorDevicesUnavailable);
    this_thread().device = device;
    use_device();
  });
}

cudaError_t cudaGetDeviceProperties(cudaDeviceProp* properties, int device) {
  return call(__func__, [&] { *properties = properties_of(device); });
}

cudaError_t cudaDeviceGetAttribute(int* value, cudaDeviceAttr attribute, int device) {
  return call(__func__, [&] { *value = attribute_of(attribute, properties_of(device)); });
}

cudaError_t cudaDeviceGetPCIBusId(char* id, int size, int device) {
  return call(__func__,
              [&] { std::snprintf(id, size, "0000:%02x:00.0", properties_of(device).pciBusID); });
}

cudaError_t cudaDeviceGetStreamPriorityRange(int* least, int* greatest) {
  return call(__func__, [&] {
    if (least != nullptr) *least = 0;
    if (greatest != nullptr) *greatest = -5;
  });
}

cudaError_t cudaDeviceCanAccessPeer(int* is_possible, int device, int peer) {
  return call(__func__, [&] {
    check_device(device), check_device(peer);
    *is_possible = device != peer && setting("CUDA_EMULATOR_SLICES", 0) == 0;
  });
}

/// Only copies gain by it here: a kernel still may not touch another device's memory.
cudaError_t cudaDeviceEnablePeerAccess(int peer, unsigned flags) {
  return call(__func__, [&] {
    static std::set<std::pair<int, int>> enabled;
    int is_possible = 0;
    cudaDeviceCanAccessPeer(&is_possible, use_device(), peer);
    if (flags != 0) fail(cudaErrorInvalidValue, "the flags must be 0");
    if (is_possible == 0) fail(cudaErrorInvalidDevice, "device ", peer, " is no peer");
    if (!enabled.emplace(use_device(), peer).second)
      fail(cudaErrorPeerAccessAlreadyEnabled, "that is enabled already");
  });
}

cudaError_t cudaRuntimeGetVersion(int* version) {
  return call(__func__, [&] { *version = CUDART_VERSION; });
}

cudaError_t cudaDriverGetVersion(int* version) { return cudaRuntimeGetVersion(version); }

cudaError_t cudaGetDriverEntryPointByVersion(const char* name, void** function, unsigned,
                                             unsigned long long,
                                             cudaDriverEntryPointQueryResult* found) {
  return call(__func__, [&] {
    if (std::string_view(name) != "cuCtxGetCurrent") unsupported("the driver's call ", name);
    *function = reinterpret_cast<void*>(current_context);
    if (found != nullptr) *found = cudaDriverEntryPointSuccess;
  });
}
}
