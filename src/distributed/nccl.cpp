// The transport of CUDA tensors.
#include "autograd/tensor_impl.hpp"
#include "backend/cuda/late_library.hpp"
#include "backend/cuda/stream.hpp"
#include "core/log.hpp"
#include "distributed/transport.hpp"

#include <nccl.h>

#include <cstring>
#include <mutex>
#include <optional>
#include <set>

namespace spool::detail {
namespace {

constexpr std::string_view op = "distributed";

struct NcclLibrary : gpu::LateLibrary {
  NcclLibrary() : LateLibrary("libnccl", NCCL_MAJOR) {}
  SPOOL_LATE(ncclAllGather);
  SPOOL_LATE(ncclAllReduce);
  SPOOL_LATE(ncclBroadcast);
  SPOOL_LATE(ncclCommDestroy);
  SPOOL_LATE(ncclCommGetAsyncError);
  SPOOL_LATE(ncclCommInitRank);
  SPOOL_LATE(ncclGetErrorString);
  SPOOL_LATE(ncclGetLastError);
  SPOOL_LATE(ncclGetUniqueId);
};

const NcclLibrary& library() {
  static const NcclLibrary loaded;
  return loaded;
}

void check(ncclResult_t status, std::string_view what) {
  if (status != ncclSuccess)
    fail(op, what, " failed in NCCL: ", library().ncclGetErrorString(status), ". ",
         library().ncclGetLastError(nullptr));
}

ncclDataType_t nccl_type(DType dtype) {
  if (is_floating_point(dtype)) return dtype == float32 ? ncclFloat32 : ncclFloat64;
  return dtype == int32 ? ncclInt32 : ncclInt64;
}

ncclRedOp_t nccl_op(ReduceOp reduction) {
  if (reduction == ReduceOp::sum) return ncclSum;
  if (reduction == ReduceOp::product) return ncclProd;
  return reduction == ReduceOp::min ? ncclMin : ncclMax;
}

template <class T>
std::string bytes_of(const T& value) {
  return {reinterpret_cast<const char*>(&value), sizeof value};
}

/// Runs collectives on a stream of its own, so that they overlap the device's other kernels.
class NcclTransport final : public Transport {
 public:
  explicit NcclTransport(Device device) : device_(device) {
    ncclUniqueId id{};
    if (world().rank == 0) check(library().ncclGetUniqueId(&id), "starting");
    std::memcpy(&id, gather_text("starting NCCL", bytes_of(id)).front().data(), sizeof id);
    with_cuda_stream(device_, {}, [&](void* /*compute*/) {
      int least = 0;
      int greatest = 0;
      gpu::check(cudaDeviceGetStreamPriorityRange(&least, &greatest), "querying the device");
      gpu::check(cudaStreamCreateWithPriority(&stream_, cudaStreamNonBlocking, greatest),
                 "creating a stream");
      gpu::check(cudaEventCreateWithFlags(&event_, cudaEventDisableTiming), "creating an event");
      check(library().ncclCommInitRank(&ranks_, world().size, id, world().rank),
            "joining the other ranks");
    });
  }

  void all_reduce(const Tensor& in, const Tensor& out, ReduceOp reduction) override {
    const View from = as_real(impl(in));
    enqueue("all_reduce", in, out, [&] {
      return library().ncclAllReduce(from.data, out.data_ptr(), from.numel, nccl_type(from.dtype),
                                     nccl_op(reduction), ranks_, stream_);
    });
  }

  void broadcast(const Tensor& tensor, int source) override {
    enqueue("broadcast", tensor, tensor, [&] {
      return library().ncclBroadcast(tensor.data_ptr(), tensor.data_ptr(), impl(tensor).bytes(),
                                     ncclUint8, source, ranks_, stream_);
    });
  }

  void all_gather(const Tensor& in, const Tensor& out) override {
    enqueue("all_gather", in, out, [&] {
      return library().ncclAllGather(in.data_ptr(), out.data_ptr(), impl(in).bytes(), ncclUint8,
                                     ranks_, stream_);
    });
  }

  // The host does not wait. The allocator reuses memory in the order of the device's stream, so
  // the tensors may go as soon as that stream follows ours.
  void wait() override {
    with_cuda_stream(device_, {}, [&](void* compute) {
      order(stream_, static_cast<cudaStream_t>(compute));
      held_.clear();
      ncclResult_t status = ncclSuccess;
      check(library().ncclCommGetAsyncError(ranks_, &status), "asking for errors");
      check(status, "an earlier collective");
    });
  }

  /// At exit the CUDA runtime may be gone already, and then so are the kernels.
  void stop() {
    if (cudaStreamSynchronize(stream_) == cudaSuccess) library().ncclCommDestroy(ranks_);
  }

 private:
  /// Has what `later` gets from now on wait for what `earlier` has now. A wait refers to the
  /// event's latest record, so one event serves.
  void order(cudaStream_t earlier, cudaStream_t later) {
    gpu::check(cudaEventRecord(event_, earlier), "recording an event");
    gpu::check(cudaStreamWaitEvent(later, event_, 0), "ordering two streams");
  }

  void enqueue(std::string_view name, const Tensor& in, const Tensor& out,
               const std::function<ncclResult_t()>& collective) {
    if (in.numel() == 0) return;
    with_cuda_stream(device_, {}, [&](void* compute) {
      held_.insert(held_.end(), {in, out});
      order(static_cast<cudaStream_t>(compute), stream_);
      check(collective(), name);
    });
  }

  Device device_;
  ncclComm_t ranks_ = nullptr;
  cudaStream_t stream_ = nullptr;
  cudaEvent_t event_ = nullptr;
  std::vector<Tensor> held_;
};

/// NCCL refuses ranks that have the same GPU.
bool ranks_share_a_gpu(Device device) {
  cudaDeviceProp properties{};
  gpu::check(cudaGetDeviceProperties(&properties, device.index()), "querying the device");
  const std::vector<std::string> ids = gather_text("comparing GPUs", bytes_of(properties.uuid));
  return std::set(ids.begin(), ids.end()).size() < ids.size();
}

constinit std::mutex choice_mutex;
constinit std::optional<Device> chosen;
constinit NcclTransport* transport = nullptr;

}  // namespace

Transport* nccl_transport(Device device) {
  const std::lock_guard lock(choice_mutex);
  if (!chosen) {
    if (ranks_share_a_gpu(device)) {
      log_event(LogLevel::warning, "some ranks share a GPU, so tensors travel through the host");
    } else {
      transport = new NcclTransport(device);
    }
    chosen = device;
  }
  if (device != *chosen)
    fail(op, "a rank communicates from one GPU, and this one has used ", *chosen, ", not ", device);
  return transport;
}

void stop_nccl() {
  if (transport != nullptr) transport->stop();
}

}  // namespace spool::detail
