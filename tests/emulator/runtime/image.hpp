// Device code as programs hand it over.
#pragma once

#include <string>
#include <string_view>

namespace emulator {

/// What the emulated NVRTC calls a cubin is PTX after this line.
inline constexpr std::string_view cubin_mark = "// In place of a cubin.\n";

/// The PTX in a fat binary, in nvcc's wrapper of one, or in text.
std::string ptx_of(const void* image, int architecture);

}  // namespace emulator
