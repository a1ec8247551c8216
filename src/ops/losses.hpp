#pragma once

#include "program/primitive.hpp"

namespace spool::detail {

/// From "mean", "sum" or "none".
Reduce parse_reduction(std::string_view op, std::string_view reduction);

}  // namespace spool::detail
