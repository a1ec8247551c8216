#pragma once

#include <unistd.h>

#include <cstdint>
#include <fstream>

namespace testing {

struct ProcessMemory {
  std::int64_t mapped_bytes;
  std::int64_t resident_bytes;
};

inline ProcessMemory process_memory() {
  std::ifstream pages("/proc/self/statm");
  pages.exceptions(std::ios::failbit);
  std::int64_t mapped = 0;
  std::int64_t resident = 0;
  pages >> mapped >> resident;
  return {mapped * getpagesize(), resident * getpagesize()};
}

}  // namespace testing
