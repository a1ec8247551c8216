// Errors, messages and settings.
#pragma once

#include <driver_types.h>

#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <sstream>
#include <string>

namespace emulator {

using Word = std::uint64_t;

template <class... Parts>
std::string text(const Parts&... parts) {
  std::ostringstream out;
  ((out << parts), ...);
  return out.str();
}

inline std::string hex(Word value) { return text("0x", std::hex, value); }

/// A fault of the program, with the status that the library in question has for it.
template <class Status>
struct Failure {
  Status code;
  std::string message;
};
using Error = Failure<cudaError_t>;

template <class Status, class... Parts>
[[noreturn, gnu::cold, gnu::noinline]] void fail(Status code, const Parts&... parts) {
  throw Failure<Status>{code, text(parts...)};
}

template <class... Parts>
void report(const Parts&... parts) {
  std::fputs(text("cuda-emulator: ", parts..., '\n').c_str(), stderr);
}

/// A gap in the emulator, which is no fault of the program.
template <class... Parts>
[[noreturn, gnu::cold]] void unsupported(const Parts&... parts) {
  report("NOT EMULATED: ", parts...);
  std::abort();
}

inline long setting(const char* name, long fallback) {
  const char* value = std::getenv(name);
  return value != nullptr && *value != 0 ? std::atol(value) : fallback;
}

inline std::string_view text_setting(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : "";
}

/// As in sm_80. The last of CUDA_EMULATOR_ARCH's list serves all further devices.
int architecture(int device);

/// A function of one of the toolkit's own libraries, such as libnvrtc.so.13.
void* real_function(const char* library, const char* name);

/// A kernel's name as C++ spells it, cut short if it is long.
std::string readable(const std::string& name);

constexpr Word round_up(Word value, Word step) { return (value + step - 1) / step * step; }

}  // namespace emulator
