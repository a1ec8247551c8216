#pragma once

#include <string>

namespace spool::detail::gpu {

/// The cubin of `source` for sm_<architecture>, or PTX if NVRTC does not know that GPU; from the
/// cache on disk, or else from NVRTC. It needs no GPU. `op` names the kernel in the log and in
/// errors.
std::string device_code_of(std::string_view op, const std::string& source, int architecture);

}  // namespace spool::detail::gpu
