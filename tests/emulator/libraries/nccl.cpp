// NCCL, for the ranks of an MPI job. A collective takes its input when it is called, after running
// what its stream has queued, and writes its result as late as any other work.
#include "libraries/elements.hpp"
#include "runtime/stream.hpp"

#include <mpi.h>
#include <nccl.h>

#include <cstring>

using namespace emulator;

namespace {

using Bytes = std::vector<std::byte>;

struct Communicator {
  MPI_Comm ranks;
  int size;
  int device;
  long calls = 0;
  bool is_broken = false;  ///< As by a failed network. Its kernels then wait until it is aborted.
};

Handles<ncclComm_t, Communicator, ncclInvalidArgument> communicators("communicator");

template <class Body>
ncclResult_t nccl_call(const char* name, Body body) {
  return library_call(name, ncclUnhandledCudaError, body);
}

/// Every rank's bytes, one after another.
Bytes gathered(const Communicator& communicator, const void* own, Word size) {
  Bytes all(size * communicator.size);
  MPI_Allgather(own, size, MPI_BYTE, all.data(), size, MPI_BYTE, communicator.ranks);
  return all;
}

template <class Visit>
auto visit_type(ncclDataType_t type, Visit visit) {
  switch (type) {
    case ncclUint8: return visit(std::uint8_t{});
    case ncclInt32: return visit(std::int32_t{});
    case ncclInt64: return visit(std::int64_t{});
    case ncclFloat32: return visit(float{});
    case ncclFloat64: return visit(double{});
    default: unsupported("the NCCL type ", static_cast<int>(type));
  }
}

template <class T>
T combine(ncclRedOp_t op, T a, T b) {
  if (op == ncclSum || op == ncclAvg) return a + b;
  if (op == ncclProd) return a * b;
  if (op != ncclMin && op != ncclMax) unsupported("the NCCL reduction ", static_cast<int>(op));
  // A GPU's min and max pass over a NaN.
  if constexpr (std::is_floating_point_v<T>)
    return op == ncclMin ? std::fmin(a, b) : std::fmax(a, b);
  return op == ncclMin ? std::min(a, b) : std::max(a, b);
}

/// `select(all, bytes)` makes this rank's result from all ranks' inputs, which have `bytes` each.
template <class Select>
ncclResult_t collective(const char* name, const void* in, void* out, Word length,
                        ncclDataType_t type, ncclComm_t handle, cudaStream_t stream_handle,
                        Select select) {
  return nccl_call(name, [&] {
    const std::shared_ptr<Communicator>& communicator = communicators[handle];
    Stream& stream = stream_of(stream_handle);
    if (stream.device != communicator->device)
      fail(ncclInvalidUsage, "the stream is of another device than the communicator");
    if (stream.capture) unsupported("NCCL in a capture");
    if (++communicator->calls == setting("CUDA_EMULATOR_NCCL_FAILS_AT", 0))
      communicator->is_broken = true;
    if (communicator->is_broken)
      return stream.enqueue("NCCL calls", {name, [] {}, [=] { return communicator->is_broken; }});
    stream.end().reach();
    const Word bytes = length * visit_type(type, [](auto element) { return sizeof element; });
    const Bytes all = gathered(*communicator, elements<std::byte>(in, bytes), bytes);
    stream.enqueue("NCCL calls", {name, [out, result = select(all, bytes)] {
                                    std::ranges::copy(result,
                                                      elements<std::byte>(out, result.size()));
                                  }});
  });
}

}  // namespace

extern "C" {

ncclResult_t ncclGetUniqueId(ncclUniqueId* id) {
  std::strcpy(id->internal, "emulated");
  return ncclSuccess;
}

ncclResult_t ncclCommInitRank(ncclComm_t* handle, int size, ncclUniqueId id, int rank) {
  return nccl_call(__func__, [&] {
    if (std::strcmp(id.internal, "emulated") != 0) fail(ncclInvalidArgument, "the id is made up");
    Communicator communicator{MPI_COMM_NULL, size, use_device()};
    MPI_Comm_split(MPI_COMM_WORLD, 0, rank, &communicator.ranks);
    cudaDeviceProp properties{};
    cudaGetDeviceProperties(&properties, communicator.device);
    const auto bus = static_cast<std::byte>(properties.pciBusID);
    if (std::ranges::count(gathered(communicator, &bus, 1), bus) > 1)
      fail(ncclInvalidUsage, "two ranks have the same GPU");
    *handle = communicators.add(communicator);
  });
}

ncclResult_t ncclCommGetAsyncError(ncclComm_t handle, ncclResult_t* error) {
  return nccl_call(
      __func__, [&] { *error = communicators[handle]->is_broken ? ncclRemoteError : ncclSuccess; });
}

ncclResult_t ncclCommAbort(ncclComm_t handle) {
  return nccl_call(__func__, [&] {
    communicators[handle]->is_broken = false;
    communicators.remove(handle);
  });
}

ncclResult_t ncclCommDestroy(ncclComm_t handle) {
  return nccl_call(__func__, [&] {
    if (communicators[handle]->is_broken) fail(ncclInvalidUsage, "this would wait for ever");
    communicators.remove(handle);
  });
}

const char* ncclGetErrorString(ncclResult_t result) {
  return result == ncclRemoteError ? "a remote process or the network failed" : "a refused call";
}

const char* ncclGetLastError(ncclComm_t /*handle*/) { return ""; }

ncclResult_t ncclAllGather(const void* in, void* out, size_t length, ncclDataType_t type,
                           ncclComm_t handle, cudaStream_t stream) {
  return collective(__func__, in, out, length, type, handle, stream,
                    [](const Bytes& all, Word /*bytes*/) { return all; });
}

ncclResult_t ncclBroadcast(const void* in, void* out, size_t length, ncclDataType_t type, int root,
                           ncclComm_t handle, cudaStream_t stream) {
  return collective(__func__, in, out, length, type, handle, stream,
                    [&](const Bytes& all, Word bytes) {
                      if (root < 0 || root * bytes >= all.size())
                        fail(ncclInvalidArgument, "no such root");
                      return Bytes(all.begin() + root * bytes, all.begin() + (root + 1) * bytes);
                    });
}

ncclResult_t ncclAllReduce(const void* in, void* out, size_t length, ncclDataType_t type,
                           ncclRedOp_t op, ncclComm_t handle, cudaStream_t stream) {
  return collective(__func__, in, out, length, type, handle, stream, [&](Bytes all, Word bytes) {
    visit_type(type, [&](auto element) {
      auto* values = reinterpret_cast<decltype(element)*>(all.data());
      for (Word i = length; i < all.size() / sizeof element; ++i)
        values[i % length] = combine(op, values[i % length], values[i]);
      for (Word i = 0; op == ncclAvg && i < length; ++i) values[i] /= communicators[handle]->size;
    });
    all.resize(bytes);
    return all;
  });
}
}
