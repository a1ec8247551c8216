// Finds out which rank this process is, and picks the transport for a device.
#include "backend/backend.hpp"
#include "core/check.hpp"
#include "core/dtype.hpp"
#include "core/observer.hpp"
#include "distributed/transport.hpp"

#include <cstdlib>

namespace spool {
namespace detail {
namespace {

int launched_ranks() {
  // Slurm's comes last: under mpirun it counts the daemons.
  for (const char* name : {"OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "SLURM_STEP_NUM_TASKS"}) {
    // A job of one needs no MPI, which would abort under a launcher that does not support it.
    if (const char* size = std::getenv(name)) return std::atoi(size) > 1 ? std::atoi(size) : 0;
  }
  // PMIx gives no size, so this is a lower bound.
  const char* rank = std::getenv("PMIX_RANK");
  return rank != nullptr ? std::atoi(rank) + 1 : 0;
}

}  // namespace

const World& world() {
  static const World joined = join_mpi(launched_ranks());
  return joined;
}

Route begin_collective(std::string_view op, const std::string& arguments, Device device) {
  // NCCL needs all ranks to record or replay together, and `capture` decides by each rank's shapes.
  if (Observer::replaying() != nullptr)
    fail(op,
         "ranks cannot communicate inside a captured step; capture forward and backward under "
         "no_sync(), and call sync_gradients() after the step");
  HostTransport& host = *world().host;
  host.announce(std::string(op) + '(' + arguments + (device.is_cuda() ? ") on a GPU" : ")"));
  if (device.is_cpu()) return {host, cpu};
#ifdef SPOOL_WITH_NCCL
  if (Transport* nccl = nccl_transport(device)) return {*nccl, device};
#endif
  return {host, cpu};
}

DType wire_type(DType dtype) { return dtype < int32 ? int32 : compute_type(dtype); }

}  // namespace detail

int distributed::rank() { return detail::world().rank; }
int distributed::world_size() { return detail::world().size; }
int distributed::local_rank() { return detail::world().local_rank; }

Device distributed::local_device() {
  const int position = local_rank();
  const std::span<const Device> gpus = detail::usable_gpus();
  return gpus.empty() ? cpu : gpus[position % gpus.size()];
}

}  // namespace spool
