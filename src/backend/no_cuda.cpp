#include "backend/backend.hpp"

// Linked in place of backend/cuda/ when that is not built.

namespace spool::detail {

const std::string& cuda_problem() {
  static const auto* const reason =
      new std::string("Spool was built without it; configure with -Dcuda=enabled");
  return *reason;
}

Backend* start_cuda_backend(Device /*device*/) { return nullptr; }

}  // namespace spool::detail
