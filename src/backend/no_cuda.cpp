#include "backend/backend.hpp"
#include "core/fork.hpp"

// Linked in place of backend/cuda/ when that is not built.

namespace spool::detail {

const std::string& cuda_problem() {
  return made_once(
      [] { return std::string("Spool was built without it; configure with -Dcuda=enabled"); });
}

std::span<const Device> usable_gpus() { return {}; }

Backend* start_cuda_backend(Device /*device*/) { return nullptr; }

void ask_gpu_if_reachable(Device /*asked*/, std::string_view /*op*/, const View& /*view*/) {}

}  // namespace spool::detail
