// A host program with an spdlog logger of its own. tests/programs.sh reads what it prints.
#include <spool/spool.hpp>

#include <spdlog/sinks/stdout_sinks.h>
#include <spdlog/spdlog.h>

int main() {
  spdlog::set_default_logger(spdlog::stdout_logger_st("spool"));
  spdlog::set_pattern("host: %v");
  spdlog::info("{}", (spool::ones({3}) * 2).sum().item<int>());
  spdlog::debug("hidden");
}
