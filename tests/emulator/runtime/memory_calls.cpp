// Allocating, copying and filling.
#include "runtime/stream.hpp"

#include <array>
#include <cstring>
#include <utility>

using namespace emulator;

namespace {

void* allocate_on(int device, std::size_t size) {
  check_unsafe_call();
  if (size == 0) return nullptr;
  const Word address = allocate(size, device).address;
  count("allocations", text(size, " bytes"));
  // NOLINTNEXTLINE(performance-no-int-to-ptr): addresses are kept as numbers
  return reinterpret_cast<void*>(address);
}

/// Freeing waits for the device.
void free_memory_at(void* pointer, bool on_device) {
  use_device();
  check_unsafe_call();
  if (pointer == nullptr) return;
  const Allocation* allocation = find_allocation(address_of(pointer));
  if (allocation != nullptr) run_all_streams(allocation->device);
  release(address_of(pointer), on_device);
  count("frees");
}

/// One end of a copy. Its bytes are looked up again when the copy runs, as they may be freed by
/// then.
struct Range {
  Range(const void* pointer, Word size)
      : address(address_of(pointer)),
        size(size),
        on_device(is_device_address(address)),
        is_pageable(!on_device && find_allocation(address) == nullptr) {
    if (pointer == nullptr) fail(cudaErrorInvalidValue, "a null pointer");
    try {
      bytes();
    } catch (const Error& error) {
      fail(cudaErrorInvalidValue, error.message);
    }
  }

  std::byte* bytes() const {
    // NOLINTNEXTLINE(performance-no-int-to-ptr): addresses are kept as numbers
    if (is_pageable) return reinterpret_cast<std::byte*>(address);
    const int device = std::exchange(running_device, host);  // Copies may cross between devices.
    std::byte* found = resolve(address, size);
    running_device = device;
    return found;
  }

  Word address, size;
  bool on_device, is_pageable;
};

/// True if the host would have to wait for it, were the call not an asynchronous one.
bool enqueue_copy(void* target, const void* source, Word size, cudaMemcpyKind kind,
                  Stream& stream) {
  if (size == 0) return false;
  const Range to(target, size), from(source, size);
  const int direction = 2 * from.on_device + to.on_device;  // As cudaMemcpyKind counts.
  constexpr std::array kinds{"copies within the host", "copies to the device", "copies to the host",
                             "copies within the device"};
  if (kind != cudaMemcpyDefault && kind != direction)
    fail(cudaErrorInvalidValue, "the kind disagrees with the pointers, which suit ",
         kinds[direction]);
  if (to.address < from.address + size && from.address < to.address + size)
    fail(cudaErrorInvalidValue, "the source and the target overlap");
  Work work{text("a copy of ", size, " bytes"),
            [to, from] { std::memcpy(to.bytes(), from.bytes(), to.size); }};
  if (from.is_pageable) count("copies from pageable memory");  // Each may wait for the stream.
  // Pageable memory is read at once, except by a graph, which reads it at each launch.
  if (from.is_pageable && !stream.capture) {
    work.run = [to, staged = std::vector(from.bytes(), from.bytes() + size)] {
      std::memcpy(to.bytes(), staged.data(), to.size);
    };
  }
  stream.enqueue(kinds[direction], std::move(work));
  return !to.on_device || (!from.on_device && !from.is_pageable);
}

}  // namespace

extern "C" {

cudaError_t cudaMalloc(void** pointer, size_t size) {
  return call(__func__, [&] { *pointer = allocate_on(use_device(), size); });
}

cudaError_t cudaHostAlloc(void** pointer, size_t size, unsigned) {
  return call(__func__, [&] {
    use_device();
    *pointer = allocate_on(host, size);
  });
}

cudaError_t cudaMallocManaged(void** pointer, size_t size, unsigned) {
  return call(__func__, [&] {
    use_device();
    check_unsafe_call();
    Allocation& allocation = allocate(size, host);
    allocation.is_managed = true;
    *pointer = allocation.data;
  });
}

cudaError_t cudaMallocHost(void** pointer, size_t size) { return cudaHostAlloc(pointer, size, 0); }

cudaError_t cudaFree(void* pointer) {
  return call(__func__, [&] { free_memory_at(pointer, true); });
}

cudaError_t cudaFreeHost(void* pointer) {
  return call(__func__, [&] { free_memory_at(pointer, false); });
}

cudaError_t cudaHostGetDevicePointer(void** mapped, void* pointer, unsigned) {
  return call(__func__, [&] {
    const Allocation* allocation = find_allocation(address_of(pointer));
    if (allocation == nullptr || allocation->device != host)
      fail(cudaErrorInvalidValue, "the memory is not page-locked");
    *mapped = pointer;
  });
}

cudaError_t cudaMemGetInfo(size_t* free, size_t* total) {
  return call(__func__, [&] { *free = free_memory(use_device()), *total = total_memory(); });
}

cudaError_t cudaPointerGetAttributes(cudaPointerAttributes* attributes, const void* pointer) {
  return call(__func__, [&] {
    const Allocation* allocation = find_allocation(address_of(pointer));
    *attributes = {};
    attributes->device = cudaInvalidDeviceId;
    if (allocation == nullptr) return;
    const bool on_host = allocation->device == host;
    attributes->type = on_host ? cudaMemoryTypeHost : cudaMemoryTypeDevice;
    if (allocation->is_managed) attributes->type = cudaMemoryTypeManaged;
    attributes->device = on_host ? use_device() : allocation->device;
    if (attributes->device == use_device()) attributes->devicePointer = const_cast<void*>(pointer);
    attributes->hostPointer = on_host ? attributes->devicePointer : nullptr;
  });
}

cudaError_t cudaMemcpyAsync(void* target, const void* source, size_t size, cudaMemcpyKind kind,
                            cudaStream_t stream) {
  return call(__func__, [&] { enqueue_copy(target, source, size, kind, stream_of(stream)); });
}

cudaError_t cudaMemcpyPeerAsync(void* target, int target_device, const void* source,
                                int source_device, size_t size, cudaStream_t stream) {
  return call(__func__, [&] {
    for (const auto& [end, device] : {std::pair(address_of(target), target_device),
                                      std::pair(address_of(source), source_device)}) {
      const Allocation* allocation = find_allocation(end);
      if (allocation == nullptr || allocation->device != device)
        fail(cudaErrorInvalidValue, hex(end), " is not memory of device ", device);
    }
    stream_of(stream).forbid_capture("a copy between devices");
    enqueue_copy(target, source, size, cudaMemcpyDeviceToDevice, stream_of(stream));
  });
}

cudaError_t cudaMemcpy(void* target, const void* source, size_t size, cudaMemcpyKind kind) {
  return call(__func__, [&] {
    check_unsafe_call();
    Stream& stream = stream_of(nullptr);
    if (!enqueue_copy(target, source, size, kind, stream)) return;
    stream.end().reach();
    count("synchronisations", "cudaMemcpy");
  });
}

cudaError_t cudaMemsetAsync(void* pointer, int value, size_t size, cudaStream_t stream) {
  return call(__func__, [&] {
    if (size == 0) return;
    const Range range(pointer, size);
    if (range.is_pageable) fail(cudaErrorInvalidValue, "this is ordinary host memory");
    stream_of(stream).enqueue("memsets", {text("a memset of ", size, " bytes"), [range, value] {
                                            std::memset(range.bytes(), value, range.size);
                                          }});
  });
}

cudaError_t cudaMemset(void* pointer, int value, size_t size) {
  return cudaMemsetAsync(pointer, value, size, nullptr);
}
}
