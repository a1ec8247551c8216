#pragma once

#include <spool/nn/sequence_layers.hpp>

namespace spool::detail {

/// @name One layer in one direction, over (positions, batch, features), from (batch, hidden) states
/// @{
Recurrent::Result run_lstm(const Tensor& x, const Tensor& h, const Tensor& c,
                           const RecurrentWeights& weights, bool is_reversed);
Recurrent::Result run_gru(const Tensor& x, const Tensor& h, const RecurrentWeights& weights,
                          bool is_reversed);
/// @}

}  // namespace spool::detail
