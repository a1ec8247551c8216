#pragma once

#include <spool/tensor.hpp>

#include <map>
#include <string>

namespace spool {

/// Tensors by name, as a model's state and a file of weights hold them.
using TensorMap = std::map<std::string, Tensor>;

}  // namespace spool
