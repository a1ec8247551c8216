#pragma once

#include "core/check.hpp"

#include <string_view>

namespace spool::detail {

enum class LogLevel { debug, info, warning };

void write_log(LogLevel level, std::string_view message);

/// Writes a line to stderr if SPOOL_LOG asks for this level. For rare events: it always formats.
template <class... Parts>
void log_event(LogLevel level, const Parts&... parts) {
  TextStream message;
  (message << ... << parts);
  write_log(level, message.str());
}

}  // namespace spool::detail
