#pragma once

#include <spool/tensor.hpp>

#include <string>

namespace spool {

/// Reads an IDX file, gzipped or not, into a CPU tensor of the file's shape and dtype.
SPOOL_API Tensor load_tensor(const std::string& path);

}  // namespace spool
