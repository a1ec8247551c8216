#pragma once

#include "support/testing.hpp"

#include <optional>

namespace testing {

/// Empty if `function` under vmap agrees with a loop over the samples: in its results, in the
/// gradients of the whole, and in those of each sample. An Error counts as a disagreement.
std::string mapping_mismatch(const std::function<Tensors(const Tensors&)>& function,
                             const Tensors& inputs,
                             const std::vector<std::optional<std::int64_t>>& dims);

}  // namespace testing
