#pragma once

#include <spool/nn/module.hpp>
#include <spool/optim/schedules.hpp>
#include <spool/tensor_map.hpp>

#include <cstdint>
#include <memory>
#include <string>

namespace spool::detail {
class GradientAverager;
}

/// One program as several processes, or ranks, that `mpirun` or a scheduler starts. Without a
/// launcher it is one rank. The first call of anything here waits for every rank to make one.
namespace spool::distributed {

/// This process's number, from 0.
SPOOL_API int rank();
/// The number of ranks.
SPOOL_API int world_size();
/// This process's number among the ranks on its host.
SPOOL_API int local_rank();
/// The GPU that goes with `local_rank()` if the host has any, else the CPU.
SPOOL_API Device local_device();

/// How `all_reduce` combines elements. `min` and `max` keep NaN.
enum class ReduceOp : std::uint8_t { sum, avg, product, min, max };

/// @name Collectives
/// Every rank makes the same calls in the same order, with tensors of one shape and dtype.
/// Otherwise all of them throw. The tape records none of these.
/// @{

/// Overwrites `tensor` with the combination of every rank's.
SPOOL_API void all_reduce(const Tensor& tensor, ReduceOp op = ReduceOp::sum);
/// Overwrites `tensor` with that of rank `src`.
SPOOL_API void broadcast(const Tensor& tensor, int src = 0);
/// Every rank's `tensor`, stacked along a new first dimension.
SPOOL_API Tensor all_gather(const Tensor& tensor);
/// Returns once every rank has called it. It does not wait for a GPU.
SPOOL_API void barrier();
/// @}

/// Options of `DistributedDataParallel`.
struct DataParallelOptions {
  double bucket_cap_mb = 25;  ///< A bucket is sent once it has this many MiB of gradients.
};

/// While it lives, each `backward` that reaches the model leaves every rank with the average of
/// all ranks' gradients. Go on calling the model itself. Copying the wrapper shares it.
class SPOOL_API DistributedDataParallel {
 public:
  /// The scope in which `backward` only adds to this rank's gradients.
  class SPOOL_API NoSync {
   public:
    NoSync(const NoSync&) = delete;
    NoSync& operator=(const NoSync&) = delete;
    ~NoSync();

   private:
    friend DistributedDataParallel;
    explicit NoSync(std::shared_ptr<detail::GradientAverager> averager);

    std::shared_ptr<detail::GradientAverager> averager_;
    bool was_syncing_;
  };

  /// Throws on every rank if their models differ. Then gives each rank 0's parameters and buffers,
  /// and every other rank a random stream of its own.
  [[nodiscard]] explicit DistributedDataParallel(const nn::Module& model,
                                                 const DataParallelOptions& options = {});

  /// As `loss.backward()`, for the mean loss over this rank's `rows` of a batch of `global_rows`.
  /// The result is the gradient of the whole batch's mean. With no rows, `loss` is not looked at.
  void backward(const Tensor& loss, std::int64_t rows, std::int64_t global_rows) const;
  /// Holds averaging back until the guard ends. The next average covers all that has accumulated.
  [[nodiscard]] NoSync no_sync() const;
  /// Averages the gradients as they stand, in place of a `backward` that this rank does not run.
  void sync_gradients() const;

  /// As `spool::save_checkpoint`, with every rank's random state. All ranks call it, rank 0 writes,
  /// and all throw if that fails.
  void save_checkpoint(const std::string& path, const optim::Optimizer& optimizer,
                       const TensorMap& extra = {}) const;
  /// As above, with the optimizer's schedule.
  void save_checkpoint(const std::string& path, const optim::Optimizer& optimizer,
                       const optim::LRScheduler& schedule, const TensorMap& extra = {}) const;
  /// As `spool::load_checkpoint`, for a file that any number of ranks saved. All ranks read it,
  /// and if one refuses it none changes.
  TensorMap load_checkpoint(const std::string& path, optim::Optimizer& optimizer) const;
  /// As above, for a checkpoint that was saved with a schedule.
  TensorMap load_checkpoint(const std::string& path, optim::Optimizer& optimizer,
                            optim::LRScheduler& schedule) const;

 private:
  nn::Module model_;
  detail::SharedState<detail::GradientAverager> averager_;
};

}  // namespace spool::distributed
