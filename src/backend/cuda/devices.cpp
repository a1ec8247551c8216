// Which GPUs this build can use, and which memory each can reach.
#include "backend/cuda/stream.hpp"
#include "core/fork.hpp"
#include "core/log.hpp"

namespace spool::detail {
namespace {

using gpu::check;

int attribute(cudaDeviceAttr which, Device device) {
  int value = 0;
  check(cudaDeviceGetAttribute(&value, which, device.index()), "querying the device");
  return value;
}

/// Kernels come with their PTX, which the driver compiles for any later GPU but for no earlier one.
std::string architecture_problem(Device device) {
  const int architecture = gpu::architecture_of(device);
  if (architecture >= gpu::oldest_architecture()) return {};
  return to_string(device) + " is sm_" + std::to_string(architecture) +
         ", and this build's kernels need sm_" + std::to_string(gpu::oldest_architecture()) +
         " or later; configure with -Dcuda-arch=" + std::to_string(architecture);
}

struct Census {
  Census() {
    int count = 0;
    const cudaError_t status = cudaGetDeviceCount(&count);
    cudaGetLastError();
    for (int index = 0; status == cudaSuccess && index < count; ++index) {
      const std::string& why = problems.emplace_back(architecture_problem(cuda(index)));
      if (why.empty()) usable.push_back(cuda(index));
      if (!why.empty()) log_event(LogLevel::warning, why);
    }
    if (status != cudaSuccess) {
      problem =
          std::string("no usable GPU or driver was found (") + cudaGetErrorString(status) + ")";
    } else if (usable.empty()) {
      problem = problems.empty() ? "this machine has no GPU" : problems.front();
    }
    log_event(LogLevel::info,
              "cuda: ", problem.empty() ? std::to_string(usable.size()) + " GPU(s)" : problem);
  }

  std::vector<Device> usable;
  std::vector<std::string> problems;  ///< For each GPU; empty if it is usable.
  std::string problem;
};

const Census& census() {
  return made_once([] { return Census(); });
}

/// Where the memory is if `device` cannot reach it, and else empty.
std::string place_out_of_reach(const void* address, Device device) {
  cudaPointerAttributes found{};
  if (cudaPointerGetAttributes(&found, address) != cudaSuccess) {
    cudaGetLastError();
    return {};
  }
  if (found.type == cudaMemoryTypeDevice)
    return device.is_cuda() && found.devicePointer == address ? "" : to_string(cuda(found.device));
  const bool is_reached = device.is_cpu() || found.devicePointer == address ||
                          attribute(cudaDevAttrPageableMemoryAccess, device) != 0;
  return is_reached ? "" : "the host, or is not allocated";
}

}  // namespace

int gpu::architecture_of(Device device) {
  return 10 * attribute(cudaDevAttrComputeCapabilityMajor, device) +
         attribute(cudaDevAttrComputeCapabilityMinor, device);
}

const std::string& cuda_problem() { return census().problem; }

std::span<const Device> usable_gpus() { return census().usable; }

void gpu::enable_peer_access(Device device, Device peer) {
  int is_possible = 0;
  check(cudaDeviceCanAccessPeer(&is_possible, device.index(), peer.index()), "querying the device");
  // The program may have done so already. Without it the driver copies through the host.
  if (is_possible != 0 && cudaDeviceEnablePeerAccess(peer.index(), 0) != cudaSuccess)
    cudaGetLastError();
}

void gpu::check_usable(Device device) {
  const std::vector<std::string>& problems = census().problems;
  if (device.index() >= std::ssize(problems))
    fail(to_string(device), "there is no such GPU; this machine has ", problems.size());
  if (!problems[device.index()].empty()) fail("cuda", problems[device.index()]);
}

void ask_gpu_if_reachable(Device asked, std::string_view op, const View& view) {
  const gpu::OnDevice guard(asked, std::nothrow);
  for (const std::int64_t element : {std::int64_t{0}, view.extent() - 1}) {
    const std::string place =
        place_out_of_reach(view.data + element * element_size(view.dtype), view.device);
    if (!place.empty())
      fail(op, view.device, " cannot reach the ", element == 0 ? "first" : "last",
           " element, which is on ", place,
           "; name the device that holds the memory, then use to(device)");
  }
}

}  // namespace spool::detail
