#pragma once

#include "backend/layers.hpp"
#include "core/view.hpp"
#include "program/kernel.hpp"

#include <functional>
#include <memory>
#include <span>

namespace spool::detail {

/// One run of a kernel over every position of `shape`.
struct Launch {
  const Kernel& kernel;
  const Shape& shape;
  std::int64_t numel;
  /// The program's outputs, then its inputs. Inputs broadcast; a reduced output has one element.
  /// An output overlaps an input only if both put every position at the same address.
  std::span<const View* const> operands;
  const Scalar* scalars;
};

/// Contiguous elements seen as (outer, length, inner), for kernels that work along one dimension.
struct Lanes {
  std::int64_t outer;
  std::int64_t length;
  std::int64_t inner;

  static Lanes along(const Shape& shape, std::size_t dim) {
    if (shape.empty()) return {1, 1, 1};
    return {product(shape, 0, dim), shape[dim], product(shape, dim + 1, shape.size())};
  }
};

enum class Fold : std::uint8_t { sum, max, min, prod };

/// The positions that a gather reads, or a scatter adds to, in each of some lanes.
struct Picks {
  std::string_view op;
  const View* view;  ///< Of `index`, and valid for the call alone.
  const std::int64_t* index;
  std::int64_t count;  ///< Per lane.
  bool shared;         ///< `index` is one list for all lanes, rather than (outer, count, inner).
  bool labels;         ///< They are classes, so a negative one does not count from the end.
};

/// Recorded device work that can be run again.
class Replay {
 public:
  virtual ~Replay() = default;
  virtual void launch() = 0;
};

/// What a device implements. Views are contiguous and not empty, unless a method says otherwise.
class Backend {
 public:
  virtual ~Backend() = default;

  virtual Allocator& allocator() = 0;
  /// Waits for queued work, and keeps what it reported for `synchronize`.
  virtual void wait() noexcept {}
  /// Drops a hold on memory that another library has used, once its work here has ended too.
  virtual void release_shared(Ref<Storage>&& /*storage*/) noexcept {}
  /// Waits for queued work, and throws what it reported.
  virtual void synchronize() = 0;
  virtual void upload(const View& target, const void* host) = 0;
  virtual void download(void* host, const View& source) = 0;

  /// Takes any strides. The shape is empty only if there is a reduced output.
  virtual void map(const Launch& launch) = 0;

  /// Writes 0, 1, 2... as int64.
  virtual void iota(const View& out) = 0;
  /// Writes Philox4x32-10's output for the counters from `state[1]` on, under the key `state[0]`.
  /// `state` is two int64, on the host or, if `state_on_device`, here.
  virtual void random_bits(const View& out, const std::int64_t* state, bool state_on_device) = 0;

  /// Folds each lane of a real or integer `in` into `out`, whose dtype is `fold_type`.
  virtual void reduce(Fold fold, const View& in, Lanes lanes, const View& out) = 0;
  /// Folds the rows of `in`, (rows, inner), from each of the int64 `offsets` to the next, by sum or
  /// max. All are float32, float64 or int64, and `out` comes filled with what an empty segment
  /// gives. The offsets are checked, and `in` and `out` may be empty.
  virtual void reduce_segments(Fold fold, const View& in, const View& offsets, const View& out) = 0;
  /// For lanes of float32 or float64, with d = in - the lane's centre, and w = `weights` or else d:
  /// the first half of `sums` gets each lane's sum of w, and the second that of w d. The centres,
  /// the sums and the arithmetic are float64.
  virtual void moments(const View& in, const View* weights, Lanes lanes, const View& centres,
                       const View& sums) = 0;
  /// Running sums along lanes of int64, or of float32 or float64 with float64 totals.
  virtual void scan(const View& in, Lanes lanes, const View& out) = 0;
  /// Writes the int64 position of each lane's first greatest or least element, or first NaN.
  virtual void find_extreme(Fold fold, const View& in, Lanes lanes, const View& out) = 0;
  /// For each row of the matrix `in`, the positions that a stable sort puts first, as many as the
  /// int64 matrix `out` has columns. NaN is greater than all else.
  virtual void argsort(const View& in, bool descending, const View& out) = 0;
  /// Writes the positions at which the boolean `mask` is true. `out` is int64, and has that many.
  virtual void find_true(const View& mask, const View& out) = 0;
  /// For rows of float32 or float64: `peaks` gets each row's maximum;
  /// `sums` the sum of exp(in - peak); and `exps`, if given, the terms of that sum.
  virtual void sum_exp(const View& in, std::int64_t rows, const View& peaks, const View& sums,
                       const View* exps) = 0;

  /// out[o, k, i] = in[o, picks[o, k, i], i]; `lanes` describes `in`.
  virtual void gather(const View& in, Lanes lanes, const Picks& picks, const View& out) = 0;
  /// out[o, picks[o, k, i], i] += in[o, k, i], in order of k; `lanes` describes `out`, whose dtype
  /// is float32, float64 or int64.
  virtual void scatter_add(const View& in, Lanes lanes, const Picks& picks, const View& out) = 0;

  /// Whether `matmul` takes this dtype.
  virtual bool multiplies(DType dtype) const = 0;
  /// out = a b, or out += a b, for (batch, rows, columns) views. Each matrix of `a` and `b` has a
  /// `MatrixLayout`; the stride of a batch is free.
  virtual void matmul(const View& a, const View& b, const View& out, bool accumulate) = 0;

  /// Whether `convolve` takes this dtype.
  virtual bool convolves(DType /*dtype*/) const { return false; }
  /// Writes one part from the two others: the output, or the gradient of the input or weight given
  /// that of the output. Each has the channels last, and fewer than 2^31 elements. False if its
  /// library has no way to.
  virtual bool convolve(const Convolution& convolution, Convolution::Part part, const View& input,
                        const View& weight, const View& output);
  /// Writes the greatest float32 or float64 of each window, and as int64 its pixel in the image:
  /// the first of equals, or the last NaN. The channels are last, and no window is empty.
  virtual void max_pool(const Window& window, const View& in, const View& out,
                        const View& pixels) = 0;
  /// Whether there is an `attend`, which never holds all the scores at once.
  virtual bool attends() const { return false; }
  virtual void attend(const Attention& task);

  /// Lets another library enqueue work on this GPU's stream; `touched` is the memory that it uses.
  virtual void with_stream(std::span<const View* const> touched,
                           const std::function<void(void* stream)>& work);

  /// Records, and does not run, what `work` enqueues. Memory that it touches stays reserved for the
  /// Replay. The CPU does not implement this.
  virtual std::unique_ptr<Replay> capture(const std::function<void()>& work);
};

/// How BLAS sees the last two dimensions of a view.
struct MatrixLayout {
  bool transposed;
  std::int64_t leading;  ///< 0 if BLAS cannot take these strides.

  static MatrixLayout of(const View& view);
};

/// The dtype that `Backend::reduce` gives.
DType fold_type(Fold fold, DType dtype);

/// Throws the error that a set of `prelude::Fault` bits stands for.
[[noreturn]] void throw_fault(std::string_view op, unsigned fault);

/// Starts the device on first use; throws if it does not exist.
Backend& backend_of(Device device);
inline void with_cuda_stream(Device device, std::span<const View* const> touched,
                             const std::function<void(void* stream)>& work) {
  backend_of(device).with_stream(touched, work);
}
/// If set, it is told of each GPU that this thread is about to use.
using GpuWatcher = void (*)(Device device);
SPOOL_THREAD_LOCAL inline GpuWatcher watch_gpu = nullptr;
/// Throws if a view of the caller's memory names a device that cannot reach it.
void check_reachable(std::string_view op, const View& view);

Backend& cpu_backend();
/// Why no GPU can be used; empty if one can.
const std::string& cuda_problem();
/// The GPUs that this build has kernels for.
std::span<const Device> usable_gpus();
Backend* start_cuda_backend(Device device);
/// As `check_reachable`, through a GPU that has started.
void ask_gpu_if_reachable(Device asked, std::string_view op, const View& view);

}  // namespace spool::detail
