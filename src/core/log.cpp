#include "core/log.hpp"

#include "core/fork.hpp"

#include <spdlog/logger.h>
#include <spdlog/sinks/stdout_sinks.h>

#include <array>
#include <cstdlib>

namespace spool::detail {
namespace {

// spdlog's registry and its lock for the console belong to the host program.
spdlog::logger* make_logger() {
  auto* logger = new spdlog::logger("spool", std::make_shared<spdlog::sinks::stderr_sink_st>());
  const char* level = std::getenv("SPOOL_LOG");
  logger->set_level(spdlog::level::from_str(level != nullptr ? level : "off"));
  return logger;
}

}  // namespace

void write_log(LogLevel level, std::string_view message) {
  static constinit std::mutex mutex;
  const ForkDelay delay;
  spdlog::logger* logger = made_once([] { return make_logger(); });
  const std::lock_guard lock(mutex);
  constexpr std::array levels{spdlog::level::debug, spdlog::level::info, spdlog::level::warn};
  logger->log(levels.at(static_cast<std::size_t>(level)),
              spdlog::string_view_t(message.data(), message.size()));
}

}  // namespace spool::detail
