#pragma once

#include <string>

namespace spool::detail::gpu {

/// The cubin of `source` for sm_<architecture>, from the cache on disk or else from NVRTC. It needs
/// no GPU. `op` names the kernel in the log and in errors.
std::string cubin_of(std::string_view op, const std::string& source, int architecture);

}  // namespace spool::detail::gpu
