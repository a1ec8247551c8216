#include "support/host_gpu.hpp"

#include "backend/pinning_allocator.hpp"

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <optional>

namespace testing {
namespace {

using namespace spool;
using namespace spool::detail;

class HostAllocator final : public PinningAllocator {
 public:
  using PinningAllocator::PinningAllocator;

 private:
  void* device_allocate(std::size_t size) override { return std::aligned_alloc(256, size); }
  void device_release(void* block) noexcept override { std::free(block); }
};

class HostGpu final : public Backend {
 public:
  explicit HostGpu(Device device) : allocator_(device, mutex_) {}

  Allocator& allocator() override { return allocator_; }
  void synchronize() override {}
  void upload(const View& target, const void* host) override {
    std::memcpy(target.data, host, target.bytes());
  }
  void download(void* host, const View& source) override {
    std::memcpy(host, source.data, source.bytes());
  }

  void map(const Launch& launch) override {
    std::vector<View> views;
    for (const View* operand : launch.operands) views.push_back(kept(*operand));
    const std::vector<Scalar> scalars(launch.scalars,
                                      launch.scalars + launch.kernel.graph.scalar_count);
    enqueue([&kernel = launch.kernel, shape = launch.shape, numel = launch.numel, views, scalars] {
      std::vector<const View*> operands(views.size());
      std::transform(views.begin(), views.end(), operands.begin(),
                     [](const View& view) { return &view; });
      const Launch copy{kernel, shape, numel, operands, scalars.data()};
      host_gpu_map ? host_gpu_map(copy) : cpu_backend().map(copy);
    });
  }

  void iota(const View& out) override { forward(&Backend::iota, out); }
  void random_bits(const View& out, const std::int64_t* state, bool state_on_device) override {
    if (recording_ != nullptr && !state_on_device)
      throw std::logic_error("a replay would repeat these random numbers");
    forward(&Backend::random_bits, out, state, state_on_device);
  }
  void reduce(Fold fold, const View& in, Lanes lanes, const View& out) override {
    forward(&Backend::reduce, fold, in, lanes, out);
  }
  void reduce_segments(Fold fold, const View& in, const View& offsets, const View& out) override {
    forward(&Backend::reduce_segments, fold, in, offsets, out);
  }
  void moments(const View& in, const View* weights, Lanes lanes, const View& centres,
               const View& sums) override {
    forward(&Backend::moments, in, weights, lanes, centres, sums);
  }
  void scan(const View& in, Lanes lanes, const View& out) override {
    forward(&Backend::scan, in, lanes, out);
  }
  void find_extreme(Fold fold, const View& in, Lanes lanes, const View& out) override {
    forward(&Backend::find_extreme, fold, in, lanes, out);
  }
  void argsort(const View& in, bool descending, const View& out) override {
    forward(&Backend::argsort, in, descending, out);
  }
  void find_true(const View& mask, const View& out) override {
    forward(&Backend::find_true, mask, out);
  }
  void sum_exp(const View& in, std::int64_t rows, const View& peaks, const View& sums,
               const View* exps) override {
    forward(&Backend::sum_exp, in, rows, peaks, sums, exps);
  }
  void gather(const View& in, Lanes lanes, const Picks& picks, const View& out) override {
    forward(&Backend::gather, in, lanes, picks, out);
  }
  void scatter_add(const View& in, Lanes lanes, const Picks& picks, const View& out) override {
    forward(&Backend::scatter_add, in, lanes, picks, out);
  }
  bool multiplies(DType dtype) const override { return cpu_backend().multiplies(dtype); }
  void matmul(const View& a, const View& b, const View& out, bool accumulate) override {
    forward(&Backend::matmul, a, b, out, accumulate);
  }
  bool convolves(DType dtype) const override { return cpu_backend().convolves(dtype); }
  void convolve(const Convolution& convolution, Convolution::Part part, const View& input,
                const View& weight, const View& output) override {
    forward(&Backend::convolve, convolution, part, input, weight, output);
  }
  void max_pool(const Window& window, const View& in, const View& out,
                const View& pixels) override {
    forward(&Backend::max_pool, window, in, out, pixels);
  }

  std::unique_ptr<Replay> capture(const std::function<void()>& work) override {
    const std::lock_guard lock(mutex_);
    auto tape = std::make_unique<Tape>(allocator_);
    recording_ = tape.get();
    allocator_.begin_recording();
    const std::shared_ptr<void> finish(nullptr, [&, raw = tape.get()](void* /*nothing*/) {
      recording_ = nullptr;
      raw->pins = allocator_.end_recording();
    });
    work();
    return tape;
  }

 private:
  struct Tape final : Replay {
    explicit Tape(PinningAllocator& allocator) : allocator(allocator) {}
    ~Tape() override { allocator.unpin(pins); }
    void launch() override {
      for (const auto& kernel : kernels) kernel();
    }

    PinningAllocator& allocator;
    PinningAllocator::Pins pins;
    std::vector<std::function<void()>> kernels;
  };

  /// An argument as a graph keeps it: a view's address, with no hold on its storage.
  template <class T>
  T kept(T argument) {
    if constexpr (std::is_same_v<T, Picks>) allocator_.touch(argument.index);
    if constexpr (std::is_same_v<T, View>) {
      allocator_.touch(argument.data);
      argument.storage = {};
    }
    return argument;
  }

  /// The same for a view that may be absent.
  struct OptionalView {
    std::optional<View> view;
    operator const View*() const { return view ? &*view : nullptr; }
  };
  OptionalView kept(const View* view) {
    return {view != nullptr ? std::optional(kept(*view)) : std::nullopt};
  }

  void enqueue(const std::function<void()>& kernel) {
    if (recording_ == nullptr) return kernel();
    recording_->kernels.push_back(kernel);
  }

  template <class Method, class... Args>
  void forward(Method method, const Args&... args) {
    enqueue([method, ... copies = kept(args)] { (cpu_backend().*method)(copies...); });
  }

  std::recursive_mutex mutex_;
  HostAllocator allocator_;
  Tape* recording_ = nullptr;
};

}  // namespace

Device host_gpu() {
  static const Device device = [] {
    const Device last = cuda(255);
    install_backend(last, *new HostGpu(last));
    return last;
  }();
  return device;
}

}  // namespace testing
