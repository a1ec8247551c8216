#include "backend/cuda/allocator.hpp"
#include "backend/cuda/blas.hpp"
#include "backend/cuda/map.hpp"
#include "backend/cuda/staging.hpp"
#include "core/check.hpp"
#include "core/log.hpp"
#if SPOOL_HAS_CUDNN
#include "backend/cuda/cudnn.hpp"
#endif

#include <optional>

namespace spool::detail {
namespace {

using gpu::check;
using gpu::OnDevice;

class CudaBackend final : public Backend {
 public:
  explicit CudaBackend(Device device) : device_(device), allocator_(device, mutex_) {
    const OnDevice guard(device);
    cudaDeviceProp properties{};
    check(cudaGetDeviceProperties(&properties, device.index()), "querying the device");
    stream_.allocator = &allocator_;
    stream_.architecture = gpu::architecture_of(device);
    stream_.processors = properties.multiProcessorCount;
    auto faults = gpu::page_locked_memory(gpu::fault_words * sizeof(unsigned));
    auto ticket = gpu::device_memory(sizeof(unsigned));
    check(cudaStreamCreateWithFlags(&stream_.handle, cudaStreamNonBlocking), "creating a stream");
    // A back end that has started is never destroyed.
    stream_.faults = static_cast<unsigned*>(faults.release());
    stream_.ticket = static_cast<unsigned*>(ticket.release());
    std::fill_n(stream_.faults, gpu::fault_words, 0);
    check(cudaMemsetAsync(stream_.ticket, 0, sizeof(unsigned), stream_.handle), "clearing memory");
    log_event(LogLevel::info, device, ": ", properties.name, ", sm_", stream_.architecture, ", ",
              properties.totalGlobalMem >> 20, " MiB");
  }

  Allocator& allocator() override { return allocator_; }

  void wait() noexcept override {
    const std::lock_guard lock(mutex_);
    const OnDevice guard(device_, std::nothrow);
    if (!allocator_.recording()) cudaStreamSynchronize(stream_.handle);
  }

  void release_shared(Ref<Storage>&& storage) noexcept override {
    const std::lock_guard lock(mutex_);
    // Waiting would end a recording, so the memory stays until that is over.
    if (allocator_.recording()) return shared_.push_back(std::move(storage));
    const OnDevice guard(device_, std::nothrow);
    cudaDeviceSynchronize();
  }

  void synchronize() override {
    const Scope scope(*this);
    if (allocator_.recording()) return;  // Nothing is running, and waiting would end the capture.
    check(cudaStreamSynchronize(stream_.handle), "waiting for the device");
    unsigned faults = 0;
    for (unsigned& word : std::span(stream_.faults, gpu::fault_words))
      faults |= std::exchange(word, 0);
    if (faults != 0) throw_fault("an earlier op on " + to_string(device_), faults);
  }

  void upload(const View& target, const void* host) override {
    with_room([&] {
      if (!staging_) staging_.emplace(stream_.handle);
      staging_->upload(target.data, static_cast<const std::byte*>(host), target.bytes());
    });
  }

  void download(void* host, const View& source) override {
    const Scope scope(*this);
    check(
        cudaMemcpyAsync(host, source.data, source.bytes(), cudaMemcpyDeviceToHost, stream_.handle),
        "copying from the device");
    synchronize();
  }

  void map(const Launch& launch) override {
    with_room([&] {
      for (const View* operand : launch.operands) touch(operand);
      if (mapper_.has_grown() && !allocator_.recording()) mapper_.unload_unused();
      const auto* module = mapper_.map(launch);
      if (module != nullptr && allocator_.recording()) recording_->modules.insert(*module);
    });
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

  bool multiplies(DType dtype) const override { return dtype >= float16 && has_arithmetic(dtype); }

  void matmul(const View& a, const View& b, const View& out, bool accumulate) override {
    with_room([&] {
      for (const View* operand : {&a, &b, &out}) touch(operand);
      if (!blas_) blas_.emplace(stream_);
      blas_->matmul(a, b, out, accumulate);
    });
  }

#if SPOOL_HAS_CUDNN
  bool convolves(DType dtype) const override {
    return dtype >= float16 && dtype <= float32 && has_arithmetic(dtype);
  }
  bool convolve(const Convolution& convolution, Convolution::Part part, const View& input,
                const View& weight, const View& output) override {
    return with_room([&] {
      for (const View* operand : {&input, &weight, &output}) touch(operand);
      if (!cudnn_) cudnn_.emplace(stream_);
      return cudnn_->convolve(convolution, part, input, weight, output);
    });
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
    allocator_.begin_recording();
    recording_ = replay.get();
    std::exception_ptr thrown;
    try {
      // Relaxed, because a kernel that is new may have to be loaded, and memory allocated.
      check(cudaStreamBeginCapture(stream_.handle, cudaStreamCaptureModeRelaxed),
            "starting a capture");
      work();
    } catch (...) {
      thrown = std::current_exception();
    }
    cudaGraph_t graph = nullptr;
    const cudaError_t status = cudaStreamEndCapture(stream_.handle, &graph);
    const gpu::Owned<CUgraph_st> owner(graph, cudaGraphDestroy);
    cudaGetLastError();
    recording_ = nullptr;
    replay->pins = allocator_.end_recording();
    for (Ref<Storage>& storage : std::exchange(shared_, {})) release_shared(std::move(storage));
    if (thrown) std::rethrow_exception(thrown);
    check(status, "capturing a graph");
    with_room(
        [&] { check(cudaGraphInstantiate(&replay->executable, graph, 0), "building a graph"); });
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
      backend.with_room(
          [&] { check(cudaGraphLaunch(executable, backend.stream_.handle), "launching a graph"); });
    }

    CudaBackend& backend;
    cudaGraphExec_t executable = nullptr;
    gpu::DeviceAllocator::Pins pins;
    std::vector<Ref<Storage>> borrowed;  ///< Memory of others that its kernels use.
    std::set<std::shared_ptr<const gpu::Module>> modules;
  };

  /// The libraries promise bfloat16 only where the hardware has it.
  bool has_arithmetic(DType dtype) const { return dtype != bfloat16 || stream_.architecture >= 80; }

  /// Holds the device and does `work`, again with an empty cache if it fails. The runtime and the
  /// libraries allocate for handles, code and launches, and report a lack under many statuses.
  /// Only the last step of `work` may add to a result.
  template <class Work>
  std::invoke_result_t<Work> with_room(const Work& work) {
    const Scope scope(*this);
    try {
      return work();
    } catch (const Error&) {
      if (allocator_.stats().cached_bytes == 0) throw;
    }
    allocator_.empty_cache();
    return work();
  }

  /// Pins any device memory that a kernel's argument refers to.
  template <class T>
  void touch(const T& argument) {
    if constexpr (std::is_same_v<T, View>) {
      allocator_.touch(argument.data);
      if (allocator_.recording() && argument.storage->is_borrowed())
        recording_->borrowed.push_back(argument.storage);
    }
    if constexpr (std::is_same_v<T, Picks>) touch(*argument.view);
    if constexpr (std::is_same_v<T, const View*>) {
      if (argument != nullptr) touch(*argument);
    }
  }

  template <class Kernel, class... Args>
  void enqueue(Kernel kernel, const Args&... args) {
    with_room([&] {
      (touch(args), ...);
      kernel(stream_, args...);
    });
  }

  Device device_;
  std::recursive_mutex mutex_;
  gpu::DeviceAllocator allocator_;
  GraphReplay* recording_ = nullptr;
  std::vector<Ref<Storage>> shared_;  ///< What `release_shared` was given during the recording.
  gpu::Stream stream_;
  gpu::Mapper mapper_{stream_};
  std::optional<gpu::StagingRing> staging_;
  std::optional<gpu::Blas> blas_;
#if SPOOL_HAS_CUDNN
  std::optional<gpu::Cudnn> cudnn_;
#endif
};

}  // namespace

Backend* start_cuda_backend(Device device) {
  gpu::check_usable(device);
  return new CudaBackend(device);
}

}  // namespace spool::detail
