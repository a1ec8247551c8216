// The transport of CUDA tensors.
#include "backend/cuda/stream.hpp"
#include "backend/fusion/deferral.hpp"
#include "core/late_library.hpp"
#include "core/log.hpp"
#include "distributed/transport.hpp"
#include "tape/tensor_impl.hpp"

#include <nccl.h>
#include <unistd.h>

#include <cstring>
#include <fstream>
#include <mutex>
#include <optional>
#include <set>
#include <thread>

namespace spool::detail {
namespace {

constexpr std::string_view op = "distributed";

struct NcclLibrary : LateLibrary {
  NcclLibrary() : LateLibrary("libnccl", NCCL_MAJOR) {}
  SPOOL_LATE(ncclAllGather);
  SPOOL_LATE(ncclAllReduce);
  SPOOL_LATE(ncclBroadcast);
  SPOOL_LATE(ncclCommAbort);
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
  if (reduction == ReduceOp::avg) return ncclAvg;
  if (reduction == ReduceOp::product) return ncclProd;
  return reduction == ReduceOp::min ? ncclMin : ncclMax;
}

/// Runs collectives on a stream of its own, so that they overlap the device's other kernels.
class NcclTransport final : public Transport {
 public:
  explicit NcclTransport(Device device) : device_(device) {
    ncclUniqueId id{};
    if (world().rank == 0) check(library().ncclGetUniqueId(&id), "starting");
    const std::string own_id(reinterpret_cast<const char*>(&id), sizeof id);
    std::memcpy(&id, gather_text("starting NCCL", own_id).front().data(), sizeof id);
    empty_cache(device_);  // NCCL allocates, and all ranks would have to try again together.
    backend_of(device_).with_stream({}, [&](void* /*compute*/) {
      int least = 0;
      int greatest = 0;
      gpu::check(cudaDeviceGetStreamPriorityRange(&least, &greatest), "querying the device");
      gpu::check(cudaStreamCreateWithPriority(&stream_, cudaStreamNonBlocking, greatest),
                 "creating a stream");
      check(library().ncclCommInitRank(&ranks_, world().size, id, world().rank),
            "joining the other ranks");
    });
  }

  void all_reduce(const Tensor& in, const Tensor& out, ReduceOp reduction) override {
    const View& real = as_real(impl(in));
    enqueue("all_reduce", in, out,
            [=, this, count = real.numel, type = nccl_type(real.dtype)](void* from, void* to) {
              return library().ncclAllReduce(from, to, count, type, nccl_op(reduction), ranks_,
                                             stream_);
            });
  }

  void broadcast(const Tensor& tensor, int source) override {
    enqueue("broadcast", tensor, tensor,
            [=, this, bytes = impl(tensor).bytes()](void* from, void* to) {
              return library().ncclBroadcast(from, to, bytes, ncclUint8, source, ranks_, stream_);
            });
  }

  void all_gather(const Tensor& in, const Tensor& out) override {
    enqueue("all_gather", in, out, [this, bytes = impl(in).bytes()](void* from, void* to) {
      return library().ncclAllGather(from, to, bytes, ncclUint8, ranks_, stream_);
    });
  }

  // The host waits here, where it can watch for errors. After one, NCCL's kernel never ends, and
  // neither would any later wait for a stream that followed it.
  void wait() override {
    world().host->wait();
    throw_failure();
    const gpu::OnDevice guard(device_);
    abort_on(refusal_, refused_);
    while (true) {
      const cudaError_t progress = cudaStreamQuery(stream_);
      ncclResult_t status = ncclSuccess;
      check(library().ncclCommGetAsyncError(ranks_, &status), "asking for errors");
      abort_on(status, "a collective");
      if (progress != cudaErrorNotReady) {
        held_.clear();
        return gpu::check(progress, "waiting for a collective");
      }
      std::this_thread::yield();
    }
  }

  /// At exit the CUDA runtime may be gone already, and then so are the kernels.
  void stop() {
    const gpu::OnDevice guard(device_, std::nothrow);
    if (!failure_.empty()) return;
    const cudaError_t progress = cudaStreamQuery(stream_);
    if (progress == cudaSuccess) library().ncclCommDestroy(ranks_);
    if (progress == cudaErrorNotReady) library().ncclCommAbort(ranks_);
  }

 private:
  void throw_failure() const {
    if (!failure_.empty()) throw Error(failure_);
  }

  /// NCCL's errors are final. Aborting ends the kernels that wait for other ranks.
  void abort_on(ncclResult_t status, std::string_view what) {
    try {
      check(status, what);
    } catch (const Error& error) {
      failure_ = error.what();
      library().ncclCommAbort(ranks_);
      cudaStreamSynchronize(stream_);
      held_.clear();
      throw;
    }
  }

  void enqueue(std::string_view name, const Tensor& in, const Tensor& out,
               std::function<ncclResult_t(void* from, void* to)> collective) {
    throw_failure();
    if (in.numel() == 0) return;
    for (const Tensor& each : {in, out}) fusion::settled(impl(each), name);
    std::shared_ptr<CUevent_st> ready;
    backend_of(device_).with_stream({}, [&](void* compute) {
      held_.insert(held_.end(), {in, out});
      ready = gpu::new_event();
      gpu::record(ready.get(), static_cast<cudaStream_t>(compute));
    });
    // A kernel that had no partner would never end, so it starts once the ranks have agreed on it.
    world().host->then([this, name, ready, collective = std::move(collective), from = impl(in).data,
                        to = impl(out).data] {
      if (refusal_ != ncclSuccess) return;
      const gpu::OnDevice guard(device_, std::nothrow);
      // Queued any sooner, the wait would hold up earlier collectives.
      const bool follows = cudaStreamWaitEvent(stream_, ready.get(), 0) == cudaSuccess;
      refusal_ = follows ? collective(from, to) : ncclUnhandledCudaError;
      refused_ = name;
    });
  }

  Device device_;
  ncclComm_t ranks_ = nullptr;
  cudaStream_t stream_ = nullptr;
  std::vector<Tensor> held_;
  std::string failure_;
  /// How the last start went, and its name. They are read only after waiting for the host.
  ncclResult_t refusal_ = ncclSuccess;
  std::string_view refused_;
};

/// What NCCL tells hosts apart by.
std::string host_identity() {
  if (const char* given = std::getenv("NCCL_HOSTID")) return given;
  std::array<char, 256> name{};
  gethostname(name.data(), name.size() - 1);
  std::string boot;
  std::ifstream("/proc/sys/kernel/random/boot_id") >> boot;
  return name.data() + boot;
}

/// NCCL refuses ranks that have one host and one place on its bus, as the slices of a GPU do.
bool ranks_share_a_gpu(Device device) {
  std::array<char, 32> bus{};
  gpu::check(cudaDeviceGetPCIBusId(bus.data(), bus.size(), device.index()), "querying the device");
  const std::vector<std::string> ids =
      gather_text("comparing GPUs", host_identity() + ' ' + bus.data());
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
