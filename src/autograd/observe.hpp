#pragma once

#include <string_view>

namespace spool::detail {

/// Names the op that runs while it lives, for the profiler and the anomaly mode. An op that is not
/// one elementwise kernel opens one first. The ops that it is composed of count as part of it.
class OpScope {
 public:
  explicit OpScope(std::string_view /*name*/) {}
  OpScope(const OpScope&) = delete;
  OpScope& operator=(const OpScope&) = delete;
};

}  // namespace spool::detail
