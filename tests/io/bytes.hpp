#pragma once

// Files built byte by byte, with none of the library's writers.

#include <cstdint>
#include <initializer_list>
#include <string>

namespace testing {

/// The values as this little-endian machine holds them.
template <class T>
std::string bytes_of(std::initializer_list<T> values) {
  return {reinterpret_cast<const char*>(values.begin()), values.size() * sizeof(T)};
}

inline std::string little_endian(std::uint64_t value, std::size_t bytes) {
  return bytes_of({value}).substr(0, bytes);
}

inline std::string npy_file(const std::string& header, const std::string& data, char version = 1) {
  return std::string("\x93NUMPY") + version + '\0' +
         little_endian(header.size() + 1, version == 1 ? 2 : 4) + header + '\n' + data;
}

inline std::string npy_dict(const std::string& descr, const std::string& shape,
                            bool fortran = false) {
  return "{'descr': '" + descr + "', 'fortran_order': " + (fortran ? "True" : "False") +
         ", 'shape': " + shape + ", }";
}

inline std::string safetensors_file(const std::string& header, const std::string& data) {
  return little_endian(header.size(), 8) + header + data;
}

}  // namespace testing
