#include "backend/cuda/blas.hpp"
#include "backend/cuda/stream.hpp"
#include "backend/pinning_allocator.hpp"
#include "core/check.hpp"
#include "core/log.hpp"
#if SPOOL_HAS_CUDNN
#include "backend/cuda/cudnn.hpp"
#endif

#include <cudaTypedefs.h>

#include <optional>

namespace spool::detail {

void gpu::check(cudaError_t status, std::string_view what) {
  if (status == cudaSuccess) return;
  cudaGetLastError();  // Clears it, or the next launch would report it again.
  fail("cuda", what, " failed: ", cudaGetErrorString(status));
}

namespace {

using gpu::check;

/// False until the thread has used a GPU, although the runtime then names GPU 0 as its current one.
bool thread_has_context() noexcept {
  static const auto get_current = [] {
    void* function = nullptr;
    cudaGetDriverEntryPointByVersion("cuCtxGetCurrent", &function, 12000, cudaEnableDefault);
    return reinterpret_cast<PFN_cuCtxGetCurrent_v4000>(function);
  }();
  CUcontext context = nullptr;
  return get_current != nullptr && get_current(&context) == CUDA_SUCCESS && context != nullptr;
}

/// Makes a GPU this thread's current one for a scope. The host program may have chosen another. A
/// thread that had none keeps this one: going back to GPU 0 would take memory there for a context.
class OnDevice {
 public:
  explicit OnDevice(Device device) noexcept : wanted_(device.index()), previous_(wanted_) {
    if (!thread_has_context() || cudaGetDevice(&previous_) != cudaSuccess || previous_ != wanted_)
      cudaSetDevice(wanted_);
  }
  OnDevice(const OnDevice&) = delete;
  OnDevice& operator=(const OnDevice&) = delete;
  ~OnDevice() {
    if (previous_ != wanted_) cudaSetDevice(previous_);
  }

 private:
  int wanted_;
  int previous_;
};

class DeviceAllocator final : public PinningAllocator {
 public:
  using PinningAllocator::PinningAllocator;

 private:
  void* device_allocate(std::size_t size) override {
    const OnDevice guard(device());
    void* block = nullptr;
    const cudaError_t status = cudaMalloc(&block, size);
    if (status != cudaErrorMemoryAllocation) check(status, "allocating");
    cudaGetLastError();
    return status == cudaSuccess ? block : nullptr;
  }

  void device_release(void* block) noexcept override {
    const OnDevice guard(device());
    cudaFree(block);  // It waits for kernels that may still use the block.
  }
};

class CudaBackend final : public Backend {
 public:
  explicit CudaBackend(Device device) : device_(device), allocator_(device, mutex_) {
    const OnDevice guard(device);
    cudaDeviceProp properties{};
    check(cudaGetDeviceProperties(&properties, device.index()), "querying the device");
    stream_.allocator = &allocator_;
    stream_.architecture = 10 * properties.major + properties.minor;
    stream_.processors = properties.multiProcessorCount;
    check(cudaStreamCreateWithFlags(&stream_.handle, cudaStreamNonBlocking), "creating a stream");
    // With unified addressing, kernels reach mapped host memory at its host address.
    check(cudaHostAlloc(reinterpret_cast<void**>(&stream_.fault), sizeof(unsigned),
                        cudaHostAllocMapped),
          "allocating the fault flag");
    *stream_.fault = 0;
    check(cudaMalloc(reinterpret_cast<void**>(&stream_.ticket), sizeof(unsigned)), "allocating");
    check(cudaMemsetAsync(stream_.ticket, 0, sizeof(unsigned), stream_.handle), "clearing memory");
    log_event(LogLevel::info, device, ": ", properties.name, ", sm_", stream_.architecture, ", ",
              properties.totalGlobalMem >> 20, " MiB");
  }

  Allocator& allocator() override { return allocator_; }

  void wait() noexcept override {
    const Scope scope(*this);
    if (!allocator_.recording()) cudaStreamSynchronize(stream_.handle);
  }

  void synchronize() override {
    const Scope scope(*this);
    if (allocator_.recording()) return;  // Nothing is running, and waiting would end the capture.
    check(cudaStreamSynchronize(stream_.handle), "waiting for the device");
    if (const unsigned fault = std::exchange(*stream_.fault, 0))
      throw_fault("an earlier op on " + to_string(device_), fault);
  }

  void upload(const View& target, const void* host) override {
    const Scope scope(*this);
    check(
        cudaMemcpyAsync(target.data, host, target.bytes(), cudaMemcpyHostToDevice, stream_.handle),
        "copying to the device");
    // Ordinary memory has been staged by now. Page-locked memory is read later, and may change.
    cudaPointerAttributes source{};
    check(cudaPointerGetAttributes(&source, host), "inspecting a pointer");
    if (source.type != cudaMemoryTypeUnregistered) synchronize();
  }

  void download(void* host, const View& source) override {
    const Scope scope(*this);
    check(
        cudaMemcpyAsync(host, source.data, source.bytes(), cudaMemcpyDeviceToHost, stream_.handle),
        "copying from the device");
    synchronize();
  }

  void map(const Launch& launch) override {
    const Scope scope(*this);
    for (const View* operand : launch.operands) touch(operand);
    gpu::map(stream_, launch);
  }

  void iota(const View& out) override { enqueue(gpu::iota, out); }
  void random_bits(const View& out, const std::int64_t* state, bool state_on_device) override {
    enqueue(gpu::random_bits, out, state, state_on_device);
  }
  void reduce(Fold fold, const View& in, Lanes lanes, const View& out) override {
    enqueue(gpu::reduce, fold, in, lanes, out);
  }
  void reduce_segments(Fold fold, const View& in, const View& offsets, const View& out) override {
    enqueue(gpu::reduce_segments, fold, in, offsets, out);
  }
  void moments(const View& in, const View* weights, Lanes lanes, const View& centres,
               const View& sums) override {
    enqueue(gpu::moments, in, weights, lanes, centres, sums);
  }
  void scan(const View& in, Lanes lanes, const View& out) override {
    enqueue(gpu::scan, in, lanes, out);
  }
  void find_extreme(Fold fold, const View& in, Lanes lanes, const View& out) override {
    enqueue(gpu::find_extreme, fold, in, lanes, out);
  }
  void argsort(const View& in, bool descending, const View& out) override {
    enqueue(gpu::argsort, in, descending, out);
  }
  void find_true(const View& mask, const View& out) override { enqueue(gpu::find_true, mask, out); }
  void sum_exp(const View& in, std::int64_t rows, const View& peaks, const View& sums,
               const View* exps) override {
    enqueue(gpu::sum_exp, in, rows, peaks, sums, exps);
  }
  void gather(const View& in, Lanes lanes, const Picks& picks, const View& out) override {
    enqueue(gpu::gather, in, lanes, picks, out);
  }
  void scatter_add(const View& in, Lanes lanes, const Picks& picks, const View& out) override {
    enqueue(gpu::scatter_add, in, lanes, picks, out);
  }

  bool multiplies(DType dtype) const override { return dtype >= float16; }

  void matmul(const View& a, const View& b, const View& out, bool accumulate) override {
    const Scope scope(*this);
    for (const View* operand : {&a, &b, &out}) touch(operand);
    if (!blas_) blas_.emplace(stream_);
    blas_->matmul(a, b, out, accumulate);
  }

#if SPOOL_HAS_CUDNN
  bool convolves(DType dtype) const override {
    return dtype == float16 || dtype == float32 ||
           (dtype == bfloat16 && stream_.architecture >= 80);
  }
  void convolve(const Convolution& convolution, Convolution::Part part, const View& input,
                const View& weight, const View& output) override {
    const Scope scope(*this);
    for (const View* operand : {&input, &weight, &output}) touch(operand);
    if (!cudnn_) cudnn_.emplace(stream_);
    cudnn_->convolve(convolution, part, input, weight, output);
  }
#endif
  void max_pool(const Window& window, const View& in, const View& out,
                const View& pixels) override {
    enqueue(gpu::max_pool, window, in, out, pixels);
  }

  void with_stream(std::span<const View* const> touched,
                   const std::function<void(void*)>& work) override {
    const Scope scope(*this);
    for (const View* view : touched) touch(view);
    work(stream_.handle);
  }

  std::unique_ptr<Replay> capture(const std::function<void()>& work) override {
    const Scope scope(*this);
    auto replay = std::make_unique<GraphReplay>(*this);
    // Earlier work ends first, since `wait` cannot wait while recording.
    wait();
    // Relaxed, because a kernel that is new may have to be loaded, and memory allocated.
    check(cudaStreamBeginCapture(stream_.handle, cudaStreamCaptureModeRelaxed),
          "starting a capture");
    allocator_.begin_recording();
    std::exception_ptr thrown;
    try {
      work();
    } catch (...) {
      thrown = std::current_exception();
    }
    cudaGraph_t graph = nullptr;
    cudaError_t status = cudaStreamEndCapture(stream_.handle, &graph);
    replay->pins = allocator_.end_recording();
    replay->borrowed = std::exchange(borrowed_, {});
    if (status == cudaSuccess && !thrown)
      status = cudaGraphInstantiate(&replay->executable, graph, 0);
    if (graph != nullptr) cudaGraphDestroy(graph);
    cudaGetLastError();
    if (thrown) std::rethrow_exception(thrown);
    check(status, "capturing a graph");
    return replay;
  }

 private:
  /// Holds the device for one call. The lock keeps other threads' work out of a capture.
  struct Scope {
    explicit Scope(CudaBackend& backend) : lock(backend.mutex_), guard(backend.device_) {
      cudaGetLastError();  // An error that the host program left behind is not a launch of ours.
    }
    std::lock_guard<std::recursive_mutex> lock;
    OnDevice guard;
  };

  struct GraphReplay final : Replay {
    explicit GraphReplay(CudaBackend& backend) : backend(backend) {}
    ~GraphReplay() override {
      if (executable != nullptr) cudaGraphExecDestroy(executable);
      backend.allocator_.unpin(pins);
    }

    void launch() override {
      const Scope scope(backend);
      check(cudaGraphLaunch(executable, backend.stream_.handle), "launching a graph");
    }

    CudaBackend& backend;
    cudaGraphExec_t executable = nullptr;
    PinningAllocator::Pins pins;
    std::vector<Ref<Storage>> borrowed;
  };

  /// Pins any device memory that a kernel's argument refers to.
  template <class T>
  void touch(const T& argument) {
    if constexpr (std::is_same_v<T, View>) {
      allocator_.touch(argument.data);
      if (allocator_.recording() && argument.storage->is_borrowed())
        borrowed_.push_back(argument.storage);
    }
    if constexpr (std::is_same_v<T, Picks>) touch(*argument.view);
    if constexpr (std::is_same_v<T, const View*>) {
      if (argument != nullptr) touch(*argument);
    }
  }

  template <class Kernel, class... Args>
  void enqueue(Kernel kernel, const Args&... args) {
    const Scope scope(*this);
    (touch(args), ...);
    kernel(stream_, args...);
  }

  Device device_;
  std::recursive_mutex mutex_;
  DeviceAllocator allocator_;
  std::vector<Ref<Storage>> borrowed_;  ///< Memory of others that the present recording uses.
  gpu::Stream stream_;
  std::optional<gpu::Blas> blas_;
#if SPOOL_HAS_CUDNN
  std::optional<gpu::Cudnn> cudnn_;
#endif
};

struct Census {
  Census() {
    const cudaError_t status = cudaGetDeviceCount(&count);
    cudaGetLastError();
    if (status != cudaSuccess)
      problem =
          std::string("no usable GPU or driver was found (") + cudaGetErrorString(status) + ")";
    if (status == cudaSuccess && count == 0) problem = "this machine has no GPU";
    log_event(LogLevel::info,
              "cuda: ", problem.empty() ? std::to_string(count) + " GPU(s)" : problem);
  }

  int count = 0;
  std::string problem;
};

const Census& census() {
  static const auto* const taken = new Census;
  return *taken;
}

}  // namespace

const std::string& cuda_problem() { return census().problem; }

Backend* start_cuda_backend(Device device) {
  if (device.index() >= census().count)
    fail(to_string(device), "there is no such GPU; this machine has ", census().count);
  return new CudaBackend(device);
}

}  // namespace spool::detail
