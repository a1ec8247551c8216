#pragma once

#include <spool/detail/export.hpp>

#include <stdexcept>

namespace spool {

/// What every failure throws. The message names the op and the cause.
class SPOOL_API Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

}  // namespace spool
