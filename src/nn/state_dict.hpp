#pragma once

#include <spool/nn/module.hpp>

namespace spool::detail {

/// The checks of `Module::load_state_dict`, with none of its writes.
nn::IncompatibleKeys check_state_dict(const nn::Module& module, const TensorMap& state,
                                      const nn::LoadStateOptions& options = {});

}  // namespace spool::detail
