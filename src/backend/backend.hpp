#pragma once

#include "backend/task.hpp"
#include "core/check.hpp"

#include <functional>
#include <memory>

namespace spool::detail {

/// As `set_allow_tf32` left it.
inline constinit std::atomic<bool> allows_tf32 = false;

/// Recorded device work that can be run again.
class Replay {
 public:
  virtual ~Replay() = default;
  virtual void launch() = 0;
};

enum class Deferral : std::uint8_t {
  never,
  lanes,    ///< As the `FoldLanes` along its `folded` dimension that it stands for.
  product,  ///< As the `BiasedMatmul` over (rows, columns, depth) that it stands for.
  listed,   ///< In one launch with others of its kernel that it does not depend on.
  alone,    ///< As a kernel of its own.
  spliced   ///< In one kernel with others.
};

/// What a device implements. Ops reach it through `launch`.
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

  /// Whether `run` takes tasks of the kind of this null one, on elements of `dtype`.
  virtual bool supports(Task kind, DType dtype) const = 0;
  /// Runs a task that is not empty, or enqueues it.
  virtual void run(Task task) = 0;

  /// How a Map may run later. It must then give the same bits, and fail for no other reason than a
  /// lack of memory.
  virtual Deferral deferral_of(const task::Map& task) = 0;

  /// Runs the first of these, and in the same launch as many of the next as it can. They have one
  /// kernel, and none uses what another writes. Returns how many it ran.
  virtual std::size_t run_list(std::span<const task::Map> tasks) {
    run(tasks.data());
    return 1;
  }

  /// Whether a `BiasedMatmul` may wait for a ReLU to follow it.
  virtual bool has_epilogues() const { return false; }
  /// Runs one and a ReLU of its result as one call, with the bits of two. False if it cannot, and
  /// then the result may hold anything.
  virtual bool run_with_relu(const task::BiasedMatmul& /*task*/) { return false; }

  /// Lets another library enqueue work on this GPU's stream; `touched` is the memory that it uses.
  virtual void with_stream(std::span<const View* const> /*touched*/,
                           const std::function<void(void* stream)>& /*work*/) {
    fail("cuda", "this device has no stream");
  }

  /// Records, and does not run, what `work` enqueues. Memory that it touches stays reserved for the
  /// Replay. The CPU does not implement this.
  virtual std::unique_ptr<Replay> capture(const std::function<void()>& /*work*/) {
    fail("capture", "this device has no graphs");
  }
};

/// Throws the error that a set of `prelude::Fault` bits stands for.
[[noreturn]] void throw_fault(std::string_view op, unsigned fault);

/// Starts the device on first use; throws if it does not exist.
Backend& backend_of(Device device);
/// Throws if a view of the caller's memory names a device that cannot reach it.
void check_reachable(std::string_view op, const View& view);
/// Storage for such a view. Its end waits for queued work, as the caller may then reuse the memory,
/// and then calls the `deleter`, if there is one by then.
Ref<Storage> borrow_storage(std::string_view op, const View& view,
                            std::shared_ptr<const std::function<void()>> deleter = {});

Backend& cpu_backend();
/// Why no GPU can be used; empty if one can.
const std::string& cuda_problem();
/// The GPUs that this build has kernels for.
std::span<const Device> usable_gpus();
Backend* start_cuda_backend(Device device);
/// As `check_reachable`, through a GPU that has started.
void ask_gpu_if_reachable(Device asked, std::string_view op, const View& view);

}  // namespace spool::detail
