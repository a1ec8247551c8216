#pragma once

#include <spool/distributed.hpp>

#include <bitset>
#include <functional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace spool::detail {

using distributed::ReduceOp;

/// Moves contiguous tensors of any size between ranks. A call only starts its work, which runs in
/// order, and the transport holds the tensors until `wait`.
class Transport {
 public:
  virtual ~Transport() = default;

  /// Takes the dtypes that `wire_type` gives, and `avg` only on a GPU. Complex numbers only sum or
  /// average.
  virtual void all_reduce(const Tensor& in, const Tensor& out, ReduceOp op) = 0;
  virtual void broadcast(const Tensor& tensor, int source) = 0;
  virtual void all_gather(const Tensor& in, const Tensor& out) = 0;
  /// Makes all results ready for the ops that follow, or throws.
  virtual void wait() = 0;
};

/// The transport of CPU tensors, which also keeps the ranks in step.
class HostTransport : public Transport {
 public:
  /// Starts comparing `call` with what the other ranks announce. If they differ, nothing that was
  /// started after it runs, and this transport's next call throws.
  virtual void announce(const std::string& call) = 0;
  /// Calls `action`, on any thread, once all that was started before has finished. It is dropped
  /// like other work if the ranks differ, and must not throw.
  virtual void then(std::function<void()> action) = 0;
  /// Advances the work without waiting.
  virtual void poll() = 0;
  /// The bytes of all the reductions that have finished. Asking does not advance any.
  virtual std::int64_t reduced_bytes() const = 0;
};

/// The processes of the job.
struct World {
  int rank = 0;
  int size = 1;
  int local_rank = 0;
  HostTransport* host = nullptr;  ///< There is one if there are several ranks.
};

/// Joins the job on first use.
const World& world();

/// Where a collective's tensors must be, and what carries them.
struct Route {
  Transport& transport;
  Device device;
};

/// Announces a collective of `op` on tensors of `device`. There must be several ranks.
Route begin_collective(std::string_view op, const std::string& arguments, Device device);

/// The dtype in which elements are reduced. MPI has no narrow floats and NCCL no int16, and some
/// MPIs saturate small integers.
DType wire_type(DType dtype);

/// Every rank's `text`, as a collective of `op`.
std::vector<std::string> gather_text(std::string_view op, const std::string& text);

/// Starts MPI, or joins the host program's. `launched` is how many ranks a launcher says that it
/// started, or 0 if there is no sign of a launcher or it is sure that there is one rank.
World join_mpi(int launched);

/// NCCL, which all ranks start on first use; null if it cannot serve their GPUs.
Transport* nccl_transport(Device device);
/// Frees what `nccl_transport` started, once all ranks have finished.
void stop_nccl();

// How the ranks on one host divide its cores.

using Cores = std::bitset<4096>;

/// The cores that this process's threads may run on.
Cores allowed_cores();

/// The threads for a rank that may use `own`, if each core is split evenly between those of `all`
/// the host's ranks that may use it. At least one.
int fair_threads(const Cores& own, std::span<const Cores> all);

/// Lowers the number of threads to `count`, unless the user has chosen one.
void limit_default_threads(int count);

}  // namespace spool::detail
