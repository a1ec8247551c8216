#pragma once

#include <cstdint>

namespace testing {

/// Picks the device and SIMD target that the environment names. If this machine lacks one, it says
/// so and gives false.
bool set_up();

/// Whether the CUDA libraries in this process are the emulator's.
bool is_emulated();
/// One line of the emulator's counts, such as "kernel launches".
std::int64_t emulator_count(const char* kind);

}  // namespace testing
