// A program that starts and ends MPI itself: mpi_host single | multiple | faulty
// Or one that leaves that to Spool, from a thread that then ends: mpi_host passive
#include <spool/distributed.hpp>
#include <spool/spool.hpp>

#include <mpi.h>

#include <iostream>
#include <thread>

namespace {

namespace dist = spool::distributed;

bool broadcasts_fail = false;
bool reports_end = false;

}  // namespace

// MPI's profiling interface lets a program stand in for any of its calls.
int MPI_Ibcast(void* buffer, int count, MPI_Datatype datatype, int root, MPI_Comm comm,
               MPI_Request* request) {
  return broadcasts_fail ? MPI_ERR_OTHER
                         : PMPI_Ibcast(buffer, count, datatype, root, comm, request);
}

int MPI_Finalize() {
  int is_main = 0;
  MPI_Is_thread_main(&is_main);
  if (reports_end && is_main != 0) std::cerr << "MPI ends on its own thread\n";
  return PMPI_Finalize();
}

int main(int argc, char** argv) {
  const std::string mode = argc > 1 ? argv[1] : "";
  if (mode == "passive") {
    reports_end = true;
    std::thread(dist::barrier).join();
    int started = 0;
    MPI_Initialized(&started);
    std::cout << dist::world_size() << " rank, MPI " << (started != 0 ? "" : "not ") << "started\n";
    return 0;
  }
  int provided = 0;
  MPI_Init_thread(&argc, &argv, mode == "single" ? MPI_THREAD_SINGLE : MPI_THREAD_MULTIPLE,
                  &provided);
  const int own = dist::rank() + 1;
  broadcasts_fail = mode == "faulty";
  try {
    const spool::nn::Linear layer(1, 1);
    const dist::DistributedDataParallel parallel(layer);
    // The host's own collective is under way meanwhile.
    int sum = 0;
    MPI_Request request = MPI_REQUEST_NULL;
    MPI_Iallreduce(&own, &sum, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD, &request);
    layer(spool::full({1, 1}, 2.0 * own)).sum().backward();
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    std::cout << "sums " << sum << " and " << layer.parameters()[0].grad().item<double>();
  } catch (const spool::Error& error) {
    std::cout << "spool::Error: " << error.what() << std::endl;
  }
  MPI_Finalize();
  try {
    dist::barrier();
  } catch (const spool::Error& error) {
    std::cout << ", then " << error.what() << std::endl;
  }
}
