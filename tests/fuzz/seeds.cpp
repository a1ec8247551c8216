// Writes valid files for the fuzzers to start from, into a folder for each under the given one.
#include "io/bytes.hpp"

#include <spool/spool.hpp>

#include <filesystem>
#include <fstream>

using namespace spool;
using namespace std::string_literals;
using namespace testing;

int main(int argc, char** argv) {
  if (argc != 2) return 2;
  int count = 0;
  const auto next_path = [&](const std::string& format) {
    const std::filesystem::path folder = std::filesystem::path(argv[1]) / format;
    std::filesystem::create_directories(folder);
    return (folder / ("seed-" + std::to_string(count++) + '.' + format)).string();
  };
  const auto write = [&](const std::string& format, const std::string& bytes) {
    std::ofstream(next_path(format), std::ios::binary) << bytes;
  };

  for (const DType dtype : {boolean, int16, float16, float64, complex64}) {
    const TensorMap tensors{{"matrix", ones({2, 3}, {.dtype = dtype})},
                            {"number", ones({}, {.dtype = dtype})},
                            {"empty", ones({0, 2}, {.dtype = dtype})}};
    save(next_path("safetensors"), tensors);
    save(next_path("npz"), tensors);
    for (const auto& entry : tensors) save_tensor(next_path("npy"), entry.second);
  }
  write("npy", npy_file(npy_dict(">i4", "(2L, 1L, 3L)", true), std::string(24, 'x'), 2));
  write("npy", npy_file(npy_dict(">c16", "(1,)"), std::string(16, 'x'), 3));
  write("safetensors", safetensors_file(R"({"__metadata__":{"format":"pt"},"x":{"dtype":"U8",)"
                                        R"("shape":[1],"data_offsets":[0,1],"y":[{},null,1.5]}})",
                                        "x"));
  write("idx", "\0\0\x08\x02\0\0\0\x02\0\0\0\x01xy"s);
  write("idx", "\0\0\x0B\x01\0\0\0\x01xy"s);
  write("idx", "\0\0\x0E\0stuvwxyz"s);
}
