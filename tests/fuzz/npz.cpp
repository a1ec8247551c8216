#include "fuzz.hpp"

using namespace spool::detail;

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  return fuzz<PlainFile>(data, size, [](PlainFile& file) { read_npz(file); });
}
