#include "core/check.hpp"
#include "distributed/transport.hpp"

namespace spool::detail {

World join_mpi(int launched) {
  if (launched > 1)
    fail("distributed", "a launcher started ", launched,
         " ranks, but this Spool was built without MPI; install Open MPI, and build with "
         "-Dmpi=enabled");
  return {};
}

}  // namespace spool::detail
