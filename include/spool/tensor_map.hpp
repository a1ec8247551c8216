#pragma once

#include <spool/tensor.hpp>

#include <map>
#include <string>

namespace spool {

/// Tensors by name, as a model's state and a file of weights hold them.
using TensorMap = std::map<std::string, Tensor>;

/// The tensor of that name. If there is none, the Error names it and the nearest that there is.
SPOOL_YIELDING_API Tensor look_up(const TensorMap& tensors, const std::string& name);

}  // namespace spool
