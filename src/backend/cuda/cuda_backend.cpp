#include "backend/cuda/allocator.hpp"
#include "backend/cuda/attention.hpp"
#include "backend/cuda/blas.hpp"
#include "backend/cuda/folds.hpp"
#include "backend/cuda/map.hpp"
#include "backend/cuda/solver.hpp"
#include "backend/cuda/staging.hpp"
#include "core/dtype.hpp"
#include "core/log.hpp"
#if SPOOL_HAS_CUDNN
#include "backend/cuda/cudnn.hpp"
#endif

#include <optional>

namespace spool::detail {
namespace {

using gpu::check;
using gpu::OnDevice;

/// Finding an outlier would mean waiting for the device.
template <class Kind>
constexpr bool has_kernel(const Kind* /*task*/) {
  return !std::is_same_v<Kind, task::FindOutlier> &&
         (SPOOL_HAS_CUDNN != 0 || !std::is_same_v<Kind, task::Convolve>);
}

class CudaBackend final : public Backend {
 public:
  explicit CudaBackend(Device device) : device_(device), allocator_(device, mutex_) {
    const OnDevice guard(device);
    cudaDeviceProp properties{};
    check(cudaGetDeviceProperties(&properties, device.index()), "querying the device");
    stream_.allocator = &allocator_;
    stream_.architecture = gpu::architecture_of(device);
    stream_.processors = properties.multiProcessorCount;
    device_bytes_ = properties.totalGlobalMem;
    auto faults = gpu::page_locked_memory(gpu::fault_words * sizeof(unsigned));
    stream_.most_shared_bytes = static_cast<int>(properties.sharedMemPerBlockOptin);
    constexpr std::size_t ticket_bytes =
        gpu::longest_list * gpu::tickets_per_launch * sizeof(unsigned);
    auto tickets = gpu::device_memory(ticket_bytes);
    // A back end that has started is never destroyed.
    stream_.handle = gpu::new_stream().release();
    stream_.faults = static_cast<unsigned*>(faults.release());
    stream_.tickets = static_cast<unsigned*>(tickets.release());
    std::fill_n(stream_.faults, gpu::fault_words, 0);
    check(cudaMemsetAsync(stream_.tickets, 0, ticket_bytes, stream_.handle), "clearing memory");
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
    if (const unsigned faults = take_faults(); faults != 0) {
      throw_fault("an earlier op on " + to_string(device_) +
                      (peers_.empty() ? "" : " or on a GPU that it copied from"),
                  faults);
    }
  }

  bool supports(Task kind, DType dtype) const override {
    // The libraries promise bfloat16 only where the hardware has it.
    const bool in_libraries = dtype >= float16 && (dtype != bfloat16 || stream_.architecture >= 80);
    if (std::holds_alternative<const task::Matmul*>(kind)) return in_libraries;
    if (std::holds_alternative<const task::BiasedMatmul*>(kind))
      return in_libraries && dtype <= float64;
    if (std::holds_alternative<const task::Drop*>(kind)) return is_floating_point(dtype);
    if (std::holds_alternative<const task::Convolve*>(kind) && !(in_libraries && dtype <= float32))
      return false;
    if (std::holds_alternative<const task::Attend*>(kind))
      return dtype >= float16 && dtype <= float32;
    if (std::holds_alternative<const task::Scatter*>(kind)) return dtype == sum_type(dtype);
    return std::visit([](const auto* each) { return has_kernel(each); }, kind);
  }

  void run(Task task) override {
    std::visit([&](const auto* each) { start(*each); }, task);
  }

  /// The order of a sum follows a kernel's width and grid, which its other operands have a say in.
  Deferral deferral_of(const task::Map& task) override {
    const auto is_whole = [](const ProgramOutput& each) { return each.reduce == Reduce::none; };
    const Program& program = task.kernel.program;
    if (!has_compiled_) return Deferral::never;
    return !program.is_staged && std::ranges::all_of(program.outputs, is_whole) ? Deferral::spliced
                                                                                : Deferral::listed;
  }

  std::size_t run_list(std::span<const task::Map> tasks) override {
    tasks = {tasks.begin(), std::find_if(tasks.begin() + 1, tasks.end(), gpu::needs_slices)};
    if (gpu::run_in_slices(tasks[0], *this)) return 1;
    gpu::Mapper::Job job = mapper_.prepare(tasks);
    with_room([&] {
      for (const task::Map& task : job.launches) touch_all(task);
      if (mapper_.has_grown() && !allocator_.recording()) mapper_.unload_unused();
      mapper_.enqueue(job);
      if (job.module != nullptr && allocator_.recording()) recording_->modules.insert(job.module);
    });
    if (job.module != nullptr) has_compiled_ = true;
    return job.launches.size();
  }

  bool has_epilogues() const override { return has_epilogues_; }

  bool run_with_relu(const task::BiasedMatmul& task) override {
    return with_room([&] {
      touch_all(task);
      return blas().epilogues().multiply_with_relu(task, !allocator_.recording());
    });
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
    std::set<std::shared_ptr<gpu::Module>> modules;
  };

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

  /// Pins any device memory that a task refers to.
  void touch(const View* view) {
    if (view == nullptr || !allocator_.recording()) return;
    allocator_.pin(view->data);
    if (view->storage && view->storage->is_borrowed())
      recording_->borrowed.push_back(view->storage);
  }

  void touch_all(const auto& task) {
    for (const View* view : task.reads()) touch(view);
    for (const View* view : task.writes()) touch(view);
  }

  unsigned take_faults() const {
    unsigned faults = 0;
    for (unsigned& word : std::span(stream_.faults, gpu::fault_words)) {
      if (const std::atomic_ref reported(word); reported != 0) faults |= reported.exchange(0);
    }
    return faults;
  }

  gpu::Blas& blas() { return blas_ ? *blas_ : blas_.emplace(stream_); }

  gpu::Solver& solver() { return solver_ ? *solver_ : solver_.emplace(stream_); }

  /// What `run` does, without the lock at first.
  template <class Kind>
  void start(const Kind& task) {
    if constexpr (std::is_same_v<Kind, task::Attend>) attender_.compile(task);
    if constexpr (has_kernel(static_cast<const Kind*>(nullptr))) {
      with_room([&] {
        touch_all(task);
        enqueue(task);
      });
    } else {
      fail(to_string(device_), "this device has no kernel for the task");
    }
  }

  void start(const task::Map& task) { run_list({&task, 1}); }

  /// A second try would lose the faults that the first has thrown.
  void start(const task::Download& task) {
    const Scope scope(*this);
    check(cudaMemcpyAsync(task.host, task.in.data, task.in.bytes(), cudaMemcpyDeviceToHost,
                          stream_.handle),
          "copying from the device");
    synchronize();
  }

  /// It holds one device at a time, as another thread may be copying the other way.
  void start(const task::PeerCopy& task) {
    auto& sender = static_cast<CudaBackend&>(backend_of(task.in.device));
    const gpu::Owned<CUevent_st> ready = sender.with_room([&] {
      gpu::pass_on_faults(sender.stream_, stream_.faults);
      return sender.recorded_event();
    });
    const gpu::Owned<CUevent_st> copied = with_room([&] {
      if (peers_.insert(&sender).second) gpu::enable_peer_access(device_, sender.device_);
      gpu::follow(stream_.handle, ready.get());
      check(cudaMemcpyPeerAsync(task.out.data, device_.index(), task.in.data,
                                sender.device_.index(), task.in.bytes(), stream_.handle),
            "copying between GPUs");
      return recorded_event();
    });
    sender.with_room([&] { gpu::follow(sender.stream_.handle, copied.get()); });
  }

  gpu::Owned<CUevent_st> recorded_event() const {
    gpu::Owned<CUevent_st> event = gpu::new_event();
    gpu::record(event.get(), stream_.handle);
    return event;
  }

  void start(const task::BiasedMatmul& task) {
    const bool is_done = with_room([&] {
      touch_all(task);
      return blas().epilogues().multiply(task);
    });
    has_epilogues_ = is_done;
    if (is_done) return;
    const auto& [a, b, bias, out] = task;
    const std::array operands{&out, &bias};
    start(task::Map{cast_kernel(out.dtype, out.dtype), out.shape, out.numel, operands, nullptr});
    const auto batch_of = [](const View& matrix) {
      return matrix.restrided(inserted(matrix.shape, 0, 1), inserted(matrix.strides, 0, 0));
    };
    start(task::Matmul{batch_of(a), batch_of(b), batch_of(out), true});
  }

  /// Whether a thread each serves a batch better than a call each, at so many steps for a thread.
  static bool suits_threads(std::int64_t batch, std::int64_t steps) {
    return steps <= std::max<std::int64_t>(4096, 256 * batch);
  }

  // These two work in place, so what has started cannot be tried again.

  void start(const task::Factorize& task) {
    const std::int64_t n = task.matrices.shape[1];
    const View* const wide = task.sides != nullptr ? task.sides : task.left;
    const std::int64_t steps =
        n * task.matrices.shape[2] * (wide != nullptr ? n + wide->shape[1] : n);
    const bool by_threads = suits_threads(task.matrices.shape[0], steps);
    if (!by_threads) with_room([&] { solver(); });
    const Scope scope(*this);
    touch_all(task);
    by_threads ? gpu::run(stream_, task) : solver().factorize(task);
  }

  void start(const task::Substitute& task) {
    const bool by_threads =
        suits_threads(task.sides.shape[0], task.triangles.shape[1] * task.triangles.shape[1] * 4);
    if (!by_threads) with_room([&] { blas(); });
    const Scope scope(*this);
    touch_all(task);
    by_threads ? gpu::run(stream_, task) : blas().substitute(task);
  }

  void enqueue(const auto& task) { gpu::run(stream_, task); }

  void enqueue(const task::Upload& task) {
    if (!uploader_) uploader_.emplace(stream_.handle, device_bytes_);
    uploader_->upload(task.out.data, static_cast<const std::byte*>(task.host), task.out.bytes(),
                      !allocator_.recording());
  }

  void enqueue(const task::Attend& task) { attender_.attend(task); }

  void enqueue(const task::Matmul& task) { blas().matmul(task); }

#if SPOOL_HAS_CUDNN
  void enqueue(const task::Convolve& task) {
    if (!cudnn_) cudnn_.emplace(stream_);
    task.declined = !cudnn_->convolve(task);
  }
#endif

  Device device_;
  std::size_t device_bytes_ = 0;
  std::recursive_mutex mutex_;
  gpu::DeviceAllocator allocator_;
  GraphReplay* recording_ = nullptr;
  std::vector<Ref<Storage>> shared_;  ///< What `release_shared` was given during the recording.
  gpu::Stream stream_;
  gpu::Mapper mapper_{stream_};
  gpu::Attender attender_{stream_};
  std::atomic<bool> has_compiled_ = false;   ///< So NVRTC works, or was not needed.
  std::atomic<bool> has_epilogues_ = false;  ///< cuBLASLt took the last product.
  std::set<CudaBackend*> peers_;
  std::optional<gpu::Uploader> uploader_;
  std::optional<gpu::Blas> blas_;
  std::optional<gpu::Solver> solver_;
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
