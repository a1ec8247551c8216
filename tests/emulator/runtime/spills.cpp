#include "runtime/spills.hpp"

#include <unistd.h>

#include <array>
#include <filesystem>
#include <fstream>

namespace emulator {

Word spilled_bytes(const std::string& ptx, const std::string& kernel, int architecture) {
  const std::string file =
      std::filesystem::temp_directory_path() / text("emulated-", getpid(), ".ptx");
  std::ofstream(file) << ptx;
  const std::string command = text("'" PTXAS "' -v -o /dev/null -arch=sm_", architecture, " -e '",
                                   kernel, "' '", file, "' 2>&1");
  FILE* pipe = popen(command.c_str(), "r");
  if (pipe == nullptr) unsupported("spills without ptxas");
  Word total = 0;
  bool is_reported = false;
  for (std::array<char, 4096> line{}; std::fgets(line.data(), line.size(), pipe) != nullptr;) {
    unsigned frame = 0, stores = 0, loads = 0;
    if (std::sscanf(line.data(), " %u bytes stack frame, %u bytes spill stores, %u", &frame,
                    &stores, &loads) != 3)
      continue;
    total += stores + loads;
    is_reported = true;
  }
  const int status = pclose(pipe);
  std::filesystem::remove(file);
  if (status != 0 || !is_reported) unsupported("spills, as this gave no report: ", command);
  return total;
}

}  // namespace emulator
